"""A job that is scored in rounds, by one scorer that keeps its model loaded.

The host writes request-1.json into the job folder, with a quantization and some of the prompts' rows. The scorer writes
that quantization's answers, and then answered-1. So it goes on, until a request has no rows.
"""

import itertools
import json
import os
import threading
import time
from collections.abc import Callable, Sequence
from concurrent.futures import Future, wait
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from mfarm_gate.gate.errors import AuditError
from mfarm_gate.gate.files import replacing
from mfarm_gate.gate.scoring.job import Job, OnProgress, Progress, Prompt
from mfarm_gate.gate.scoring.sweep import ShardScorer, sweep

_POLL = 0.02  # seconds
_PATIENCE = 10  # seconds that a failed audit waits for its scorer to end


class RunnerThread:
    """The host's side: one call of a runner, in a thread, that lasts for all of an audit's rounds."""

    def __init__(
        self, job: Path, answers: Path, run: Callable[[OnProgress], str | None], on_progress: OnProgress
    ) -> None:
        self._job, self.answers, self._run, self._on_progress = job, answers, run, on_progress
        self._outcome: Future[str | None] = Future()
        self._requests = 0
        self._abandoned = False

    def ask(self, quantization: str, rows: Sequence[int]) -> None:
        """Has these rows scored, and waits until their answers are in the folder."""
        self._requests += 1
        _write_request(self._job, self._requests, quantization, rows)
        if self._requests == 1:
            threading.Thread(target=self._call_runner, daemon=True).start()
        while not os.path.lexists(_answered_path(self.answers, self._requests)):
            if wait([self._outcome], _POLL).done:
                self._outcome.result()  # raises the runner's own error
                raise AuditError("The scorer ended before its last round. If it is an image, run `make images`.")

    def end(self) -> str | None:
        """Lets the scorer end, and returns the runner's name."""
        _write_request(self._job, self._requests + 1)
        return self._outcome.result() if self._requests else None

    def abandon(self) -> None:
        """Stops the scorer: at once if it waits for a request, and otherwise when it next reports progress."""
        self._abandoned = True
        if self._requests:
            with suppress(OSError):
                _write_request(self._job, self._requests + 1)
            wait([self._outcome], _PATIENCE)

    def _call_runner(self) -> None:
        try:
            self._outcome.set_result(self._run(self._report))
        except BaseException as error:
            self._outcome.set_exception(error)

    def _report(self, progress: Progress) -> None:
        if self._abandoned:
            raise AuditError("The audit has ended.")
        self._on_progress(progress)


def answer_job(
    scorer: ShardScorer, job: Job, prompts: Sequence[Prompt], folder: Path, answers: Path, on_progress: OnProgress
) -> None:
    """The scorer's side: scores the whole job, or if it is `on_request`, each round that the host asks for."""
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
        _answered_path(answers, number).touch()


def _wait_for_request(folder: Path, number: int) -> tuple[str, list[int]]:
    path = folder / f"request-{number}.json"
    while not path.exists():
        if not (folder / "job.json").exists():  # the audit has ended, and removed its folder
            return "", []
        time.sleep(_POLL)
    request = json.loads(path.read_text())
    return request["quantization"], request["rows"]


def _write_request(folder: Path, number: int, quantization: str = "", rows: Sequence[int] = ()) -> None:
    """Asks the scorer for some rows. With none, it tells the scorer to end."""
    with replacing(folder / f"request-{number}.json") as draft:
        draft.write_text(json.dumps({"quantization": quantization, "rows": list(rows)}))
        draft.chmod(0o644)  # for the container's user; the folders above it are private


def _answered_path(answers: Path, number: int) -> Path:
    return answers / f"answered-{number}"
