"""Streams any supported file as Arrow batches of text, so that size is no limit. Parquet and JSON are read here."""

import io
import json
import lzma
import re
import tarfile
import zipfile
import zlib
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from mfarm_gate.gate import limits
from mfarm_gate.gate.errors import InputError
from mfarm_gate.gate.tables import csv, packed, xlsx
from mfarm_gate.gate.tables.cells import (
    BATCH_ROWS,
    Header,
    Opened,
    cell_text,
    column_name,
    column_text,
    find_header,
    in_batches,
)

ROW = "_row"  # the extra column with each row's number in the file
Record = dict[str, Any]

_PARQUET = b"PAR1"
_ZIP = b"PK\x03\x04"
_PACKED = re.compile(rb"\x1f\x8b|BZh[1-9]|\xfd7zXZ|\x28\xb5\x2f\xfd|PK\x03\x04|.{257}ustar[\0 ]", re.DOTALL)
# Even below a comment or a code fence. A title such as `[Confidential]` is not JSON.
_JSON = re.compile(r'\s*((```|//|#).*\n\s*)?(\{\s*["\'}]|\[\s*[{\[\]])')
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
) -> Opened:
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
        return _open_parquet(path, columns, limit, shown)
    if magic.startswith(_ZIP) and xlsx.is_workbook(path):
        return xlsx.open_workbook(path, columns, shown=shown)
    _require_unpacked(path)
    if limit:
        packed.require_small_text(path)
    encoding, start = csv.detect_encoding(path, encoding)
    if _JSON.match(start):
        return _open_json(path, encoding, start, columns, limit)
    return csv.open_csv(path, encoding, start, columns)


def _require_unpacked(path: Path) -> None:
    """Raises if the file is still packed after its ending was followed."""
    with packed.open_bytes(path) as file:
        start = file.read(512)
    if packed.packed_ending(path) and start.startswith((_PARQUET, _ZIP)):
        raise InputError(f"{path} holds a Parquet, xlsx or zip file. Unpack it, and give that.")
    if _PACKED.match(start):
        raise InputError(
            f"{path} is compressed or an archive, and its name does not say how. "
            "Unpack it, or give it its ending, such as .gz, .zip or .tar.gz."
        )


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
        if ending := packed.packed_ending(path):
            raise InputError(
                f"{path} is cut short, damaged or not packed as {ending}. Copy it again, or correct its ending."
            ) from None
        raise InputError(f"{path} is cut short, damaged or not a table. Copy or export it again.") from None


def _open_parquet(path: Path, columns: Collection[str], limit: packed.Limit | None, shown: bool) -> Opened:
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


def _open_json(path: Path, encoding: str, start: str, columns: Collection[str], limit: packed.Limit | None) -> Opened:
    """Reads one object on each line, or one document in any layout that pandas writes."""
    second_object = re.match(r"\s*\{[^\r\n]*\}\s*[\r\n]\s*\{", start)
    plain_value_first = re.match(r'\s*\{ *"[^"]*": *[^ {\[]', start)
    records: tuple[Iterable[Record], Iterable[Record]]  # to find the columns, and then to read them
    if second_object or (plain_value_first and len(start) > limits.ROW_BYTES):
        records = _json_lines(path, encoding), _json_lines(path, encoding)
    else:
        listed = _json_rows(_json_document(path, encoding), columns)
        if not _all_are(dict, listed):
            raise InputError(f"{path} is JSON, but not a table. Write a list of objects, one for each row.")
        records = listed, listed
    keys: dict[str, None] = {}
    for row, record in enumerate(records[0], 1):
        keys.update(dict.fromkeys(record))
        if limit:
            limit.require(path, row)
    found = find_header(path, [list(dict.fromkeys(map(column_name, keys)))], columns)
    renamed = ({column_name(key): value for key, value in record.items()} for record in records[1])
    rows = ([cell_text(record.get(name)) for name in found.wanted] for record in renamed)
    header = Header(0, found.names, {name: i for i, name in enumerate(found.wanted)})
    return header, in_batches(rows, header.wanted)


def _json_lines(path: Path, encoding: str) -> Iterator[Record]:
    """Yields the object on each line, and an empty one for a blank line."""
    with packed.open_bytes(path) as raw, io.TextIOWrapper(raw, encoding=encoding) as file:
        for number, line in enumerate(iter(lambda: file.readline(limits.ROW_BYTES + 1), ""), 1):
            if len(line) > limits.ROW_BYTES:
                raise InputError(f"{path}, row {number}: it is over {limits.ROW_BYTES:,} characters. Shorten it.")
            try:
                record = json.loads(line.removeprefix("\ufeff")) if line.strip() else {}
            except (ValueError, RecursionError):
                record = None
            if not isinstance(record, dict):
                raise InputError(f"{path}, row {number}: this is not a JSON object. Put one object on each line.")
            yield record


def _json_document(path: Path, encoding: str) -> Any:
    with packed.open_bytes(path) as raw, io.TextIOWrapper(raw, encoding=encoding) as file:
        text = file.read(limits.JSON_BYTES + 1)
    if len(text) > limits.JSON_BYTES:
        raise InputError(
            f"{path} is one JSON document of over {limits.JSON_BYTES:,} characters. Save it as JSON Lines or Parquet."
        )
    try:
        return json.loads(text.removeprefix("\ufeff"))
    except json.JSONDecodeError as error:
        raise InputError(
            f"{path}, line {error.lineno}: this is not valid JSON ({error.msg}). Export it again."
        ) from None
    except (ValueError, RecursionError):
        raise InputError(f"{path} has a number too long, or is nested too deep. Export it again.") from None


def _json_rows(document: Any, columns: Collection[str]) -> list[Any]:
    if isinstance(document, list):
        if document and _all_are(list, document):  # the first is the header
            return _named(document[0], document[1:])
        return document
    if isinstance(document.get("columns"), list) and isinstance(document.get("data"), list):
        return _named(document["columns"], document["data"])
    values = list(document.values())
    if not set(map(column_name, document)) & set(columns):
        tables = [value for value in values if isinstance(value, list) and _all_are(dict, value)]
        return tables[0] if len(tables) == 1 else values  # a list under a key such as "data", or rows by their index
    if _all_are(dict, values):  # each column by the rows' index
        index = dict.fromkeys(chain.from_iterable(values))
        return [{name: column.get(row) for name, column in document.items()} for row in index]
    if _all_are(list, values) and len(set(map(len, values))) == 1:
        return _named(list(document), [list(row) for row in zip(*values, strict=True)])
    return [document]


def _named(names: list[Any], rows: list[Any]) -> list[Record | None]:
    """Pairs each row's values with `names`. A row that does not fit them becomes None."""
    keys = list(map(str, names))
    return [
        dict(zip(keys, row, strict=True)) if isinstance(row, list) and len(row) == len(keys) else None for row in rows
    ]


def _all_are(kind: type, values: list[Any]) -> bool:
    return all(isinstance(value, kind) for value in values)
