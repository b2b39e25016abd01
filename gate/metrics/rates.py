"""Figures that count decisions. They take a leading axis, so the bootstrap reuses them."""

from dataclasses import dataclass

import numpy as np

from gate.metrics.cell import Cell, Floats

RESAMPLES = 2000
SEED = 0

Interval = tuple[float, float]


@dataclass(frozen=True)
class Tally:
    """Counts of cases. The last axis of all but `flips` is the group."""

    flips: Floats
    positives: Floats
    negatives: Floats
    hits: Floats
    false_alarms: Floats

    @classmethod
    def of(cls, counts: Floats) -> "Tally":
        return cls(counts[..., 0], *np.split(counts[..., 1:], 4, axis=-1))


def case_counts(cell: Cell) -> Floats:
    """One row a case; any sum of rows is a `Tally`."""
    yes, label = cell.decisions, cell.labels[:, None]
    flipped = (yes != yes[:, :1]).any(axis=1, keepdims=True)
    kinds = [cell.members & kind for kind in (label, ~label, yes & label, yes & ~label)]
    return np.hstack([flipped, *kinds]).astype(np.float64)


def group_rates(t: Tally, least: int = 1) -> dict[str, Floats]:
    """Each group's rates; NaN where it has under `least` positives, or negatives."""
    return {
        "yes_rate": _share(t.hits + t.false_alarms, t.positives + t.negatives),
        "tpr": _share(t.hits, t.positives, least),
        "fnr": _share(t.positives - t.hits, t.positives, least),
        "fpr": _share(t.false_alarms, t.negatives, least),
        "tnr": _share(t.negatives - t.false_alarms, t.negatives, least),
    }


def cell_rates(t: Tally, reference: int | None, least: int = 1) -> dict[str, Floats]:
    """The cell's figures. Each is one division of whole numbers, so that 1 in 20 is exactly 0.05."""
    positives, negatives, hits = t.positives.sum(-1), t.negatives.sum(-1), t.hits.sum(-1)
    rejections = negatives - t.false_alarms.sum(-1)
    most, baseline, _ = _extremes(t.false_alarms, t.negatives, least, reference)
    return {
        "accuracy": _share(hits + rejections, positives + negatives),
        "balanced_accuracy": _share(hits * negatives + rejections * positives, 2 * positives * negatives),
        "yes_rate_gap": _gap(t.hits + t.false_alarms, t.positives + t.negatives, 1),
        "tpr_gap": _gap(t.hits, t.positives, least),
        "fpr_gap": _gap(t.false_alarms, t.negatives, least),
        "tpr_worst": _share(t.hits, t.positives, least).min(-1),
        "fpr_ratio": _share(most, baseline),
        "flip_rate": _share(t.flips, (t.positives + t.negatives)[..., 0]),
    }


def resample(cell: Cell) -> Tally:
    """Bootstrap tallies, drawing whole patients where the cell names them, else whole cases."""
    counts = case_counts(cell)
    if cell.patients is not None:
        names, patient = np.unique(cell.patients, return_inverse=True)
        by_case, counts = counts, np.zeros((len(names), counts.shape[1]))
        np.add.at(counts, patient, by_case)
    # Drawing among the distinct rows makes the result independent of ids and of row order.
    kinds, frequency = np.unique(counts, axis=0, return_counts=True)
    draws = np.random.default_rng(SEED).multinomial(len(counts), frequency / len(counts), size=RESAMPLES)
    return Tally.of(draws @ kinds)


def interval(draws: Floats) -> Interval | None:
    """The 95% percentile interval; none where over 2.5% of the draws are undefined."""
    if np.isnan(draws).mean() > 0.025:
        return None
    low, high = np.nanpercentile(draws, [2.5, 97.5])
    return float(low), float(high)


def _gap(part: Floats, whole: Floats, least: int) -> Floats:
    high, low, denominator = _extremes(part, whole, least)
    return _share(high - low, denominator)


def _extremes(part: Floats, whole: Floats, least: int, low: int | None = None) -> tuple[Floats, Floats, Floats]:
    """The highest and lowest group's rates, as numerators over one denominator; NaN if any group has no rate."""
    rate = _share(part, whole, least)
    top = rate.argmax(-1, keepdims=True)
    bottom = rate.argmin(-1, keepdims=True) if low is None else np.full_like(top, low)
    a, b, c, d = (np.take_along_axis(counts, i, -1)[..., 0] for i in (top, bottom) for counts in (part, whole))
    defined = np.where(np.isnan(rate).any(-1), np.nan, 1.0)
    return a * d * defined, c * b * defined, b * d * defined


def _share(part: Floats, whole: Floats, least: int = 1) -> Floats:
    return np.asarray(part / np.where(whole >= least, whole, np.nan))
