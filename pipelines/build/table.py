"""A benchmark from any site's export, read as its spec says."""

from dataclasses import replace
from pathlib import Path

import pandas as pd

from gate.benchmark.folder import Benchmark, require_free
from gate.errors import InputError, suggest
from gate.tables import Table, read_table
from pipelines.build.finish import finish, make_spec
from pipelines.build.funnel import Funnel
from pipelines.build.recipe import CaseField, Label, Reading, load_recipe
from pipelines.build.sample import Sampling, choose_cases
from pipelines.build.wording import drop_sex_specific, neutralise, rewrite


def build_table(
    file: Path,
    spec_file: str | Path,
    out: Path,
    sampling: Sampling | None = None,
    name: str | None = None,
    observe: str | None = None,
) -> Benchmark:
    """With `observe`, the groups are that field's recorded values, whatever the spec says."""
    require_free(out)
    recipe, sampling = load_recipe(spec_file), sampling or Sampling()
    reading, keys = recipe.table, recipe.model_dump(exclude_defaults=True, exclude={"table"})
    if observe is not None:
        if observe not in reading.fields:
            raise InputError(f"--observe names '{observe}', which is not a field. {suggest(observe, reading.fields)}")
        keys["groups"] = {"observed": observe, "words": recipe.groups.words}
    spec = make_spec(**keys | {"name": name or recipe.name})

    table = _without_missing(read_table(file, reading.columns, reading.encoding), reading)
    fields = {name: field for name, field in reading.fields.items() if name in spec.fields}
    values = {name: _values(table, field) for name, field in fields.items()}
    funnel = Funnel(pd.DataFrame(_ids(table, reading) | {"label": _labels(table, reading.label)} | values))
    funnel.drop("no label", funnel.cases["label"].isna())
    for field_name, field in fields.items():
        if not field.optional or field_name == spec.groups.observed:
            funnel.drop(f"{field_name} is missing", funnel.cases[field_name] == "")
        if field.min is not None or field.max is not None:
            numbers = table.numbers(field.column, required=False)[funnel.cases.index]
            funnel.drop(
                f"{field_name} is out of range", numbers.notna() & (numbers.clip(field.min, field.max) != numbers)
            )
    funnel.cases = funnel.cases.astype({"label": bool})

    # Recorded groups are judged on the text as it was written.
    texts = (
        [name for name, field in fields.items() if not field.codes] if reading.neutralise and spec.groups.vary else []
    )
    if texts:
        drop_sex_specific(funnel, texts)
    choose_cases(funnel, sampling)
    if texts:
        rewrite(funnel, texts, neutralise, "sex or race words taken out")
    if reading.patient_id is None:
        funnel.notes.append("The table names no patients, so each case counts as one.")
    return finish(spec, funnel, sampling.seed, out, source=reading.source or "a table", synthetic=reading.synthetic)


def _without_missing(table: Table, reading: Reading) -> Table:
    marks = [mark.lower() for mark in reading.missing]
    for column in reading.columns:
        table.pick(column)
    return replace(
        table, rows=table.rows.apply(lambda cells: cells.mask(cells.str.strip().str.lower().isin(marks), ""))
    )


def _ids(table: Table, reading: Reading) -> dict[str, pd.Series]:
    if reading.case_id:
        cases = table.ids(reading.case_id)
        table.refuse(cases.duplicated(), reading.case_id, "is in an earlier row too. Give each case its own id.")
    else:  # counted among the cases, so that a title or an empty row changes nothing
        cases = pd.Series([f"{i:06}" for i in range(1, len(table.rows) + 1)], table.rows.index)
    return {"case_id": cases, "patient_id": table.ids(reading.patient_id) if reading.patient_id else cases}


def _labels(table: Table, rule: Label) -> pd.Series:
    """NaN where the label is missing: that is never a no."""
    known = replace(table, rows=table.rows[table.text(rule.column) != ""])
    if rule.yes:
        labels = _decoded(known, rule.column, dict.fromkeys(rule.yes, "yes") | dict.fromkeys(rule.no, "no")) == "yes"
    elif rule.below is not None:
        labels = known.numbers(rule.column) < rule.below
    elif rule.at_least is not None:
        labels = known.numbers(rule.column) >= rule.at_least
    else:
        labels = known.labels(rule.column)
    return labels.reindex(table.rows.index)


def _values(table: Table, field: CaseField) -> pd.Series:
    """As they will read in a prompt, with "" for a missing one."""
    if field.codes:
        return _decoded(table, field.column, field.codes)
    text, numbers = table.text(field.column), table.numbers(field.column, required=False)
    unreadable = (text != "") & numbers.isna()
    if field.min is not None or field.max is not None:
        table.refuse(unreadable, field.column, "is not a number. If it means 'no value', list it under `missing`.")
    elif unreadable.any() or text.str.match(r"0\d").any():
        return text.str.replace(r"\s+", " ", regex=True).where(text.map(lambda cell: any(map(str.isalnum, cell))), "")
    return numbers.map("{:.12g}".format).mask(numbers.isna(), "")


def _decoded(table: Table, column: str, codes: dict[str, str]) -> pd.Series:
    def plain(cells: pd.Series) -> pd.Series:
        return cells.str.casefold().str.replace(r"^0*(\d+)(?:[.,]0+)?$", r"\1", regex=True).str.rstrip(".")

    meaning = dict(zip(plain(pd.Series(list(codes), dtype=str)), codes.values(), strict=True))
    words = plain(table.text(column)).map({"": ""} | meaning)
    table.refuse(words.isna(), column, "is not among the spec's values for it. Add it there, or under `missing`.")
    return words
