"""Finds the table in a workbook, and reads each cell as it is stored and as the sheet shows it."""

import zipfile
from collections.abc import Collection
from dataclasses import dataclass, field
from decimal import Decimal
from pathlib import Path
from typing import Any

from gate import limits
from gate.errors import InputError
from gate.tables._cells import cell_text
from gate.tables._number_format import UnknownFormat, formatted, plain_number
from gate.tables.header import SEARCHED_ROWS, Header, find_header

SHOWN = " as shown"  # ends the name of the column that has another's numbers and dates as the sheet shows them
UNKNOWN = "\0"  # stands there for a cell whose format cannot be followed
_EAST_ASIAN_DATES = {*range(27, 37), *range(50, 59)}  # built-in formats, which openpyxl takes for plain numbers


@dataclass
class Sheet:
    """A worksheet's cells, row by row, as text."""

    stored: list[list[str]] = field(default_factory=list)
    shown: list[list[str]] = field(default_factory=list)  # "" for text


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
    return headers[best], filled[best]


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
        except InputError:
            raise
        except Exception:  # openpyxl and its XML parser raise every kind
            raise zipfile.BadZipFile from None
    return sheets


def _stored(cell: Any) -> str:
    if isinstance(cell.value, str):
        return cell.value.replace("_x000D_", "\r")  # how Excel stores the first half of a Windows line break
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
