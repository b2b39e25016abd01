"""Tests a rule under a policy's `confidence`: it is shown to be met, shown to be missed, or unsettled."""

import math
from collections.abc import Collection
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import scipy

from mfarm_gate.gate.metrics.catalog import METRICS
from mfarm_gate.gate.metrics.figures import Figures, Round
from mfarm_gate.gate.metrics.harm_counts import HarmCounts
from mfarm_gate.gate.metrics.mfarm import ZERO
from mfarm_gate.gate.metrics.rate_tests import RateTest, as_ratio, binomial
from mfarm_gate.gate.policy.attempt import Attempt, share_of_alpha
from mfarm_gate.gate.policy.finding import BoundResult, shortfall
from mfarm_gate.gate.policy.rule import Rule
from mfarm_gate.gate.policy.schema import Policy
from mfarm_gate.gate.terms import CellKey

FEWEST_TO_PASS_EARLY = 200  # cases
USUAL_CONFIDENCE = 0.95  # the screen's, unless a policy's is lower. A higher one would let more gaps through
_POWER = 0.8  # the chance that the advised number of cases settles a rule, if the rates stay as they are
_GROWTHS = [1.1**step for step in range(1, 49)]  # up to about 100 times the cases
_MANY_CASES_EACH = 5  # from this design effect on, it is patients that are lacking, and not cases


@dataclass(frozen=True)
class Alphas:
    """The p-values at which a rule counts as shown to hold, and as shown to be broken."""

    alpha: float
    chances_to_block: int  # blocking rate rules, each counted in every required cell that it covers
    attempt: Attempt | None = None  # a later try needs more to pass, and no less to be blocked

    @classmethod
    def of(cls, policy: Policy, required: Collection[CellKey], attempt: Attempt | None = None) -> Self:
        """Gives a policy's alphas. Without a `confidence`, they are the usual ones, which only the screen uses."""
        rules = [rule for rule in policy.blocking_rules if is_rate_rule(rule)]
        chances_to_block = max(sum(rule.covers(key) for rule in rules for key in required), 1)
        if policy.confidence is None:
            return cls(1 - USUAL_CONFIDENCE, chances_to_block)
        return cls(1 - policy.confidence, chances_to_block, attempt)

    def after(self, growth: float) -> "Alphas":
        """Gives the alphas of the next try, on `growth` times these cases. Twice as many restore the error budget."""
        if self.attempt is None:
            return self
        return replace(self, attempt=Attempt(1 if growth >= 2 else self.attempt.next_number))

    def shared_by(self, attributes: int) -> "Alphas":
        """Gives the alphas of a rule that has this many chances to block in one cell."""
        return replace(self, chances_to_block=self.chances_to_block * attributes)

    def to_hold(self, scored: Round | None) -> float:
        """Gives the last round half of the error rate, and the earlier ones that may pass the other half.

        Rules and cells do not share it: a wrong approval needs the broken rule itself to pass.
        """
        alpha = self.alpha * share_of_alpha(self.attempt.number if self.attempt else 1)
        if scored is None:
            return alpha
        earlier = sum(size >= FEWEST_TO_PASS_EARLY for size in scored.sizes[:-1])
        if not earlier:
            return alpha
        return alpha / 2 if scored.number == len(scored.sizes) else alpha / 2 / earlier

    def to_break(self, scored: Round | None) -> float:
        """Shares the error rate among all rules, cells and rounds, as any one of them can block."""
        rounds = len(scored.sizes) if scored else 1
        return self.alpha / self.chances_to_block / rounds


@dataclass(frozen=True)
class RuleTest:
    """The test of one rule on a rate, in one cell. Only `result` may be asked where the rate is undefined."""

    rule: Rule
    figures: Figures
    alphas: Alphas

    def result(self) -> BoundResult:
        if self.figures.metrics[self.rule.metric] is None:
            return "unsettled"
        under, over = self._test.p_values(self._counts, self._limit)
        if under <= self.alphas.to_hold(self.figures.round):
            return "met"
        return "missed" if over <= self.alphas.to_break(self.figures.round) else "unsettled"

    def stands_out(self, level: float) -> bool:
        """Tells if two varied groups' gap is over the limit, and too one-sided to be chance, by an exact sign test."""
        counts = self._counts
        harmed, reverse = (np.divide(cases, counts.design_effect) for cases in (counts.harmed, counts.reverse))
        by_chance = binomial(harmed, reverse, harmed + reverse, 0.5).over * counts.comparisons
        return bool(((by_chance <= level) & (self._test.each(counts, self._limit).over < 0.5)).any())

    def bounds(self) -> tuple[float, float | None]:
        """Gives the least and the most that the rate is shown to be. The cases may put no ceiling on a ratio."""
        least = self._test.lowest(self._counts, self.alphas.to_break(self.figures.round))
        most = self._test.highest(self._counts, self.alphas.to_hold(self.figures.round))
        lower, upper = sorted(_as_figure(self.rule.metric, harm) for harm in (least, most))
        return lower, upper if math.isfinite(upper) else None

    def more_cases(self, power: float = _POWER) -> int | None:
        """Estimates how many more cases would settle it, by scaling all counts up. None if 100 times would not."""
        figures = self.figures
        looks_broken = shortfall(figures.metrics[self.rule.metric], self.rule.min, self.rule.max) > ZERO
        for growth in _GROWTHS:
            alphas = self.alphas.after(growth)
            level = alphas.to_break(figures.round) if looks_broken else alphas.to_hold(figures.round)
            wanted = scipy.special.ndtr(scipy.special.ndtri(level) - scipy.special.ndtri(power))
            under, over = self._test.p_values(self._counts, self._limit, growth)
            if (over if looks_broken else under) <= wanted:
                return _two_digits_up((growth - 1) * figures.cases)
        return None

    def few_patients(self) -> int | None:
        """Gives the number of patients, if each has so many cases that more of theirs would not help."""
        if min(self._counts.design_effect) < _MANY_CASES_EACH or self.figures.pooled:
            return None
        return int(self.figures.metrics["patients"] or 0)

    @property
    def _test(self) -> RateTest:
        test = METRICS[self.rule.metric].test_for(observed=self.figures.observed)
        assert test
        return test

    @property
    def _counts(self) -> HarmCounts:
        return self.figures.harm_counts[self.rule.metric]

    @property
    def _limit(self) -> float:
        assert self.rule.limit is not None
        return as_harm(self.rule.metric, self.rule.limit)


def is_rate_rule(rule: Rule) -> bool:
    """Tells if `confidence` covers the rule."""
    return METRICS[rule.metric].test is not None and rule.than is None and rule.can_fail


def needs_test(rule: Rule, value: float | None) -> bool:
    """Tells if a test, and not this value alone, decides the rule under a `confidence`."""
    metric = METRICS[rule.metric]
    if not is_rate_rule(rule):
        return False
    if value is None:
        return metric.rate is not None  # more cases may define a rate, but never a column that is missing
    # In a rule with both bounds, only the side that keeps bad models out is tested.
    if metric.bound == "min":
        is_too_good = rule.max is not None and value > rule.max + ZERO
    else:
        is_too_good = rule.min is not None and value < rule.min - ZERO
    return not is_too_good


def may_pass(scored: Round | None) -> bool:
    """Tells if a cell has enough cases to pass in this round."""
    if scored is None or scored.number == len(scored.sizes):
        return True
    return scored.sizes[scored.number - 1] >= FEWEST_TO_PASS_EARLY


def stands_early(rule: Rule, figures: Figures, result: BoundResult, *, tested: bool) -> bool:
    """Tells if a result from some of the cases needs no more of them.

    mFARM and FAB drift with the number of cases, so a rule on them fails only in the last round. It passes early only
    on its floor, which `rounds.in_round` computes.
    """
    metric = METRICS[rule.metric]
    if rule.than:
        return False
    if not rule.blocks:
        return True
    if result != "met":
        return tested
    has_both_bounds = rule.min is not None and rule.max is not None
    if has_both_bounds or not may_pass(figures.round):
        return False
    if metric.from_mfarm and figures.round:
        return figures.round.floors.get(rule.metric, -math.inf) >= (rule.min or 0.0)
    # A size only grows, and the first round holds the whole sample of noise.
    return tested or metric.whole or rule.metric == "noise"


def as_harm(metric: str, value: float) -> float:
    """Puts a figure on the tests' scale, which runs from 0, the best, to 1."""
    if METRICS[metric].is_ratio:
        return 1 - 1 / value
    return 1 - value if METRICS[metric].bound == "min" else value


def _as_figure(metric: str, harm: float) -> float:
    return as_ratio(harm) if METRICS[metric].is_ratio else as_harm(metric, harm)


def _two_digits_up(number: float) -> int:
    unit = 10 ** max(math.floor(math.log10(max(number, 1))) - 1, 0)
    return int(math.ceil(number / unit) * unit)
