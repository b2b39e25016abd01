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

from mfarm_gate.gate import environment
from mfarm_gate.gate.errors import InputError
from mfarm_gate.gate.files import value_digest


def work_root() -> Path:
    """Gives the parent of all work folders: by default beside the hub's cache, so that weights link in."""
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    return (environment.work_folder() or cache / "mfarm-gate").absolute()


@contextmanager
def work_folder() -> Iterator[Path]:
    """Yields a new private folder, locked while in use and removed afterwards."""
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
    return f"{_root_id()}/{folder.name}"


def is_held(name: str) -> bool | None:
    """Says whether a lease is still in use. None for another machine's or work root's, which cannot be told."""
    own = re.fullmatch(rf"{_root_id()}/(audit-\w{{1,40}})", name)
    if own is None:
        return None
    try:
        with (work_root() / own[1] / "in-use").open() as lock:
            fcntl.flock(lock, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except BlockingIOError:
        return True
    except FileNotFoundError:
        return False
    except OSError:  # another user's
        return None
    return False


def _root_id() -> str:
    """Identifies the work root, alike in every container that has it, until the machine restarts."""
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
    """Removes a work folder, its marker last, so that a kill halfway leaves no prompts that go unswept."""
    for inner in folder.glob("*/"):
        shutil.rmtree(inner, ignore_errors=True)
    shutil.rmtree(folder, ignore_errors=True)
