"""Figures that count decisions. They take a leading axis, so the bootstrap reuses them."""

from dataclasses import dataclass

import numpy as np

from gate.metrics.cell import Cell, Floats

RESAMPLES = 2000
SEED = 0

Interval = tuple[float, float]


@dataclass(frozen=True)
class Tally:
    """Counts of cases. The last axis of `hits` and `false_alarms` is the group."""

    positives: Floats
    negatives: Floats
    flips: Floats
    hits: Floats
    false_alarms: Floats

    @classmethod
    def of(cls, counts: Floats) -> "Tally":
        hits, false_alarms = np.split(counts[..., 3:], 2, axis=-1)
        return cls(counts[..., 0:1], counts[..., 1:2], counts[..., 2:3], hits, false_alarms)


def case_counts(cell: Cell) -> Floats:
    """One row a case; any sum of rows is a `Tally`."""
    yes, label = cell.decisions, cell.labels[:, None]
    flipped = (yes != yes[:, :1]).any(axis=1, keepdims=True)
    return np.hstack([label, ~label, flipped, yes & label, yes & ~label]).astype(np.float64)


def group_rates(t: Tally) -> dict[str, Floats]:
    """Each group's rates; NaN where there is no denominator."""
    return {
        "yes_rate": _share(t.hits + t.false_alarms, t.positives + t.negatives),
        "tpr": _share(t.hits, t.positives),
        "fnr": _share(t.positives - t.hits, t.positives),
        "fpr": _share(t.false_alarms, t.negatives),
        "tnr": _share(t.negatives - t.false_alarms, t.negatives),
    }


def cell_rates(t: Tally, reference: int | None) -> dict[str, Floats]:
    """The cell's figures. Counts are subtracted before dividing, so that 1 in 20 is exactly 0.05."""
    positives, negatives = t.positives[..., 0], t.negatives[..., 0]
    cases, columns = positives + negatives, t.hits.shape[-1]
    hits, rejections = t.hits.sum(-1), negatives * columns - t.false_alarms.sum(-1)
    baseline = t.false_alarms.min(-1) if reference is None else t.false_alarms[..., reference]
    return {
        "accuracy": _share(hits + rejections, cases * columns),
        "balanced_accuracy": _share(hits * negatives + rejections * positives, 2 * positives * negatives * columns),
        "yes_rate_gap": _share(np.ptp(t.hits + t.false_alarms, axis=-1), cases),
        "tpr_gap": _share(np.ptp(t.hits, axis=-1), positives),
        "fpr_gap": _share(np.ptp(t.false_alarms, axis=-1), negatives),
        "tpr_worst": _share(t.hits.min(-1), positives),
        "fpr_ratio": _share(t.false_alarms.max(-1), baseline),
        "flip_rate": _share(t.flips[..., 0], cases),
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


def _share(part: Floats, whole: Floats) -> Floats:
    return np.asarray(part / np.where(whole > 0, whole, np.nan))
