"""MLflow: finding a version, fetching its files, recording its audit, and the server-side guard."""

from pathlib import Path

__path__.append(str(Path(__file__).with_name("_released")))  # so that `gate.registry.statements` still imports
