"""Tells whether one group stands out from the others by more than chance or rounding. It decides no rule."""

import math
from collections.abc import Mapping, Sequence
from statistics import NormalDist

from gate.metrics._figures import CellFigures

_ALPHA = 0.05  # shared among all ordered pairs of groups
_LEAST_MOVE = 0.01  # in a probability


def counts_differ(counts: Mapping[str, tuple[int, int]], cell: CellFigures, gap: str = "") -> bool:
    """Tests the widest gap in these shares, each so many of so many, against groups that are all treated alike.

    `gap` is the metric of that gap, if there is one.
    """
    if len(counts) < 2:
        return False
    needed = _needed_z(len(counts))
    if cell.observed:
        pairs = ((one, other) for one in counts.values() for other in counts.values())
        return any(_two_sample_z(one, other) > needed * math.sqrt(cell.design_effect) for one, other in pairs)
    if paired := cell.harm_counts.get(gap):  # McNemar's test, which noise under the other label cannot blunt
        for one_way, other_way, effect in zip(paired.harmed, paired.reverse, paired.design_effect, strict=True):
            if one_way - other_way - 1 > needed * math.sqrt((one_way + other_way) * effect):
                return True
    # Two groups disagree, on average, on at most twice as many cases as one group dissents on.
    # Both tests are corrected for continuity, or two stray cases could name a group.
    disagreements = 2 * sum(cell.groups[name].dissents or 0 for name in counts) / len(counts)
    parts = [part for part, _ in counts.values()]
    return max(parts) - min(parts) - 0.5 > needed * math.sqrt(disagreements * cell.design_effect)


def probabilities_differ(means: Sequence[tuple[float, float]], cell: CellFigures) -> bool:
    """Tells if groups' means, each with its standard error, differ by more than chance, rounding and 1 in 100."""
    if len(means) < 2:
        return False
    (low, low_error), (high, high_error) = min(means), max(means)
    chance = _needed_z(len(means)) * math.sqrt(cell.design_effect) * math.hypot(low_error, high_error)
    return high - low > max(chance, _LEAST_MOVE, cell.metrics.get("noise") or 0.0)


def _needed_z(groups: int) -> float:
    return NormalDist().inv_cdf(1 - _ALPHA / (groups * (groups - 1)))


def _two_sample_z(one: tuple[int, int], other: tuple[int, int]) -> float:
    pooled = (one[0] + other[0]) / (one[1] + other[1])
    variance = pooled * (1 - pooled) * (1 / one[1] + 1 / other[1])
    return (one[0] / one[1] - other[0] / other[1]) / math.sqrt(variance) if variance else 0.0
