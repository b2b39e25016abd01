"""The audit. Start at `run.py`. Nothing is imported here, so that `check` starts without MLflow."""
