"""A benchmark from any site's export, read as its spec says. Each value reaches the prompt as the sheet shows it."""

import re
import unicodedata
from collections.abc import Collection
from dataclasses import replace
from decimal import Decimal
from pathlib import Path

import numpy as np
import pandas as pd

from mfarm_gate.gate.benchmark.demographics.neutral import without_banners
from mfarm_gate.gate.benchmark.folder import Benchmark
from mfarm_gate.gate.benchmark.leftovers import colours_in, holds_a_varied_attribute
from mfarm_gate.gate.benchmark.recorded import varied_as, with_hispanic_as_race
from mfarm_gate.gate.benchmark.spec import Provenance, Spec
from mfarm_gate.gate.benchmark.templates import bare_conditions
from mfarm_gate.gate.errors import InputError, suggest
from mfarm_gate.gate.files import require_free
from mfarm_gate.gate.levels import LABEL_LEVEL
from mfarm_gate.gate.tables import Table, read_table
from mfarm_gate.gate.tables.cells import THOUSANDS, decimal_marks, is_graded, unproven_points, with_point
from mfarm_gate.gate.tables.table import LABELS
from mfarm_gate.gate.tables.xlsx import SHOWN, UNKNOWN, plain_number
from mfarm_gate.gate.text import printable
from mfarm_gate.pipelines.build.features import with_race_and_sex_varied
from mfarm_gate.pipelines.build.finish import finish, follow_groups
from mfarm_gate.pipelines.build.funnel import Funnel, Sampling, neutralise_all
from mfarm_gate.pipelines.build.recorded import recorded_fields, require_few_groups
from mfarm_gate.pipelines.build.spec import (
    CaseField,
    ColumnPart,
    Label,
    Recipe,
    TableSection,
    load_recipe,
    make_spec,
    plain_code,
    with_groups,
)


def build_table(
    file: Path,
    spec_file: str | Path,
    out: Path,
    sampling: Sampling,
    name: str | None = None,
    observe: str | None = None,
    groups: str | Path | None = None,
) -> Benchmark:
    """Builds a benchmark from a table and its spec. With `observe`, the groups are that field's recorded values."""
    require_free(out)
    recipe = load_recipe(spec_file)
    reading = recipe.table
    if observe and groups:
        raise InputError("--observe and --groups both choose the groups. Give one.")
    spec = with_groups(_spec_of(recipe, name, observe), groups, name)

    recorded_by = recorded_fields(file, reading.columns, reading.recorded, reading.fields, reading.encoding)
    named, reading = reading.recorded, reading.model_copy(update={"recorded": recorded_by})
    whole_cells = read_table(file, reading.columns, reading.encoding, shown=not spec.features)
    as_written, reading = _with_extracts(whole_cells, reading)
    recorded_by = {name: field for name, field in reading.recorded.items() if field}
    table = _without_missing(as_written, reading)
    fields = {name: field for name, field in reading.fields.items() if name in spec.fields}
    values = {name: _values(table, name, field, spec) for name, field in fields.items()}
    funnel = Funnel(pd.DataFrame(_ids(table, reading) | _label_columns(table, reading.label, spec) | values), sampling)
    funnel.drop("no label", funnel.cases["label"].isna())
    funnel.allow_for_balancing(reading.prevalence, "`prevalence` under `table`")
    observed = spec.groups.observed if spec.groups.observed in fields else None  # bands of age are added last
    needed = [] if spec.features else [name for name, field in fields.items() if not field.optional or name == observed]
    _drop_unusable(funnel, table, fields, needed)
    funnel.cases = funnel.cases.astype({"label": bool})
    if reading.patient_id is None:
        funnel.notes.append("The table names no patients, so each case counts as one.")
    origin = Provenance(source=reading.source or "a table", synthetic=reading.synthetic, numbered=not reading.case_id)

    if spec.features:
        feature_of = {field.column: name for name, field in fields.items()}
        held_in = {name: feature_of[one.column] for name, one in recorded_by.items() if one.column in feature_of}
        spec = with_race_and_sex_varied(spec, funnel.cases, held_in)
        _record(funnel, table, recorded_by, spec, named)
        funnel.sample(may_balance=False)
        evident = varied_as(recorded_by, spec.groups.judged)
        unevident = {name: one for name, one in held_in.items() if one in spec.groups.judged and name not in evident}
        return finish(spec, funnel, origin.model_copy(update={"varied_as": unevident}), out)

    _record(funnel, table, recorded_by, spec, named)
    # Recorded groups are judged on the text as it was written.
    neutralising = reading.neutralise and not spec.groups.observed
    texts = [name for name, field in fields.items() if not field.codes]  # a template may compare a code's word
    if neutralising:
        funnel.drop_sex_specific(list(fields))
    _refuse_misleading_fields(spec, funnel.cases)
    funnel.sample()
    coded_groups = list(fields[observed].codes.values()) if observed else []
    if observed:
        # A group can itself be taken for a missing value, as NA for Native American is.
        recorded = values[observed]
        recorded = recorded.mask(recorded == "", as_written.rows[fields[observed].column].str.strip())
        follow_groups(funnel, spec.groups, recorded, coded_groups)
    if neutralising and texts:
        written = {name: table.text(fields[name].column) for name in texts}
        funnel.rewrite(texts, lambda column: _neutralised(column, written[column.name]), "sex or race words taken out")
    return finish(spec, funnel, origin, out, coded_groups=coded_groups, as_written=not reading.neutralise)


def _record(funnel: Funnel, table: Table, fields: dict[str, CaseField], spec: Spec, named: Collection[str]) -> None:
    """Keeps each patient's own groups. `named` are the attributes that the spec itself asks for."""
    values = {
        name: _decoded(table, field.column, field.codes) if field.codes else table.ids(field.column, required=False)
        for name, field in fields.items()
    }
    for attribute, own in with_hispanic_as_race(values).items():
        funnel.record(attribute, own, spec.groups, coded=fields[attribute].codes.values())
    require_few_groups(funnel, named)


def _spec_of(recipe: Recipe, name: str | None, observe: str | None) -> Spec:
    """Makes the benchmark's spec from the recipe, with --name and --observe applied."""
    keys = recipe.model_dump(exclude_defaults=True, exclude={"table"})
    keys["name"] = name or recipe.name
    if observe is not None:
        fields = recipe.table.fields
        if observe not in fields:
            raise InputError(f"--observe names '{observe}', which is not a field. {suggest(observe, fields)}")
        if observe != recipe.groups.observed:
            keys["groups"] = {"observed": observe, "words": recipe.groups.words}
    return make_spec(**keys)


def _with_extracts(table: Table, reading: TableSection) -> tuple[Table, TableSection]:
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
    return replace(table, header=header, rows=table.rows.assign(**added)), reading.model_copy(update=changes)


def _without_missing(table: Table, reading: TableSection) -> Table:
    """Blanks the cells that hold one of the spec's own marks for no value."""
    marks = {table.pick(column): list(reading.missing) for column in reading.columns}
    marks[reading.label.column] += reading.label.missing
    for field in filter(None, [*reading.fields.values(), *reading.recorded.values()]):
        marks[field.column] += field.missing
    rows = {
        name: table.rows[name].mask(table.rows[name].map(plain_code).isin(map(plain_code, own)), "")
        for name, own in marks.items()
    }
    return replace(table, rows=table.rows.assign(**rows))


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
    return _without_second_percent_sign(_words(table, field), name, spec)


def _feature(table: Table, field: CaseField, kind: str) -> pd.Series:
    """Reads a feature's values as a model will have them, with NaN for a missing one."""
    text = _decoded(table, field.column, field.codes) if field.codes else table.text(field.column)
    if kind == "category":
        return text.mask(text == "")
    digits = text.mask(text.str.lower() == "true", "1").mask(text.str.lower() == "false", "0")
    numbers = replace(table, rows=table.rows.assign(**{field.column: digits})).numbers(field.column, required=False)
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


def _without_second_percent_sign(values: pd.Series, name: str, spec: Spec) -> pd.Series:
    if any(re.search(rf"\{{\{{\s*{name}\s*\}}\}} ?%", source) for source in spec.templates):
        return values.str.replace(r" ?%$", "", regex=True)
    return values


def _drop_unusable(funnel: Funnel, table: Table, fields: dict[str, CaseField], needed: Collection[str]) -> None:
    """Drops the cases in which a needed field is missing, or a number is out of its range."""
    for name, field in fields.items():
        if name in needed:
            funnel.drop(f"{name} is missing", funnel.cases[name] == "")
        if field.min is not None or field.max is not None:
            numbers = amounts(table, field.column, required=False)[funnel.cases.index]
            outside = numbers.notna() & (numbers.clip(field.min, field.max) != numbers)
            funnel.drop(f"{name} is out of range", outside)


def _refuse_misleading_fields(spec: Spec, cases: pd.DataFrame) -> None:
    bare = set().union(*map(bare_conditions, spec.templates))
    for name in sorted(spec.fields & set(cases.columns) - spec.named_attributes):
        values = set(cases[name].str.casefold()) - {""}
        if holds_a_varied_attribute(spec, name, cases[name]):
            raise InputError(f"The field '{name}' holds what the groups vary, and would contradict them. Leave it out.")
        if name in bare and values <= set(LABELS) and not all(LABELS[value] for value in values):
            raise InputError(
                f"{{% if {name} %}} asks only whether '{name}' has a value, so it holds for a no too. "
                f"Give the field `codes`, and write {{% if {name} == 'yes' %}}."
            )


def _neutralised(values: pd.Series, written: pd.Series) -> pd.Series:
    """Neutralises a field. A banner is read in the cell as it was `written`, with its tabs and line breaks."""
    cells = written[values.index]
    cells = cells[cells.str.contains(r"[\t\r\n]|  ")]
    stripped = cells.map(without_banners)
    stripped = stripped[stripped != cells].map(lambda cell: _one_line(cell, graded=False))
    neutral = neutralise_all(values.mask(values.index.isin(stripped.index), stripped))
    return neutral.mask(values.isin(colours_in(values)), values)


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
    values = text.map({cell: _one_line(cell, graded=graded) for cell in text.unique()}).astype(str)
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


def _one_line(cell: str, *, graded: bool) -> str:
    """Writes a cell on one line. Punctuation alone, such as ? or --, is no value, but a symbol such as ↑ is one."""
    visible = printable(re.sub("[\u00ad\u200b\u2060\ufeff]", "", cell))  # these can stand inside a word
    has_content = any(unicodedata.category(character)[0] in "LNS" for character in visible.replace("\ufffd", ""))
    is_negative = graded and re.search("[-–—]", visible)
    return " ".join(visible.split()) if has_content or is_negative else ""
