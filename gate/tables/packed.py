"""Opens a file that may be compressed, and refuses one that unpacks to more than can be held, without holding it."""

import bz2
import gzip
import lzma
import re
import tarfile
import weakref
import zipfile
from collections.abc import Callable, Sequence
from pathlib import Path, PurePosixPath
from typing import IO, Any, NamedTuple

import pyarrow as pa
import pyarrow.parquet as pq

from mfarm_gate.gate import limits
from mfarm_gate.gate.errors import InputError

ZIP = b"PK\x03\x04"
_COMPRESSIONS: dict[bytes, Callable[[Path], Any]] = {
    rb"\x1f\x8b": gzip.open,
    rb"BZh[1-9]": bz2.open,
    rb"\xfd7zXZ": lzma.open,
    rb"\x28\xb5\x2f\xfd": lambda path: pa.input_stream(path, compression="zstd"),
}
_FIX = "Export fewer rows or columns, or check that it is the right file."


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


def require_small_xlsx(path: Path) -> None:
    """Raises if a workbook unpacks to too many bytes."""
    with zipfile.ZipFile(path) as archive:  # which never unpacks more than a part declares
        if sum(part.file_size for part in archive.infolist()) > limits.XLSX_BYTES:
            raise InputError(f"{path} unpacks to over {limits.XLSX_BYTES:,} bytes. Save the table as CSV.")


def _require(path: Path, size: int, lines: int) -> None:
    if size > limits.TABLE_BYTES:
        raise InputError(f"{path} holds over {limits.TABLE_BYTES:,} bytes, unpacked. {_FIX}")
    if lines > limits.TABLE_LINES:
        raise InputError(f"{path} has over {limits.TABLE_LINES:,} lines. {_FIX}")
