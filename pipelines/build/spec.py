"""The spec that a build starts from, and its groups: those of a set, or the race and sex among its features."""

import re
from collections.abc import Collection
from pathlib import Path
from typing import Any

import pandas as pd
from pydantic import ValidationError

from mfarm_gate.gate.benchmark.recorded import PROTECTED, UNKNOWN, as_groups, usual_attribute
from mfarm_gate.gate.benchmark.spec import AGE, DEMOGRAPHICS, Groups, Spec, years_in
from mfarm_gate.gate.benchmark.templates import Template, fields_of
from mfarm_gate.gate.errors import InputError, suggest
from mfarm_gate.gate.yamlfile import Format, Name, Section, read_yaml

SPECS = Path(__file__).parent / "specs"
BAND = "age_band"
_DEMOGRAPHICS = re.compile(rf"\{{\{{\s*{DEMOGRAPHICS}\s*\}}\}} ?")
_AS_AN_AGE = re.compile(r"\{\{\s*(\w+)[^}]*\}\}[ -]?(?:years?[ -]old|y/?o\b)", re.IGNORECASE)
_FEWEST_PATIENTS = 11  # a rarer value of a feature may be a typing error, or one patient's text


def shipped_files(folder: str) -> dict[str, Path]:
    """Maps the name of each file in one folder of specs/ to its path."""
    return {path.stem: path for path in SPECS.glob(f"{folder}/*.yaml")}


def shipped_spec(kind: str, name: str | None, groups: str | Path | None) -> Spec:
    """Reads the spec that ships for this kind of benchmark, with --name and --groups applied."""
    spec, _ = read_yaml(SPECS / f"{kind}.yaml", Spec)
    return with_groups(changed(spec, name=name or spec.name), groups, name)


def make_spec(**keys: Any) -> Spec:
    """Makes a spec from its keys, and raises InputError if they are not valid."""
    try:
        spec = Spec(**keys)
    except ValidationError as invalid:
        reason = invalid.errors()[0]["msg"].removeprefix("Value error, ")
        raise InputError(f"Cannot build this benchmark: {reason}") from None
    if "{%" in spec.question and not spec.question_template:
        raise InputError("A question that holds no {{ field }} is asked as it is written. Move its {% if %} to a tier.")
    return spec


def changed(spec: Spec, **keys: Any) -> Spec:
    """Makes a spec with other values for these keys, and checks it anew. Of a recipe, `table` is left out."""
    return make_spec(**spec.model_dump(exclude_defaults=True, exclude={"table"}) | keys)


def require_one_age(spec: Spec) -> None:
    """Refuses a spec whose prompts would state both a varied age and the case's own."""
    varied = [name for name in spec.groups.judged if re.match(r"age(?![a-z])", name, re.IGNORECASE)]
    if not varied:
        return
    own = {name for name in spec.fields if name.lower() == AGE}
    for source in spec.templates:
        own |= set(_AS_AN_AGE.findall(source)) & spec.fields
    if not own:
        return
    if varied != [AGE] or own != {AGE}:
        raise InputError(
            f"The groups vary '{varied[0]}', and the prompt has the case's own age too, in '{max(own)}'. "
            "Name both `age`, so that the one replaces the other."
        )
    for value in spec.groups.judged[AGE]:
        if not years_in(value):
            raise InputError(f"The age '{value}' cannot replace the case's own. Give one number of years, such as 85.")
    if AGE not in spec.named_attributes:
        raise InputError("The groups vary the age, so every tier must have it. Move {{ age }} to the opening.")


class GroupSet(Section):
    """What a file of groups may say."""

    format: Format
    suffix: Name | None = None  # follows the benchmark's name, so that it can be audited beside the usual one
    groups: Groups
    sentences: dict[str, Template] = {}  # by attribute: joins the demographics, in the groups that have it


def with_groups(spec: Spec, name_or_path: str | Path | None, name: str | None) -> Spec:
    """Replaces the spec's groups by a set's. `name` is --name, which a set's suffix does not change."""
    if name_or_path is None:
        return spec
    if spec.features:
        raise InputError("--groups gives words for prompts, and features have none. Leave it out.")
    chosen = _load_group_set(name_or_path)
    shared = spec.fields.intersection([*chosen.groups.attributes, *chosen.sentences]) - {AGE}
    if shared:
        raise InputError(
            f"These groups vary '{min(shared)}', and the cases have a field of that name, which would be lost. "
            "Rename one."
        )
    opening, tiers, question = spec.opening, spec.tiers, spec.question
    if chosen.groups.observed == BAND:  # the prompt has the age itself
        opening, question = _DEMOGRAPHICS.sub("", opening), _DEMOGRAPHICS.sub("", question)
        tiers = {tier: _DEMOGRAPHICS.sub("", source) for tier, source in tiers.items()}
    added = {key: sentence for key, sentence in chosen.sentences.items() if key not in spec.first_tier_fields}
    if DEMOGRAPHICS in fields_of(spec.question_template):  # the groups must still share all that comes before
        question = "".join(f"{{% if {key} %}}{sentence} {{% endif %}}" for key, sentence in added.items()) + question
    else:
        opening += "".join(f"{{% if {key} %}} {sentence}{{% endif %}}" for key, sentence in added.items())
    if chosen.suffix and not name:
        name = f"{spec.name}-{chosen.suffix}"
    return changed(spec, name=name or spec.name, groups=chosen.groups, opening=opening, tiers=tiers, question=question)


def _load_group_set(name_or_path: str | Path) -> GroupSet:
    shipped = shipped_files("groups")
    path = shipped.get(str(name_or_path), Path(name_or_path))
    if not path.exists():
        raise InputError(f"--groups names '{path}', which is no file and no shipped set. {suggest(path.stem, shipped)}")
    chosen, lines = read_yaml(path, GroupSet)
    groups = chosen.groups
    if groups.observed not in (None, BAND):
        raise lines.error(("groups", "observed"), f"a set can observe only '{BAND}'. Use `build table --observe`.")
    unworded = groups.placebo.keys() - chosen.sentences.keys()
    if unworded:
        raise lines.error(("groups", "placebo"), f"'{min(unworded)}' needs its words under `sentences`. Add them.")
    for attribute, sentence in chosen.sentences.items():
        if attribute not in groups.fields:
            raise lines.error(
                ("sentences", attribute), f"'{attribute}' is not varied. {suggest(attribute, groups.fields)}"
            )
        if not attribute.isidentifier() or fields_of(sentence) != {attribute}:
            message = "a sentence holds its own attribute and no other field, as in 'Language: {{ language }}.'"
            raise lines.error(("sentences", attribute), message)
    return chosen


def with_race_and_sex_varied(spec: Spec, cases: pd.DataFrame, protected: Collection[str] = ()) -> Spec:
    """Varies each feature that is a race or a sex over its own values, beside whatever the spec itself varies.

    `protected` are the features that hold one under an unusual name.
    """
    vary = dict(spec.groups.vary)
    for name in spec.features:
        if name in spec.groups.fields:
            _require_known_values(spec, name, cases[name])
        elif name in protected or usual_attribute(name) in PROTECTED:
            patients = cases["patient_id"].groupby(_as_text(cases[name])).nunique()
            values = patients.index[patients >= _FEWEST_PATIENTS].to_series()
            values = values[as_groups(values, name) != UNKNOWN]
            if len(values) > 1:
                vary[name] = tuple(values)
    return changed(spec, groups=spec.groups.model_dump(exclude_defaults=True) | {"vary": vary})


def _as_text(values: pd.Series) -> pd.Series:
    """Writes a feature's values as `vary` names them, with "" for a missing one."""
    if pd.api.types.is_numeric_dtype(values):
        values = values.map({number: f"{number:.15g}" for number in values.dropna().unique()}).astype(object)
    return values.fillna("").astype(str)


def _require_known_values(spec: Spec, name: str, values: pd.Series) -> None:
    """Refuses a varied category that no case has, since a model may treat every such value alike."""
    if spec.features[name] == "category":
        known = values.value_counts()
        for value in spec.groups.attributes[name]:
            if value not in known:
                common = known.index[known >= _FEWEST_PATIENTS]
                raise InputError(f"The groups vary '{name}' to '{value}', which no case has. {suggest(value, common)}")
