"""What every format shares: the header, cells as text, and the marks that have two meanings, as in 18.000."""

import re
import unicodedata
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

import pandas as pd
import pyarrow as pa

from mfarm_gate.gate.errors import InputError

SEARCHED_ROWS = 50
BATCH_ROWS = 16_384
THOUSANDS = r"[+-]?[1-9]\d{0,2}[.,]\d{3}"
_NUMBER = re.compile(r"[+-]?(\d+[.,]?\d*|[.,]\d+)(e[+-]?\d{1,3})?", re.IGNORECASE | re.ASCII)


@dataclass(frozen=True)
class Header:
    """A table's header row, and where the wanted columns are in it."""

    row: int  # counted from 1
    names: tuple[str, ...]  # of every column
    wanted: dict[str, int]  # the position of each wanted column that is there
    delimiter: str = ""  # of a CSV or TSV file


Opened = tuple[Header, Iterator[pa.RecordBatch]]  # a file's header, and the rows below it


def column_name(text: str) -> str:
    """Normalises a heading, so that `Case ID`, ` case-id` and `CASE_ID` are one name."""
    visible = re.sub("[\u00ad\u200b\u200e\u200f\ufeff]", "", unicodedata.normalize("NFKC", text))
    name = re.sub(r"[\s_-]+", "_", visible.strip()).casefold()
    return re.sub(r"^recorded\.?(?=sex|gender|race|ethnic|age$|payer)", "recorded_", name)  # never passed over


def find_header(path: Path | str, rows: Sequence[Sequence[str]], columns: Collection[str]) -> Header:
    """Finds the first row that names the most of `columns`. Any title above it is passed over."""
    named = [tuple(map(column_name, row)) for row in rows]
    if not any(any(names) for names in named):
        raise InputError(f"{path} is empty. Give a table with a header and rows.")
    best = max(named, key=lambda names: (len(set(names) & set(columns)), any(names)))
    row = named.index(best) + 1
    for name in columns:
        if best.count(name) > 1:
            raise InputError(f"{path}, row {row}: two columns are named '{name}'. Rename or remove one.")
    return Header(row, best, {name: i for i, name in enumerate(best) if name in columns})


def cell_text(value: object) -> str:
    """Writes one value as text: "" for a missing one, and a list with semicolons."""
    if isinstance(value, str):
        # JSON can spell half a character, which nothing else can store.
        return value if value.isascii() else re.sub("[\ud800-\udfff]", "\ufffd", value)
    if value is None or value != value:  # NaN
        return ""
    if isinstance(value, list):
        return "; ".join(filter(None, map(cell_text, value)))
    if isinstance(value, float) and value.is_integer():
        return str(int(value))
    return str(value)


def column_text(values: pa.Array, *, shown: bool) -> pa.Array:
    """Writes a column as text. With `shown`, a float32 is 36.6 as it was typed, and not 36.599998474121094."""
    if pa.types.is_dictionary(values.type):
        values = values.dictionary_decode()
    kind = values.type
    if shown and pa.types.is_floating(kind) and kind.bit_width < 64:
        typed = [float(str(number)) for number in values.to_numpy(zero_copy_only=False)]
        return pa.array(map(cell_text, typed), pa.string())
    if pa.types.is_floating(kind) or pa.types.is_nested(kind) or pa.types.is_duration(kind):
        return pa.array(map(cell_text, values.to_pylist()), pa.string())
    text = values.cast(pa.string()).fill_null("")
    if shown and pa.types.is_temporal(kind):
        return pa.array([re.sub(r"\.0+(?!\d)", "", moment) for moment in text.to_pylist()], pa.string())
    return text


def in_batches(rows: Iterable[Sequence[str]], places: Mapping[str, int]) -> Iterator[pa.RecordBatch]:
    """Gathers rows into Arrow batches. `places` has each column's position in a row."""
    remaining = iter(rows)
    while block := list(islice(remaining, BATCH_ROWS)):
        columns = {name: [row[i] if i < len(row) else "" for row in block] for name, i in places.items()}
        yield pa.record_batch({name: pa.array(cells, pa.string()) for name, cells in columns.items()})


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


def is_graded(values: pd.Series) -> bool:
    """Tells a column of results such as +, 2+ and ±, in which a dash means negative."""
    return bool(values.str.fullmatch(r"\(?(?:[1-4]?\++|±|\+/?-|pos|positive|trace)\)?", case=False).any())
