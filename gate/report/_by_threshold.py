"""Each benchmark's main rates at its threshold and at others, as rows of text."""

from collections.abc import Sequence
from dataclasses import dataclass

from gate._wording import in_100
from gate.metrics._figures import CellFigures
from gate.metrics.catalog import METRICS


@dataclass(frozen=True)
class ThresholdTable:
    """One benchmark's rates by threshold, each in the cell where it is worst."""

    benchmark: str
    threshold: float  # that was audited
    metrics: list[str]
    rows: dict[float, list[str]]


def threshold_tables(cells: Sequence[CellFigures]) -> list[ThresholdTable]:
    """Gives a table for each benchmark that has probabilities."""
    tables = []
    for benchmark in dict.fromkeys(cell.key.benchmark for cell in cells if cell.across_thresholds):
        own = [figures for cell in cells if cell.key.benchmark == benchmark for figures in cell.judged]
        metrics = list(own[0].across_thresholds[0].rates)
        rows = {}
        for alike in zip(*(cell.across_thresholds for cell in own), strict=True):
            rows[alike[0].threshold] = [_worst(metric, [one.rates[metric] for one in alike]) for metric in metrics]
        tables.append(ThresholdTable(benchmark, own[0].threshold, metrics, rows))
    return tables


def _worst(metric: str, values: list[float | None]) -> str:
    known = [value for value in values if value is not None]
    if len(known) < len(values):
        return "undefined"
    return in_100(min(known) if METRICS[metric].bound == "min" else max(known))
