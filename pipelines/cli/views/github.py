"""Writes to a job of GitHub Actions: its annotations, summary and outputs."""

import os
import secrets
import sys
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout
from io import StringIO
from pathlib import Path

from mfarm_gate.gate.text import printable


def stop_commands() -> str:
    """Returns the token with which commands are resumed."""
    token = secrets.token_hex(16)
    print(f"::stop-commands::{token}", file=sys.stderr, flush=True)
    return token


@contextmanager
def commands_stopped(on_github: bool) -> Iterator[None]:
    """Stops GitHub from taking any line of the log for a command. After a failure, it stays stopped.

    Everything then goes to stderr, as the runner does not keep the order between two streams.
    """
    if not on_github:
        yield
        return
    token = stop_commands()
    with redirect_stdout(sys.stderr):
        yield
    print(f"::{token}::", file=sys.stderr, flush=True)


@contextmanager
def commands_escaped() -> Iterator[None]:
    """Lets JSON go to stdout, with an escape in any of its strings that GitHub would take for a command."""
    with redirect_stdout(StringIO()) as printed:
        yield
    sys.stdout.write(printed.getvalue().replace("##[", r"##\u005b"))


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
