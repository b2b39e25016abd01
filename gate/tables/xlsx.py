"""Finds the table in a workbook, and reads each cell as it is stored and as its Excel number format shows it."""

import re
import zipfile
from collections.abc import Collection
from dataclasses import dataclass, field
from datetime import date, datetime, time, timedelta
from decimal import ROUND_HALF_UP, Context, Decimal
from pathlib import Path
from typing import Any

import pyarrow as pa

from mfarm_gate.gate import limits
from mfarm_gate.gate.errors import InputError
from mfarm_gate.gate.tables.cells import SEARCHED_ROWS, Header, Opened, cell_text, find_header, in_batches

SHOWN = " as shown"  # ends the name of the column that has another's numbers and dates as the sheet shows them
UNKNOWN = "\0"  # stands there for a cell whose format cannot be followed
_XML = "{http://schemas.openxmlformats.org/spreadsheetml/2006/main}"
_EAST_ASIAN_DATES = {*range(27, 37), *range(50, 59)}  # built-in formats, which openpyxl takes for plain numbers

_TOKEN = re.compile(
    r'"[^"]*"|[\\_*].|\[[^\]]*\]|general|am/pm|a/p|e[+-]0+|y+|m+|d+|h+|s+(?:\.0+)?|.', re.IGNORECASE | re.DOTALL
)
# A minus before the number or at the end, or brackets around it: not those of "3 T-score" or "3 (base excess)".
_SIGNED = re.compile(r"[-−–]|\D*[-−–]\W*\d|\D*[\d.,]+\W*[-−–]$|\D*\([^\d)]*\d")
_DIGITS = ("0", "#", "?")
_EPOCH = datetime(1900, 1, 1)  # the day of a time or a duration, which has none
_EXACT = Context(prec=400, rounding=ROUND_HALF_UP)
# Excel shows these in the order of the reader's country, so the file does not say which.
_LOCAL_DATES = {"mm-dd-yy": "yyyy-mm-dd", "m/d/yy h:mm": "yyyy-mm-dd hh:mm"}


@dataclass
class _Sheet:
    """A worksheet's cells, row by row, as text."""

    stored: list[list[str]] = field(default_factory=list)
    shown: list[list[str]] = field(default_factory=list)  # "" for text
    # Rows and columns are counted from 1.
    uncalculated: list[tuple[int, int]] = field(default_factory=list)  # row and column of each formula with no result
    merges: list[tuple[int, int, int, int]] = field(default_factory=list)  # left, top, right, bottom


class _UnknownFormat(ValueError):
    """A format with conditions, fractions or another calendar."""


def is_workbook(path: Path) -> bool:
    """Tells an xlsx file from any other zip file."""
    with zipfile.ZipFile(path) as archive:
        return any(name.startswith("xl/") for name in archive.namelist())


def open_workbook(path: Path, columns: Collection[str], *, shown: bool) -> Opened:
    """Reads the sheet that has the most of `columns`. With `shown`, each comes twice: also as the sheet shows it."""
    with zipfile.ZipFile(path) as archive:  # which never unpacks more than a part declares
        _require_small(path, sum(part.file_size for part in archive.infolist()))
    header, sheet = _choose_sheet(path, _sheets(path, shown), columns)
    _refuse_uncalculated(path, header, sheet)
    _fill_merges(path, header, sheet)
    stored = in_batches(sheet.stored[header.row :], header.wanted)
    if not shown:
        return header, stored
    places = {name + SHOWN: place for name, place in header.wanted.items()}
    pairs = zip(stored, in_batches(sheet.shown[header.row :], places), strict=True)
    return header, (pa.record_batch([*one.columns, *other.columns], [*header.wanted, *places]) for one, other in pairs)


def _require_small(path: Path, size: int) -> None:
    if size > limits.XLSX_BYTES:
        raise InputError(f"{path} unpacks to over {limits.XLSX_BYTES:,} bytes. Save the table as CSV.")


def _choose_sheet(path: Path, sheets: dict[str, _Sheet], columns: Collection[str]) -> tuple[Header, _Sheet]:
    filled = {title: sheet for title, sheet in sheets.items() if any(map(any, sheet.stored))}
    if not filled:
        filled = {"": _Sheet()}  # for `find_header` to refuse as empty
    headers = {title: find_header(path, sheet.stored[:SEARCHED_ROWS], columns) for title, sheet in filled.items()}
    best, *others = sorted(headers, key=lambda title: -len(headers[title].wanted))
    if others and len(headers[others[0]].wanted) == len(headers[best].wanted) > 0:
        raise InputError(f"{path}: the sheets '{best}' and '{others[0]}' both look like the table. Keep one.")
    return headers[best], filled[best]


def _refuse_uncalculated(path: Path, header: Header, sheet: _Sheet) -> None:
    names = {place + 1: name for name, place in header.wanted.items()}
    for row, column in sheet.uncalculated:
        if row > header.row and column in names:
            raise InputError(
                f"{path}, row {row}, column '{names[column]}': its formula has no saved result. "
                "Open the file in a spreadsheet program, and save it again."
            )


def _fill_merges(path: Path, header: Header, sheet: _Sheet) -> None:
    """Gives each row of a merged cell its value, which the file has in the first alone."""
    characters = 0
    for left, top, right, bottom in sheet.merges:
        if not header.row < top <= len(sheet.stored) or not any(sheet.stored[top - 1][left - 1 : left]):
            continue
        first = sheet.stored[top - 1]
        covered = [name for name, place in header.wanted.items() if left <= place < right]
        if covered and sum(map(bool, first)) > 1:  # alone in its row, it is a heading or a footnote
            raise InputError(
                f"{path}, row {top}, column '{covered[0]}': it is merged with the cell to its left. "
                "Unmerge them, and give each its own value."
            )
        if left - 1 not in header.wanted.values():
            continue
        characters += len(first[left - 1]) * len(sheet.stored[top:bottom])
        _require_small(path, characters)
        for row in range(top, min(bottom, len(sheet.stored))):
            if any(sheet.stored[row]):  # an empty row must not become a case
                for cells in filter(None, (sheet.stored, sheet.shown)):
                    cells[row] += [""] * (left - len(cells[row]))
                    cells[row][left - 1] = cells[top - 1][left - 1]


def _sheets(path: Path, shown: bool) -> dict[str, _Sheet]:
    import openpyxl

    sheets: dict[str, _Sheet] = {}
    cells = characters = 0
    with path.open("rb") as file:
        try:
            for worksheet in openpyxl.load_workbook(file, read_only=True, data_only=True).worksheets:
                worksheet.reset_dimensions()  # some programs record too small a size
                sheet = sheets[worksheet.title] = _Sheet()
                for row in worksheet.iter_rows():
                    cells += len(row) + 1
                    if cells > limits.XLSX_CELLS:
                        raise InputError(f"{path} has over {limits.XLSX_CELLS:,} cells. Save the table as CSV.")
                    sheet.stored.append(["" if cell.value is None else _stored(cell) for cell in row])
                    characters += sum(map(len, sheet.stored[-1]))
                    if shown:
                        sheet.shown.append([_shown(cell) for cell in row])
                        characters += sum(map(len, sheet.shown[-1]))
                    _require_small(path, characters)  # cells share their text and formats
                _find_formulas_and_merges(worksheet, sheet)
        except InputError:
            raise
        except Exception:  # openpyxl and its XML parser raise every kind
            raise zipfile.BadZipFile from None
    return sheets


def _find_formulas_and_merges(worksheet: Any, sheet: _Sheet) -> None:
    """Reads from the sheet's XML what openpyxl's streaming reader gives as empty cells."""
    from openpyxl.utils.cell import coordinate_to_tuple, range_boundaries
    from openpyxl.xml.functions import iterparse

    row = 0
    with worksheet._get_source() as source:
        for _, element in iterparse(source):
            if element.tag == f"{_XML}mergeCell":
                sheet.merges.append(range_boundaries(element.get("ref")))
            elif element.tag == f"{_XML}row":
                row = int(float(element.get("r", row + 1)))
                for column, cell in enumerate(element, 1):
                    if cell.find(f"{_XML}f") is not None and not _has_result(cell):
                        sheet.uncalculated.append(
                            coordinate_to_tuple(cell.get("r")) if cell.get("r") else (row, column)
                        )
                element.clear()


def _has_result(cell: Any) -> bool:
    result = cell.findtext(f"{_XML}v")
    return bool(result) or (result == "" and cell.get("t") == "str") or cell.get("t") == "inlineStr"


def _stored(cell: Any) -> str:
    if isinstance(cell.value, str):
        # Excel stores a control character, such as half of a Windows line break, as _x000D_.
        return re.sub("_x(00[0-9A-Fa-f]{2})_", lambda escape: chr(int(escape[1], 16)), cell.value)
    style = cell.number_format or ""
    if isinstance(cell.value, int) and set(style) == {"0"}:
        return cell_text(cell.value).zfill(len(style))  # an id that is shown with leading zeros
    return cell_text(cell.value)


def _shown(cell: Any) -> str:
    if cell.value is None or isinstance(cell.value, str | bool):
        return ""
    if cell.style_array.numFmtId in _EAST_ASIAN_DATES:
        return UNKNOWN
    if cell.number_format == "General":
        return plain_number(Decimal(cell.value)) if isinstance(cell.value, int | float) else ""
    try:
        return _formatted(cell.value, cell.number_format)
    except (_UnknownFormat, ArithmeticError):
        return UNKNOWN


def plain_number(number: Decimal) -> str:
    """Writes a number without an exponent or trailing zeros, and without the noise of binary floats."""
    if not number.is_finite() or abs(number.adjusted()) > 30:
        return f"{number:g}"
    return f"{Context(prec=max(12, number.adjusted() + 1)).normalize(number):f}"


def _formatted(value: float | date | time | timedelta, style: str) -> str:
    """Writes a value in the Excel number format `style`. Raises _UnknownFormat for one that it cannot follow."""
    sections: list[list[str]] = [[]]  # for positive numbers, negative numbers, and zero
    for token in _TOKEN.findall(_LOCAL_DATES.get(style, style)):
        if token == ";":
            sections.append([])
        elif re.match(r"\[[<>=]", token):
            raise _UnknownFormat
        else:
            sections[-1].append(token)
    if not isinstance(value, int | float):
        return _date(value, sections[0])

    number = Decimal(value if isinstance(value, int) else f"{value:.15g}")  # Excel's own precision
    tokens = sections[0]
    if number < 0 and len(sections) > 1:
        tokens = sections[1]
    elif number == 0 and len(sections) > 2:
        tokens = sections[2]
    text = " ".join(_number(abs(number), tokens).split())
    if not any(map(str.isalnum, text)):  # hidden, or a dash for zero, which would read as no value
        return plain_number(number)
    # A prompt has no red. And what the positive number shows too is part of the unit, and no sign.
    signed = number < 0 and _SIGNED.match(text) and text != " ".join(_number(-number, sections[0]).split())
    if number < 0 and not signed and re.search("[1-9]", text):
        return f"-{text}"
    return text


def _number(number: Decimal, tokens: list[str]) -> str:
    places = [i for i, token in enumerate(tokens) if token in _DIGITS]
    if not places:
        return "".join(plain_number(number) if t.lower() in ("general", "@") else _literal(t) for t in tokens)
    if "/" in tokens and "?" in tokens:
        raise _UnknownFormat
    point = tokens.index(".") if "." in tokens else places[-1] + 1
    whole = [i for i in places if i < point]
    fraction = [i for i in places if i > point]
    commas = [i for i, token in enumerate(tokens) if token == ","]
    grouping = [i for i in commas if whole and whole[0] < i < whole[-1]]
    # Each % multiplies by a hundred, and each comma after the digits divides by a thousand.
    number = number.scaleb(2 * tokens.count("%") - 3 * (len(commas) - len(grouping)), _EXACT)

    written = dict.fromkeys([*places, *commas], "")
    for i, token in enumerate(tokens):
        if re.fullmatch(r"[eE][+-]0+", token):
            if len(whole) != 1:
                raise _UnknownFormat
            number = Context(prec=len(fraction) + 1, rounding=ROUND_HALF_UP).plus(number)
            exponent = number.adjusted() if number else 0
            number = number.scaleb(-exponent)
            written[i] = f"{token[0]}{exponent:+0{len(token) - 1}}"
    rounded = _EXACT.quantize(number, Decimal(1).scaleb(-len(fraction)))
    units, _, decimals = f"{rounded:f}".partition(".")

    # A 0 always shows a digit, and # and ? only one that counts.
    units = units.lstrip("0").zfill(sum(tokens[i] == "0" for i in whole))
    decimals = decimals.rstrip("0").ljust(sum(tokens[i] == "0" for i in fraction), "0")
    units = units or "0"
    if grouping:
        units = re.sub(r"(?<=\d)(?=(\d{3})+$)", ",", units)
    else:  # from the right, since text can stand between the digits, as in 000-00
        for i in reversed(whole[1:]):
            written[i] = units[-1:]
            units = units[:-1]
    written |= dict(zip(fraction, decimals, strict=False))
    if "." in tokens:
        written[point] = "." if decimals else ""
    first = whole[0] if whole else point
    written[first] = units + written[first]
    return "".join(written[i] if i in written else _literal(token) for i, token in enumerate(tokens))


def _date(value: date | time | timedelta, tokens: list[str]) -> str:
    moment = _as_datetime(value)
    codes = [token.lower() for token in tokens]
    if not any(re.match(r"s+\.", code) for code in codes):
        moment = (moment + timedelta(seconds=0.5)).replace(microsecond=0)
    elapsed = int((moment - _EPOCH).total_seconds())
    if elapsed < 0 and isinstance(value, timedelta):
        raise _UnknownFormat

    hour = moment.hour
    if "am/pm" in codes or "a/p" in codes:
        hour = (hour - 1) % 12 + 1
    numbers = {"d": moment.day, "m": moment.month, "h": hour, "s": moment.second}
    numbers |= {"[h": elapsed // 3600, "[m": elapsed // 60, "[s": elapsed}
    names = {"yy": "%y", "yyyy": "%Y", "mmm": "%b", "mmmm": "%B", "ddd": "%a", "dddd": "%A", "am/pm": "%p"}
    parts = [i for i, code in enumerate(codes) if re.fullmatch(r"\[?([ymdhs])\1*(\.0+)?\]?", code)]
    pieces = []
    for i, code in enumerate(codes):
        if code in names:
            pieces.append(moment.strftime(names[code]))
        elif code == "a/p":
            pieces.append(moment.strftime("%p")[0])
        elif i in parts:
            letters, dot, zeros = code.rstrip("]").partition(".")
            unit = letters[:2] if letters[0] == "[" else letters[0]
            width = len(letters.lstrip("["))
            if unit not in numbers or width > 2:
                raise _UnknownFormat
            before = "".join(codes[j] for j in parts if j < i).rstrip("]")
            after = "".join(codes[j] for j in parts if j > i)
            is_minute = unit == "m" and (before.endswith("h") or after.startswith("s"))
            number = moment.minute if is_minute else numbers[unit]
            decimals = f"{moment.microsecond:06}"[: len(zeros)]
            pieces.append(f"{number:0{width}}{dot}{decimals}")
        elif code.isascii() and code.isalpha() and code not in "tz":
            raise _UnknownFormat
        else:
            pieces.append(_literal(tokens[i]))
    return " ".join("".join(pieces).split())


def _as_datetime(value: date | time | timedelta) -> datetime:
    if isinstance(value, timedelta):
        return _EPOCH + value
    if isinstance(value, time):
        return datetime.combine(_EPOCH, value)
    if isinstance(value, datetime):
        return value
    return datetime.combine(value, time())


def _literal(token: str) -> str:
    """Returns the text that a token stands for: none for padding, a colour or a language."""
    if token.startswith("[$"):  # a currency, as in [$€-407]
        return token[2:-1].partition("-")[0]
    if token[0] in "[_*":
        return ""
    return token[1:] if token[0] == "\\" else token.strip('"')
