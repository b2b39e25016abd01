"""One figure for several cells, as tags, history and the comparison of remedies show it."""

from collections.abc import Iterable

from gate.metrics._figures import CellFigures
from gate.metrics.catalog import METRICS


def worst_value(metric: str, cells: Iterable[CellFigures]) -> float | None:
    """Gives the metric's value in the cell where it is worst: the lowest, or the highest if lower is better.

    Cells to which the metric does not apply are skipped. It is undefined if it is in any other, or if none is left.
    """
    entry = METRICS[metric]
    values = []
    for cell in cells:
        if entry.paired and cell.observed:
            continue
        value = cell.metrics[metric]
        if value is None:
            return None
        values.append(value)
    worst = min if entry.bound == "min" else max
    return worst(values, default=None)
