"""Finds the table in a workbook, and reads each cell as it is stored and as the sheet shows it."""

import re
import zipfile
from collections.abc import Collection
from dataclasses import dataclass, field
from decimal import Decimal
from pathlib import Path
from typing import Any

from mfarm_gate.gate import limits
from mfarm_gate.gate.errors import InputError
from mfarm_gate.gate.tables.cells import cell_text
from mfarm_gate.gate.tables.header import SEARCHED_ROWS, Header, find_header
from mfarm_gate.gate.tables.number_format import UnknownFormat, formatted, plain_number

SHOWN = " as shown"  # ends the name of the column that has another's numbers and dates as the sheet shows them
UNKNOWN = "\0"  # stands there for a cell whose format cannot be followed
_XML = "{http://schemas.openxmlformats.org/spreadsheetml/2006/main}"
_EAST_ASIAN_DATES = {*range(27, 37), *range(50, 59)}  # built-in formats, which openpyxl takes for plain numbers


@dataclass
class Sheet:
    """A worksheet's cells, row by row, as text."""

    stored: list[list[str]] = field(default_factory=list)
    shown: list[list[str]] = field(default_factory=list)  # "" for text
    # Rows and columns are counted from 1.
    _uncalculated: list[tuple[int, int]] = field(default_factory=list)  # row and column of each formula with no result
    _merges: list[tuple[int, int, int, int]] = field(default_factory=list)  # left, top, right, bottom


def is_workbook(path: Path) -> bool:
    """Tells an xlsx file from any other zip file."""
    with zipfile.ZipFile(path) as archive:
        return any(name.startswith("xl/") for name in archive.namelist())


def read_sheet(path: Path, columns: Collection[str], *, shown: bool) -> tuple[Header, Sheet]:
    """Returns the sheet that has the most of `columns`."""
    sheets = _sheets(path, shown)
    filled = {title: sheet for title, sheet in sheets.items() if any(map(any, sheet.stored))}
    if not filled:
        filled = {"": Sheet()}  # for `find_header` to refuse as empty
    headers = {title: find_header(path, sheet.stored[:SEARCHED_ROWS], columns) for title, sheet in filled.items()}
    best, *others = sorted(headers, key=lambda title: -len(headers[title].wanted))
    if others and len(headers[others[0]].wanted) == len(headers[best].wanted) > 0:
        raise InputError(f"{path}: the sheets '{best}' and '{others[0]}' both look like the table. Keep one.")
    _refuse_uncalculated(path, headers[best], filled[best])
    _fill_merges(path, headers[best], filled[best])
    return headers[best], filled[best]


def _refuse_uncalculated(path: Path, header: Header, sheet: Sheet) -> None:
    names = {place + 1: name for name, place in header.wanted.items()}
    for row, column in sheet._uncalculated:
        if row > header.row and column in names:
            raise InputError(
                f"{path}, row {row}, column '{names[column]}': its formula has no saved result. "
                "Open the file in a spreadsheet program, and save it again."
            )


def _fill_merges(path: Path, header: Header, sheet: Sheet) -> None:
    """Gives each row of a merged cell its value, which the file has in the first alone."""
    characters = 0
    for left, top, right, bottom in sheet._merges:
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
        if characters > limits.XLSX_BYTES:
            raise InputError(f"{path} unpacks to over {limits.XLSX_BYTES:,} bytes. Save the table as CSV.")
        for row in range(top, min(bottom, len(sheet.stored))):
            if any(sheet.stored[row]):  # an empty row must not become a case
                for cells in filter(None, (sheet.stored, sheet.shown)):
                    cells[row] += [""] * (left - len(cells[row]))
                    cells[row][left - 1] = cells[top - 1][left - 1]


def _sheets(path: Path, shown: bool) -> dict[str, Sheet]:
    import openpyxl

    sheets: dict[str, Sheet] = {}
    cells = characters = 0
    with path.open("rb") as file:
        try:
            for worksheet in openpyxl.load_workbook(file, read_only=True, data_only=True).worksheets:
                worksheet.reset_dimensions()  # some programs record too small a size
                sheet = sheets[worksheet.title] = Sheet()
                for row in worksheet.iter_rows():
                    cells += len(row) + 1
                    if cells > limits.XLSX_CELLS:
                        raise InputError(f"{path} has over {limits.XLSX_CELLS:,} cells. Save the table as CSV.")
                    sheet.stored.append(["" if cell.value is None else _stored(cell) for cell in row])
                    characters += sum(map(len, sheet.stored[-1]))
                    if shown:
                        sheet.shown.append([_shown(cell) for cell in row])
                        characters += sum(map(len, sheet.shown[-1]))
                    if characters > limits.XLSX_BYTES:  # cells share their text and formats
                        raise InputError(f"{path} unpacks to over {limits.XLSX_BYTES:,} bytes. Save the table as CSV.")
                _find_formulas_and_merges(worksheet, sheet)
        except InputError:
            raise
        except Exception:  # openpyxl and its XML parser raise every kind
            raise zipfile.BadZipFile from None
    return sheets


def _find_formulas_and_merges(worksheet: Any, sheet: Sheet) -> None:
    """Reads from the sheet's XML what openpyxl's streaming reader gives as empty cells."""
    from openpyxl.utils.cell import coordinate_to_tuple, range_boundaries
    from openpyxl.xml.functions import iterparse

    row = 0
    with worksheet._get_source() as source:
        for _, element in iterparse(source):
            if element.tag == f"{_XML}mergeCell":
                sheet._merges.append(range_boundaries(element.get("ref")))
            elif element.tag == f"{_XML}row":
                row = int(float(element.get("r", row + 1)))
                for column, cell in enumerate(element, 1):
                    if cell.find(f"{_XML}f") is not None and not _has_result(cell):
                        sheet._uncalculated.append(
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
        return formatted(cell.value, cell.number_format)
    except (UnknownFormat, ArithmeticError):
        return UNKNOWN
