"""Scoring as a child process: progress as JSON lines on stdout, a failure in error.json.

It ends when its stdin closes, so that it never outlives the audit that holds the other end.
"""

import json
import os
import threading
import traceback
from collections.abc import Callable
from dataclasses import asdict
from pathlib import Path

from mfarm_gate.gate.errors import DISK_FULL, AuditError, is_disk_full
from mfarm_gate.gate.files import write_text
from mfarm_gate.gate.scoring.job import ERROR, NO_ROOM, OnProgress


def run_as_child(score: Callable[[OnProgress], None], answers: Path) -> int:
    """Runs `score`, reports its progress and any failure to the parent, and returns the exit code."""
    threading.Thread(target=_end_with_stdin, daemon=True).start()
    try:
        score(lambda progress: print(json.dumps(asdict(progress)), flush=True))
    except Exception as error:
        try:
            write_text(answers / ERROR, json.dumps({"message": explain(error)}))
        except OSError:
            return NO_ROOM
        return 1
    return 0


def explain(error: Exception) -> str:
    """Puts a failure into words that cannot quote a prompt."""
    if isinstance(error, AuditError):
        return str(error)
    kind = type(error).__name__
    if "MemoryError" in kind or "can't allocate memory" in str(error):
        where = "GPU" if "CUDA" in str(error) else "machine"
        return f"The {where} ran out of memory. Free some, or audit on a larger one."
    if is_disk_full(error):
        return DISK_FULL
    if isinstance(error, ImportError):
        return f"Scoring needs the package '{error.name}', which does not import. Install mfarm-gate again."
    # The error's own words could quote a prompt.
    frame = traceback.extract_tb(error.__traceback__)[-1]
    return (
        f"Scoring failed with {kind} in {Path(frame.filename).name}, line {frame.lineno}. "
        "Check that the model and its chat template work in plain transformers."
    )


def _end_with_stdin() -> None:
    while os.read(0, 1024):
        pass
    os._exit(1)
