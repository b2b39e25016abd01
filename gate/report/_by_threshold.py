"""Each benchmark's main rates at its threshold and at others, as rows of text."""

from collections.abc import Sequence
from dataclasses import dataclass

from gate._wording import in_100
from gate.metrics._figures import CellFigures
from gate.metrics.catalog import METRICS

_WORD_SAID = "None: the word said"


@dataclass(frozen=True)
class ThresholdTable:
    """One benchmark's rates by threshold, each in the cell where it is worst."""

    benchmark: str
    threshold: float | str  # the row that was judged
    metrics: list[str]
    rows: dict[float | str, list[str]]


def threshold_tables(cells: Sequence[CellFigures]) -> list[ThresholdTable]:
    """Gives a table for each benchmark that has probabilities."""
    tables = []
    for benchmark in dict.fromkeys(cell.key.benchmark for cell in cells if cell.across_thresholds):
        own = [figures for cell in cells if cell.key.benchmark == benchmark for figures in cell.judged]
        metrics = list(own[0].across_thresholds[0].rates)
        judged = _WORD_SAID if own[0].by_word else own[0].threshold
        rows: dict[float | str, list[str]] = {}
        if own[0].by_word:
            rows[_WORD_SAID] = [_worst(metric, [cell.metrics[metric] for cell in own]) for metric in metrics]
        for alike in zip(*(cell.across_thresholds for cell in own), strict=True):
            rows[alike[0].threshold] = [_worst(metric, [one.rates[metric] for one in alike]) for metric in metrics]
        tables.append(ThresholdTable(benchmark, judged, metrics, rows))
    return tables


def _worst(metric: str, values: list[float | None]) -> str:
    known = [value for value in values if value is not None]
    if len(known) < len(values):
        return "undefined"
    return in_100(min(known) if METRICS[metric].bound == "min" else max(known))
