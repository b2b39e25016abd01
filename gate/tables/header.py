"""Finds the header among a table's first rows, and the wanted columns in it."""

import re
import unicodedata
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from pathlib import Path

from mfarm_gate.gate.errors import InputError

SEARCHED_ROWS = 50


@dataclass(frozen=True)
class Header:
    """A table's header row, and where the wanted columns are in it."""

    row: int  # counted from 1
    names: tuple[str, ...]  # of every column
    wanted: dict[str, int]  # the position of each wanted column that is there
    _delimiter: str = ""  # of a CSV or TSV file


def column_name(text: str) -> str:
    """Normalises a heading, so that `Case ID`, ` case-id` and `CASE_ID` are one name."""
    visible = re.sub("[\u00ad\u200b\u200e\u200f\ufeff]", "", unicodedata.normalize("NFKC", text))
    return re.sub(r"[\s_-]+", "_", visible.strip()).casefold()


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
