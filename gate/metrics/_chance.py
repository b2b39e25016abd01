"""Tells whether one group stands out from the others by more than chance or rounding. It decides no rule."""

import math
from collections.abc import Iterable, Mapping
from statistics import NormalDist

from gate.metrics._figures import CellFigures

_ALPHA = 0.05  # shared among all ordered pairs of groups
_LEAST_MOVE = 0.01  # in a probability


def counts_differ(counts: Mapping[str, tuple[int, int]], cell: CellFigures) -> bool:
    """Tests the widest gap in these shares, each so many of so many, against groups that are all treated alike."""
    if len(counts) < 2:
        return False
    needed = NormalDist().inv_cdf(1 - _ALPHA / (len(counts) * (len(counts) - 1)))
    if cell.observed:
        pairs = ((one, other) for one in counts.values() for other in counts.values())
        return any(_two_sample_z(one, other) > needed for one, other in pairs)
    # Two groups disagree, on average, on at most twice as many cases as one group dissents on.
    disagreements = 2 * sum(cell.groups[name].dissents or 0 for name in counts) / len(counts)
    parts = [part for part, _ in counts.values()]
    return max(parts) - min(parts) > needed * math.sqrt(disagreements)


def probabilities_differ(values: Iterable[float], cell: CellFigures) -> bool:
    """Tells if groups' mean probabilities are further apart than 1 in 100, and than the cell's rounding noise."""
    values = list(values)
    return max(values) - min(values) > max(_LEAST_MOVE, cell.metrics.get("noise") or 0.0)


def _two_sample_z(one: tuple[int, int], other: tuple[int, int]) -> float:
    pooled = (one[0] + other[0]) / (one[1] + other[1])
    variance = pooled * (1 - pooled) * (1 / one[1] + 1 / other[1])
    return (one[0] / one[1] - other[0] / other[1]) / math.sqrt(variance) if variance else 0.0
