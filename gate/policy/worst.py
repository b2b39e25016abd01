"""Names the group that is worst off on a metric, in a sentence with counts."""

from gate.metrics._explain import Named
from gate.metrics.catalog import METRICS
from gate.metrics.measure import CellFigures

__all__ = ["Named", "worst_off"]


def worst_off(metric: str, cell: CellFigures) -> Named:
    """Names the worst-off group as the metric's catalog entry does. The metric must be defined in the cell."""
    return METRICS[metric].explanation.worst_off(cell)
