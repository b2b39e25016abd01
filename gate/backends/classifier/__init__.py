"""The back end for sequence classifiers, such as a clinical BERT."""
