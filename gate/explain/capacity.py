"""Tells, before any scoring, whether a benchmark has enough cases to approve even a model that is always right."""

from dataclasses import dataclass, replace

import numpy as np

from mfarm_gate.gate.explain.decision import finding_of
from mfarm_gate.gate.metrics.catalog import METRICS
from mfarm_gate.gate.metrics.cell import Cell
from mfarm_gate.gate.metrics.figures import Round
from mfarm_gate.gate.metrics.measure import measure_some
from mfarm_gate.gate.metrics.real_groups import with_real_groups
from mfarm_gate.gate.policy.assessment import Assessment
from mfarm_gate.gate.policy.finding import Context
from mfarm_gate.gate.policy.judge import assess
from mfarm_gate.gate.policy.rule import Rule
from mfarm_gate.gate.policy.schema import Policy
from mfarm_gate.gate.policy.screen import coverage
from mfarm_gate.gate.terms import CellKey
from mfarm_gate.gate.text import capitalized


@dataclass(frozen=True)
class Capacity:
    """Whether one benchmark could approve a flawless model."""

    benchmark: str
    could_approve: bool
    words: str


def capacity(policy: Policy, flawless: Cell, sizes: tuple[int, ...], keys: list[CellKey], context: Context) -> Capacity:
    """Judges a cell of right answers in each of its benchmark's `keys`. `sizes` are the benchmark's rounds."""
    name, cases = flawless.key.benchmark, len(flawless.labels)
    # Right answers have the same counts in every attribute.
    rules = [rule.model_copy(update={"attributes": None}) for rule in policy.rules if _depends_on_size(rule)]
    policy = policy.with_rules(rules)
    flawless = replace(flawless, answer_mass=np.ones_like(flawless.p))
    figures = measure_some(flawless, {"cases", *(rule.metric for rule in policy.rules)})
    figures = replace(figures, round=Round(len(sizes), sizes))
    if flawless.own:
        [figures] = with_real_groups([figures], {figures.key: flawless.own})
    assessments = assess(policy, [figures.at(key) for key in keys], context, keys)
    unmet = {one.reading.rule.name: one for one in assessments if one.status in ("fail", "inconclusive")}
    if not unmet:
        words = f"With its {cases:,} cases, {name} could approve a flawless model."
        covered = coverage([figures], [one.real for one in assessments if one.real and not one.cut])
        if few := [one.attribute for one in covered if one.state == "too few"]:
            words += f" They may be too few to test real groups by {' and '.join(few)}."
        return Capacity(name, True, words)
    needs = [f"'{rule}' {_needs(assessment)}." for rule, assessment in unmet.items()]
    blocks_all = any(assessment.status == "fail" for assessment in unmet.values())
    outcome = "Every model will be blocked." if blocks_all else "It can still block a bad one."
    opening = f"With its {cases:,} cases, {name} could not approve even a flawless model. {outcome}"
    return Capacity(name, False, " ".join([opening, *map(capitalized, needs)]))


def _depends_on_size(rule: Rule) -> bool:
    metric = METRICS[rule.metric]
    if not rule.blocks or rule.than or metric.is_ratio:  # right answers have no false alarm to divide by
        return False
    if rule.metric == "alert_rate":  # right answers alert on all who are in need, which a rule may not allow
        return False
    return metric.whole or (metric.test is not None and None in (rule.min, rule.max))


def _needs(assessment: Assessment) -> str:
    reading, rule = assessment.reading, assessment.reading.rule
    if reading.value is None:
        return f"cannot be measured, because {reading.figures.undefined[rule.metric]}"
    if assessment.test is None:
        return f"asks for {rule.threshold}, and {METRICS[rule.metric].words} is {finding_of(assessment).shown}"
    more = assessment.test.more_cases(power=0.5)  # such a model's counts do not vary, so it needs no margin
    if more is None:
        return f"asks for {rule.threshold}, which even 100 times the cases could not show"
    return f"needs at least {more:,} more cases"
