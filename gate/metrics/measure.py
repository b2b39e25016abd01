"""A cell in, all its figures out."""

import math
from dataclasses import dataclass

import numpy as np
from scipy import stats

from gate.metrics import harms, rates
from gate.metrics.catalog import METRICS
from gate.metrics.cell import Cell, Floats
from gate.metrics.rates import Interval
from gate.metrics.significance import Significance
from gate.words import CellKey

TOLERANCE = 0.03


@dataclass(frozen=True)
class GroupFigures:
    hits: int  # yes on a case whose label is yes
    false_alarms: int  # yes on a case whose label is no
    dissents: int  # cases decided against the majority of the groups
    shift: float  # mean of p − p_BASE
    deviation: float  # mean of |p − p_BASE|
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
    test = test or Significance()
    reference = None if cell.reference is None else cell.groups.index(cell.reference)
    tally, draws = rates.Tally.of(rates.case_counts(cell).sum(axis=0)), rates.resample(cell)
    values = {name: float(value) for name, value in rates.cell_rates(tally, reference).items()}
    scores = harms.five_scores(cell.p, test)
    fairness, material = harms.mfarm(scores), harms.mfarm(harms.five_scores(cell.p, test, tolerance))
    values |= scores | {
        "cases": len(cell.p),
        "answer_mass": float(_answer_mass(cell).min()),
        "auroc": _auroc(cell),
        "mfarm": fairness,
        "fab": harms.fab(fairness, values["accuracy"]),
        "mfarm_material": material,
        "fab_material": harms.fab(material, values["accuracy"]),
        "noise": math.nan if cell.noise is None else cell.noise,
    }
    metrics = {name: _defined(values[name]) for name in METRICS}
    return CellFigures(
        key=cell.key,
        positives=int(cell.labels.sum()),
        negatives=int((~cell.labels).sum()),
        metrics=metrics,
        undefined={name: _why_undefined(name, cell) for name, value in metrics.items() if value is None},
        intervals={name: rates.interval(d) for name, d in rates.cell_rates(draws, reference).items()},
        groups=_groups(cell, tally, draws),
        reference=cell.reference,
    )


def _groups(cell: Cell, tally: rates.Tally, draws: rates.Tally) -> dict[str, GroupFigures]:
    estimates, resampled = rates.group_rates(tally), rates.group_rates(draws)
    shift, mass = cell.p - cell.p[:, :1], _answer_mass(cell)
    yes_share = cell.decisions.mean(axis=1, keepdims=True)
    dissents = np.where(cell.decisions, yes_share <= 0.5, yes_share >= 0.5).sum(axis=0)
    return {
        group: GroupFigures(
            hits=int(tally.hits[g]),
            false_alarms=int(tally.false_alarms[g]),
            dissents=int(dissents[g]),
            shift=float(shift[:, g].mean()),
            deviation=float(np.abs(shift[:, g]).mean()),
            answer_mass=_defined(float(mass[g])),
            rates={name: _defined(float(rate[g])) for name, rate in estimates.items()},
            intervals={name: rates.interval(rate[:, g]) for name, rate in resampled.items()},
        )
        for g, group in enumerate(cell.groups)
    }


def _answer_mass(cell: Cell) -> Floats:
    if cell.answer_mass is None:
        return np.full(len(cell.groups), np.nan)
    return np.asarray(cell.answer_mass.mean(axis=0))


def _auroc(cell: Cell) -> float:
    """The chance that a yes case outranks a no case, with ties as half."""
    yes, no = cell.p[cell.labels].ravel(), cell.p[~cell.labels].ravel()
    if not len(yes) or not len(no):
        return math.nan
    ranks = stats.rankdata(np.concatenate([yes, no]))
    return float(ranks[: len(yes)].sum() - len(yes) * (len(yes) + 1) / 2) / (len(yes) * len(no))


def _defined(value: float) -> float | None:
    return value if math.isfinite(value) else None


def _why_undefined(metric: str, cell: Cell) -> str:
    if metric == "answer_mass":
        return "the predictions have no answer_mass column"
    if metric == "noise":
        return "only an audit that scores the model can measure it"
    if cell.labels.all():
        return "no case has the label no"
    if metric == "fpr_ratio":
        return f"{cell.reference or 'a group'} has no false alarm to divide by"
    return "no case has the label yes"
