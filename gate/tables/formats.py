"""Streams any supported file as Arrow batches of text, so that size is no limit."""

import zipfile
import zlib
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import chain, islice
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from gate import limits
from gate.errors import InputError
from gate.tables import size, text
from gate.tables.header import SEARCHED_ROWS, Header, column_name, find_header

ROW = "_row"  # the extra column with each row's number in the file
BATCH_ROWS = 16_384

Opened = tuple[Header, Iterator[pa.RecordBatch]]


def stream_table(
    path: Path, columns: Collection[str], encoding: str | None = None, *, whole: bool = False
) -> tuple[Header, Iterator[pa.RecordBatch]]:
    """Those of `columns` that the file has, as text with "" for a missing value, and `_row`.

    `whole`: the caller will hold all of it, so there is a limit to its size.
    """
    with _explained(path):
        header, batches = _open(path, columns, encoding, whole)
    return header, _numbered(path, header, batches)


def _open(path: Path, columns: Collection[str], encoding: str | None, whole: bool) -> Opened:
    with path.open("rb") as file:
        magic = file.read(4)
    if magic == b"PAR1":
        return _parquet(path, columns, whole)
    if magic == b"PK\x03\x04":
        size.require_small_xlsx(path)
        return _xlsx(path, columns)
    if magic == b"\xd0\xcf\x11\xe0":
        raise InputError(f"{path} is an old or locked Excel file. Save it as xlsx or CSV, with no password.")
    if whole:
        size.require_small_text(path)
    encoding, start = text.sniff(path, encoding)
    if start.lstrip().startswith("{"):
        return _json_lines(path, encoding, columns)
    return text.delimited(path, encoding, start, columns)


def _numbered(path: Path, header: Header, batches: Iterator[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
    row = header.row + 1
    with _explained(path):
        for batch in batches:
            numbers = pa.array(np.arange(row, row + len(batch)))
            yield pa.record_batch([*batch.columns, numbers], names=[*header.wanted, ROW])
            row += len(batch)


@contextmanager
def _explained(path: Path) -> Iterator[None]:
    try:
        yield
    except (FileNotFoundError, IsADirectoryError, NotADirectoryError, PermissionError) as error:
        raise InputError(f"Cannot read {path}: {error.strerror}. Check the path.") from None
    except UnicodeError:
        raise InputError(f"{path} mixes text encodings. Save it as UTF-8.") from None
    except (OSError, EOFError, KeyError, zlib.error, zipfile.BadZipFile, NotImplementedError, pa.ArrowException):
        raise InputError(f"{path} is cut short, damaged or not a table. Copy or export it again.") from None


def _parquet(path: Path, columns: Collection[str], whole: bool) -> Opened:
    file = pq.ParquetFile(path)
    names = file.schema_arrow.names
    found = find_header(path, [names], columns)
    chosen = [names[position] for position in found.wanted.values()]
    if whole and chosen:
        size.require_small_parquet(path, chosen)
    batches = (
        pa.record_batch([_as_text(batch[name]) for name in chosen], names=chosen)
        for batch in file.iter_batches(BATCH_ROWS, columns=chosen)
    )
    return Header(0, found.names, found.wanted), batches


def _as_text(values: pa.Array) -> pa.Array:
    if pa.types.is_floating(values.type):
        return pa.array(map(_cell, values.to_pylist()), pa.string())
    return values.cast(pa.string()).fill_null("")


def _xlsx(path: Path, columns: Collection[str]) -> Opened:
    sheets = _sheets(path)
    filled = {title: rows for title, rows in sheets.items() if any(map(any, rows))} or {"": []}
    headers = {title: find_header(path, rows[:SEARCHED_ROWS], columns) for title, rows in filled.items()}
    best, *others = sorted(headers, key=lambda title: -len(headers[title].wanted))
    if others and len(headers[others[0]].wanted) == len(headers[best].wanted) > 0:
        raise InputError(f"{path}: the sheets '{best}' and '{others[0]}' both look like the table. Keep one.")
    return headers[best], _from_rows(filled[best][headers[best].row :], headers[best])


def _sheets(path: Path) -> dict[str, list[list[str]]]:
    import openpyxl

    sheets: dict[str, list[list[str]]] = {}
    cells = characters = 0
    with path.open("rb") as file:
        try:
            for sheet in openpyxl.load_workbook(file, read_only=True, data_only=True).worksheets:
                sheet.reset_dimensions()  # some programs record too small a size
                rows = sheets[sheet.title] = []
                for row in sheet.iter_rows():
                    if (cells := cells + len(row) + 1) > limits.XLSX_CELLS:
                        raise InputError(f"{path} has over {limits.XLSX_CELLS:,} cells. Save the table as CSV.")
                    rows.append(["" if cell.value is None else _shown(cell) for cell in row])
                    if (characters := characters + sum(map(len, rows[-1]))) > limits.XLSX_BYTES:  # cells share text
                        raise InputError(f"{path} unpacks to over {limits.XLSX_BYTES:,} bytes. Save the table as CSV.")
        except InputError:
            raise
        except Exception:  # openpyxl and its XML parser raise every kind
            raise zipfile.BadZipFile from None
    return sheets


def _shown(cell: object) -> str:
    value, style = getattr(cell, "value", None), getattr(cell, "number_format", None) or ""
    if isinstance(value, int) and set(style) == {"0"}:
        return _cell(value).zfill(len(style))  # an id that is shown with leading zeros
    return _cell(value)


def _json_lines(path: Path, encoding: str, columns: Collection[str]) -> Opened:
    keys = list(dict.fromkeys(chain.from_iterable(text.json_lines(path, encoding))))
    found = find_header(path, [list(dict.fromkeys(map(column_name, keys)))], columns)
    records = ({column_name(k): v for k, v in record.items()} for record in text.json_lines(path, encoding))
    rows = ([_cell(record.get(name)) for name in found.wanted] for record in records)
    header = Header(0, found.names, {name: i for i, name in enumerate(found.wanted)})
    return header, _from_rows(rows, header)


def _from_rows(rows: Iterable[Sequence[str]], header: Header) -> Iterator[pa.RecordBatch]:
    remaining = iter(rows)
    while block := list(islice(remaining, BATCH_ROWS)):
        yield pa.record_batch(
            {
                name: pa.array([row[i] if i < len(row) else "" for row in block], pa.string())
                for name, i in header.wanted.items()
            }
        )


def _cell(value: object) -> str:
    if value is None or value != value:
        return ""
    return str(int(value)) if isinstance(value, float) and value.is_integer() else str(value)
