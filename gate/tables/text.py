"""Delimited text and JSON Lines, in any common encoding, gzipped or not."""

import codecs
import csv
import gzip
import io
import json
import re
from collections.abc import Collection, Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import IO, Any

import pyarrow as pa
import pyarrow.csv

from gate import limits
from gate.errors import InputError
from gate.tables.header import SEARCHED_ROWS, Header, find_header

SNIFFED_BYTES = 32 << 20  # a larger file must show its encoding within these


def open_bytes(path: Path) -> IO[bytes] | gzip.GzipFile:
    with path.open("rb") as file:
        zipped = file.read(2) == b"\x1f\x8b"
    return gzip.open(path) if zipped else path.open("rb")


def sniff(path: Path, encoding: str | None) -> tuple[str, str]:
    """The file's encoding, and the start of its text. `encoding` is the code page, should it not be Unicode."""
    with open_bytes(path) as file:
        raw = file.read(SNIFFED_BYTES)
    if raw.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        candidates = ["utf-16-le" if raw.startswith(codecs.BOM_UTF16_LE) else "utf-16-be"]
    elif 0 in raw[:2]:
        candidates = ["utf-16-le" if raw[0] else "utf-16-be"]
    else:
        candidates = ["utf-8", encoding or "cp1252"]
    for candidate in candidates:
        try:
            text = codecs.getincrementaldecoder(candidate)().decode(raw, final=len(raw) < SNIFFED_BYTES)
        except UnicodeError:
            continue
        if "\0" not in text[:4096]:
            return candidate, text.removeprefix("\ufeff")
    raise InputError(f"{path} is not text in {' or '.join(candidates)}. Save it as UTF-8 CSV, xlsx or Parquet.")


def json_lines(path: Path, encoding: str) -> Iterator[dict[str, Any]]:
    with io.TextIOWrapper(open_bytes(path), encoding=encoding) as file:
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


def delimited(
    path: Path, encoding: str, start: str, columns: Collection[str]
) -> tuple[Header, Iterator[pa.RecordBatch]]:
    head = start[: 1 << 20]
    layouts = [(_header(path, head, delimiter, columns), delimiter) for delimiter in ",;\t|"]
    header, delimiter = max(layouts, key=lambda layout: (len(layout[0].wanted), len(layout[0].names)))
    if not any(line.strip() for line in islice(io.StringIO(head, newline=""), header.row, None)):
        return header, iter(())
    if '"' in start and len(header.names) > 2:
        _refuse_swallowed_rows(path, start, delimiter, header)
    return header, _batches(path, encoding, delimiter, header)


def _header(path: Path, start: str, delimiter: str, columns: Collection[str]) -> Header:
    # Line by line, as Arrow skips them: a stray quote in a title must not swallow the header.
    lines = islice(io.StringIO(start, newline=""), SEARCHED_ROWS)
    rows = [next(csv.reader([line[:100_000]], delimiter=delimiter, skipinitialspace=True), []) for line in lines]
    return find_header(path, rows, columns)


def _refuse_swallowed_rows(path: Path, start: str, delimiter: str, header: Header) -> None:
    """Two stray quotes make one valid cell of the rows between them. Its lines then each look like a row."""
    lines = re.findall(r"[^\r\n]*(?:\r\n?|\n|$)", start)[header.row :]
    reader, first = csv.reader(lines, delimiter=delimiter), 0
    with suppress(csv.Error):  # a cell too long for this reader is for Arrow to judge
        for row, _ in enumerate(reader, header.row + 1):
            spanned, first = [line for line in lines[first : reader.line_num] if line.strip()], reader.line_num
            if len(spanned) > 1 and all(line.count(delimiter) == len(header.names) - 1 for line in spanned):
                raise InputError(f'{path}, row {row}: a stray " joins it to the rows below. Remove the quote.')


class _ThenMark(io.RawIOBase):
    """A file, and then a last row. Arrow takes an unclosed quote in silence, but then this row never comes."""

    def __init__(self, file: IO[bytes] | gzip.GzipFile, mark: bytes) -> None:
        self._file, self._mark = file, io.BytesIO(mark)

    def readable(self) -> bool:
        return True

    def read(self, size: int = -1) -> bytes:
        data = self._file.read(size)
        return data + self._mark.read(size - len(data) if size >= 0 else -1)


def _batches(path: Path, encoding: str, delimiter: str, header: Header) -> Iterator[pa.RecordBatch]:
    ragged: list[Any] = []
    end, ended = "END OF TABLE" + delimiter * len(header.names), []

    def on_ragged(row: Any) -> str:
        if row.text == end:
            ended.append(row)
        if row.text == end or not row.text.strip(f" \t\x1a{delimiter}"):
            return "skip"
        ragged.append(row)
        return "error"

    chosen = [str(position) for position in header.wanted.values()]
    names = [str(position) for position in range(len(header.names))]
    try:
        with open_bytes(path) as file:
            yield from pyarrow.csv.open_csv(
                _ThenMark(file, f"\n{end}\n".encode(encoding)),
                pyarrow.csv.ReadOptions(
                    column_names=names,
                    skip_rows=header.row - 1,
                    skip_rows_after_names=1,
                    encoding=encoding,
                    block_size=limits.ROW_BYTES,
                    use_threads=False,  # or a ragged row has no number
                ),
                pyarrow.csv.ParseOptions(
                    delimiter=delimiter,
                    newlines_in_values=True,
                    ignore_empty_lines=False,  # so that row numbers are the spreadsheet's
                    invalid_row_handler=on_ragged,
                ),
                pyarrow.csv.ConvertOptions(include_columns=chosen, column_types=dict.fromkeys(chosen, pa.string())),
            )
        if not ended:
            raise pa.ArrowInvalid
    except pa.ArrowInvalid as error:
        # Arrow's own message quotes the row, which may be patient text.
        if ragged:
            raise InputError(
                f"{path}, row {ragged[0].number}: it has {ragged[0].actual_columns} values, but the header has "
                f"{len(names)}. Put quotes around values that hold a {delimiter!r}, and remove notes "
                "below the table."
            ) from None
        if "UTF8" in str(error):
            raise InputError(f"{path} mixes text encodings. Save it as UTF-8.") from None
        long = f"a row of over {limits.ROW_BYTES:,} bytes, or " * ("straddl" in str(error) or "skip" in str(error))
        raise InputError(f"{path} has {long}a quote that is never closed, or is cut short. Export it again.") from None
