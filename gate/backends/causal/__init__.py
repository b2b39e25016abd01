"""The back end for causal language models, run with torch and transformers."""
