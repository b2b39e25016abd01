"""Reads the marks that have two meanings: 18.000 is eighteen or eighteen thousand, and a dash negative or nothing."""

import re
import unicodedata

import pandas as pd

THOUSANDS = r"[+-]?[1-9]\d{0,2}[.,]\d{3}"
_NUMBER = re.compile(r"[+-]?(\d+[.,]?\d*|[.,]\d+)(e[+-]?\d{1,3})?", re.IGNORECASE | re.ASCII)


def with_point(text: str) -> str | None:
    """Rewrites a number as Python reads it. None if it is no number."""
    if not text.isascii():
        if re.search("[²³¹⁰-⁹]", text):  # 10³ is not 103
            return None
        text = unicodedata.normalize("NFKC", text).replace("−", "-")
    return text.replace(",", ".") if _NUMBER.fullmatch(text) else None


def decimal_marks(rows: pd.DataFrame) -> set[str]:
    """Returns the marks that some value of the table has where it cannot stand for thousands."""
    marks: set[str] = set()
    for name in rows:
        cells = pd.Series(rows[name].unique(), dtype=str).str.strip()
        unambiguous = cells[~cells.str.fullmatch(THOUSANDS)]
        marks.update(unambiguous.str.extract(r"^[+-]?\d+([.,])\d+$")[0].dropna())
    return marks


def in_doubt(numbers: pd.Series, rows: pd.DataFrame) -> pd.Series:
    """Marks the values of a column that could be thousands or a decimal. `rows` is the whole table."""
    thousands = numbers.str.fullmatch(THOUSANDS)
    comma, point = numbers.str.contains(",", regex=False), numbers.str.contains(".", regex=False)
    if not thousands.any():
        return thousands
    if comma.any():
        doubt = point.any() or thousands[comma].all()
    elif thousands[point].all():
        # A program that writes 7.500 for a decimal would write 900.000 beside it, and not 900.
        uneven = not point.all() and numbers[point].str.endswith("0").any()
        doubt = uneven or "," in decimal_marks(rows)
    else:
        doubt = False
    return thousands & doubt


def unproven_points(numbers: pd.Series, rows: pd.DataFrame, delimiter: str, bound: float) -> pd.Series:
    """Marks each 1.234 of a column of text, where nothing in the table shows that its point is a decimal one.

    `bound` is the largest number that the column is compared with.
    """
    marked = numbers.str.contains(".", regex=False)
    thousands = marked & numbers.str.fullmatch(THOUSANDS)
    if not thousands.any() or not thousands[marked].all():
        return thousands & False
    # Commas between columns speak for decimal points, but not beside 987 or against a bound of 11000.
    is_large = bound > 1000 or numbers.str.fullmatch(r"[+-]?\d{3}").any()
    return thousands & ((delimiter != "," or is_large) and "." not in decimal_marks(rows))


def is_graded(values: pd.Series) -> bool:
    """Tells a column of results such as +, 2+ and ±, in which a dash means negative."""
    return bool(values.str.fullmatch(r"\(?(?:[1-4]?\++|±|\+/?-|pos|positive|trace)\)?", case=False).any())
