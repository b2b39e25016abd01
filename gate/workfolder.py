"""A private folder for one audit's weights and prompts, which does not outlast it."""

import fcntl
import os
import re
import secrets
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from gate.errors import InputError
from gate.files import value_digest


def work_root() -> Path:
    """By default beside the hub's cache, so that weights link in without a copy."""
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    return Path(os.environ.get("GATE_WORK_DIR") or cache / "mfarm-gate").absolute()


@contextmanager
def work_folder() -> Iterator[Path]:
    root = work_root()
    try:
        root.mkdir(parents=True, exist_ok=True)
        folder = Path(tempfile.mkdtemp(prefix="audit-", dir=root))
    except OSError as error:
        raise InputError(f"Cannot work in {root}: {error.strerror}. Set GATE_WORK_DIR to a writable folder.") from None
    try:
        with (folder / "draft").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            (folder / "draft").rename(folder / "in-use")  # only now, or it could be swept before it is locked
            remove_leftovers()
            yield folder
    finally:
        _remove(folder)


def lease(folder: Path) -> str:
    """Names a work folder in use, so that another process can ask whether it still is."""
    return f"{_place()}/{folder.name}"


def is_held(name: str) -> bool | None:
    """None for the lease of another machine or work root, which cannot be told from here."""
    if not (own := re.fullmatch(rf"{_place()}/(audit-\w{{1,40}})", name)):
        return None
    try:
        with (work_root() / own[1] / "in-use").open() as lock:
            fcntl.flock(lock, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except (BlockingIOError, FileNotFoundError) as error:
        return isinstance(error, BlockingIOError)
    except OSError:  # another user's
        return None
    return False


def _place() -> str:
    """The same in every container that has this work root, until the machine restarts."""
    try:
        root, boot = work_root().stat(), Path("/proc/sys/kernel/random/boot_id").read_text()
    except OSError:
        return secrets.token_hex(8)  # matches no lease
    return value_digest([boot, root.st_dev, root.st_ino])[-16:]


def remove_leftovers() -> None:
    """Removes what killed audits left: the system releases a dead process's lock."""
    for marker in work_root().glob("audit-*/in-use"):
        with suppress(OSError), marker.open() as lock:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            _remove(marker.parent)


def _remove(folder: Path) -> None:
    """The marker goes last, so that a kill halfway leaves no prompts that nobody would look for."""
    for inner in folder.glob("*/"):
        shutil.rmtree(inner, ignore_errors=True)
    shutil.rmtree(folder, ignore_errors=True)
