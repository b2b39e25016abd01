"""Scoring progress and time left, on stderr: a bar in a terminal, a line now and then in a log."""

import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta

import rich.progress
from rich.console import Console

from gate.scoring.job import OnProgress, Progress

LOG_EVERY = 30  # seconds


class Clock:
    """Estimates the time left from the pace so far."""

    def __init__(self) -> None:
        self._started: float | None = None

    def line(self, progress: Progress) -> str:
        self._started = self._started or time.monotonic()
        text = f"Scoring {progress.quantization}: {progress.done:,} of {progress.total:,} prompts"
        if not 0 < progress.done < progress.total:
            return text
        left = (time.monotonic() - self._started) * (progress.total - progress.done) / progress.done
        return f"{text}, about {timedelta(seconds=round(left))} left"


@contextmanager
def progress_display() -> Iterator[OnProgress]:
    clock, console = Clock(), Console(stderr=True)
    if not console.is_terminal:
        yield _log_lines(clock)
        return
    columns = rich.progress.SpinnerColumn(), rich.progress.BarColumn(20), "{task.description}"
    with rich.progress.Progress(*columns, console=console, transient=True) as bar:
        task = bar.add_task("Validating the prompts, and fetching the model", total=None)
        yield lambda p: bar.update(task, description=clock.line(p), completed=p.done, total=p.total)


def _log_lines(clock: Clock) -> OnProgress:
    last = ("", 0.0)

    def log(progress: Progress) -> None:
        nonlocal last
        line, now = clock.line(progress), time.monotonic()
        if progress.quantization != last[0] or now - last[1] > LOG_EVERY or progress.done == progress.total:
            print(line, file=sys.stderr, flush=True)
            last = (progress.quantization, now)

    return log
