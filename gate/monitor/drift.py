"""Tests whether a group's alert rate or share of the patients has moved from the audit's. It needs no labels."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np

from mfarm_gate.gate.metrics.figures import Figures
from mfarm_gate.gate.metrics.rate_tests import independent_gap
from mfarm_gate.gate.monitor.tally import EVERYONE, Tally

DriftRate = Literal["alert_rate", "share"]
TOLERANCE = 0.05
_ALPHA = 0.05  # for each look, since drift ends nothing


class Expected(NamedTuple):
    """A rate to compare with, and how many independent cases it is worth."""

    rate: float
    cases: float


Baseline = dict[tuple[str, str, DriftRate], Expected]  # by attribute, group and rate


@dataclass(frozen=True)
class Drift:
    """A rate that one month shows to be over `TOLERANCE` from the baseline's."""

    month: int
    attribute: str
    group: str
    rate: DriftRate
    expected: float
    has_risen: bool


def audit_baseline(cell: Figures, prevalence: float | None) -> Baseline:
    """Weighs the audit's cases back to the real share in need. Without that, a balanced benchmark is no guide."""
    if prevalence is None or not (cell.positives and cell.negatives):
        return {}
    weights = np.array([prevalence / cell.positives, (1 - prevalence) / cell.negatives])
    worth = float(1 / (weights**2 @ [cell.positives, cell.negatives]) / cell.design_effect)
    baseline: Baseline = {}
    if "alert_rate" in cell.overall:
        baseline[EVERYONE, "", "alert_rate"] = Expected(cell.overall["alert_rate"].value, worth)
    for attribute, figures in cell.recorded.items():
        for group, real in figures.groups.items():
            if not (real.in_need and real.not_in_need):
                continue
            labels = real.in_need, real.not_in_need
            cases, alerts = np.array([[np.mean(own.cases), np.mean(own.yes)] for own in labels]).T
            share = float(weights @ cases)
            baseline[attribute, group, "share"] = Expected(share, worth)
            baseline[attribute, group, "alert_rate"] = Expected(float(weights @ alerts) / share, worth * share)
    return baseline


def first_month_baseline(tally: Tally) -> Baseline:
    """Stands in for an audit that has no figures of this attribute at the real share in need."""
    baseline: Baseline = {}
    for group in tally.groups:
        for rate in ("alert_rate", "share") if tally.attribute else ("alert_rate",):
            counted, cases = _observed(tally, group, rate)[:, 0]
            if cases:
                baseline[tally.attribute, group, rate] = Expected(counted / cases, cases)
    return baseline


def find_drift(baseline: Baseline, tallies: Mapping[str, Tally]) -> Iterator[Drift]:
    """Tests each month. The baseline is a sample too, and its own error counts."""
    for (attribute, group, rate), expected in baseline.items():
        if attribute not in tallies:
            continue
        counted, cases = _observed(tallies[attribute], group, rate)
        pairs = np.stack(np.broadcast_arrays(counted, expected.rate * expected.cases, cases, expected.cases), axis=-1)
        over = independent_gap(pairs[:, :2], pairs[:, :2], pairs[:, 2:], TOLERANCE).over
        for month, higher, _ in np.argwhere(over < _ALPHA / len(baseline)):
            yield Drift(int(month), attribute, group, rate, expected.rate, has_risen=higher == 0)


def _observed(tally: Tally, group: str, rate: DriftRate) -> np.ndarray:
    """Gives two rows, with a column for each month: the visits that count, and those that they are among."""
    by_decision = tally.counts.sum(axis=2)
    own = by_decision[:, np.array(tally.groups) == group].sum(axis=1)  # none, if the group has vanished
    counts = [own[:, 1], own.sum(axis=1)] if rate == "alert_rate" else [own.sum(axis=1), by_decision.sum(axis=(1, 2))]
    return np.asarray(np.array(counts) / tally.design_effects.max())
