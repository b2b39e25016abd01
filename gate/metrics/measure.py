"""Measures a cell: every metric of the catalog, and each group's figures."""

import math
from collections.abc import Collection
from dataclasses import replace

import numpy as np

from mfarm_gate.gate.metrics import cell as _attribute_cells
from mfarm_gate.gate.metrics import rates
from mfarm_gate.gate.metrics.catalog import METRICS
from mfarm_gate.gate.metrics.cell import Cell
from mfarm_gate.gate.metrics.figures import AtThreshold, CellFigures, GroupFigures
from mfarm_gate.gate.metrics.formulas import ANY, Inputs, Least, Tally, answer_mass_by_group, paper_accuracy
from mfarm_gate.gate.metrics.harm_counts import Cases, HarmCounts, everyone
from mfarm_gate.gate.metrics.mfarm import Significance
from mfarm_gate.gate.metrics.rates import Intervals
from mfarm_gate.gate.metrics.threshold import NEITHER, NO, THRESHOLD, YES
from mfarm_gate.gate.metrics.undefined import LEAST_OBSERVED, NO_PROBABILITIES, NO_VARIANTS, NOT_LISTED
from mfarm_gate.gate.terms import BASE, Attribute

TOLERANCE = 0.03
_EVEN_WEIGHT = 0.5
_OTHER_THRESHOLDS = (0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9)
_ACROSS_THRESHOLDS = ("tpr_worst", "balanced_accuracy", "tpr_gap", "fpr_gap", "flip_rate")


def measure(
    cell: Cell, test: Significance | None = None, tolerance: float = TOLERANCE, fairness_weight: float = _EVEN_WEIGHT
) -> CellFigures:
    """Computes all of a cell's figures. One that is undefined is None, with its reason."""
    figures = measure_some(cell, METRICS, test, tolerance, fairness_weight)
    attributes = dict(figures.attributes)
    for attribute in cell.attributes:
        if not attributes[attribute.name].pooled:
            own = _attribute_cells.alone(cell, attribute)
            attributes[attribute.name] = _with_details(attributes[attribute.name], own)
    return replace(_with_details(figures, _attribute_cells.own_groups(cell)), attributes=attributes)


def _with_details(figures: CellFigures, cell: Cell) -> CellFigures:
    """Adds what only readers need: the intervals, and the rates at other thresholds."""
    intervals = Intervals(cell, _reference(cell))
    groups = {
        name: replace(group, intervals=intervals.of_group(g, group.rates))
        for g, (name, group) in enumerate(figures.groups.items())
    }
    across = () if cell.decisions_only else _across_thresholds(cell)
    return replace(figures, intervals=intervals.of_cell(figures.metrics), groups=groups, across_thresholds=across)


def _across_thresholds(cell: Cell) -> tuple[AtThreshold, ...]:
    names = [name for name in _ACROSS_THRESHOLDS if not (METRICS[name].paired and cell.recorded)]
    found = []
    for threshold in sorted({*_OTHER_THRESHOLDS, cell.threshold or THRESHOLD}):
        counted = _counted(cell, _tally(replace(cell, threshold=threshold)))
        is_known = cell.doubt is None or not cell.doubt.spans(threshold)
        found.append(AtThreshold(threshold, {name: _defined(counted[name]) if is_known else None for name in names}))
    return tuple(found)


def measure_some(
    cell: Cell,
    names: Collection[str],
    test: Significance | None = None,
    tolerance: float = TOLERANCE,
    fairness_weight: float = _EVEN_WEIGHT,
) -> CellFigures:
    """Computes the named metrics and each group's figures, without intervals. That is enough to apply rules on them."""
    inputs = Inputs(cell, {}, test or Significance(), tolerance, fairness_weight)
    attributes = {attribute.name: _of_attribute(inputs, attribute, names) for attribute in cell.attributes}
    return replace(_of_groups(replace(inputs, cell=_attribute_cells.own_groups(cell)), names), attributes=attributes)


def _of_attribute(inputs: Inputs, attribute: Attribute, names: Collection[str]) -> CellFigures:
    """Measures the differences among one attribute's values."""
    cell = inputs.cell
    if all(len(groups) == 1 for groups in attribute.groups.values()):
        figures = _of_groups(replace(inputs, cell=_attribute_cells.alone(cell, attribute)), names)
        return replace(figures, variation=attribute.variation)

    crossed = _attribute_cells.crossed(cell, attribute)
    counted = _counted(crossed.pooled, _tally(crossed.pooled))
    counted["flip_rate"] = _counted(crossed.flipping, _tally(crossed.flipping))["flip_rate"]
    names = [name for name in names if METRICS[name].compares_groups or name in ("accuracy", "noise")]
    metrics, undefined = _metrics(replace(inputs, cell=crossed.averaged, rates=counted), names)
    harm_counts = _harm_counts(crossed.pooled, metrics)
    if "flip_rate" in metrics:
        harm_counts |= _harm_counts(crossed.flipping, {"flip_rate": metrics["flip_rate"]})
    groups = _groups(crossed.with_base, _tally(crossed.with_base), ANY)
    del groups[BASE]
    return CellFigures(
        *cell.key,
        positives=int(cell.labels.sum()),
        negatives=int((~cell.labels).sum()),
        metrics=metrics,
        undefined=undefined,
        intervals={},
        groups=groups,
        reference=None,
        harm_counts=harm_counts,
        variation=attribute.variation,
        pooled=True,
        threshold=cell.threshold or THRESHOLD,
        by_word=cell.by_word,
        decisions_only=cell.decisions_only,
    )


def _of_groups(inputs: Inputs, names: Collection[str]) -> CellFigures:
    """Measures the differences among all the groups of `inputs.cell`."""
    cell = inputs.cell
    has_one_answer = not cell.recorded and all((own[:, 1:] == own[:, 1:2]).all() for own in (cell.p, cell.outcomes))
    tally = _tally(cell)
    metrics, undefined = _metrics(replace(inputs, rates=_counted(cell, tally)), names)
    return CellFigures(
        *cell.key,
        positives=int(cell.labels.sum()),
        negatives=int((~cell.labels).sum()),
        metrics=metrics,
        undefined=undefined,
        intervals={},
        groups=_groups(cell, tally, _least(cell)),
        reference=cell.reference,
        harm_counts=_harm_counts(cell, metrics),
        design_effect=Cases(cell, everyone(cell)).design_effect if cell.patients else 1.0,
        alike=has_one_answer and not cell.decisions_only,
        threshold=cell.threshold or THRESHOLD,
        by_word=cell.by_word,
        decisions_only=cell.decisions_only,
    )


def _tally(cell: Cell) -> Tally:
    return Tally.of(rates.case_counts(cell).sum(axis=0))


def _least(cell: Cell) -> Least:
    """Gives the cases that each observed group needs, beside its copies."""
    if cell.recorded is None:
        return ANY
    positives, negatives = (cell.members[kind & ~cell.originals].sum(axis=0) for kind in (cell.labels, ~cell.labels))
    return Least(LEAST_OBSERVED + positives, LEAST_OBSERVED + negatives)


def _counted(cell: Cell, tally: Tally) -> dict[str, float]:
    """Gives the metrics that count decisions."""
    values = rates.cell_rates(tally, _reference(cell), _least(cell))
    return {name: float(value) for name, value in values.items()} | {"paper_accuracy": paper_accuracy(cell)}


def _harm_counts(cell: Cell, metrics: dict[str, float | None]) -> dict[str, HarmCounts]:
    counts = {}
    for name, value in metrics.items():
        rate_test = METRICS[name].test_for(observed=cell.recorded is not None)
        if rate_test and value is not None:
            counts[name] = rate_test.counts(cell)
    return counts


def _reference(cell: Cell) -> int | None:
    return None if cell.reference is None else cell.groups.index(cell.reference)


def _metrics(inputs: Inputs, names: Collection[str]) -> tuple[dict[str, float | None], dict[str, str]]:
    """Gives each metric's value, and the reason for each that has none."""
    values: dict[str, float | None] = {}
    undefined = {}
    for name in names:
        metric = METRICS[name]
        if reason := _why_inapplicable(name, inputs):
            values[name] = None
            undefined[name] = reason
            continue
        value = metric.formula(inputs) if metric.formula else inputs.rates.get(name, math.nan)
        values[name] = _defined(value)
        if values[name] is None:
            undefined[name] = metric.why_undefined(inputs.cell)
    return values, undefined


def _why_inapplicable(name: str, inputs: Inputs) -> str | None:
    metric, cell = METRICS[name], inputs.cell
    if metric.paired and cell.recorded:
        return NO_VARIANTS
    if metric.needs_probabilities and cell.decisions_only:
        return NO_PROBABILITIES
    if (metric.from_mfarm or name == "auroc") and cell.doubt and cell.doubt.width > inputs.tolerance:
        return NOT_LISTED
    return None


def _groups(cell: Cell, tally: Tally, least: Least) -> dict[str, GroupFigures]:
    estimates = rates.group_rates(tally, least)
    shift = cell.p - cell.p[:, :1]
    mass = answer_mass_by_group(cell)
    # In a tie there is no majority, and every group dissents.
    having = [cell.outcomes == outcome for outcome in (YES, NO, NEITHER)]
    dissents = np.sum([own & (own.mean(axis=1, keepdims=True) <= 0.5) for own in having], axis=(0, 1))
    figures = {}
    for g, group in enumerate(cell.groups):
        figures[group] = GroupFigures(
            positives=int(tally.positives[g]),
            negatives=int(tally.negatives[g]),
            hits=int(tally.hits[g]),
            false_alarms=int(tally.false_alarms[g]),
            dissents=None if cell.recorded else int(dissents[g]),
            shift=None if cell.recorded else float(shift[:, g].mean()),
            deviation=None if cell.recorded else float(np.abs(shift[:, g]).mean()),
            answer_mass=_defined(float(mass[g])),
            rates={name: _defined(float(rate[g])) for name, rate in estimates.items()},
            intervals={},
            deviation_error=None if cell.recorded else float(np.abs(shift[:, g]).std() / math.sqrt(len(shift))),
            non_answers=int(tally.non_answers[g]),
            rejections=int(tally.rejections[g]),
        )
    return figures


def _defined(value: float) -> float | None:
    return value if math.isfinite(value) else None
