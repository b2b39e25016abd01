"""Reads a table's columns as a recipe says. Each value reaches the prompt as the sheet shows it."""

import re
import unicodedata
from dataclasses import replace
from decimal import Decimal

import numpy as np
import pandas as pd

from mfarm_gate.gate.benchmark.spec import Spec
from mfarm_gate.gate.levels import LABEL_LEVEL
from mfarm_gate.gate.tables import Table
from mfarm_gate.gate.tables.cells import THOUSANDS, decimal_marks, is_graded, with_point
from mfarm_gate.gate.tables.xlsx import SHOWN, UNKNOWN, plain_number
from mfarm_gate.gate.text import printable
from mfarm_gate.pipelines.build.recipe import CaseField, ColumnPart, Label, TableSection, plain_code


def with_extracts(table: Table, reading: TableSection) -> tuple[Table, TableSection]:
    """Adds a column for each `extract`, with "" where it finds nothing, and points the reading at those columns."""
    added: dict[str, pd.Series] = {}

    def moved(part: ColumnPart | None) -> ColumnPart | None:
        if part is None or part.extract is None:
            return part
        name = f"{part.column}, by extract {part.extract}"
        added[name] = table.text(part.column).str.extract(part.extract, expand=False).fillna("")
        return part.model_copy(update={"column": name})

    changes = {
        "patient_id": moved(reading.patient_id),
        "fields": {name: moved(field) for name, field in reading.fields.items()},
        "recorded": {name: moved(field) for name, field in reading.recorded.items()},
    }
    header = replace(table.header, wanted=table.header.wanted | dict.fromkeys(added, -1))  # at no place in the file
    return replace(table.with_columns(added), header=header), reading.model_copy(update=changes)


def without_missing(table: Table, reading: TableSection) -> Table:
    """Blanks the cells that hold one of the spec's own marks for no value."""
    marks = {table.pick(column): list(reading.missing) for column in reading.columns}
    marks[reading.label.column] += reading.label.missing
    for field in filter(None, [*reading.fields.values(), *reading.recorded.values()]):
        marks[field.column] += field.missing
    blanked = {
        name: table.rows[name].mask(table.rows[name].map(plain_code).isin(map(plain_code, own)), "")
        for name, own in marks.items()
    }
    return table.with_columns(blanked)


def read_cases(table: Table, reading: TableSection, spec: Spec) -> pd.DataFrame:
    """Reads each row's ids, its label, and the fields that the spec uses."""
    fields = {name: _values(table, name, field, spec) for name, field in reading.fields.items() if name in spec.fields}
    return pd.DataFrame(_ids(table, reading) | _label_columns(table, reading.label, spec) | fields)


def read_groups(table: Table, field: CaseField) -> pd.Series:
    """Reads each row's recorded group in one attribute, with "" for a missing one."""
    return _decoded(table, field.column, field.codes) if field.codes else table.ids(field.column, required=False)


def _ids(table: Table, reading: TableSection) -> dict[str, pd.Series]:
    if reading.case_id:
        cases = table.ids(reading.case_id)
        table.refuse(cases.duplicated(), reading.case_id, "is in an earlier row too. Give each case its own id.")
    else:  # counted among the cases, so that a title or an empty row changes nothing
        cases = pd.Series([f"{i:06}" for i in range(1, len(table.rows) + 1)], table.rows.index)
    return {"case_id": cases, "patient_id": table.ids(reading.patient_id.column) if reading.patient_id else cases}


def _label_columns(table: Table, rule: Label, spec: Spec) -> dict[str, pd.Series]:
    """Reads each row's label, and its level if the spec has levels."""
    levels = spec.answer_levels
    if levels is None:
        return {"label": _labels(table, rule)}
    named = _decoded(table, rule.column, {name: name for name in levels.names})
    return {"label": named[named != ""].isin(levels.in_need).reindex(named.index), LABEL_LEVEL: named}


def _labels(table: Table, rule: Label) -> pd.Series:
    """Reads each row's label by the spec's rule. A missing one is NaN, and never a no."""
    known = replace(table, rows=table.rows[table.text(rule.column) != ""])
    if rule.yes:
        words = _decoded(table, rule.column, dict.fromkeys(rule.yes, "yes") | dict.fromkeys(rule.no, "no"))
        labels = words[words != ""] == "yes"
    elif rule.below is not None:
        labels = amounts(known, rule.column, rule.below) < rule.below
    elif rule.at_least is not None:
        labels = amounts(known, rule.column, rule.at_least) >= rule.at_least
    else:
        labels = known.labels(rule.column)
    return labels.reindex(table.rows.index)


def _values(table: Table, name: str, field: CaseField, spec: Spec) -> pd.Series:
    if name in spec.features:
        return _feature(table, field, spec.features[name])
    words = _words(table, field)
    template_adds_percent = any(re.search(rf"\{{\{{\s*{name}\s*\}}\}} ?%", source) for source in spec.templates)
    return words.str.replace(r" ?%$", "", regex=True) if template_adds_percent else words


def _feature(table: Table, field: CaseField, kind: str) -> pd.Series:
    """Reads a feature's values as a model will have them, with NaN for a missing one."""
    text = _decoded(table, field.column, field.codes) if field.codes else table.text(field.column)
    if kind == "category":
        return text.mask(text == "")
    digits = text.mask(text.str.lower() == "true", "1").mask(text.str.lower() == "false", "0")
    numbers = table.with_columns({field.column: digits}).numbers(field.column, required=False)
    fix = "If it means 'no value', list it under `missing`. Or make the feature a `category`."
    table.refuse((text != "") & ~np.isfinite(numbers), field.column, f"is not a number. {fix}")
    return numbers


def _words(table: Table, field: CaseField) -> pd.Series:
    """Reads a field's values as a prompt will have them, with "" for a missing one."""
    if field.codes:
        return _decoded(table, field.column, field.codes)
    if field.min is not None or field.max is not None:
        numbers = amounts(table, field.column, field.min, field.max, required=False)
        unreadable = (table.text(field.column) != "") & numbers.isna()
        table.refuse(unreadable, field.column, "is not a number. If it means 'no value', list it under `missing`.")
    return as_read(table, field.column, verbatim=field.text)


def _decoded(table: Table, column: str, codes: dict[str, str]) -> pd.Series:
    """Turns codes into words. A listed code wins over the marks for no value: NA may be a group, and "-" a result."""
    words = table.rows[column].map(plain_code).map({plain_code(code): word for code, word in codes.items()})
    words = words.astype(object).mask(words.isna() & (table.text(column) == ""), "")
    table.refuse(words.isna(), column, "is not among the spec's values for it. Add it there, or under `missing`.")
    return words.astype(str)


def amounts(table: Table, column: str, *bounds: float | None, required: bool = True) -> pd.Series:
    """Reads a column's numbers, to compare with `bounds`. 88% is 88, whether the sheet stores 0.88 or the text."""
    cells = table.rows[column].str.replace(r"(?<=\d)\s*%\s*$", "", regex=True)
    numbers = table.with_columns({column: cells}).numbers(column, required=required)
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
    """Raises on a 1.234 where nothing in the table shows that its point is a decimal one.

    Only text can be in doubt, and not a number stored as one. `bound` is the largest that the column is compared with.
    """
    written = table.rows[column].str.strip()[numbers.notna()]
    if column + SHOWN in table.rows:
        written = written[table.rows[column + SHOWN] == ""]
    elif not table.header.delimiter:
        return
    if not _could_be_thousands(written, "."):
        return
    # Commas between columns speak for decimal points, but not beside 987 or against a bound of 11000.
    is_large = bound > 1000 or written.str.fullmatch(r"[+-]?\d{3}").any()
    if (table.header.delimiter != "," or is_large) and "." not in decimal_marks(table.stored):
        fix = "Write thousands with no mark, or give a decimal a fourth digit: 1.0250."
        table.refuse(written.str.contains(".", regex=False), column, f"could be thousands or a decimal. {fix}")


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
    marks = decimal_marks(table.stored)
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
