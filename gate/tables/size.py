"""Refuses a table that is too large to hold, without holding it. A small packed file can unpack to any size."""

import zipfile
from collections.abc import Sequence
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from gate import limits
from gate.errors import InputError
from gate.tables._packed import open_bytes

_FIX = "Export fewer rows or columns, or check that it is the right file."


def require_small_text(path: Path) -> None:
    size = feeds = returns = 0
    with open_bytes(path) as file:
        while chunk := file.read(1 << 20):
            size += len(chunk)
            feeds += chunk.count(b"\n") if b"\n" in chunk else 0  # finding is far quicker than counting
            returns += chunk.count(b"\r") if b"\r" in chunk else 0
            _require(path, size, max(feeds, returns))


def require_small_parquet(path: Path, columns: Sequence[str] | None = None) -> None:
    file = pq.ParquetFile(path)
    about = file.metadata
    _require(path, sum(about.row_group(i).total_byte_size for i in range(about.num_row_groups)), about.num_rows)
    # Text that rows share is stored once, but read once for each. Only decoding it, a few rows at a time, can tell.
    size, kinds = 0, file.schema_arrow
    texts = [name for name in columns or kinds.names if not pa.types.is_primitive(kinds.field(name).type)]
    for batch in file.iter_batches(64, columns=texts, use_threads=False):
        size += sum((c.dictionary_decode() if pa.types.is_dictionary(c.type) else c).nbytes for c in batch.columns)
        _require(path, size, 0)


def require_small_xlsx(path: Path) -> None:
    with zipfile.ZipFile(path) as archive:  # which never unpacks more than a part declares
        if sum(part.file_size for part in archive.infolist()) > limits.XLSX_BYTES:
            raise InputError(f"{path} unpacks to over {limits.XLSX_BYTES:,} bytes. Save the table as CSV.")


def _require(path: Path, size: int, lines: int) -> None:
    if size > limits.TABLE_BYTES:
        raise InputError(f"{path} holds over {limits.TABLE_BYTES:,} bytes, unpacked. {_FIX}")
    if lines > limits.TABLE_LINES:
        raise InputError(f"{path} has over {limits.TABLE_LINES:,} lines. {_FIX}")
