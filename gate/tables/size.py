"""Refuses a table that is too large to hold, without holding it. A small packed file can unpack to any size."""

import zipfile
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import pyarrow as pa
import pyarrow.parquet as pq

from gate import limits
from gate.errors import InputError
from gate.tables._packed import open_bytes

_FIX = "Export fewer rows or columns, or check that it is the right file."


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
