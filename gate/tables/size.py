"""Refuses a table that is too large to hold, without holding it. A small packed file can unpack to any size."""

import zipfile
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from gate import limits
from gate.errors import InputError
from gate.tables.text import open_bytes

_FIX = "Export fewer rows or columns, or check that it is the right file."


def require_small_text(path: Path) -> None:
    size = feeds = returns = 0
    with open_bytes(path) as file:
        while chunk := file.read(1 << 20):
            size += len(chunk)
            feeds += chunk.count(b"\n") if b"\n" in chunk else 0  # finding is far quicker than counting
            returns += chunk.count(b"\r") if b"\r" in chunk else 0
            _require(path, size, max(feeds, returns))


def require_small_parquet(path: Path) -> None:
    about = pq.read_metadata(path)
    groups = [about.row_group(i) for i in range(about.num_row_groups)]
    chunks = [group.column(i) for group in groups for i in range(about.num_columns)]
    _require(path, size := sum(chunk.total_uncompressed_size for chunk in chunks), about.num_rows)
    # A text that many rows share is stored once, but read once for each.
    shared = {c.path_in_schema for c in chunks if c.physical_type == "BYTE_ARRAY" and c.has_dictionary_page}
    file = pq.ParquetFile(path, read_dictionary=list(shared))
    for name in shared & set(file.schema_arrow.names):
        size -= sum(chunk.total_uncompressed_size for chunk in chunks if chunk.path_in_schema == name)
        for batch in file.iter_batches(columns=[name]):
            if pa.types.is_dictionary((values := batch[0]).type):
                size += pc.sum(pc.binary_length(values.dictionary).take(values.indices)).as_py() or 0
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
