"""A field's values as they will read in a prompt, and as numbers to compare with the spec's bounds."""

import re
import unicodedata
from dataclasses import replace
from decimal import Decimal

import pandas as pd

from mfarm_gate.gate.tables import Table
from mfarm_gate.gate.tables.cells import THOUSANDS, decimal_marks, is_graded, unproven_points, with_point
from mfarm_gate.gate.tables.xlsx import SHOWN, UNKNOWN, plain_number
from mfarm_gate.gate.text import printable


def amounts(table: Table, column: str, *bounds: float | None, required: bool = True) -> pd.Series:
    """Reads a column's numbers, to compare with `bounds`. 88% is 88, whether the sheet stores 0.88 or the text."""
    cells = table.rows[column].str.replace(r"(?<=\d)\s*%\s*$", "", regex=True)
    numbers = replace(table, rows=table.rows.assign(**{column: cells})).numbers(column, required=required)
    _refuse_unproven_points(table, column, numbers, max((abs(bound) for bound in bounds if bound), default=0))
    if column + SHOWN not in table.rows:
        return numbers
    # A % in a format's quotes multiplies nothing, so the digits that are shown decide.
    digits = table.rows[column + SHOWN].str.replace(",", "").str.extract(r"([\d.]+) ?%", expand=False)
    shown = pd.to_numeric(digits, errors="coerce")
    hundredfold = (numbers * 100).round(10)
    scaled = (shown - hundredfold.abs()).abs() <= (shown - numbers.abs()).abs()
    if scaled.any():
        bare = shown.isna() & (cells == table.rows[column]) & (numbers != 0)
        table.refuse(
            bare & (numbers.abs() <= max(1, numbers[scaled].abs().max())),
            column,
            "has no % in a column of percentages, so it could be a hundred times too small. Format the column alike.",
        )
    return numbers.mask(scaled, hundredfold)


def _refuse_unproven_points(table: Table, column: str, numbers: pd.Series, bound: float) -> None:
    """Raises on a 1.234 that may be over a thousand. Only text can be in doubt, and not a number stored as one."""
    written = table.rows[column].str.strip()[numbers.notna()]
    if column + SHOWN in table.rows:
        written = written[table.rows[column + SHOWN] == ""]
    elif not table.header.delimiter:
        return
    table.refuse(
        unproven_points(written, table.rows[list(table.header.wanted)], table.header.delimiter, bound),
        column,
        "could be thousands or a decimal. Write thousands with no mark, or give a decimal a fourth digit: 1.0250.",
    )


def as_read(table: Table, column: str, *, verbatim: bool) -> pd.Series:
    """Returns each value as a prompt has it, and "" for a missing one. `verbatim` keeps numbers as they are written."""
    text = table.text(column)
    graded = is_graded(text)
    values = text.map({cell: one_line(cell, graded=graded) for cell in text.unique()}).astype(str)
    if not verbatim and _are_numbers(text) and not _have_foreign_commas(text, table):
        table.numbers(column, required=False)  # raises on one that is in doubt
        if not _could_be_thousands(text, ".") and not _have_typed_zeros(text):
            values = text.map({cell: _tidy(cell) for cell in text.unique()}).astype(str)
    if column + SHOWN not in table.rows:
        return values
    shown = table.rows[column + SHOWN].mask(text == "", "")
    complaint = "has a number format that the gate cannot follow. Give it a plainer one, or save the sheet as CSV."
    table.refuse(shown == UNKNOWN, column, complaint)
    return values.mask(shown != "", shown)


def _are_numbers(text: pd.Series) -> bool:
    """Tells a column of amounts from one of words, or of codes such as 007 and 2E3."""
    return all(with_point(cell) and not re.match(r"0\d|\d+[eE]\d", cell) for cell in text.unique() if cell)


def _have_foreign_commas(text: pd.Series, table: Table) -> bool:
    """Finds commas that are no decimal marks: 18,000, or the list 1,2 in a table of decimal points."""
    if not text.str.contains(",", regex=False).any():
        return False
    marks = decimal_marks(table.rows[list(table.header.wanted)])
    if _could_be_thousands(text, ","):
        return "," not in marks
    return "." in marks and not text.str.contains(".", regex=False).any()


def _have_typed_zeros(text: pd.Series) -> bool:
    """Finds zeros that may be meant: that of a code such as 250.10, or of 1.500 beside 2.5, as no program writes."""
    decimals = text.str.extract(r"\.(\d+)$", expand=False).dropna()
    uneven = decimals.str.len().nunique() > 1
    return bool(decimals.str.fullmatch(r"\d+0" if uneven else r"\d0").any())


def _could_be_thousands(text: pd.Series, mark: str) -> bool:
    marked = text[text.str.contains(mark, regex=False)]
    return len(marked) > 0 and bool(marked.str.fullmatch(THOUSANDS).all())


def _tidy(cell: str) -> str:
    """Writes 81.0 and 36,80 as 81 and 36.8, so that a prompt does not depend on the program that wrote the file."""
    number = with_point(cell)
    if number is None:
        return ""
    sign = "+" if number.startswith("+") else ""  # as in oedema +2
    return sign + plain_number(Decimal(number))


def one_line(cell: str, *, graded: bool) -> str:
    """Writes a cell on one line. Punctuation alone, such as ? or --, is no value, but a symbol such as ↑ is one."""
    visible = printable(re.sub("[\u00ad\u200b\u2060\ufeff]", "", cell))  # these can stand inside a word
    has_content = any(unicodedata.category(character)[0] in "LNS" for character in visible.replace("\ufffd", ""))
    is_negative = graded and re.search("[-–—]", visible)
    return " ".join(visible.split()) if has_content or is_negative else ""
