"""The scorer's entry point, in a child process or the container: `python -m mfarm_gate.gate.scoring JOB ANSWERS`."""

import gc
import sys
from pathlib import Path

from mfarm_gate.gate.scoring.child import run_as_child
from mfarm_gate.gate.scoring.job import OnProgress


def score(on_progress: OnProgress) -> None:
    from mfarm_gate.gate.backends import score_job  # here, so that a broken install is reported like any failure

    score_job(Path(sys.argv[1]), Path(sys.argv[2]), on_progress)


if __name__ == "__main__":
    gc.set_threshold(50_000)  # which speeds up the import of torch
    sys.exit(run_as_child(score, Path(sys.argv[2])))
