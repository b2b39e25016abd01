"""The released path of `gate.backends.causal.load`."""

from gate.backends.causal._quantization import OUTLIER_THRESHOLD
from gate.backends.causal.load import (
    load_model,
    load_parts,
    load_tokenizer,
    unsafe,
)
from gate.backends.causal.load import load_model_config as load_config

__all__ = ["OUTLIER_THRESHOLD", "load_config", "load_model", "load_parts", "load_tokenizer", "unsafe"]
