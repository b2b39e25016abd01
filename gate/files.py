"""Writing files whole or not at all, and naming content by its digest."""

import hashlib
import json
import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from mfarm_gate.gate.errors import InputError


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yields a path to write to, which becomes `path` only if the block ends well. It is then on the disk."""
    descriptor, name = tempfile.mkstemp(prefix=f".{path.name}.", suffix=".tmp", dir=path.parent)
    os.close(descriptor)
    draft = Path(name)
    try:
        draft.unlink()  # tempfile's is for its owner alone; the writer makes it anew, with the usual permissions
        yield draft
        sync_to_disk(draft)
        draft.replace(path)
        _sync_folder(path.parent)
    finally:
        draft.unlink(missing_ok=True)


@contextmanager
def creating_folder(folder: Path, *, private: bool = False) -> Iterator[Path]:
    """Yields an empty folder to fill, which becomes `folder` only if the block ends well. It is then on the disk.

    `folder` must be absent or empty. A `private` one is for its owner alone.
    """
    folder = folder.absolute()
    folder.parent.mkdir(parents=True, exist_ok=True)
    draft = Path(tempfile.mkdtemp(prefix=f".{folder.name}.", dir=folder.parent))
    try:
        if not private:  # made anew, to get the usual permissions
            draft.rmdir()
            draft.mkdir()
        yield draft
        for path in [*draft.rglob("*"), draft]:
            if path.is_dir():
                _sync_folder(path)
            else:
                sync_to_disk(path)
        draft.replace(folder)
        _sync_folder(folder.parent)
    finally:
        shutil.rmtree(draft, ignore_errors=True)


def sync_to_disk(path: Path) -> None:
    """Returns once the file or folder would survive a power cut."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def _sync_folder(folder: Path) -> None:
    with suppress(OSError):  # some file systems cannot, and a folder may be writable but not readable
        sync_to_disk(folder)


def write_text(path: Path, text: str) -> None:
    """Writes a UTF-8 file, whole or not at all."""
    with replacing(path) as draft:
        draft.write_text(text, encoding="utf-8")


def require_writable(folder: Path, option: str = "--out") -> None:
    """Refuses a folder that cannot be written. It is called first, so that no scoring is lost to a wrong --out."""
    nearest = next(path for path in (folder.absolute(), *folder.absolute().parents) if os.path.lexists(path))
    if not nearest.is_dir() or not os.access(nearest, os.W_OK | os.X_OK):
        raise InputError(f"Cannot write to {folder}: {nearest} is not a writable folder. Choose another {option}.")


def require_free(folder: Path) -> None:
    """Raises unless the folder is absent or empty."""
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise InputError(f"{folder} already exists, and nothing is overwritten. Choose another --out.")


def file_digest(path: Path) -> str:
    with path.open("rb") as file:
        return "sha256:" + hashlib.file_digest(file, "sha256").hexdigest()


def value_digest(value: object) -> str:
    """Gives the digest of a JSON value, whatever the order of its keys."""
    return text_digest(json.dumps(value, sort_keys=True, separators=(",", ":"), allow_nan=False))


def text_digest(text: str) -> str:
    return "sha256:" + hashlib.sha256(text.encode()).hexdigest()
