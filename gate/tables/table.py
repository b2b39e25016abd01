"""A table in memory, and its columns as ids, numbers, labels and times. Errors name file, row and column."""

import difflib
import math
import unicodedata
from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from pathlib import Path

import pandas as pd
import pyarrow as pa

from mfarm_gate.gate.errors import InputError, some
from mfarm_gate.gate.tables.cells import Header, cell_text, find_header, in_doubt, is_graded, with_point
from mfarm_gate.gate.tables.packed import ANY_TABLE, Limit
from mfarm_gate.gate.tables.read import ROW, stream_table

DATAFRAME = "The DataFrame (counting its header as row 1)"
_DASHES = ("-", "–", "—")
# "None" is absent on purpose: under Allergies it is an answer.
MISSING = {"", "nan", "na", "n/a", "null", "\\n", "<na>", "nat", *_DASHES} | {
    "#n/a", "#value!", "#ref!", "#div/0!", "#name?", "#num!", "#null!", "#spill!", "#calc!",
}  # fmt: skip
_YES = ("yes", "y", "true", "t", "1", "1.0", "1,0")
_NO = ("no", "n", "false", "f", "0", "0.0", "0,0")
LABELS = dict.fromkeys(_YES, True) | dict.fromkeys(_NO, False)
# As spreadsheets save a date, beside ISO's.
_DAYS = ("%m/%d/%Y", "%d/%m/%Y", "%m/%d/%y", "%d/%m/%y", "%m-%d-%Y", "%d-%m-%Y", "%d.%m.%Y")
_TIME_LAYOUTS = [
    f"{day}{clock}"
    for day in (*_DAYS, "%d-%b-%Y", "%d %b %Y", "%d %B %Y", "%b %d, %Y", "%B %d, %Y")
    for clock in ("", " %H:%M", " %H:%M:%S", " %I:%M %p", " %I:%M:%S %p")
]


@dataclass(frozen=True)
class Table:
    """The wanted columns of a file, held as text and read on request as ids, numbers, labels or times."""

    path: Path | str  # as errors name it
    header: Header
    rows: pd.DataFrame  # text exactly as in the file, indexed by row number

    def __contains__(self, column: str) -> bool:
        return column in self.header.wanted

    @property
    def stored(self) -> pd.DataFrame:
        """Gives the wanted columns, without a workbook's second form of each."""
        return self.rows[list(self.header.wanted)]

    def with_columns(self, columns: Mapping[str, pd.Series]) -> "Table":
        """Copies the table, with this text in these columns."""
        return replace(self, rows=self.rows.assign(**columns))

    def pick(self, *names: str) -> str:
        """Returns the first of these columns that the table has."""
        return pick_column(self.path, self.header, *names)

    def text(self, column: str, *, required: bool = False) -> pd.Series:
        """Reads a column as trimmed text, with "" for a missing value or a spreadsheet's error."""
        values = self.rows[self.pick(column)].str.strip().str.normalize("NFC")
        missing = values.str.lower().isin(MISSING)
        dashes = values.isin(_DASHES)
        if dashes.any() and is_graded(values):
            missing &= ~dashes
        values = values.mask(missing, "")
        if required:
            self.refuse(values == "", column, "is missing. Fill it in.")
        return values

    def ids(self, column: str, *, required: bool = True) -> pd.Series:
        """Reads a column of ids as text, so leading zeros stay. The ".0" of a numeric export goes."""
        values = self.text(column, required=required)
        rounded = values.str.fullmatch(r"\d[.,]\d+[eE]\+\d+")
        self.refuse(rounded, column, "is an id that a spreadsheet has rounded. Export the column as text.")
        return values.str.replace(r"^(\d+)[.,]0+$", r"\1", regex=True)

    def numbers(self, column: str, *, required: bool = True) -> pd.Series:
        """Reads floats, with a decimal point or comma. Unless `required`, NaN where missing or unreadable."""
        values = self.text(column, required=required)
        parsed = values.map({text: _number(text) for text in values.unique().tolist()}).astype(float)
        self.refuse(
            in_doubt(values[parsed.notna()], self.stored),
            column,
            "could be thousands or a decimal. Write every number with a decimal point, and thousands with no mark.",
        )
        if required:
            self.refuse(parsed.isna(), column, "is not a number. Write it like 0.75.")
        return parsed

    def labels(self, column: str, *, required: bool = True) -> pd.Series:
        """Reads a column of yes and no as booleans. Unless `required`, as 1 and 0, with NaN where one is missing."""
        values = self.text(column, required=required)
        parsed = values.map({text: _label(text) for text in values.unique()})
        is_wrong = parsed.isna() & (values != "")
        self.refuse(is_wrong, column, "is not a label. Write yes or no, true or false, or 1 or 0.")
        return parsed.astype(bool if required else float)

    def times(self, column: str) -> pd.Series:
        """Reads moments in UTC, with NaT where one is missing. The column must show if a day or a month comes first."""
        values = self.text(column)
        is_given = values != ""
        readings = [pd.to_datetime(values, format="ISO8601", errors="coerce", utc=True)]
        if len(others := values[is_given & readings[0].isna()]):
            for layout in _TIME_LAYOUTS:
                if pd.notna(pd.to_datetime(others.iloc[0], format=layout, errors="coerce")):
                    read = pd.to_datetime(others, format=layout, errors="coerce", utc=True)
                    readings.append(readings[0].combine_first(read))
        best = max(readings, key=pd.Series.count)
        self.refuse(is_given & best.isna(), column, "is not a date. Write it like 2030-03-31 14:05.")
        for other in readings:
            if other.count() == best.count():
                complaint = "could have its day or its month first. Write it like 2030-03-31 14:05."
                self.refuse(is_given & (other != best), column, complaint)
        return best

    def refuse(self, wrong: pd.Series, column: str, complaint: str) -> None:
        """Raises for the first row where `wrong` holds."""
        if not wrong.any():
            return
        row = wrong.idxmax()
        value = self.rows.at[row, column].strip()
        # More than a short word could be patient text in the wrong column.
        shown = f"the value '{value}'" if 0 < len(value) <= 12 and " " not in value else "the value"
        more = f" {wrong.sum():,} rows are like this." if wrong.sum() > 1 else ""
        raise InputError(f"{self.path}, row {row}, column '{column}': {shown} {complaint}{more}")


def read_table(
    path: Path, columns: Collection[str], encoding: str | None = None, *, shown: bool = False, limit: Limit = ANY_TABLE
) -> Table:
    """Reads those of `columns` that the file has. Names are as `column_name` gives them; see `stream_table`."""
    header, stream = stream_table(path, columns, encoding, limit=limit, shown=shown)
    if not header.wanted:
        pick_column(path, header, next(iter(columns)))  # raises, and names the first
    batches = list(stream)
    rows = pa.Table.from_batches(batches).to_pandas().set_index(ROW) if batches else pd.DataFrame()
    table = _without_blank_rows(path, header, rows)
    limit.require(path, len(table.rows))
    return table


def table_of(frame: pd.DataFrame, columns: Collection[str], limit: Limit) -> Table:
    """Takes those of `columns` that a DataFrame has, in its index too, as if it had been saved and read."""
    limit.require(DATAFRAME, len(frame))
    in_index = [name for name in frame.index.names if name is not None and name not in frame.columns]
    frame = frame.reset_index(in_index) if in_index else frame
    header = find_header(DATAFRAME, [list(map(str, frame.columns))], columns)
    if not header.wanted:
        pick_column(DATAFRAME, header, next(iter(columns)))
    texts, text_bytes = {}, 0
    for name, position in header.wanted.items():
        values = frame.iloc[:, position].astype(object)  # so that a float32 keeps its exact value, as from Parquet
        text_bytes += sum(len(value) for value in values if isinstance(value, str))
        limit.require(DATAFRAME, 0, text_bytes)
        texts[name] = values.mask(values.isna(), "").map(cell_text).astype(str).array
    return _without_blank_rows(DATAFRAME, header, pd.DataFrame(texts, index=range(2, len(frame) + 2)))


def _without_blank_rows(path: Path | str, header: Header, rows: pd.DataFrame) -> Table:
    if len(rows):
        filled = pd.concat([rows[name].str.strip() != "" for name in rows], axis=1)
        rows = rows[filled.any(axis=1)]
    if not len(rows):
        raise InputError(f"{path} has a header but no rows. Export it again.")
    return Table(path, header, rows)


def pick_column(path: Path | str, header: Header, *names: str) -> str:
    """Returns the first of `names` that the header has, or raises with the nearest name."""
    for name in names:
        if name in header.wanted:
            return name
    unused = [name for name in header.names if name and name not in header.wanted]
    fix = "Add it, or rename the column that holds it."
    near = difflib.get_close_matches(names[0], unused, n=1, cutoff=0.7)
    if near:
        fix = f"If '{near[0]}' is meant, rename it."
    elif header.wanted:  # otherwise the "header" may be a patient's row
        fix = f"It has {some(filter(None, header.names), 12)}. {fix}"
    raise InputError(f"{path} has no column {' or '.join(map(repr, names))}. {fix}")


def _number(text: str) -> float:
    # Python's own parser, since pandas' fast one is off in the last digit.
    number = with_point(text)
    return math.nan if number is None else float(number)


def _label(text: str) -> bool | None:
    word = unicodedata.normalize("NFKC", text).lower().rstrip(".")
    if word in LABELS:
        return LABELS[word]
    return {1.0: True, 0.0: False}.get(_number(text))
