"""Writes to a job of GitHub Actions: its annotations, summary and outputs."""

import os
import secrets
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from gate.words import printable


@contextmanager
def commands_stopped(on_github: bool) -> Iterator[None]:
    """Stops GitHub from taking any line of the log for a command. After a failure, it stays stopped."""
    token = secrets.token_hex(16)
    if on_github:
        print(f"::stop-commands::{token}", file=sys.stderr, flush=True)
    yield
    if on_github:
        sys.stdout.flush()
        print(f"::{token}::", file=sys.stderr, flush=True)


def annotate(level: str, title: str, message: str) -> None:
    title = printable(title).replace("%", "%25").replace(":", "%3A").replace(",", "%2C")
    print(f"::{level} title={title}::{printable(message).replace('%', '%25')}", file=sys.stderr, flush=True)


def add_summary(markdown: str) -> None:
    _append("GITHUB_STEP_SUMMARY", markdown)


def set_outputs(values: dict[str, str]) -> None:
    _append("GITHUB_OUTPUT", "\n".join(f"{name}={printable(value)}" for name, value in values.items()))


def _append(variable: str, text: str) -> None:
    if path := os.environ.get(variable):
        with Path(path).open("a", encoding="utf-8") as file:
            file.write(text + "\n")
