"""Tests whether a harm's rate, among all patients like these, is under or over a limit. See docs/error-rates.md."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy import optimize, special

from gate.metrics._harm_counts import Cases, HarmCounts, everyone
from gate.metrics.cell import Bools, Cell, Floats


class PValues(NamedTuple):
    """One-sided p-values. A small `under` shows that the rate is under the limit, and likewise for `over`."""

    under: Floats
    over: Floats


def paired_gap(harmed: Floats, reverse: Floats, cases: Floats, limit: float) -> PValues:
    """Applies Tango's score test for a difference of paired shares."""
    slope = (2 * cases - harmed + reverse) * limit - harmed - reverse
    likeliest_reverse = (np.sqrt(slope**2 + 8 * cases * reverse * limit * (1 - limit)) - slope) / (4 * cases)
    variance = cases * (2 * likeliest_reverse + limit * (1 - limit))
    return _normal(harmed - reverse - cases * limit, variance)


def independent_gap(yeses: Floats, _reverse: Floats, cases: Floats, limit: float) -> PValues:
    """Applies Agresti and Caffo's test for a difference of independent shares, to each ordered pair of groups."""
    case = 1 / (cases + 2)
    share = (yeses + 1) * case
    variance = share * (1 - share) * case
    first, second = np.nonzero(~np.eye(len(cases), dtype=bool))
    # A whole case in each group corrects for continuity. With the usual half, the error can reach 6% at a level of 5%.
    return _normal(share[first] - share[second] - limit, variance[first] + variance[second], case[first] + case[second])


def binomial(harmed: Floats, _reverse: Floats, cases: Floats, limit: float) -> PValues:
    """Gives the exact binomial tails."""
    return PValues(_at_least(cases - harmed, cases, 1 - limit), _at_least(harmed, cases, limit))


def widest_normal(harmed: Floats, _reverse: Floats, cases: Floats, limit: float) -> PValues:
    """Applies a normal test with the largest variance that a share can have."""
    return _normal(harmed - cases * limit, cases / 4)


@dataclass(frozen=True)
class RateTest:
    """How one metric is counted and tested."""

    count: Callable[[Cases], HarmCounts]
    test: Callable[[Floats, Floats, Floats, float], PValues]
    among: Callable[[Cell], Bools] = everyone

    def counts(self, cell: Cell) -> HarmCounts:
        """Counts a cell in which the metric is defined."""
        return self.count(Cases(cell, self.among(cell)))

    def p_values(self, counts: HarmCounts, limit: float, scale: float = 1.0) -> tuple[float, float]:
        """Tests that every comparison is under the limit, and that any is over it, with `scale` times the cases."""
        weight = scale / np.array(counts.design_effect)
        cases = weight * (counts.group_cases or counts.cases)
        each = self.test(weight * counts.harmed, weight * counts.reverse, cases, limit)
        return float(each.under.max()), min(float(each.over.min()) * counts.comparisons, 1.0)

    def highest(self, counts: HarmCounts, alpha: float) -> float:
        """Gives the lowest limit that the rate is shown to be under."""
        return _crossing(lambda limit: self.p_values(counts, limit)[0] - alpha, otherwise=1.0)

    def lowest(self, counts: HarmCounts, alpha: float) -> float:
        """Gives the highest limit that the rate is shown to be over."""
        return _crossing(lambda limit: self.p_values(counts, limit)[1] - alpha, otherwise=0.0)


def _normal(excess: Floats, variance: Floats, correction: Floats | float = 0.5) -> PValues:
    # Without this correction for continuity, one pair's error can reach 6.5% at a level of 5%.
    corrected = np.sign(excess) * np.maximum(np.abs(excess) - correction, 0)
    z = corrected / np.sqrt(np.maximum(variance, 1e-300))
    return PValues(special.ndtr(z), special.ndtr(-z))


def _at_least(count: Floats, cases: Floats, rate: float) -> Floats:
    return np.where(count > 0, special.betainc(np.maximum(count, 1e-300), cases - count + 1, rate), 1.0)


def _crossing(function: Callable[[float], float], otherwise: float) -> float:
    if function(0.0) * function(1.0) > 0:
        return otherwise
    return float(optimize.brentq(function, 0.0, 1.0, xtol=1e-12))
