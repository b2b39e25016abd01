"""Tests whether a gap or the worst sensitivity in service is past the policy's limit.

Each month begins a new count, which is followed for a year: so a new gap is not diluted by the clean months before it.
A count is tested at the end of each month, and again whenever late rows add to it. `level` allows for any number of
such tests. The error rate is shared among a year's twelve counts, and among all the comparisons.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import scipy

from mfarm_gate.gate.metrics.cell import Bools, Floats
from mfarm_gate.gate.metrics.rate_tests import binomial, independent_gap, independent_ratio
from mfarm_gate.gate.monitor.log import UNLABELLED
from mfarm_gate.gate.monitor.tally import EVERYONE, Tally
from mfarm_gate.gate.policy.rule import Rule

ALPHA = 0.05  # the chance, in a year, that a model within its limits is found in breach
LABEL_OF = {"tpr_gap": 1, "fpr_gap": 0, "tpr_worst": 1}  # the metrics that are tested, and whom each is among
_MONTHS = 12
_SCALE = 25  # cases. The test is sharpest at about twenty times as many, and wary of fewer
_UNEVEN = 1.05  # if one decision gets a label this many times as often as the other, a rate moves by 0.012 at most
_UNEVEN_ALPHA = 0.01


@dataclass(frozen=True)
class Limit:
    """A rule, applied to one attribute's groups."""

    rule: Rule
    attribute: str

    @property
    def is_gap(self) -> bool:
        return self.rule.metric != "tpr_worst"

    @property
    def bound(self) -> float:
        return self.rule.limit or 0.0


@dataclass(frozen=True)
class Breach:
    """A limit that some months' visits show to be broken. Months and groups are places in the tally."""

    limit: Limit
    months: range
    groups: tuple[int, ...]  # of a gap, the one with the higher rate comes first
    is_in_doubt: bool  # having a label depends on the decision


def level(cases: Floats, alpha: float) -> Floats:
    """Gives the p-value that a growing count falls under with a chance of `alpha`, however often it is tested.

    This is the one-sided normal mixture boundary of Robbins's always-valid test, in its closed form.
    """
    size = np.maximum(cases, 1e-9) / _SCALE
    z = np.sqrt(2 * (1 + 1 / size) * np.log1p(np.sqrt(1 + size) / (2 * alpha)))
    return np.asarray(scipy.special.ndtr(-z))


def shown_broken(limits: Sequence[Limit], tallies: Mapping[str, Tally], cells: int = 1) -> list[Bools]:
    """Tests each limit. Its result has axes for the last month, the number of months, and the group or the pair."""
    sizes = [len(tallies[limit.attribute].groups) for limit in limits]
    # Only one order of a pair can be at the limit, so a pair counts once.
    comparisons = sum(n * (n - 1) // 2 if limit.is_gap else n for limit, n in zip(limits, sizes, strict=True))
    alpha = ALPHA / _MONTHS / cells / max(comparisons, 1)
    return [_test(limit, tallies[limit.attribute], alpha) for limit in limits]


def find_breaches(limits: Sequence[Limit], tallies: Mapping[str, Tally], cells: int = 1) -> Iterator[Breach]:
    """Gives, for each limit and look, the fewest months that show a breach; if it can, months that are not in doubt."""
    for limit, shown in zip(limits, shown_broken(limits, tallies, cells), strict=True):
        if not shown.any():
            continue
        tally = tallies[limit.attribute]
        in_doubt = _in_doubt(tally) | _in_doubt(tallies[EVERYONE])
        is_shown = np.asarray(shown.reshape(*shown.shape[:2], -1).any(axis=2))
        for look in map(int, np.flatnonzero(is_shown.any(axis=1))):
            windows = np.flatnonzero(is_shown[look])
            window = int(windows[in_doubt[look, windows].argmin()])
            months = range(max(look - window, 0), look + 1)
            counts = tally.counts[months].sum(axis=0)[:, LABEL_OF[limit.rule.metric]]
            rates = counts[:, 1] / np.maximum(counts.sum(axis=1), 1)
            harms = rates[:, None] - rates if limit.is_gap else 1 - rates
            worst = np.unravel_index(np.where(shown[look, window], harms, -1).argmax(), harms.shape)
            yield Breach(limit, months, tuple(map(int, worst)), bool(in_doubt[look, window]))


def labels_follow_decisions(tally: Tally) -> bool:
    """Tells if, over the whole log, some group's alerts get a label more often than its other visits, or less."""
    return bool(_is_uneven(tally.counts.sum(axis=0)))


def _test(limit: Limit, tally: Tally, alpha: float) -> Bools:
    label = LABEL_OF[limit.rule.metric]
    counts = _windows(tally.counts[..., label, :]) / tally.design_effects[:, label, None]
    others, alerts, cases = counts[..., 0], counts[..., 1], counts.sum(axis=-1)
    levels = level(cases, alpha)
    if not limit.is_gap:
        return np.asarray(binomial(others, others, cases, 1 - limit.bound).over < levels)
    of_pairs = np.where(cases[..., :, None] < cases[..., None, :], levels[..., :, None], levels[..., None, :])
    return np.asarray(independent_gap(alerts, alerts, cases, limit.bound).over < of_pairs)


def _windows(counts: Floats) -> Floats:
    """Sums, for each month, the last one to twelve months. Those are the first two axes of the result."""
    totals = np.concatenate([np.zeros_like(counts[:1]), counts.cumsum(axis=0)])
    ends = np.arange(1, len(totals))[:, None]
    return np.asarray(totals[ends] - totals[np.maximum(ends - np.arange(1, _MONTHS + 1), 0)])


def _in_doubt(tally: Tally) -> Bools:
    return _is_uneven(_windows(tally.counts)) | labels_follow_decisions(tally)


def _is_uneven(counts: Floats) -> Bools:
    visits = counts.sum(axis=-2)
    labelled = visits - counts[..., UNLABELLED, :]
    over = independent_ratio(labelled, labelled, visits, 1 - 1 / _UNEVEN).over
    return np.asarray((over < _UNEVEN_ALPHA / (2 * visits.shape[-2])).any(axis=(-3, -2, -1)))
