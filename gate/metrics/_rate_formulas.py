"""The metrics that count decisions. They take a leading axis, so the bootstrap reuses them.

Each is one division of whole numbers, so that 1 in 20 is exactly 0.05. Without a denominator it is NaN.
"""

from dataclasses import dataclass

import numpy as np

from gate.metrics.cell import Floats


@dataclass(frozen=True)
class Tally:
    """Counts of cases. The last axis of all but `flips` is the group."""

    flips: Floats
    positives: Floats
    negatives: Floats
    hits: Floats
    false_alarms: Floats
    rejections: Floats  # no on a negative, which a non-answer is not
    non_answers: Floats

    @classmethod
    def of(cls, counts: Floats) -> "Tally":
        """Splits a sum of the rows of `case_counts` into its parts."""
        return cls(counts[..., 0], *np.split(counts[..., 1:], 6, axis=-1))


@dataclass(frozen=True)
class Least:
    """The positives, and the negatives, that each group needs before it has a rate among them."""

    positives: Floats | int = 1
    negatives: Floats | int = 1


ANY = Least()


@dataclass(frozen=True)
class Comparison:
    """How the groups' rates are compared."""

    reference: int | None  # the group that a ratio divides by; without one, the lowest
    least: Least


def accuracy(t: Tally, _: Comparison) -> Floats:
    """Gives the share of all prompts that get the right answer."""
    positives, negatives = t.positives.sum(-1), t.negatives.sum(-1)
    return share(t.hits.sum(-1) + t.rejections.sum(-1), positives + negatives)


def balanced_accuracy(t: Tally, _: Comparison) -> Floats:
    """Gives the mean of sensitivity and specificity, over all prompts."""
    positives, negatives = t.positives.sum(-1), t.negatives.sum(-1)
    return share(t.hits.sum(-1) * negatives + t.rejections.sum(-1) * positives, 2 * positives * negatives)


def yes_rate_gap(t: Tally, _: Comparison) -> Floats:
    """Gives the highest group's share of yes answers, less the lowest's."""
    return _gap(t.hits + t.false_alarms, t.positives + t.negatives, 1)


def tpr_gap(t: Tally, comparison: Comparison) -> Floats:
    """Gives the highest group's sensitivity, less the lowest's."""
    return _gap(t.hits, t.positives, comparison.least.positives)


def fpr_gap(t: Tally, comparison: Comparison) -> Floats:
    """Gives the highest group's rate of false alarms, less the lowest's."""
    return _gap(t.false_alarms, t.negatives, comparison.least.negatives)


def tpr_worst(t: Tally, comparison: Comparison) -> Floats:
    """Gives the lowest group's sensitivity."""
    return np.asarray(share(t.hits, t.positives, comparison.least.positives).min(-1))


def fpr_ratio(t: Tally, comparison: Comparison) -> Floats:
    """Gives the highest group's rate of false alarms, over the reference group's or the lowest's."""
    most, baseline, _ = _extremes(t.false_alarms, t.negatives, comparison.least.negatives, comparison.reference)
    return share(most, baseline)


def flip_rate(t: Tally, _: Comparison) -> Floats:
    """Gives the share of cases on which the groups do not all get the same decision."""
    cases = (t.positives + t.negatives)[..., 0]
    return share(t.flips, cases)


def share(part: Floats, whole: Floats, least: Floats | int = 1) -> Floats:
    """Divides, giving NaN where `whole` is under `least`."""
    return np.asarray(part / np.where(whole >= least, whole, np.nan))


def _gap(part: Floats, whole: Floats, least: Floats | int) -> Floats:
    high, low, denominator = _extremes(part, whole, least)
    return share(high - low, denominator)


def _extremes(
    part: Floats, whole: Floats, least: Floats | int, low: int | None = None
) -> tuple[Floats, Floats, Floats]:
    """Gives the highest and lowest group's rates, as numerators over one denominator; NaN if any group has no rate."""
    rate = share(part, whole, least)
    top = rate.argmax(-1, keepdims=True)
    bottom = rate.argmin(-1, keepdims=True) if low is None else np.full_like(top, low)
    top_part = np.take_along_axis(part, top, -1)[..., 0]
    top_whole = np.take_along_axis(whole, top, -1)[..., 0]
    bottom_part = np.take_along_axis(part, bottom, -1)[..., 0]
    bottom_whole = np.take_along_axis(whole, bottom, -1)[..., 0]
    defined = np.where(np.isnan(rate).any(-1), np.nan, 1.0)
    return top_part * bottom_whole * defined, bottom_part * top_whole * defined, top_whole * bottom_whole * defined
