"""Reads delimited text: its encoding, and its delimiter, which is a comma, a semicolon, a tab or a bar."""

import csv
import io
import re
from collections.abc import Collection, Iterator
from contextlib import suppress
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import IO, Any

import chardet
import pyarrow as pa
import pyarrow.csv

from mfarm_gate.gate import limits
from mfarm_gate.gate.errors import InputError
from mfarm_gate.gate.tables.cells import SEARCHED_ROWS, Header, Opened, find_header
from mfarm_gate.gate.tables.packed import open_bytes

SNIFFED_BYTES = 32 << 20  # a larger file must show its encoding within these
_ENCODINGS = ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", *(f"cp{page}" for page in range(1250, 1258))]
_LEAST_CONFIDENCE = 0.03  # a lone £ or è scores less, in whichever code page
_LEAST_LEAD = 0.015  # over Windows-1252, as a few ñ score about the same in Windows-1250
# No Western text has these: four accents or symbols in a row, or an accent or a quote as UTF-8 writes it.
_NOT_WESTERN = re.compile(rb"([^\0-\x7f\xa0])(?!\1)[^\0-\x7f\xa0]{3}|[\xc2\xc3][\xa1-\xbf]|\xe2\x80")
# What an accent or an apostrophe of a Mac, DOS or ISO code page becomes in a Windows one.
_MISREAD = re.compile("[a-z][\u201a†‡\u02c6‰¤¶Õ][a-z]")
_WRAPPED_LINES = 20  # that a header may take, where its cells hold line breaks


def detect_encoding(path: Path, stated: str | None) -> tuple[str, str]:
    """Returns the encoding, and the start of the text. A `stated` one is believed of all but a Unicode file."""
    with open_bytes(path) as file:
        raw = file.read(SNIFFED_BYTES)
    # chardet weighs only the first 16 KB, which in a table may be all ASCII. UTF-16 cannot be cut into lines.
    sample = raw if b"\0" in raw else b"\n".join(line for line in raw.splitlines() if not line.isascii())
    found = chardet.detect_all(
        sample, ignore_threshold=True, max_bytes=SNIFFED_BYTES, include_encodings=_ENCODINGS, compat_names=False
    )
    encoding = found[0]["encoding"] or ""
    western = next((one["confidence"] for one in found if one["encoding"] == "cp1252"), 0)
    is_unicode = encoding.startswith("utf")
    if stated and (not is_unicode or not sample):
        encoding = stated
    elif encoding and not is_unicode and found[0]["confidence"] < max(_LEAST_CONFIDENCE, western + _LEAST_LEAD):
        encoding = "cp1252"
    start = raw.decode(encoding or "ascii", "replace").removeprefix("\ufeff")
    is_misread = (encoding == "cp1252" and _NOT_WESTERN.search(sample)) or (not is_unicode and _MISREAD.search(start))
    if not stated and (not encoding or is_misread):
        raise InputError(
            f"{path} is not text in one encoding that can be recognised. Save it as UTF-8; or, for `build table`, "
            "name its code page under `encoding` in the spec, such as cp932."
        )
    return encoding, start


def open_csv(path: Path, encoding: str, start: str, columns: Collection[str]) -> Opened:
    """Finds the delimiter and header that name the most of `columns`, and streams the rows below."""
    head = start[: 1 << 20]
    layouts = [(_header(path, head, delimiter, columns), delimiter) for delimiter in ",;\t|"]
    header, delimiter = max(layouts, key=lambda layout: (len(layout[0].wanted), len(layout[0].names)))
    if not any(line.strip() for line in islice(io.StringIO(head, newline=""), header.row, None)):
        return header, iter(())
    if '"' in start and len(header.names) > 2:
        _refuse_swallowed_rows(path, start, delimiter, header)
    return replace(header, delimiter=delimiter), _batches(path, encoding, delimiter, header)


def _header(path: Path, start: str, delimiter: str, columns: Collection[str]) -> Header:
    # From each line anew, as Arrow skips them: a stray quote in a title must not swallow the header.
    lines = [line[:100_000] for line in islice(io.StringIO(start, newline=""), SEARCHED_ROWS + _WRAPPED_LINES)]
    rows = [_first_row(lines[i : i + _WRAPPED_LINES], delimiter) for i in range(min(len(lines), SEARCHED_ROWS))]
    return find_header(path, rows, columns)


def _first_row(lines: list[str], delimiter: str) -> list[str]:
    try:
        return next(csv.reader(lines, delimiter=delimiter, skipinitialspace=True), [])
    except csv.Error:  # a cell too long for a heading
        return []


def _refuse_swallowed_rows(path: Path, start: str, delimiter: str, header: Header) -> None:
    """Raises where two stray quotes make one valid cell of several lines that each look like a row."""
    lines = re.findall(r"[^\r\n]*(?:\r\n?|\n|$)", start)[header.row - 1 :]
    reader = csv.reader(lines, delimiter=delimiter)
    with suppress(csv.Error):  # a cell too long for this reader is for Arrow to judge
        next(reader)
        first = reader.line_num
        for row, _ in enumerate(reader, header.row + 1):
            spanned = [line for line in lines[first : reader.line_num] if line.strip()]
            first = reader.line_num
            if len(spanned) > 1 and all(line.count(delimiter) == len(header.names) - 1 for line in spanned):
                raise InputError(f'{path}, row {row}: a stray " joins it to the rows below. Remove the quote.')


class _WithEndRow(io.RawIOBase):
    """A file, and then a last row. Arrow takes an unclosed quote in silence, but then this row never comes."""

    def __init__(self, file: IO[bytes], end_row: bytes) -> None:
        self._file = file
        self._end_row = io.BytesIO(end_row)

    def readable(self) -> bool:
        return True

    def read(self, size: int = -1) -> bytes:
        data = self._file.read(size)
        return data + self._end_row.read(size - len(data) if size >= 0 else -1)


def _batches(path: Path, encoding: str, delimiter: str, header: Header) -> Iterator[pa.RecordBatch]:
    ragged: list[Any] = []
    end = "END OF TABLE" + delimiter * len(header.names)
    ended = False

    def on_ragged(row: Any) -> str:
        nonlocal ended
        if row.text == end:
            ended = True
            return "skip"
        if not row.text.strip(f" \t\x1a{delimiter}"):
            return "skip"
        ragged.append(row)
        return "error"

    chosen = [str(position) for position in header.wanted.values()]
    names = [str(position) for position in range(len(header.names))]
    try:
        with open_bytes(path) as file:
            as_utf8 = pa.transcoding_input_stream(pa.PythonFile(file, "r"), encoding, "utf-8")
            yield from pyarrow.csv.open_csv(
                _WithEndRow(as_utf8, f"\n{end}\n".encode()),
                pyarrow.csv.ReadOptions(
                    column_names=names,
                    skip_rows=header.row - 1,
                    skip_rows_after_names=1,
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
        too_long = "straddl" in str(error) or "skip" in str(error)
        long = f"a row of over {limits.ROW_BYTES:,} bytes, or " if too_long else ""
        raise InputError(f"{path} has {long}a quote that is never closed, or is cut short. Export it again.") from None
