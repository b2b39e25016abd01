"""Unpacks a file as the ending of its name says, and refuses one that is too large to hold, without holding it."""

import bz2
import gzip
import lzma
import tarfile
import zipfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path, PurePosixPath
from typing import IO, Any, NamedTuple

import pyarrow as pa
import pyarrow.parquet as pq

from mfarm_gate.gate import limits
from mfarm_gate.gate.errors import InputError

_FIX = "Export fewer rows or columns, or check that it is the right file."


@contextmanager
def _open_in_zip(path: Path) -> Iterator[IO[bytes]]:
    with zipfile.ZipFile(path) as archive:
        member = archive.getinfo(_only_file(path, [one.filename for one in archive.infolist() if not one.is_dir()]))
        if member.flag_bits & 1:
            raise InputError(f"{path} has a password. Unpack it, and give the table.")
        with archive.open(member) as file:
            yield file


@contextmanager
def _open_in_tar(path: Path) -> Iterator[IO[bytes] | None]:
    with tarfile.open(path) as archive:
        for member in archive:
            if member.size > limits.TABLE_BYTES:  # passing over it would unpack it
                raise InputError(f"{path} holds over {limits.TABLE_BYTES:,} bytes, unpacked. Unpack it first.")
        yield archive.extractfile(_only_file(path, [member.name for member in archive if member.isfile()]))


def _only_file(archive: Path, names: Sequence[str]) -> str:
    """Returns the name of an archive's one file. The hidden ones that macOS adds to every archive do not count."""
    visible = [name for name in names if not PurePosixPath(name).name.startswith(".")]
    if len(visible) != 1:
        raise InputError(
            f"{archive} is an archive of {len(visible):,} files. Unpack it, and give the one with the table."
        )
    return visible[0]


_OPENERS: dict[str, Callable[[Path], Any]] = {
    **dict.fromkeys([".tar", ".tar.gz", ".tar.bz2", ".tar.xz", ".tgz", ".tbz2", ".txz"], _open_in_tar),
    ".zip": _open_in_zip,
    ".gz": gzip.open,
    ".bz2": bz2.open,
    ".xz": lzma.open,
    ".zst": lambda path: pa.input_stream(path, compression="zstd"),
}


def packed_ending(path: Path) -> str:
    """Returns the ending that says how a file is packed, such as ".gz", or "" if it has none."""
    return next((ending for ending in _OPENERS if path.name.lower().endswith(ending)), "")


def open_bytes(path: Path) -> AbstractContextManager[IO[bytes]]:
    """Opens the table's own bytes, unpacked."""
    ending = packed_ending(path)
    return _OPENERS[ending](path) if ending else path.open("rb")


class Limit(NamedTuple):
    """The most rows, and bytes of text, that a reader can work on in memory."""

    rows: int
    text_bytes: int

    def require(self, table: Path | str, rows: int, text_bytes: int = 0) -> None:
        """Raises if so many are over the limit."""
        if rows > self.rows:
            raise InputError(f"{table} has over {self.rows:,} rows, which is too many to hold. {_FIX}")
        if text_bytes > self.text_bytes:
            raise InputError(f"{table} has over {self.text_bytes:,} bytes in the columns that are read. {_FIX}")


ANY_TABLE = Limit(limits.TABLE_LINES, limits.TABLE_BYTES)
PREDICTIONS = Limit(limits.PREDICTION_ROWS, limits.PREDICTION_BYTES)


def require_small_text(path: Path) -> None:
    """Raises if a text file, once unpacked, has too many bytes or lines."""
    size = feeds = returns = 0
    with open_bytes(path) as file:
        while chunk := file.read(1 << 20):
            size += len(chunk)
            if b"\n" in chunk:  # finding is far quicker than counting
                feeds += chunk.count(b"\n")
            if b"\r" in chunk:
                returns += chunk.count(b"\r")
            _require(path, size, max(feeds, returns))


def require_small_parquet(path: Path, columns: Sequence[str] | None = None, limit: Limit = PREDICTIONS) -> None:
    """Raises if a Parquet file has too many rows, or its `columns` decode to too many bytes."""
    file = pq.ParquetFile(path)
    metadata = file.metadata
    stored = sum(metadata.row_group(i).total_byte_size for i in range(metadata.num_row_groups))
    limit.require(path, metadata.num_rows)
    _require(path, stored, 0)
    # Text that rows share is stored once, but read once for each. Only decoding it, a few rows at a time, can tell.
    schema = file.schema_arrow
    texts = [name for name in columns or schema.names if not pa.types.is_primitive(schema.field(name).type)]
    size = 0
    for batch in file.iter_batches(64, columns=texts, use_threads=False):
        for column in batch.columns:
            decoded = column.dictionary_decode() if pa.types.is_dictionary(column.type) else column
            size += decoded.nbytes
        limit.require(path, 0, size)


def _require(path: Path, size: int, lines: int) -> None:
    if size > limits.TABLE_BYTES:
        raise InputError(f"{path} holds over {limits.TABLE_BYTES:,} bytes, unpacked. {_FIX}")
    if lines > limits.TABLE_LINES:
        raise InputError(f"{path} has over {limits.TABLE_LINES:,} lines. {_FIX}")
