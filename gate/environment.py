"""The GATE_* environment variables. Each is read when it is needed, and an empty one counts as not set."""

import os
import re
from pathlib import Path


def config_path() -> Path | None:
    """Gives the path of gate.yaml. In an MLflow server, setting it turns the guard on."""
    return _path("GATE_CONFIG")


def work_folder() -> Path | None:
    """Gives the folder for staged models, shards and the cache."""
    return _path("GATE_WORK_DIR")


def signing_key_path() -> Path | None:
    """Gives the path of the private key that signs verdicts."""
    return _path("GATE_SIGNING_KEY")


def public_key_paths() -> list[Path]:
    """Gives the paths of the public keys to trust, which commas or the system's path separator divide."""
    entries = re.split(f"[,{os.pathsep}]", os.environ.get("GATE_PUBLIC_KEYS", ""))
    return [Path(entry.strip()) for entry in entries if entry.strip()]


def chat_webhook() -> str | None:
    """Gives the URL to which the watcher posts its announcements."""
    return os.environ.get("GATE_CHAT_WEBHOOK") or None


def webhook_secret() -> str | None:
    """Gives the secret with which MLflow signs its calls to the watcher."""
    return os.environ.get("GATE_WEBHOOK_SECRET") or None


def debug() -> bool:
    """Tells if an unforeseen error should show its traceback, which can quote a patient."""
    return bool(os.environ.get("GATE_DEBUG"))


def _path(name: str) -> Path | None:
    value = os.environ.get(name)
    return Path(value) if value else None
