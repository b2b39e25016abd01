"""Counts a cell's decisions, and gives the rates that follow from them, with bootstrap intervals."""

import numpy as np

from gate.metrics._figures import Interval
from gate.metrics._rate_formulas import ANY, Comparison, Least, Tally, share
from gate.metrics.catalog import METRICS
from gate.metrics.cell import Cell, Floats

RESAMPLES = 2000
SEED = 0


def case_counts(cell: Cell) -> Floats:
    """Gives one row of counts for each case. Any sum of rows is a `Tally`."""
    yes, label = cell.decisions, cell.labels[:, None]
    kinds = (label, ~label, yes & label, yes & ~label, cell.right_answers & ~label, cell.non_answers)
    return np.hstack([cell.flips, *(cell.members & kind for kind in kinds)]).astype(np.float64)


def group_rates(t: Tally, least: Least = ANY) -> dict[str, Floats]:
    """Gives each group's rates; NaN where it has too few positives, or negatives."""
    return {
        "yes_rate": share(t.hits + t.false_alarms, t.positives + t.negatives),
        "tpr": share(t.hits, t.positives, least.positives),
        "fnr": share(t.positives - t.hits, t.positives, least.positives),
        "fpr": share(t.false_alarms, t.negatives, least.negatives),
        "tnr": share(t.rejections, t.negatives, least.negatives),
    }


def cell_rates(t: Tally, reference: int | None, least: Least = ANY) -> dict[str, Floats]:
    """Gives every metric that the catalog computes from counts."""
    comparison = Comparison(reference, least)
    return {name: metric.rate(t, comparison) for name, metric in METRICS.items() if metric.rate}


def resample(cell: Cell) -> Tally:
    """Draws bootstrap tallies: of whole patients where the cell names them or has copies, else of whole cases."""
    counts = case_counts(cell)
    if cell.patients is not None or not cell.originals.all():
        by_patient = np.zeros((cell.patient_numbers.max() + 1, counts.shape[1]))
        np.add.at(by_patient, cell.patient_numbers, counts)
        counts = by_patient
    # Drawing among the distinct rows makes the result independent of ids and of row order.
    kinds, frequency = np.unique(counts, axis=0, return_counts=True)
    draws = np.random.default_rng(SEED).multinomial(len(counts), frequency / len(counts), size=RESAMPLES)
    return Tally.of(draws @ kinds)


def interval(draws: Floats) -> Interval | None:
    """Gives the 95% percentile interval; none where over 2.5% of the draws are undefined."""
    if np.isnan(draws).mean() > 0.025:
        return None
    low, high = np.nanpercentile(draws, [2.5, 97.5])
    return float(low), float(high)
