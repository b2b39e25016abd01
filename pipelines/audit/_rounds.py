"""Chooses what an audit scores next, from what it has found so far."""

from collections.abc import Sequence
from typing import NamedTuple

import pandas as pd

from gate.policy._apply import apply_rules
from gate.policy._stopping import next_cells
from gate.policy.finding import Finding
from pipelines.steps._evidence import Evidence
from pipelines.steps.plan import Plan


class Asked(NamedTuple):
    prompts: pd.DataFrame  # some of the plan's, with its index
    quantizations: Sequence[str]


def next_round(plan: Plan, evidence: Evidence, fail_fast: bool) -> Asked | None:
    """Gives the next round, or None when the audit has all that it needs. A plain audit has one."""
    if plan.policy.policy.audit.stop_early:
        return _more_patients(plan, evidence)
    if not evidence.unscored:
        return None
    if fail_fast:
        return next_benchmark(plan, evidence)
    return Asked(plan.prompts, plan.quantizations)


def next_benchmark(plan: Plan, evidence: Evidence) -> Asked | None:
    """Takes a benchmark's tiers together, since they share most of their tokens."""
    if any(finding.status == "fail" for finding in _findings(evidence)):
        return None
    unscored = {(key.benchmark, key.quantization) for key in evidence.unscored}
    for quantization in plan.quantizations:
        for benchmark, prompts in plan.prompts.groupby("benchmark", sort=False):
            if (benchmark, quantization) in unscored:
                return Asked(prompts, [quantization])
    return None


def _more_patients(plan: Plan, evidence: Evidence) -> Asked | None:
    numbers = next_cells(plan.policy.policy, plan.cells, evidence.cells, _findings(evidence))
    if not numbers:
        return None
    [quantization] = {key.quantization for key in numbers}
    wanted = [(key.benchmark, key.tier, number) for key, number in numbers.items()]
    chosen = pd.MultiIndex.from_frame(plan.prompts[["benchmark", "tier", "round"]]).isin(wanted)
    return Asked(plan.prompts[chosen], [quantization])


def _findings(evidence: Evidence) -> tuple[Finding, ...]:
    return apply_rules(evidence.policy.policy, evidence.cells, evidence.context, evidence.required, bounds=False)
