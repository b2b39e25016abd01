"""Streams any supported file as Arrow batches of text, so that size is no limit."""

import lzma
import tarfile
import zipfile
import zlib
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from mfarm_gate.gate.errors import InputError
from mfarm_gate.gate.tables import csv, json, packed, xlsx
from mfarm_gate.gate.tables.cells import cell_text, column_text, in_batches
from mfarm_gate.gate.tables.csv import delimited
from mfarm_gate.gate.tables.header import Header, column_name, find_header
from mfarm_gate.gate.tables.packed import ZIP, open_bytes

ROW = "_row"  # the extra column with each row's number in the file
BATCH_ROWS = 16_384

Opened = tuple[Header, Iterator[pa.RecordBatch]]

_PARQUET = b"PAR1"
_NOT_READ = {
    b"\xd0\xcf\x11\xe0": "an old or locked Excel file. Save it as xlsx or CSV, with no password",
    b"mimetypeapplication/vnd.oasis": "an OpenDocument file. Save it as xlsx or CSV",
    b"ARROW1": "a Feather file. Save it as Parquet",
    b"<stata_dta>": "a Stata file. Save it as CSV",
    b"SQLite format": "a database. Export the table as CSV",
    b"\x80\x04\x95": "a pickle, which could run code. Save it as Parquet or CSV",
    b"\x80\x05\x95": "a pickle, which could run code. Save it as Parquet or CSV",
    b"<?xml": "XML. Save it as xlsx or CSV",
    b"<html": "a web page. Save it as xlsx or CSV",
    b"<table": "a web page. Save it as xlsx or CSV",
    b"<!DOCTYPE": "a web page. Save it as xlsx or CSV",
}
_DAMAGE = (
    OSError, EOFError, KeyError, NotImplementedError,
    zlib.error, lzma.LZMAError, zipfile.BadZipFile, tarfile.TarError, pa.ArrowException,
)  # fmt: skip


def stream_table(
    path: Path,
    columns: Collection[str],
    encoding: str | None = None,
    *,
    limit: packed.Limit | None = None,
    shown: bool = False,
) -> tuple[Header, Iterator[pa.RecordBatch]]:
    """Streams those of `columns` that the file has, as text with "" for a missing value, and `_row`.

    `limit`: of a caller that will hold all of it.
    `shown`: the values are for people to read. A workbook's columns then come twice, also as the sheet shows them.
    """
    with _explained(path):
        header, batches = _open(path, columns, encoding, limit, shown)
    return header, _numbered(path, header, batches, limit)


def _open(
    path: Path, columns: Collection[str], encoding: str | None, limit: packed.Limit | None, shown: bool
) -> Opened:
    with path.open("rb") as file:
        magic = file.read(64)
    for mark, kind in _NOT_READ.items():
        if magic.startswith(mark) or magic.startswith(mark, 30):  # where a zip file names its first part
            raise InputError(f"{path} is {kind}.")
    if magic.startswith(_PARQUET):
        return _parquet(path, columns, limit, shown)
    if magic.startswith(ZIP) and xlsx.is_workbook(path):
        packed.require_small_xlsx(path)
        return _workbook(path, columns, shown)
    with open_bytes(path) as file:
        if file.read(4) in (_PARQUET, ZIP):
            raise InputError(f"{path} holds a Parquet, xlsx or zip file. Unpack it, and give that.")
    if limit:
        packed.require_small_text(path)
    found, start = csv.sniff(path, encoding)
    if json.is_json(start):
        return _json_table(path, found, start, columns, limit)
    return delimited(path, found, start, columns)


def _numbered(
    path: Path, header: Header, batches: Iterator[pa.RecordBatch], limit: packed.Limit | None
) -> Iterator[pa.RecordBatch]:
    """Names each batch's columns, and adds its rows' numbers. It stops at the first batch that is past the limit."""
    row, text_bytes = header.row + 1, 0
    with _explained(path):
        for batch in batches:
            text_bytes += batch.nbytes
            if limit:
                limit.require(path, row - header.row + len(batch) - 2, text_bytes)  # a last row may be blank
            numbers = pa.array(np.arange(row, row + len(batch)))
            names = [*header.wanted, *batch.schema.names[len(header.wanted) :], ROW]
            yield pa.record_batch([*batch.columns, numbers], names=names)
            row += len(batch)


@contextmanager
def _explained(path: Path) -> Iterator[None]:
    """Turns a reader's failure into an InputError that quotes no row."""
    try:
        yield
    except (FileNotFoundError, IsADirectoryError, NotADirectoryError, PermissionError) as error:
        raise InputError(f"Cannot read {path}: {error.strerror}. Check the path.") from None
    except UnicodeError:
        raise InputError(f"{path} mixes text encodings. Save it as UTF-8.") from None
    except _DAMAGE:
        raise InputError(f"{path} is cut short, damaged or not a table. Copy or export it again.") from None


def _parquet(path: Path, columns: Collection[str], limit: packed.Limit | None, shown: bool) -> Opened:
    file = pq.ParquetFile(path)
    names = file.schema_arrow.names
    found = find_header(path, [names], columns)
    chosen = [names[position] for position in found.wanted.values()]
    if limit and chosen:
        packed.require_small_parquet(path, chosen, limit)
    batches = (
        pa.record_batch([column_text(batch[name], shown=shown) for name in chosen], names=chosen)
        for batch in file.iter_batches(BATCH_ROWS, columns=chosen)
    )
    return Header(0, found.names, found.wanted), batches


def _workbook(path: Path, columns: Collection[str], shown: bool) -> Opened:
    header, sheet = xlsx.read_sheet(path, columns, shown=shown)
    stored = in_batches(sheet.stored[header.row :], header.wanted, BATCH_ROWS)
    if not shown:
        return header, stored
    places = {name + xlsx.SHOWN: place for name, place in header.wanted.items()}
    pairs = zip(stored, in_batches(sheet.shown[header.row :], places, BATCH_ROWS), strict=True)
    return header, (pa.record_batch([*one.columns, *other.columns], [*header.wanted, *places]) for one, other in pairs)


def _json_table(path: Path, encoding: str, start: str, columns: Collection[str], limit: packed.Limit | None) -> Opened:
    records = json.records(path, encoding, start, columns)
    keys: dict[str, None] = {}
    for row, record in enumerate(records(), 1):
        keys.update(dict.fromkeys(record))
        if limit:
            limit.require(path, row)
    found = find_header(path, [list(dict.fromkeys(map(column_name, keys)))], columns)
    renamed = ({column_name(key): value for key, value in record.items()} for record in records())
    rows = ([cell_text(record.get(name)) for name in found.wanted] for record in renamed)
    header = Header(0, found.names, {name: i for i, name in enumerate(found.wanted)})
    return header, in_batches(rows, header.wanted, BATCH_ROWS)
