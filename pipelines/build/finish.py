"""The end of every build: validate the chosen cases' prompts, and write the folder."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import pandas as pd
from pydantic import ValidationError

from gate.benchmark._groups import RecordedGroup
from gate.benchmark.folder import CASE_COLUMNS, Benchmark, save_benchmark
from gate.benchmark.render import render_prompts
from gate.benchmark.spec import Provenance, Spec
from gate.errors import InputError
from gate.validation.prompts import require_valid_prompts
from gate.yamlfile import read_yaml
from pipelines.build._age import BAND, age_bands, require_one_age
from pipelines.build._observed import follow_groups
from pipelines.build.funnel import Funnel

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
) -> Benchmark:
    """Records the provenance, validates a sample of the prompts, and writes the benchmark to `out`."""
    require_one_age(spec)
    if spec.groups.observed == BAND and BAND not in funnel.cases:
        groups = _add_age_bands(funnel, spec)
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
    benchmark = Benchmark(spec, cases, ready_made)
    strata = ["label", spec.groups.observed] if spec.groups.observed else ["label"]
    sample = cases[cases["split"] == "test"].groupby(strata).head(VALIDATED_CASES)
    prompts = render_prompts(replace(benchmark, cases=sample), spec.tier_names)
    require_valid_prompts(prompts, benchmark, spec.tier_names)
    save_benchmark(benchmark, out)
    return benchmark


def _add_age_bands(funnel: Funnel, spec: Spec) -> tuple[RecordedGroup, ...]:
    """Gives each case its band, and counts what became of each band."""
    bands = age_bands(funnel.first)
    funnel.cases = funnel.cases.assign(**{BAND: bands})
    funnel.drop("no age in years", funnel.cases[BAND] == "")
    usable = bands[funnel.usable if funnel.usable is not None else funnel.cases.index]
    return follow_groups(funnel, spec.groups, bands, usable.index[usable != ""])
