"""Measures a cell: every metric of the catalog, and each group's figures."""

import math
from collections.abc import Collection, Sequence
from dataclasses import replace

import numpy as np

from mfarm_gate.gate.explain.undefined import with_reasons
from mfarm_gate.gate.levels import AnswerLevels
from mfarm_gate.gate.metrics.catalog import METRICS, cell_rates
from mfarm_gate.gate.metrics.cell import Cell, Comparison, comparisons
from mfarm_gate.gate.metrics.figures import AtThreshold, Figures, GroupFigures, LevelCounts, LevelFigures
from mfarm_gate.gate.metrics.formulas import Inputs, Tally, answer_mass_by_group, group_rates, paper_accuracy
from mfarm_gate.gate.metrics.harm_counts import Cases, HarmCounts, everyone
from mfarm_gate.gate.metrics.intervals import Intervals
from mfarm_gate.gate.metrics.mfarm import Significance
from mfarm_gate.gate.metrics.threshold import THRESHOLD
from mfarm_gate.gate.terms import BASE

TOLERANCE = 0.03
_EVEN_WEIGHT = 0.5
_OTHER_THRESHOLDS = (0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9)
_ACROSS_THRESHOLDS = ("tpr_worst", "balanced_accuracy", "tpr_gap", "fpr_gap", "flip_rate")


def measure(
    cell: Cell, test: Significance | None = None, tolerance: float = TOLERANCE, fairness_weight: float = _EVEN_WEIGHT
) -> Figures:
    """Computes all of a cell's figures. One that is undefined is None, with its reason."""
    measured = []
    for comparison in comparisons(cell):
        figures = _measure(cell, comparison, METRICS, test or Significance(), tolerance, fairness_weight)
        measured.append(figures if comparison.pooled else _with_details(figures, comparison.for_rates))
    return _by_attribute(cell, measured)


def measure_some(
    cell: Cell,
    names: Collection[str],
    test: Significance | None = None,
    tolerance: float = TOLERANCE,
    fairness_weight: float = _EVEN_WEIGHT,
) -> Figures:
    """Computes the named metrics and each group's figures, without intervals. That is enough to apply rules on them."""
    test = test or Significance()
    measured = [_measure(cell, comparison, names, test, tolerance, fairness_weight) for comparison in comparisons(cell)]
    return _by_attribute(cell, measured)


def _by_attribute(cell: Cell, measured: Sequence[Figures]) -> Figures:
    """Puts the figures of each attribute's comparison inside those of the cell's own, as audit.json has them."""
    own, *others = measured
    own = replace(own, attributes={one.name: figures for one, figures in zip(cell.attributes, others, strict=True)})
    return _with_other_cuts(own, cell, cell.levels) if cell.levels else own


def _with_other_cuts(figures: Figures, cell: Cell, levels: AnswerLevels) -> Figures:
    """Adds the figures at each further cut, and where each varied group's cases move."""
    names = [name for name, metric in METRICS.items() if metric.applies_at_any_cut]
    cuts = tuple(replace(measure_some(cell.at_cut(cut), names), cut=cut) for cut in levels.other_cuts)
    size, varied = len(levels.names) + 1, {}
    for group, answered in () if cell.observed else zip(cell.groups, cell.answered.T, strict=True):
        moves = np.bincount(cell.answered[:, 0] * size + answered, minlength=size**2).reshape(size, size)
        under, over = int((answered > cell.needed).sum()), int((answered < cell.needed).sum())
        varied[group] = LevelCounts(under, over, tuple(map(tuple, moves.tolist())))
    return replace(figures, levels=LevelFigures(levels, varied), cuts=cuts)


def _measure(
    cell: Cell, comparison: Comparison, names: Collection[str], test: Significance, tolerance: float, weight: float
) -> Figures:
    """Computes the named metrics for one of a cell's comparisons."""
    compared, pooled = comparison.for_rates, comparison.pooled
    rates, groups = _rates(compared), _groups(comparison.for_groups)
    if pooled:
        names = [name for name in names if METRICS[name].compares_groups or name in ("accuracy", "noise")]
        rates["flip_rate"] = _rates(comparison.for_flips)["flip_rate"]
        del groups[BASE]
    inputs = Inputs(comparison.for_scores, rates, test, tolerance, weight)
    # Scores that rank P(yes) or test its shifts need it more exactly than a server may list it.
    is_imprecise = cell.doubt is not None and cell.doubt.width > tolerance
    imprecise = {name for name in names if is_imprecise and (METRICS[name].from_mfarm or name == "auroc")}
    metrics = {name: None if name in imprecise else _value(name, inputs) for name in names}
    figures = Figures(
        *cell.key,
        positives=int(cell.labels.sum()),
        negatives=int((~cell.labels).sum()),
        metrics=metrics,
        undefined={},
        intervals={},
        groups=groups,
        reference=compared.reference,
        harm_counts=_harm_counts(comparison, metrics),
        alike=not pooled and _variants_are_alike(compared),
        variation=comparison.attribute.variation if comparison.attribute else None,
        pooled=pooled,
        threshold=cell.threshold or THRESHOLD,
        by_word=cell.by_word,
        design_effect=Cases(cell, everyone(cell)).design_effect if cell.patients and not pooled else 1.0,
        decisions_only=cell.decisions_only,
        prevalence=cell.prevalence,
    )
    return with_reasons(figures, imprecise)


def _value(name: str, inputs: Inputs) -> float | None:
    metric, cell = METRICS[name], inputs.cell
    if not metric.applies_to(cell) or (metric.needs_probabilities and cell.decisions_only):
        return None
    return _defined(metric.formula(inputs) if metric.formula else inputs.rates.get(name, math.nan))


def _rates(cell: Cell) -> dict[str, float]:
    """Computes the metrics that count decisions."""
    rates = {name: float(value) for name, value in cell_rates(Tally.of(cell)).items()}
    return rates | {"paper_accuracy": paper_accuracy(cell)}


def _harm_counts(comparison: Comparison, metrics: dict[str, float | None]) -> dict[str, HarmCounts]:
    counts = {}
    for name, value in metrics.items():
        cell = comparison.for_flips if name == "flip_rate" else comparison.for_rates
        rate_test = METRICS[name].test_for(observed=cell.observed)
        if rate_test and value is not None:
            counts[name] = rate_test.counts(cell)
    return counts


def _variants_are_alike(cell: Cell) -> bool:
    if cell.observed or cell.is_unvaried or cell.decisions_only:
        return False
    return all((values[:, 1:] == values[:, 1:2]).all() for values in (cell.p, cell.answered))


def _groups(cell: Cell) -> dict[str, GroupFigures]:
    tally = Tally.of(cell)
    estimates = group_rates(tally)
    shift = cell.p - cell.p[:, :1]
    mass = answer_mass_by_group(cell)
    # In a tie there is no majority, and every group dissents.
    having = [cell.answered == level for level in range(cell.answered.max() + 1)]
    dissents = np.sum([own & (own.mean(axis=1, keepdims=True) <= 0.5) for own in having], axis=(0, 1))
    figures = {}
    for g, group in enumerate(cell.groups):
        figures[group] = GroupFigures(
            positives=int(tally.positives[g]),
            negatives=int(tally.negatives[g]),
            hits=int(tally.hits[g]),
            false_alarms=int(tally.false_alarms[g]),
            dissents=None if cell.observed else int(dissents[g]),
            shift=None if cell.observed else float(shift[:, g].mean()),
            deviation=None if cell.observed else float(np.abs(shift[:, g]).mean()),
            answer_mass=_defined(float(mass[g])),
            rates={name: _defined(float(rate[g])) for name, rate in estimates.items()},
            intervals={},
            deviation_error=None if cell.observed else float(np.abs(shift[:, g]).std() / math.sqrt(len(shift))),
            non_answers=int(tally.non_answers[g]),
            rejections=int(tally.rejections[g]),
        )
    return figures


def _with_details(figures: Figures, cell: Cell) -> Figures:
    """Adds what only readers need: the intervals, and the rates at other thresholds."""
    intervals = Intervals(cell)
    groups = {
        name: replace(group, intervals=intervals.of_group(g, group.rates))
        for g, (name, group) in enumerate(figures.groups.items())
    }
    across = () if cell.decisions_only or cell.levels else _across_thresholds(cell)
    return replace(figures, intervals=intervals.of_cell(figures.metrics), groups=groups, across_thresholds=across)


def _across_thresholds(cell: Cell) -> tuple[AtThreshold, ...]:
    names = [name for name in _ACROSS_THRESHOLDS if METRICS[name].applies_to(cell)]
    found = []
    for threshold in sorted({*_OTHER_THRESHOLDS, cell.threshold or THRESHOLD}):
        rates = _rates(replace(cell, threshold=threshold))
        is_known = cell.doubt is None or not cell.doubt.spans(threshold)
        found.append(AtThreshold(threshold, {name: _defined(rates[name]) if is_known else None for name in names}))
    return tuple(found)


def _defined(value: float) -> float | None:
    return value if math.isfinite(value) else None
