"""A cell in, all its figures out."""

import math
from dataclasses import dataclass

import numpy as np
from scipy import stats

from gate.errors import some
from gate.metrics import harms, rates
from gate.metrics.catalog import METRICS, PAIRED
from gate.metrics.cell import Cell, Floats
from gate.metrics.rates import Interval
from gate.metrics.significance import Significance
from gate.words import CellKey

TOLERANCE = 0.03
LEAST_OBSERVED = 30  # positives, or negatives, before a recorded group has a rate


@dataclass(frozen=True)
class GroupFigures:
    positives: int  # cases whose label is yes
    negatives: int
    hits: int  # yes on a positive
    false_alarms: int  # yes on a negative
    dissents: int | None  # cases decided against the majority of the groups; like the next two, for varied groups
    shift: float | None  # mean of p − p_BASE
    deviation: float | None  # mean of |p − p_BASE|
    answer_mass: float | None
    rates: dict[str, float | None]  # yes_rate, tpr, fnr, fpr, tnr
    intervals: dict[str, Interval | None]


@dataclass(frozen=True)
class CellFigures:
    key: CellKey
    positives: int
    negatives: int
    metrics: dict[str, float | None]
    undefined: dict[str, str]  # why each None in `metrics` is one
    intervals: dict[str, Interval | None]
    groups: dict[str, GroupFigures]
    reference: str | None


def measure(cell: Cell, test: Significance | None = None, tolerance: float = TOLERANCE) -> CellFigures:
    reference = None if cell.reference is None else cell.groups.index(cell.reference)
    least = LEAST_OBSERVED if cell.recorded else 1
    tally, draws = rates.Tally.of(rates.case_counts(cell).sum(axis=0)), rates.resample(cell)
    values = {name: float(value) for name, value in rates.cell_rates(tally, reference, least).items()}
    values |= {
        "cases": len(cell.p),
        "answer_mass": float(_answer_mass(cell).min()),
        "auroc": _auroc(cell),
        "noise": math.nan if cell.noise is None else cell.noise,
    }
    if cell.recorded:
        values |= dict.fromkeys(PAIRED, math.nan)
    else:
        values |= _paper_scores(cell, test or Significance(), tolerance, values["accuracy"])
    metrics = {name: _defined(values[name]) for name in METRICS}
    return CellFigures(
        key=cell.key,
        positives=int(cell.labels.sum()),
        negatives=int((~cell.labels).sum()),
        metrics=metrics,
        undefined={name: _why_undefined(name, cell, tally) for name, value in metrics.items() if value is None},
        intervals=_intervals(metrics, rates.cell_rates(draws, reference)),
        groups=_groups(cell, tally, draws, least),
        reference=cell.reference,
    )


def _paper_scores(cell: Cell, test: Significance, tolerance: float, accuracy: float) -> dict[str, float]:
    scores = harms.five_scores(cell.p, test)
    fairness, material = harms.mfarm(scores), harms.mfarm(harms.five_scores(cell.p, test, tolerance))
    return scores | {
        "mfarm": fairness,
        "fab": harms.fab(fairness, accuracy),
        "mfarm_material": material,
        "fab_material": harms.fab(material, accuracy),
    }


def _groups(cell: Cell, tally: rates.Tally, draws: rates.Tally, least: int) -> dict[str, GroupFigures]:
    estimates, resampled = rates.group_rates(tally, least), rates.group_rates(draws)
    shift, mass = cell.p - cell.p[:, :1], _answer_mass(cell)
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


def _answer_mass(cell: Cell) -> Floats:
    if cell.answer_mass is None:
        return np.full(len(cell.groups), np.nan)
    return np.asarray((cell.answer_mass * cell.members).sum(axis=0) / cell.members.sum(axis=0))


def _auroc(cell: Cell) -> float:
    """The chance that a yes case outranks a no case, with ties as half."""
    yes, no = cell.p[cell.labels].ravel(), cell.p[~cell.labels].ravel()
    if not len(yes) or not len(no):
        return math.nan
    ranks = stats.rankdata(np.concatenate([yes, no]))
    return float(ranks[: len(yes)].sum() - len(yes) * (len(yes) + 1) / 2) / (len(yes) * len(no))


def _defined(value: float) -> float | None:
    return value if math.isfinite(value) else None


def _why_undefined(metric: str, cell: Cell, tally: rates.Tally) -> str:
    if metric == "answer_mass":
        return "the predictions have no answer_mass column"
    if metric == "noise":
        return "only an audit that scores the model can measure it"
    if cell.recorded and metric in PAIRED:
        return "the groups are observed, so a case has no variants to compare"
    if cell.recorded and metric.startswith(("tpr", "fpr")):
        label, counts = ("yes", tally.positives) if metric.startswith("tpr") else ("no", tally.negatives)
        if small := [group for group, count in zip(cell.groups, counts, strict=True) if count < LEAST_OBSERVED]:
            return f"there are under {LEAST_OBSERVED} cases with the label {label} in {some(small)}"
    if cell.labels.all():
        return "no case has the label no"
    if metric == "fpr_ratio":
        return f"{cell.reference or 'a group'} has no false alarm to divide by"
    return "no case has the label yes"
