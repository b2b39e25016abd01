"""The host's side of a job that is scored in rounds. `gate/scoring/session.py` has the scorer's."""

import os
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import Future, wait
from contextlib import suppress
from pathlib import Path

from mfarm_gate.gate.errors import AuditError
from mfarm_gate.gate.runners.container import is_sandboxed, unwrapped
from mfarm_gate.gate.runners.local import run_local, run_ray
from mfarm_gate.gate.scoring.job import OnProgress, Progress, Runner
from mfarm_gate.gate.scoring.session import POLL, answered_path, write_request

_PATIENCE = 10  # seconds that a failed audit waits for its scorer to end


def takes_requests(runner: Runner) -> bool:
    """Tells if the runner is one of the gate's. Another may copy the job elsewhere, and never see a later request."""
    return is_sandboxed(runner) or unwrapped(runner) in (run_local, run_ray)


class RunnerThread:
    """One call of a runner, in a thread, that lasts for all of an audit's rounds."""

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
        write_request(self._job, self._requests, quantization, rows)
        if self._requests == 1:
            threading.Thread(target=self._call_runner, daemon=True).start()
        while not os.path.lexists(answered_path(self.answers, self._requests)):
            if wait([self._outcome], POLL).done:
                self._outcome.result()  # raises the runner's own error
                raise AuditError("The scorer ended before its last round. If it is an image, run `make images`.")

    def end(self) -> str | None:
        """Lets the scorer end, and returns the runner's name."""
        write_request(self._job, self._requests + 1)
        return self._outcome.result() if self._requests else None

    def abandon(self) -> None:
        """Stops the scorer: at once if it waits for a request, and otherwise when it next reports progress."""
        self._abandoned = True
        if self._requests:
            with suppress(OSError):
                write_request(self._job, self._requests + 1)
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
