"""A job that is scored in rounds, by one scorer that keeps its model loaded.

The host writes request-1.json into the job folder, with a quantization and some of the prompts' rows. The scorer writes
that quantization's answers, and then answered-1. So it goes on, until a request has no rows.
"""

import itertools
import json
import time
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from mfarm_gate.gate.files import replacing
from mfarm_gate.gate.scoring.job import Job, OnProgress, Prompt
from mfarm_gate.gate.scoring.sweep import ShardScorer, sweep

POLL = 0.02  # seconds


def write_request(folder: Path, number: int, quantization: str = "", rows: Sequence[int] = ()) -> None:
    """Asks the scorer for some rows. With none, it tells the scorer to end."""
    with replacing(folder / f"request-{number}.json") as draft:
        draft.write_text(json.dumps({"quantization": quantization, "rows": list(rows)}))
        draft.chmod(0o644)  # for the container's user; the folders above it are private


def answered_path(answers: Path, number: int) -> Path:
    return answers / f"answered-{number}"


def answer_job(
    scorer: ShardScorer, job: Job, prompts: Sequence[Prompt], folder: Path, answers: Path, on_progress: OnProgress
) -> None:
    """Scores the whole job, or if it is `on_request`, each round that the host asks for."""
    if not job.on_request:
        sweep(scorer, job, prompts, answers, on_progress)
        return
    for quantization in job.quantizations:  # one that cannot be scored is refused before any work
        scorer.setting(quantization)
    for number in itertools.count(1):
        quantization, rows = _wait_for_request(folder, number)
        if not rows:
            return
        sweep(scorer, replace(job, quantizations=(quantization,)), prompts, answers, on_progress, rows)
        answered_path(answers, number).touch()


def _wait_for_request(folder: Path, number: int) -> tuple[str, list[int]]:
    path = folder / f"request-{number}.json"
    while not path.exists():
        if not (folder / "job.json").exists():  # the audit has ended, and removed its folder
            return "", []
        time.sleep(POLL)
    request = json.loads(path.read_text())
    return request["quantization"], request["rows"]
