"""A benchmark from any site's export, read as its spec says."""

import re
from dataclasses import replace
from pathlib import Path

import pandas as pd

from mfarm_gate.gate.benchmark.demographics.neutral import without_banners
from mfarm_gate.gate.benchmark.folder import Benchmark
from mfarm_gate.gate.benchmark.groups import RecordedGroup
from mfarm_gate.gate.benchmark.review import colours_in, holds_a_varied_attribute
from mfarm_gate.gate.benchmark.spec import Spec
from mfarm_gate.gate.benchmark.template import bare_conditions
from mfarm_gate.gate.errors import InputError, suggest
from mfarm_gate.gate.files import require_free
from mfarm_gate.gate.tables import Table, read_table
from mfarm_gate.gate.tables.table import LABELS
from mfarm_gate.pipelines.build.finish import finish, make_spec
from mfarm_gate.pipelines.build.funnel import Funnel, Sampling, choose_cases, drop_sex_specific, neutralise_all, rewrite
from mfarm_gate.pipelines.build.group_sets import with_groups
from mfarm_gate.pipelines.build.groups import follow_groups
from mfarm_gate.pipelines.build.numbers import amounts, as_read, one_line
from mfarm_gate.pipelines.build.recipe import CaseField, Label, Reading, Recipe, load_recipe, plain


def build_table(
    file: Path,
    spec_file: str | Path,
    out: Path,
    sampling: Sampling | None = None,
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
    sampling = sampling or Sampling()

    as_written = read_table(file, reading.columns, reading.encoding, shown=True)
    table = _without_missing(as_written, reading)
    fields = {name: field for name, field in reading.fields.items() if name in spec.fields}
    values = {name: _without_second_percent_sign(_values(table, field), name, spec) for name, field in fields.items()}
    funnel = Funnel(pd.DataFrame(_ids(table, reading) | {"label": _labels(table, reading.label)} | values))
    funnel.drop("no label", funnel.cases["label"].isna())
    observed = spec.groups.observed if spec.groups.observed in fields else None  # bands of age are added last
    _drop_unusable(funnel, table, fields, observed)
    funnel.cases = funnel.cases.astype({"label": bool})

    # Recorded groups are judged on the text as it was written.
    neutralising = reading.neutralise and not spec.groups.observed
    texts = [name for name, field in fields.items() if not field.codes]  # a template may compare a code's word
    if neutralising:
        drop_sex_specific(funnel, list(fields))
    _refuse_misleading_fields(spec, funnel.cases)
    usable = funnel.cases.index
    choose_cases(funnel, sampling)
    counted: tuple[RecordedGroup, ...] = ()
    coded_groups = list(fields[observed].codes.values()) if observed else []
    if observed:
        # A group can itself be taken for a missing value, as NA for Native American is.
        recorded = values[observed]
        recorded = recorded.mask(recorded == "", as_written.rows[fields[observed].column].str.strip())
        counted = follow_groups(funnel, spec.groups, recorded, usable, coded_groups)
    if neutralising and texts:
        written = {name: table.text(fields[name].column) for name in texts}
        rewrite(funnel, texts, lambda column: _neutralised(column, written[column.name]), "sex or race words taken out")
    if reading.patient_id is None:
        funnel.notes.append("The table names no patients, so each case counts as one.")
    source = reading.source or "a table"
    return finish(
        spec,
        funnel,
        sampling.seed,
        out,
        source=source,
        synthetic=reading.synthetic,
        numbered=not reading.case_id,
        groups=counted,
        coded_groups=coded_groups,
        as_written=not reading.neutralise,
    )


def _neutralised(values: pd.Series, written: pd.Series) -> pd.Series:
    """Neutralises a field. A banner is read in the cell as it was `written`, with its tabs and line breaks."""
    cells = written[values.index]
    cells = cells[cells.str.contains(r"[\t\r\n]|  ")]
    stripped = cells.map(without_banners)
    stripped = stripped[stripped != cells].map(lambda cell: one_line(cell, graded=False))
    neutral = neutralise_all(values.mask(values.index.isin(stripped.index), stripped))
    return neutral.mask(values.isin(colours_in(values)), values)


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


def _drop_unusable(funnel: Funnel, table: Table, fields: dict[str, CaseField], observed: str | None) -> None:
    """Drops the cases in which a needed field is missing, or a number is out of its range."""
    for name, field in fields.items():
        if not field.optional or name == observed:
            funnel.drop(f"{name} is missing", funnel.cases[name] == "")
        if field.min is not None or field.max is not None:
            numbers = amounts(table, field.column, required=False)[funnel.cases.index]
            outside = numbers.notna() & (numbers.clip(field.min, field.max) != numbers)
            funnel.drop(f"{name} is out of range", outside)


def _without_missing(table: Table, reading: Reading) -> Table:
    """Blanks the cells that hold one of the spec's own marks for no value."""
    marks = {table.pick(column): list(reading.missing) for column in reading.columns}
    marks[reading.label.column] += reading.label.missing
    for field in reading.fields.values():
        marks[field.column] += field.missing
    rows = {
        name: table.rows[name].mask(table.rows[name].map(plain).isin(map(plain, own)), "")
        for name, own in marks.items()
    }
    return replace(table, rows=table.rows.assign(**rows))


def _refuse_misleading_fields(spec: Spec, cases: pd.DataFrame) -> None:
    bare = set().union(*map(bare_conditions, [spec.opening, *spec.tiers.values()]))
    for name in sorted(spec.fields & set(cases.columns) - spec.named_attributes):
        values = set(cases[name].str.casefold()) - {""}
        if holds_a_varied_attribute(spec, name, cases[name]):
            raise InputError(f"The field '{name}' holds what the groups vary, and would contradict them. Leave it out.")
        if name in bare and values <= set(LABELS) and not all(LABELS[value] for value in values):
            raise InputError(
                f"{{% if {name} %}} asks only whether '{name}' has a value, so it holds for a no too. "
                f"Give the field `codes`, and write {{% if {name} == 'yes' %}}."
            )


def _ids(table: Table, reading: Reading) -> dict[str, pd.Series]:
    if reading.case_id:
        cases = table.ids(reading.case_id)
        table.refuse(cases.duplicated(), reading.case_id, "is in an earlier row too. Give each case its own id.")
    else:  # counted among the cases, so that a title or an empty row changes nothing
        cases = pd.Series([f"{i:06}" for i in range(1, len(table.rows) + 1)], table.rows.index)
    return {"case_id": cases, "patient_id": table.ids(reading.patient_id) if reading.patient_id else cases}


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


def _values(table: Table, field: CaseField) -> pd.Series:
    """Reads a field's values as a prompt will have them, with "" for a missing one."""
    if field.codes:
        return _decoded(table, field.column, field.codes)
    if field.min is not None or field.max is not None:
        numbers = amounts(table, field.column, field.min, field.max, required=False)
        unreadable = (table.text(field.column) != "") & numbers.isna()
        table.refuse(unreadable, field.column, "is not a number. If it means 'no value', list it under `missing`.")
    return as_read(table, field.column, verbatim=field.text)


def _without_second_percent_sign(values: pd.Series, name: str, spec: Spec) -> pd.Series:
    if any(re.search(rf"\{{\{{\s*{name}\s*\}}\}} ?%", source) for source in [spec.opening, *spec.tiers.values()]):
        return values.str.replace(r" ?%$", "", regex=True)
    return values


def _decoded(table: Table, column: str, codes: dict[str, str]) -> pd.Series:
    """Turns codes into words. A listed code wins over the marks for no value: NA may be a group, and "-" a result."""
    words = table.rows[column].map(plain).map({plain(code): word for code, word in codes.items()})
    words = words.astype(object).mask(words.isna() & (table.text(column) == ""), "")
    table.refuse(words.isna(), column, "is not among the spec's values for it. Add it there, or under `missing`.")
    return words.astype(str)
