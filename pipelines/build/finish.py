"""The end of every build: check that no recorded group drops out unseen, validate the prompts, and write the folder."""

from collections.abc import Collection
from dataclasses import replace
from pathlib import Path

import pandas as pd

from mfarm_gate.gate import limits
from mfarm_gate.gate.benchmark.cautions import require_whole
from mfarm_gate.gate.benchmark.folder import Benchmark, save_benchmark
from mfarm_gate.gate.benchmark.groups import BLANK, RecordedGroup, judged_groups, lost_groups, public_names
from mfarm_gate.gate.benchmark.leftovers import cases_that_state_a_group
from mfarm_gate.gate.benchmark.recorded import age_band
from mfarm_gate.gate.benchmark.render import render_cases
from mfarm_gate.gate.benchmark.review import copies_of_test_cases
from mfarm_gate.gate.benchmark.spec import AGE, CASE_COLUMNS, Groups, Provenance, Spec
from mfarm_gate.gate.errors import InputError, some
from mfarm_gate.gate.metrics.formulas import LEAST_OBSERVED
from mfarm_gate.gate.validation.features import validate_features
from mfarm_gate.gate.validation.prompts import InvalidPrompts, require_valid_prompts
from mfarm_gate.pipelines.build.funnel import Funnel
from mfarm_gate.pipelines.build.spec import BAND, require_one_age

_VALIDATED_CASES = 1000  # of each label; an audit validates all of its own
_MOST_VALUES = 500  # with the removed and the left out; more is free text, and would not fit in benchmark.yaml


def finish(
    spec: Spec,
    funnel: Funnel,
    origin: Provenance,
    out: Path,
    *,
    ready_made: pd.DataFrame | None = None,
    coded_groups: Collection[str] = (),
    as_written: bool = False,
) -> Benchmark:
    """Drops the last unfit cases, records the provenance, validates some prompts, and writes the benchmark to `out`.

    `origin` is what the provenance says of the source. `as_written` keeps the cases that state a varied group.
    `coded_groups` are names that the spec's `codes` gave.
    """
    if not spec.features:
        require_one_age(spec)
    if spec.groups.observed == BAND and BAND not in funnel.cases:
        _add_age_bands(funnel, spec.groups)
    _drop_unfit(funnel, Benchmark(spec, funnel.cases, ready_made), as_written)
    provenance = Provenance(
        **origin.model_dump(exclude_defaults=True),
        seed=funnel.sampling.seed,
        steps=tuple(funnel.steps),
        notes=tuple(funnel.notes),
        groups=funnel.groups if any(step.removed for step in funnel.steps) else (),  # else the cases say it all
        recorded=tuple(funnel.recorded),
        prevalence=funnel.prevalence,
    )
    spec = spec.model_copy(update={"provenance": provenance})
    for column in spec.fields.intersection(spec.recorded_columns):
        raise InputError(f"A field is named '{column}', as only a recorded group may be. Rename the field.")
    columns = [*spec.case_columns, *sorted(spec.fields - set(CASE_COLUMNS)), *spec.recorded_columns]
    cases = funnel.cases[columns].reset_index(drop=True)
    if ready_made is not None:
        ready_made = ready_made[ready_made["case_id"].isin(cases["case_id"])]
        ready_made = ready_made.sort_values(["case_id", "tier", "group"], ignore_index=True)
    benchmark = _with_names_declared(Benchmark(spec, cases, ready_made), coded_groups)
    require_whole(benchmark)
    _require_valid(benchmark)
    save_benchmark(benchmark, out)
    return benchmark


def _require_valid(benchmark: Benchmark) -> None:
    spec, tested = benchmark.spec, benchmark.cases_in("test")
    strata = ["label", spec.groups.observed] if spec.groups.observed else ["label"]
    sample = tested.groupby(strata).head(_VALIDATED_CASES)
    if not spec.features:
        require_valid_prompts(render_cases(benchmark, sample, spec.tier_names), benchmark, spec.tier_names)
    elif not (validation := validate_features(benchmark, sample)).success:
        raise InvalidPrompts(spec.name, validation)


def _drop_unfit(funnel: Funnel, draft: Benchmark, as_written: bool) -> None:
    """Drops the cases that could hide a bias, and those by which a model could learn a test case."""
    stating = set() if as_written else cases_that_state_a_group(draft, draft.cases)
    if stating:
        funnel.drop_from_sample("may still state a varied group", funnel.cases["case_id"].isin(stating))
    is_leak = copies_of_test_cases(replace(draft, cases=funnel.cases))
    if is_leak.any():
        funnel.drop("a test case's copy in another split", is_leak)


def _with_names_declared(benchmark: Benchmark, names: Collection[str]) -> Benchmark:
    """Lists under `words` those of `names` that would go unnamed."""
    groups = benchmark.spec.groups
    hidden = {value: value for value, name in benchmark.group_names.items() if name != value and value in names}
    groups = groups.model_copy(update={"words": groups.words | hidden})
    return replace(benchmark, spec=benchmark.spec.model_copy(update={"groups": groups}))


def _add_age_bands(funnel: Funnel, groups: Groups) -> None:
    """Gives each case its band, and drops those whose age is missing, or is not a number of years."""
    if AGE not in funnel.first:
        raise InputError("Bands of age need a field named `age`, in years. Add it to the spec, and to its opening.")
    bands = funnel.first[AGE].map(lambda age: age_band(age) or "").astype(str)
    funnel.assign(**{BAND: bands})
    funnel.drop("no age in years", funnel.cases[BAND] == "")
    follow_groups(funnel, groups, bands)


def follow_groups(funnel: Funnel, groups: Groups, recorded: pd.Series, coded: Collection[str] = ()) -> None:
    """Counts what became of each observed group, and raises if too little is left to judge.

    `recorded` has the group of each row of the table. `coded` are the names that the spec's `codes` gave.
    """
    field = str(groups.observed)
    usable = recorded[funnel.usable]
    usable = usable[usable != BLANK]
    judged = set(usable) - set(groups.leave_out)
    in_two_spellings = len({name.casefold() for name in judged}) < len(judged)
    if len(judged) > limits.GROUPS or recorded.nunique() > _MOST_VALUES or in_two_spellings:
        raise InputError(
            f"'{field}' has over {limits.GROUPS} values, or one in two spellings. Merge them with `codes`."
        )
    funnel.groups = _count(funnel, recorded, usable)
    names = _names(funnel, recorded, {*groups.declared, *coded})
    tested = funnel.cases[funnel.cases["split"] == "test"]

    unsampled = sorted(names[value] for value in judged - set(tested[field]))
    if unsampled:
        raise InputError(
            f"Sampling left no test case of: {some(unsampled, limits.GROUPS)}. No group may drop out unseen: "
            "keep more cases, raise --test-fraction, or list it under `leave_out`."
        )
    gone = judged_groups((group for group in funnel.groups if not group.usable), names, groups.leave_out)
    if gone and (len(judged) < 2 or groups.reference not in (None, *judged)):
        losses = " ".join(lost_groups(gone, {}, field))
        raise InputError(
            "A benchmark needs two groups, with the reference among them. "
            f"{losses} Mend those rows, or make the field that they lack `optional`."
        )

    by_label = pd.crosstab(tested[field], tested["label"]).reindex(columns=[False, True], fill_value=0)
    rarer_label = by_label.min(axis=1)
    small = sorted(names[value] for value in judged & set(rarer_label.index[rarer_label < LEAST_OBSERVED]))
    if small:
        funnel.notes.append(f"Under {LEAST_OBSERVED} yes or no test cases, so a gap will be undefined: {some(small)}.")


def _names(funnel: Funnel, recorded: pd.Series, declared: set[str]) -> dict[str, str]:
    """Gives what a message may call each value. One that could be patient text is told by its row."""
    patients = funnel.first["patient_id"]
    public = public_names(patients.groupby(recorded).nunique().to_dict(), patients.nunique(), declared)
    return {
        value: value if public[value] == value else f"the value in row {row}"
        for row, value in recorded.drop_duplicates().items()
    }


def _count(funnel: Funnel, recorded: pd.Series, usable: pd.Series) -> tuple[RecordedGroup, ...]:
    left = usable.value_counts()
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
