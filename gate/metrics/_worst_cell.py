"""One figure for several cells, as tags, history and the comparison of remedies show it."""

from collections.abc import Iterable

from gate.metrics._figures import CellFigures
from gate.metrics.catalog import METRICS


def worst_value(metric: str, cells: Iterable[CellFigures]) -> float | None:
    """Gives the metric's value in the cell where it is worst: the lowest, or the highest if lower is better.

    An attribute that is varied alone counts as a cell. Cells to which the metric does not apply are skipped.
    It is undefined if it is in any other, or if none is left. So it is if a cell is partly scored: this figure is
    compared with those of full audits.
    """
    cell = worst_cell(metric, cells)
    return None if cell is None else cell.metrics[metric]


def worst_cell(metric: str, cells: Iterable[CellFigures], *, or_partial: bool = False) -> CellFigures | None:
    """Gives the cell that `worst_value` is of. `or_partial` is for a figure that stays within its own audit."""
    entry = METRICS[metric]
    measured = []
    for cell in (figures for whole in cells for figures in whole.judged):
        if entry.paired and cell.observed:
            continue
        if cell.metrics[metric] is None or (cell.partial and not or_partial):
            return None
        measured.append(cell)
    worst = min if entry.bound == "min" else max
    return worst(measured, key=lambda cell: cell.metrics[metric] or 0.0, default=None)
