"""The 95% bootstrap intervals that reports show beside each rate. No rule is judged on them."""

import numpy as np

from mfarm_gate.gate.metrics import harm_counts
from mfarm_gate.gate.metrics.catalog import METRICS, cell_rates
from mfarm_gate.gate.metrics.cell import Bools, Cell, Floats
from mfarm_gate.gate.metrics.figures import Interval
from mfarm_gate.gate.metrics.formulas import Tally, case_counts, group_rates

_RESAMPLES = 2000
_SEED = 0
_AMONG = {
    "yes_rate": harm_counts.everyone,
    "tpr": harm_counts.in_need,
    "fnr": harm_counts.in_need,
    "fpr": harm_counts.not_in_need,
    "tnr": harm_counts.not_in_need,
}


class Intervals:
    """A cell's bootstrap intervals. Where every resample is alike, as for 0 of 10, an exact one takes its place."""

    def __init__(self, cell: Cell) -> None:
        self._cell = cell
        draws = _resample(cell)
        self._of_cell, self._of_groups = cell_rates(draws), group_rates(draws)

    def of_cell(self, metrics: dict[str, float | None]) -> dict[str, Interval | None]:
        """Gives an interval for each metric that counts decisions."""
        return {name: self._of_metric(name, metrics[name], draws) for name, draws in self._of_cell.items()}

    def of_group(self, group: int, estimates: dict[str, float | None]) -> dict[str, Interval | None]:
        """Gives an interval for each of a group's rates."""
        intervals = {}
        for name, draws in self._of_groups.items():
            interval = None if estimates[name] is None else _percentile_interval(draws[:, group])
            if interval and interval[0] == interval[1]:
                unseen = self._unseen(_AMONG[name](self._cell) & self._cell.members[:, group])
                interval = _widened(interval[0], unseen)
            intervals[name] = interval
        return intervals

    def _of_metric(self, name: str, value: float | None, draws: Floats) -> Interval | None:
        interval = None if value is None else _percentile_interval(draws)
        if interval is None or interval[0] < interval[1]:
            return interval
        cell, test = self._cell, METRICS[name].test
        if test is None or METRICS[name].is_ratio:  # a ratio has no range to widen into
            return None
        kinds = [cell.labels, ~cell.labels] if test.count is harm_counts.balanced_errors else [test.among(cell)]
        return _widened(interval[0], max(self._unseen(kind & group) for kind in kinds for group in cell.members.T))

    def _unseen(self, chosen: Bools) -> float:
        """Gives the largest share of patients that these cases could all have missed, by the exact binomial."""
        cases = harm_counts.Cases(self._cell, chosen)
        if not cases.count:
            return 1.0
        return float(1 - 0.025 ** (cases.design_effect / cases.count))


def _resample(cell: Cell) -> Tally:
    """Draws bootstrap tallies: of whole patients where the cell names them or has copies, else of whole cases."""
    counts = case_counts(cell)
    if cell.patients is not None or not cell.originals.all():
        by_patient = np.zeros((cell.patient_numbers.max() + 1, counts.shape[1]))
        np.add.at(by_patient, cell.patient_numbers, counts)
        counts = by_patient
    # Drawing among the distinct rows makes the result independent of ids and of row order.
    counts = counts[np.lexsort(counts.T[::-1])]  # as np.unique would, in a fraction of its time
    firsts = np.flatnonzero(np.r_[True, (counts[1:] != counts[:-1]).any(axis=1)])
    kinds, frequency = counts[firsts], np.diff(firsts, append=len(counts))
    draws = np.random.default_rng(_SEED).multinomial(len(counts), frequency / len(counts), size=_RESAMPLES)
    return Tally.of_sums(cell, draws @ kinds)


def _percentile_interval(draws: Floats) -> Interval | None:
    """Gives the 95% percentile interval; none where over 2.5% of the draws are undefined."""
    if np.isnan(draws).mean() > 0.025:
        return None
    low, high = np.nanpercentile(draws, [2.5, 97.5])
    return float(low), float(high)


def _widened(rate: float, unseen: float) -> Interval:
    return rate * (1 - unseen), rate + (1 - rate) * unseen
