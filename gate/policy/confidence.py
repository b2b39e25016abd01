"""Judges a finding under a policy's `confidence`: shown to hold, shown to be broken, or inconclusive."""

import math
from collections.abc import Collection
from dataclasses import dataclass, replace

import scipy

from mfarm_gate.gate.metrics.catalog import METRICS
from mfarm_gate.gate.metrics.figures import Figures, Round
from mfarm_gate.gate.metrics.harm_counts import HarmCounts
from mfarm_gate.gate.metrics.mfarm import ZERO
from mfarm_gate.gate.metrics.rate_tests import RateTest, as_ratio
from mfarm_gate.gate.policy.finding import Finding, Status
from mfarm_gate.gate.policy.schema import Policy, Rule
from mfarm_gate.gate.terms import CellKey

FEWEST_TO_PASS_EARLY = 200  # cases
POWER = 0.8  # the chance that the advised number of cases settles a rule, if the rates stay as they are
_GROWTHS = [1.1**step for step in range(1, 49)]  # up to about 100 times the cases
_MANY_CASES_EACH = 5  # from this design effect on, it is patients that are lacking, and not cases


def is_rate_rule(rule: Rule) -> bool:
    """Tells if `confidence` covers the rule."""
    return METRICS[rule.metric].test is not None and rule.than is None and rule.can_fail


def may_pass(scored: Round | None) -> bool:
    """Tells if a cell has enough cases to pass in this round."""
    if scored is None or scored.number == len(scored.sizes):
        return True
    return scored.sizes[scored.number - 1] >= FEWEST_TO_PASS_EARLY


@dataclass(frozen=True)
class Levels:
    """The p-values at which a rule counts as shown to hold, and as shown to be broken."""

    alpha: float
    chances_to_block: int  # blocking rate rules, each counted in every required cell that it covers

    @classmethod
    def of(cls, policy: Policy, required: Collection[CellKey]) -> "Levels | None":
        """Gives a policy's levels, or None if it has no `confidence`."""
        if policy.confidence is None:
            return None
        rules = [rule for rule in policy.rules if rule.severity == "block" and is_rate_rule(rule)]
        return cls(1 - policy.confidence, max(sum(rule.covers(key) for rule in rules for key in required), 1))

    def shared_by(self, attributes: int) -> "Levels":
        """Gives the levels of a rule that has this many chances to block in one cell."""
        return replace(self, chances_to_block=self.chances_to_block * attributes)

    def to_hold(self, scored: Round | None) -> float:
        """Gives the last round half of the error rate, and the earlier ones that may pass the other half.

        Rules and cells do not share it: a wrong approval needs the broken rule itself to pass.
        """
        if scored is None:
            return self.alpha
        earlier = sum(size >= FEWEST_TO_PASS_EARLY for size in scored.sizes[:-1])
        if not earlier:
            return self.alpha
        return self.alpha / 2 if scored.number == len(scored.sizes) else self.alpha / 2 / earlier

    def to_break(self, scored: Round | None) -> float:
        """Shares the error rate among all rules, cells and rounds, as any one of them can block."""
        rounds = len(scored.sizes) if scored else 1
        return self.alpha / self.chances_to_block / rounds


def with_confidence(finding: Finding, rule: Rule, cell: Figures, other: Figures, levels: Levels) -> Finding:
    """Replaces a status that rests on the estimate alone. `other` is the cell compared with, or else `cell`."""
    unsettled: Status = "warn" if rule.severity == "warn" else "inconclusive"
    is_covered = is_rate_rule(rule) and not _misses_other_bound(finding) and not _is_absent(finding)
    if is_covered and finding.value is not None and rule.metric not in cell.harm_counts:
        # An earlier release stored no counts to test, so nothing is shown to hold.
        finding = finding.changed(status=unsettled) if finding.status == "pass" else finding
    elif is_covered:
        finding = finding.changed(status=_rate_status(finding, rule, cell, levels) or unsettled, tested=True)
    if (cell.partial or other.partial) and not _stands_early(finding, rule, cell):
        message = f"{finding.message} Only some of the cases were scored, so this is not settled."
        # The bounds of a test that it passed would seem to contradict the status.
        return finding.changed(status=unsettled, message=message, tested=finding.tested and finding.status != "pass")
    return finding


def with_bounds(finding: Finding, cell: Figures, levels: Levels) -> Finding:
    """Adds to a tested finding the bounds that decided it, and the cases that would settle it."""
    if not finding.tested or finding.value is None:
        return finding
    test, counts, _ = _test_of(finding, cell)
    least = test.lowest(counts, levels.to_break(cell.round))
    most = test.highest(counts, levels.to_hold(cell.round))
    lower, upper = sorted([_as_figure(finding.metric, least), _as_figure(finding.metric, most)])
    finding = finding.changed(lower=lower, upper=upper if math.isfinite(upper) else None)
    sentences = [finding.message, finding.certainty()]
    if finding.status == "inconclusive" and not cell.partial:
        finding = finding.changed(more_cases=more_cases(finding, cell, levels))
        if min(counts.design_effect) >= _MANY_CASES_EACH and not cell.pooled:
            finding = finding.changed(few_patients=int(cell.metrics["patients"] or 0))
        if cell.observed and counts.cases_each:
            cases, name = min(zip(counts.cases_each, cell.groups, strict=True))
            sentences.append(f"The smallest group is {name}, with {cases:,.0f} of the cases that this rate is among.")
        sentences.append(finding.advice)
    return finding.changed(message=" ".join(sentences))


def more_cases(finding: Finding, cell: Figures, levels: Levels, power: float = POWER) -> int | None:
    """Estimates how many more cases would settle a tested finding. None if even 100 times as many would not."""
    test, counts, limit = _test_of(finding, cell)
    looks_broken = finding.shortfall > ZERO
    level = levels.to_break(cell.round) if looks_broken else levels.to_hold(cell.round)
    wanted = scipy.special.ndtr(scipy.special.ndtri(level) - scipy.special.ndtri(power))
    for growth in _GROWTHS:
        under, over = test.p_values(counts, limit, growth)
        if (over if looks_broken else under) <= wanted:
            return _two_digits_up((growth - 1) * (cell.positives + cell.negatives))
    return None


def _rate_status(finding: Finding, rule: Rule, cell: Figures, levels: Levels) -> Status | None:
    if finding.value is None:
        return None
    test, counts, limit = _test_of(finding, cell)
    under, over = test.p_values(counts, limit)
    if under <= levels.to_hold(cell.round):
        return "pass"
    if over <= levels.to_break(cell.round):
        return "warn" if rule.severity == "warn" else "fail"
    return None


def _stands_early(finding: Finding, rule: Rule, cell: Figures) -> bool:
    """Tells if a status from some of the cases needs no more of them."""
    metric = METRICS[rule.metric]
    if rule.than:
        return False
    if rule.severity == "warn":
        return True
    if finding.status != "pass":
        return finding.tested
    if not may_pass(cell.round) or (rule.min is not None and rule.max is not None):
        return False
    if metric.from_mfarm and cell.round:
        return cell.round.floors.get(rule.metric, -math.inf) >= (rule.min or 0.0)
    # A size only grows, and the first round holds the whole sample of noise.
    return finding.tested or metric.whole or rule.metric == "noise"


def _is_absent(finding: Finding) -> bool:
    """Tells if a figure is undefined for a reason that more cases would not mend, as for a column that is missing."""
    return finding.value is None and METRICS[finding.metric].rate is None


def _misses_other_bound(finding: Finding) -> bool:
    """Tells if the estimate is too good for a rule that has both bounds. That side is not tested."""
    if finding.value is None:
        return False
    if METRICS[finding.metric].bound == "min":
        return finding.max is not None and finding.value > finding.max + ZERO
    return finding.min is not None and finding.value < finding.min - ZERO


def _test_of(finding: Finding, cell: Figures) -> tuple[RateTest, HarmCounts, float]:
    metric = METRICS[finding.metric]
    test = metric.test_for(observed=cell.observed)
    assert test
    return test, cell.harm_counts[finding.metric], _as_harm(finding.metric, getattr(finding, metric.bound))


def _as_harm(metric: str, value: float) -> float:
    """Puts a figure on the tests' scale, which runs from 0, the best, to 1."""
    if METRICS[metric].is_ratio:
        return 1 - 1 / value
    return 1 - value if METRICS[metric].bound == "min" else value


def _as_figure(metric: str, harm: float) -> float:
    return as_ratio(harm) if METRICS[metric].is_ratio else _as_harm(metric, harm)


def _two_digits_up(number: float) -> int:
    unit = 10 ** max(math.floor(math.log10(max(number, 1))) - 1, 0)
    return int(math.ceil(number / unit) * unit)
