"""Opens a file that may be compressed, or the only one in an archive. Its first bytes tell, not its name."""

import bz2
import gzip
import lzma
import re
import tarfile
import weakref
import zipfile
from collections.abc import Callable, Sequence
from pathlib import Path, PurePosixPath
from typing import IO, Any

import pyarrow as pa

from gate import limits
from gate.errors import InputError

ZIP = b"PK\x03\x04"
_COMPRESSIONS: dict[bytes, Callable[[Path], Any]] = {
    rb"\x1f\x8b": gzip.open,
    rb"BZh[1-9]": bz2.open,
    rb"\xfd7zXZ": lzma.open,
    rb"\x28\xb5\x2f\xfd": lambda path: pa.input_stream(path, compression="zstd"),
}


def open_bytes(path: Path) -> IO[bytes]:
    """Opens the table's own bytes, unpacked."""
    with path.open("rb") as file:
        start = file.read(8)
    if start.startswith(ZIP):
        return _from_zip(path)
    unpack = next((opener for magic, opener in _COMPRESSIONS.items() if re.match(magic, start)), None)

    def opened() -> IO[bytes]:
        return unpack(path) if unpack else path.open("rb")

    with opened() as unpacked:
        is_tar = unpacked.read(263)[257:] in (b"ustar\0", b"ustar ")
    return _from_tar(path) if is_tar else opened()


def _from_zip(path: Path) -> IO[bytes]:
    with zipfile.ZipFile(path) as archive:  # an open member outlives it
        members = [member for member in archive.infolist() if not member.is_dir() and _is_content(member.filename)]
        _require_one(path, members)
        if members[0].flag_bits & 1:
            raise InputError(f"{path} has a password. Unpack it, and give the table.")
        return archive.open(members[0])


def _from_tar(path: Path) -> IO[bytes]:
    archive = tarfile.open(path)  # noqa: SIM115
    try:
        members = []
        for member in archive:
            if member.size > limits.TABLE_BYTES:  # passing over it would unpack it
                raise InputError(f"{path} holds over {limits.TABLE_BYTES:,} bytes, unpacked. Unpack it first.")
            if member.isfile() and _is_content(member.name):
                members.append(member)
        _require_one(path, members)
        file = archive.extractfile(members[0])
        assert file is not None
    except BaseException:
        archive.close()
        raise
    weakref.finalize(file, archive.close)
    return file


def _is_content(name: str) -> bool:
    """Tells a real file from the hidden ones that macOS adds to every archive."""
    return not PurePosixPath(name).name.startswith(".")


def _require_one(path: Path, members: Sequence[object]) -> None:
    if len(members) != 1:
        raise InputError(f"{path} is an archive of {len(members):,} files. Unpack it, and give the one with the table.")
