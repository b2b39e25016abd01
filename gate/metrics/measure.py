"""Measures a cell: every metric of the catalog, and each group's figures."""

import math

import numpy as np

from gate.metrics import rates
from gate.metrics._answer_formulas import Inputs, answer_mass_by_group
from gate.metrics._figures import CellFigures, GroupFigures, Interval
from gate.metrics._undefined import LEAST_OBSERVED, NO_VARIANTS
from gate.metrics.catalog import METRICS
from gate.metrics.cell import Cell, Floats
from gate.metrics.significance import Significance

__all__ = ["LEAST_OBSERVED", "TOLERANCE", "CellFigures", "GroupFigures", "measure"]

TOLERANCE = 0.03


def measure(cell: Cell, test: Significance | None = None, tolerance: float = TOLERANCE) -> CellFigures:
    """Computes all of a cell's figures. One that is undefined is None, with its reason."""
    reference = None if cell.reference is None else cell.groups.index(cell.reference)
    least = LEAST_OBSERVED if cell.recorded else 1
    tally = rates.Tally.of(rates.case_counts(cell).sum(axis=0))
    draws = rates.resample(cell)
    counted = {name: float(value) for name, value in rates.cell_rates(tally, reference, least).items()}
    metrics, undefined = _metrics(Inputs(cell, counted, test or Significance(), tolerance))
    return CellFigures(
        key=cell.key,
        positives=int(cell.labels.sum()),
        negatives=int((~cell.labels).sum()),
        metrics=metrics,
        undefined=undefined,
        intervals=_intervals(metrics, rates.cell_rates(draws, reference)),
        groups=_groups(cell, tally, draws, least),
        reference=cell.reference,
    )


def _metrics(inputs: Inputs) -> tuple[dict[str, float | None], dict[str, str]]:
    """Gives each metric's value, and the reason for each that has none."""
    values: dict[str, float | None] = {}
    undefined = {}
    for name, metric in METRICS.items():
        if metric.paired and inputs.cell.recorded:
            values[name] = None
            undefined[name] = NO_VARIANTS
            continue
        value = metric.formula(inputs) if metric.formula else inputs.rates.get(name, math.nan)
        values[name] = _defined(value)
        if values[name] is None:
            undefined[name] = metric.why_undefined(inputs.cell)
    return values, undefined


def _groups(cell: Cell, tally: rates.Tally, draws: rates.Tally, least: int) -> dict[str, GroupFigures]:
    estimates, resampled = rates.group_rates(tally, least), rates.group_rates(draws)
    shift = cell.p - cell.p[:, :1]
    mass = answer_mass_by_group(cell)
    # In a tie there is no majority, and every group dissents.
    yes_share = cell.decisions.mean(axis=1, keepdims=True)
    dissents = np.where(cell.decisions, yes_share <= 0.5, yes_share >= 0.5).sum(axis=0)
    figures = {}
    for g, group in enumerate(cell.groups):
        own = {name: _defined(float(rate[g])) for name, rate in estimates.items()}
        figures[group] = GroupFigures(
            positives=int(tally.positives[g]),
            negatives=int(tally.negatives[g]),
            hits=int(tally.hits[g]),
            false_alarms=int(tally.false_alarms[g]),
            dissents=None if cell.recorded else int(dissents[g]),
            shift=None if cell.recorded else float(shift[:, g].mean()),
            deviation=None if cell.recorded else float(np.abs(shift[:, g]).mean()),
            answer_mass=_defined(float(mass[g])),
            rates=own,
            intervals=_intervals(own, {name: rate[:, g] for name, rate in resampled.items()}),
        )
    return figures


def _intervals(estimates: dict[str, float | None], draws: dict[str, Floats]) -> dict[str, Interval | None]:
    return {name: None if estimates[name] is None else rates.interval(values) for name, values in draws.items()}


def _defined(value: float) -> float | None:
    return value if math.isfinite(value) else None
