"""A benchmark from any site's export, read as its recipe says."""

from pathlib import Path

import pandas as pd

from mfarm_gate.gate.benchmark.demographics.neutral import without_banners
from mfarm_gate.gate.benchmark.folder import Benchmark
from mfarm_gate.gate.benchmark.leftovers import colours_in, holds_a_varied_attribute
from mfarm_gate.gate.benchmark.recorded import PROTECTED, varied_as
from mfarm_gate.gate.benchmark.spec import Provenance, Spec
from mfarm_gate.gate.benchmark.templates import bare_conditions
from mfarm_gate.gate.errors import InputError, suggest
from mfarm_gate.gate.files import require_free
from mfarm_gate.gate.tables import Table, read_table
from mfarm_gate.gate.tables.table import LABELS
from mfarm_gate.pipelines.build.finish import finish, follow_groups
from mfarm_gate.pipelines.build.funnel import Funnel, Sampling, neutralise_all
from mfarm_gate.pipelines.build.recipe import CaseField, Recipe, load_recipe, recorded_fields
from mfarm_gate.pipelines.build.spec import changed, with_groups, with_race_and_sex_varied
from mfarm_gate.pipelines.build.values import amounts, one_line, read_cases, read_groups, with_extracts, without_missing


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
    if observe and groups:
        raise InputError("--observe and --groups both choose the groups. Give one.")
    spec = with_groups(_spec_of(recipe, name, observe), groups, name)

    reading = recipe.table
    found = recorded_fields(file, reading.columns, reading.recorded, reading.fields, reading.encoding)
    reading = reading.model_copy(update={"recorded": found})
    whole_cells = read_table(file, reading.columns, reading.encoding, shown=not spec.features)
    as_written, reading = with_extracts(whole_cells, reading)
    table = without_missing(as_written, reading)
    fields = {name: field for name, field in reading.fields.items() if name in spec.fields}
    recorded = {attribute: field for attribute, field in reading.recorded.items() if field}

    funnel = Funnel(read_cases(table, reading, spec), sampling)
    funnel.drop("no label", funnel.cases["label"].isna())
    funnel.allow_for_balancing(reading.prevalence, "`prevalence` under `table`")
    _drop_unusable(funnel, table, fields, spec)
    funnel.cases = funnel.cases.astype({"label": bool})
    if reading.patient_id is None:
        funnel.notes.append("The table names no patients, so each case counts as one.")
    origin = Provenance(source=reading.source or "a table", synthetic=reading.synthetic, numbered=not reading.case_id)
    if spec.features:
        spec, feature_of = _vary_features(spec, funnel.cases, fields, recorded)
        origin = origin.model_copy(update={"varied_as": feature_of})
    own_groups = {attribute: read_groups(table, field) for attribute, field in recorded.items()}
    funnel.record(own_groups, spec.groups, {attribute: field.codes.values() for attribute, field in recorded.items()})
    funnel.require_few_groups(named=recipe.table.recorded)
    if spec.features:
        funnel.sample(may_balance=False)
        return finish(spec, funnel, origin, out)

    # Observed groups are judged on the text as it was written.
    observed = spec.groups.observed
    neutralising = reading.neutralise and not observed
    if neutralising:
        funnel.drop_sex_specific(list(fields))
    _refuse_misleading_fields(spec, funnel.cases)
    funnel.sample()
    coded_groups = []
    if observed and observed in fields:  # bands of age are no field, and are added last
        coded_groups = list(fields[observed].codes.values())
        # A group can itself be taken for a missing value, as NA for Native American is.
        values = funnel.first[observed]
        values = values.mask(values == "", as_written.rows[fields[observed].column].str.strip())
        follow_groups(funnel, spec.groups, values, coded_groups)
    texts = [name for name, field in fields.items() if not field.codes]  # a template may compare a code's word
    if neutralising and texts:
        written = {name: table.text(fields[name].column) for name in texts}
        funnel.rewrite(texts, lambda column: _neutralised(column, written[column.name]), "sex or race words taken out")
    return finish(spec, funnel, origin, out, coded_groups=coded_groups, as_written=not reading.neutralise)


def _spec_of(recipe: Recipe, name: str | None, observe: str | None) -> Spec:
    """Makes the benchmark's spec from the recipe, with --name and --observe applied."""
    keys: dict[str, object] = {"name": name or recipe.name}
    if observe is not None:
        fields = recipe.table.fields
        if observe not in fields:
            raise InputError(f"--observe names '{observe}', which is not a field. {suggest(observe, fields)}")
        if observe != recipe.groups.observed:
            keys["groups"] = {"observed": observe, "words": recipe.groups.words}
    return changed(recipe, **keys)


def _vary_features(
    spec: Spec, cases: pd.DataFrame, fields: dict[str, CaseField], recorded: dict[str, CaseField]
) -> tuple[Spec, dict[str, str]]:
    """Varies race and sex. Also gives each recorded attribute's varied feature, where its name does not say so."""
    by_column = {field.column: name for name, field in fields.items()}
    feature_of = {name: by_column[field.column] for name, field in recorded.items() if field.column in by_column}
    spec = with_race_and_sex_varied(spec, cases, [feature_of[name] for name in PROTECTED if name in feature_of])
    varied, evident = spec.groups.judged, varied_as(recorded, spec.groups.judged)
    return spec, {name: feature for name, feature in feature_of.items() if feature in varied and name not in evident}


def _drop_unusable(funnel: Funnel, table: Table, fields: dict[str, CaseField], spec: Spec) -> None:
    """Drops the cases in which a needed field is missing, or a number is out of its range."""
    for name, field in fields.items():
        is_needed = not field.optional or name == spec.groups.observed
        if is_needed and not spec.features:  # a feature may be blank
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
    stripped = stripped[stripped != cells].map(lambda cell: one_line(cell, graded=False))
    neutral = neutralise_all(values.mask(values.index.isin(stripped.index), stripped))
    return neutral.mask(values.isin(colours_in(values)), values)
