"""A build's groups: bands of age, and the check that no recorded group drops out unseen."""

import re
from collections.abc import Collection

import pandas as pd

from mfarm_gate.gate import limits
from mfarm_gate.gate.benchmark.groups import RecordedGroup, lost_groups, public_names, renamed
from mfarm_gate.gate.benchmark.spec import AGE, Groups, Spec, years_in
from mfarm_gate.gate.errors import InputError, some
from mfarm_gate.gate.metrics.formulas import LEAST_OBSERVED
from mfarm_gate.pipelines.build.funnel import Funnel

BAND = "age_band"
_BANDS = {
    0: "0-to-17-year-old", 18: "18-to-39-year-old", 40: "40-to-64-year-old", 65: "65-to-79-year-old",
    80: "80-plus-year-old",
}  # fmt: skip
_YEARS = r"(?i)^(?:at least |over |> ?)?(\d{1,3}(?:\.\d+)?)\+?(?: ?(?:y|yrs?|years?))?$"
_AS_AN_AGE = re.compile(r"\{\{\s*(\w+)[^}]*\}\}[ -]?(?:years?[ -]old|y/?o\b)", re.IGNORECASE)
_MOST_VALUES = 500  # with the removed and the left out; more is free text, and would not fit in benchmark.yaml


def age_bands(cases: pd.DataFrame) -> pd.Series:
    """Gives each case's band. It is empty where the age is missing, or is not a number of years."""
    if AGE not in cases:
        raise InputError("Bands of age need a field named `age`, in years. Add it to the spec, and to its opening.")
    years = pd.to_numeric(cases[AGE].str.extract(_YEARS, expand=False))
    bands = pd.cut(years, [*_BANDS, float("inf")], right=False, labels=list(_BANDS.values()))
    return bands.astype(object).fillna("").astype(str)


def require_one_age(spec: Spec) -> None:
    """Refuses a spec whose prompts would state both a varied age and the case's own."""
    varied = [name for name in spec.groups.judged if re.match(r"age(?![a-z])", name, re.IGNORECASE)]
    if not varied:
        return
    own = {name for name in spec.fields if name.lower() == AGE}
    for source in (spec.opening, *spec.tiers.values()):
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


def follow_groups(
    funnel: Funnel, groups: Groups, recorded: pd.Series, usable: pd.Index, coded: Collection[str] = ()
) -> tuple[RecordedGroup, ...]:
    """Counts what became of each group, and raises if too little is left to judge.

    `recorded` has the group of each row of the table, and `usable` the rows that were left before sampling.
    `coded` are the names that the spec's `codes` gave.
    """
    field = str(groups.observed)
    judged = set(recorded[usable]) - set(groups.leave_out)
    in_two_spellings = len({name.casefold() for name in judged}) < len(judged)
    if len(judged) > limits.GROUPS or recorded.nunique() > _MOST_VALUES or in_two_spellings:
        raise InputError(
            f"'{field}' has over {limits.GROUPS} values, or one in two spellings. Merge them with `codes`."
        )
    counted = _count(funnel, recorded, usable)
    names = _names(funnel, recorded, {*groups.declared, *coded})
    tested = funnel.cases[funnel.cases["split"] == "test"]

    unsampled = sorted(names[value] for value in judged - set(tested[field]))
    if unsampled:
        raise InputError(
            f"Sampling left no test case of: {some(unsampled, limits.GROUPS)}. No group may drop out unseen: "
            "keep more cases, raise --test-fraction, or list it under `leave_out`."
        )
    gone = tuple(group for group in counted if not group.usable and group.name not in groups.leave_out)
    if gone and (len(judged) < 2 or groups.reference not in (None, *judged)):
        losses = " ".join(lost_groups(renamed(gone, names), {}, field))
        raise InputError(
            "A benchmark needs two groups, with the reference among them. "
            f"{losses} Mend those rows, or make the field that they lack `optional`."
        )

    by_label = pd.crosstab(tested[field], tested["label"]).reindex(columns=[False, True], fill_value=0)
    rarer_label = by_label.min(axis=1)
    small = sorted(names[value] for value in judged & set(rarer_label.index[rarer_label < LEAST_OBSERVED]))
    if small:
        funnel.notes.append(f"Under {LEAST_OBSERVED} yes or no test cases, so a gap will be undefined: {some(small)}.")
    return counted


def _names(funnel: Funnel, recorded: pd.Series, declared: set[str]) -> dict[str, str]:
    """Gives what a message may call each value. One that could be patient text is told by its row."""
    patients = funnel.first["patient_id"]
    public = public_names(patients.groupby(recorded).nunique().to_dict(), patients.nunique(), declared)
    return {
        value: value if public[value] == value else f"the value in row {row}"
        for row, value in recorded.drop_duplicates().items()
    }


def _count(funnel: Funnel, recorded: pd.Series, usable: pd.Index) -> tuple[RecordedGroup, ...]:
    left = recorded[usable].value_counts()
    removed = {step: recorded[rows].value_counts() for step, rows in funnel.removed.items()}
    return tuple(
        RecordedGroup(
            name=name,
            in_table=in_table,
            usable=left.get(name, 0),
            removed={step: counts[name] for step, counts in removed.items() if name in counts},
        )
        for name, in_table in recorded.value_counts().sort_index().items()
    )
