"""The 95% intervals that reports show beside each rate. No rule is judged on them."""

from gate.metrics import _harm_counts as counts
from gate.metrics import rates
from gate.metrics._figures import Interval
from gate.metrics.catalog import METRICS
from gate.metrics.cell import Bools, Cell, Floats

_AMONG = {
    "yes_rate": counts.everyone,
    "tpr": counts.in_need,
    "fnr": counts.in_need,
    "fpr": counts.not_in_need,
    "tnr": counts.not_in_need,
}


class Intervals:
    """A cell's bootstrap intervals. Where every resample is alike, as for 0 of 10, an exact one takes its place."""

    def __init__(self, cell: Cell, reference: int | None) -> None:
        self._cell = cell
        draws = rates.resample(cell)
        self._of_cell, self._of_groups = rates.cell_rates(draws, reference), rates.group_rates(draws)

    def of_cell(self, metrics: dict[str, float | None]) -> dict[str, Interval | None]:
        """Gives an interval for each metric that counts decisions."""
        return {name: self._of_metric(name, metrics[name], draws) for name, draws in self._of_cell.items()}

    def of_group(self, group: int, estimates: dict[str, float | None]) -> dict[str, Interval | None]:
        """Gives an interval for each of a group's rates."""
        intervals = {}
        for name, draws in self._of_groups.items():
            interval = None if estimates[name] is None else rates.interval(draws[:, group])
            if interval and interval[0] == interval[1]:
                unseen = self._unseen(_AMONG[name](self._cell) & self._cell.members[:, group])
                interval = _widened(interval[0], unseen)
            intervals[name] = interval
        return intervals

    def _of_metric(self, name: str, value: float | None, draws: Floats) -> Interval | None:
        interval = None if value is None else rates.interval(draws)
        if interval is None or interval[0] < interval[1]:
            return interval
        cell, test = self._cell, METRICS[name].test
        if test is None or METRICS[name].is_ratio:  # a ratio has no range to widen into
            return None
        kinds = [cell.labels, ~cell.labels] if test.count is counts.balanced_errors else [test.among(cell)]
        return _widened(interval[0], max(self._unseen(kind & group) for kind in kinds for group in cell.members.T))

    def _unseen(self, chosen: Bools) -> float:
        """Gives the largest share of patients that these cases could all have missed, by the exact binomial."""
        cases = counts.Cases(self._cell, chosen)
        if not cases.count:
            return 1.0
        return float(1 - 0.025 ** (cases.design_effect / cases.count))


def _widened(rate: float, unseen: float) -> Interval:
    return rate * (1 - unseen), rate + (1 - rate) * unseen
