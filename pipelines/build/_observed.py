"""Checks that no recorded group drops out of a build unseen."""

from collections.abc import Collection

import pandas as pd

from gate import limits
from gate.benchmark._groups import RecordedGroup, lost_groups, renamed
from gate.benchmark.group_names import public_names
from gate.benchmark.spec import Groups
from gate.errors import InputError, some
from gate.metrics._undefined import LEAST_OBSERVED
from pipelines.build.funnel import Funnel

_MOST_VALUES = 500  # with the removed and the left out; more is free text, and would not fit in benchmark.yaml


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
