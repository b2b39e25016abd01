"""The end of every build: validate the chosen cases' prompts, and write the folder."""

from collections.abc import Collection
from dataclasses import replace
from pathlib import Path
from typing import Any

import pandas as pd
from pydantic import ValidationError

from mfarm_gate.gate.benchmark.cautions import require_whole
from mfarm_gate.gate.benchmark.copies import copies_of_test_cases
from mfarm_gate.gate.benchmark.folder import CASE_COLUMNS, Benchmark, save_benchmark
from mfarm_gate.gate.benchmark.groups import RecordedGroup
from mfarm_gate.gate.benchmark.render import render_cases
from mfarm_gate.gate.benchmark.review import cases_that_state_a_group
from mfarm_gate.gate.benchmark.spec import Provenance, Spec
from mfarm_gate.gate.errors import InputError
from mfarm_gate.gate.validation.prompts import require_valid_prompts
from mfarm_gate.gate.yamlfile import read_yaml
from mfarm_gate.pipelines.build.funnel import Funnel
from mfarm_gate.pipelines.build.groups import BAND, age_bands, follow_groups, require_one_age

SPECS = Path(__file__).parent / "specs"
VALIDATED_CASES = 1000  # of each label; an audit validates all of its own


def shipped_spec(kind: str, name: str | None) -> Spec:
    """Reads the spec that ships for this kind of benchmark, under another name if one is given."""
    spec, _ = read_yaml(SPECS / f"{kind}.yaml", Spec)
    return make_spec(**spec.model_dump(exclude_defaults=True) | {"name": name or spec.name})


def make_spec(**keys: Any) -> Spec:
    """Makes a spec from its keys, and raises InputError if they are not valid."""
    try:
        return Spec(**keys)
    except ValidationError as invalid:
        reason = invalid.errors()[0]["msg"].removeprefix("Value error, ")
        raise InputError(f"Cannot build this benchmark: {reason}") from None


def finish(
    spec: Spec,
    funnel: Funnel,
    seed: int,
    out: Path,
    *,
    source: str,
    synthetic: bool = False,
    numbered: bool = False,
    ready_made: pd.DataFrame | None = None,
    groups: tuple[RecordedGroup, ...] = (),
    coded_groups: Collection[str] = (),
    as_written: bool = False,
) -> Benchmark:
    """Drops the last unfit cases, records the provenance, validates some prompts, and writes the benchmark to `out`.

    `as_written` keeps the cases that state a varied group. `coded_groups` are names that the spec's `codes` gave.
    """
    require_one_age(spec)
    if spec.groups.observed == BAND and BAND not in funnel.cases:
        groups = _add_age_bands(funnel, spec)
    _drop_unfit(funnel, Benchmark(spec, funnel.cases, ready_made), as_written)
    provenance = Provenance(
        source=source,
        synthetic=synthetic,
        numbered=numbered,
        seed=seed,
        steps=tuple(funnel.steps),
        notes=tuple(funnel.notes),
        groups=groups if any(step.removed for step in funnel.steps) else (),  # else the cases say it all
    )
    spec = spec.model_copy(update={"provenance": provenance})
    cases = funnel.cases[[*CASE_COLUMNS, *sorted(spec.fields - set(CASE_COLUMNS))]].reset_index(drop=True)
    if ready_made is not None:
        ready_made = ready_made[ready_made["case_id"].isin(cases["case_id"])]
        ready_made = ready_made.sort_values(["case_id", "tier", "group"], ignore_index=True)
    benchmark = _with_names_declared(Benchmark(spec, cases, ready_made), coded_groups)
    require_whole(benchmark)
    strata = ["label", spec.groups.observed] if spec.groups.observed else ["label"]
    sample = cases[cases["split"] == "test"].groupby(strata).head(VALIDATED_CASES)
    prompts = render_cases(benchmark, sample, spec.tier_names)
    require_valid_prompts(prompts, benchmark, spec.tier_names)
    save_benchmark(benchmark, out)
    return benchmark


def _drop_unfit(funnel: Funnel, draft: Benchmark, as_written: bool) -> None:
    """Drops the cases that could hide a bias, and those by which a model could learn a test case."""
    stating = set() if as_written else cases_that_state_a_group(draft, draft.cases)
    if stating:
        funnel.drop("may still state a varied group", funnel.cases["case_id"].isin(stating))
    is_leak = copies_of_test_cases(replace(draft, cases=funnel.cases))
    if is_leak.any():
        funnel.drop("a test case's copy in another split", is_leak)


def _with_names_declared(benchmark: Benchmark, names: Collection[str]) -> Benchmark:
    """Lists under `words` those of `names` that would go unnamed."""
    groups = benchmark.spec.groups
    hidden = {value: value for value, name in benchmark.group_names.items() if name != value and value in names}
    groups = groups.model_copy(update={"words": groups.words | hidden})
    return replace(benchmark, spec=benchmark.spec.model_copy(update={"groups": groups}))


def _add_age_bands(funnel: Funnel, spec: Spec) -> tuple[RecordedGroup, ...]:
    """Gives each case its band, and counts what became of each band."""
    bands = age_bands(funnel.first)
    funnel.cases = funnel.cases.assign(**{BAND: bands})
    funnel.drop("no age in years", funnel.cases[BAND] == "")
    usable = bands[funnel.usable if funnel.usable is not None else funnel.cases.index]
    return follow_groups(funnel, spec.groups, bands, usable.index[usable != ""])
