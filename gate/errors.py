"""The ways to fail, each with its exit code. A message names the cause, then the fix."""

import difflib
import errno
import os
import re
import traceback
from collections.abc import Iterable
from pathlib import Path

DISK_FULL = "The disk is full. Free space under GATE_WORK_DIR and --out, and run it again; what was scored is kept."


class GateError(Exception):
    """A failure that the gate can explain. Its message may go to the registry."""

    exit_code = 3

    def __init__(self, message: str, *, private: str = "") -> None:
        super().__init__(message)
        self.private = private  # for the operator's terminal alone, such as a real case id


class InputError(GateError):
    """The call, a policy or a table is wrong, and nothing was recorded."""

    exit_code = 2


class AuditError(GateError):
    """The audit could not tell, as when the candidate does not load."""


class Unreachable(AuditError):
    """The registry is down, so nothing more is asked of it."""


class NotApproved(AuditError):
    """The version has no valid approval for what was asked of it."""

    exit_code = 1


def is_disk_full(error: BaseException) -> bool:
    return isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT)


def describe(error: BaseException) -> str:
    """Puts any failure in words that are safe to record. An unforeseen error's own could quote patient text."""
    if isinstance(error, GateError):
        return str(error)
    if isinstance(error, KeyboardInterrupt):
        return "It was stopped before it finished. Run it again."
    if isinstance(error, MemoryError):
        return "The machine ran out of memory. Free some, and run it again."
    if is_disk_full(error):
        return DISK_FULL
    if isinstance(error, OSError) and error.strerror:
        where = f" ({error.filename})" if error.filename else ""
        return f"{error.strerror}{where}. Check the disk's free space and permissions, and run it again."
    if isinstance(error, ModuleNotFoundError):
        return f"This needs the package '{error.name}'. Install the whole mfarm-gate, and not the slim one."
    frame = traceback.extract_tb(error.__traceback__)[-1]
    return (
        f"Unexpected {type(error).__name__} in {Path(frame.filename).name}, line {frame.lineno}. "
        "Please report it as a fault of mfarm-gate."
    )


def suggest(word: str, valid: Iterable[str]) -> str:
    """Offers the nearest valid word in a sentence, or all of them where none is near."""
    by_lower = {option.lower(): option for option in valid}
    near = difflib.get_close_matches(word.lower(), by_lower, n=1, cutoff=0.6)
    if near:
        return f"Did you mean '{by_lower[near[0]]}'?"
    return f"Use one of: {', '.join(by_lower.values())}."


def first_line(error: BaseException, limit: int = 300) -> str:
    """Cuts a library's error to fit in a sentence, without its secrets."""
    lines = without_secrets(str(error)).strip().splitlines()
    line = lines[0][:limit] if lines else type(error).__name__
    return line.rstrip(". ")


def without_secrets(text: str) -> str:
    """Masks secrets, as libraries quote refused headers, and addresses with a password or a signature."""
    for name, value in os.environ.items():
        if not re.search("TOKEN|SECRET|PASSWORD|ACCESS_KEY|WEBHOOK", name):
            continue
        for word in value.split():
            if len(word) > 5:
                text = text.replace(word, "(secret)")
    text = re.sub(r"(?i)([?&][\w-]*(?:sig|token|credential|password|key)[\w-]*=)[^&\s'\")]+", r"\1(secret)", text)
    return without_login(text)


def without_login(text: str) -> str:
    """Takes the user and password out of every address in the text."""
    return re.sub(r"://[^/\s]*@", "://", text)


def some(names: Iterable[str], most: int = 3) -> str:
    """Lists the first few names, and says how many more there are."""
    listed = list(names)
    more = f" and {len(listed) - most} more" if len(listed) > most else ""
    return ", ".join(listed[:most]) + more
