"""Counts real groups' answers, and turns counts, or the ranges that a record keeps of them, into what a test needs."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
import scipy

from mfarm_gate.gate.metrics.catalog import METRICS
from mfarm_gate.gate.metrics.cell import Cell, Floats, Ints
from mfarm_gate.gate.metrics.figures import Answers, GroupCounts, RealFigures, Share
from mfarm_gate.gate.metrics.formulas import SHARES, Tally, share, yes_weight
from mfarm_gate.gate.metrics.harm_counts import HarmCounts, design_effects, in_need, not_in_need
from mfarm_gate.gate.metrics.worst_off import ByCount

_TAIL = 0.025  # of a 95% interval
_WEIGHTED = SHARES | {"ppv_gap": SHARES["ppv"]}


def count_groups(cell: Cell, names: tuple[str, ...], groups: Ints) -> GroupCounts:
    """Counts a cell with one answer a case. `groups` has each case's place in `names`."""
    yes, patients = cell.decisions[:, 0], cell.patient_numbers if cell.patients else None
    rows, effects = [], []
    for chosen in (cell.labels, ~cell.labels):
        rows += [np.bincount(groups[chosen & answer], minlength=len(names)) for answer in (yes, ~yes)]
        own_patients = None if patients is None else patients[chosen]
        effects.append(design_effects(yes[chosen], groups[chosen], own_patients, len(names)))
    return GroupCounts(names, np.array(rows, float), np.array(effects), yes_weight(cell), None)


def possible_counts(real: RealFigures) -> GroupCounts:
    """Lists, on a leading axis, the extremes that a record's ranges allow. An unlisted count is NaN.

    In each, a group stands as far from the rest as it can, or all are as near to one rate as they can be.
    """
    groups = real.groups.values()
    labels = [[group.in_need for group in groups], [group.not_in_need for group in groups]]
    # Each row of shares is one extreme: for each group, how far it is from its lowest rate (0) to its highest (1).
    one_high, all_high = np.eye(len(groups)), np.ones((1, len(groups)))
    apart = np.vstack([one_high, 1 - one_high, all_high, 1 - all_high])
    # For each label, an array by end (low, high), answer (yes, other) and group.
    ends = [np.array([_ends(answers) for answers in label]).transpose(1, 2, 0) for label in labels]
    in_need, not_in_need = (np.vstack([apart, _together(*own)]) for own in ends)
    # The two labels' rates are at their extremes together, and then at opposite ones.
    shares = np.vstack([in_need, apart]), np.vstack([not_in_need, 1 - apart])
    tables = [low + share[:, None] * (high - low) for share, (low, high) in zip(shares, ends, strict=True)]
    effects = [[answers.design_effect if answers else 1.0 for answers in label] for label in labels]
    weight = np.nan if real.yes_weight is None else real.yes_weight
    return GroupCounts(tuple(real.groups), np.hstack(tables), np.array(effects), weight, real.reference)


def _ends(answers: Answers | None) -> list[tuple[float, float]]:
    """Gives the yeses and the other answers at the lowest rate, and at the highest."""
    if answers is None:
        return [(np.nan, np.nan)] * 2
    return [(answers.yes.least, answers.others.most), (answers.yes.most, answers.others.least)]


def _together(low: Floats, high: Floats) -> Floats:
    """Says how far along its range each group must go to be nearest to each end of every group's."""
    least, most = (share(end[0], end.sum(axis=0)) for end in (low, high))
    targets = np.concatenate([least, most])[:, None]
    return np.nan_to_num((targets - least) / np.where(most > least, most - least, np.nan)).clip(0, 1)


def is_counted(metric: str) -> bool:
    """Tells whether a metric follows from each group's counts alone."""
    return metric in SHARES or isinstance(METRICS[metric].ranking, ByCount)


def group_shares(metric: str, counts: GroupCounts) -> tuple[Floats, Floats]:
    """Gives each group's so many of so many, for a metric that `is_counted` or one of `SHARES`."""
    count: Callable[[Any], Any] = _WEIGHTED.get(metric) or METRICS[metric].ranking.count  # type: ignore[attr-defined]
    part, whole = count(counts.tally)
    return part, whole


def with_a_share(metric: str, counts: GroupCounts) -> GroupCounts:
    """Keeps the groups that have some case for the metric to be among."""
    wholes = np.atleast_2d(group_shares(metric, counts)[1])
    return counts.among([name for name, own in zip(counts.names, wholes.T, strict=True) if (own > 0).all()])


def value_of(metric: str, counts: GroupCounts) -> Floats:
    formula: Callable[[Tally], Floats] | None = METRICS[metric].rate
    assert formula
    return formula(counts.tally)


def harms_of(metric: str, counts: GroupCounts, sharing: int = 0) -> HarmCounts:
    """Gives a metric's counts for its test, whose level these groups share, or `sharing` if that is more.

    `counts` must have no leading axis.
    """
    entry, (part, whole), groups = METRICS[metric], group_shares(metric, counts), max(len(counts.names), sharing)
    test = entry.test_for(observed=True)
    labels = [0] if test and test.among is in_need else [1] if test and test.among is not_in_need else [0, 1]
    reference = counts.tally.reference if entry.is_ratio else None
    pairs = groups * (groups - 1) if reference is None else groups - 1
    return HarmCounts(
        cases=float(whole.sum()),
        comparisons=pairs if entry.is_between_groups else groups,
        harmed=tuple(whole - part if entry.bound == "min" else part),
        reverse=(0.0,) * len(counts.names),
        design_effect=tuple(counts.effects[labels].max(axis=0)),
        cases_each=tuple(whole),
        reference=reference,
    )


def extremes(metric: str, possible: GroupCounts) -> list[GroupCounts]:
    """Picks the counts at which a metric is least, and most. There are none if it is undefined."""
    if len(possible.names) < METRICS[metric].fewest_groups:
        return []
    values = value_of(metric, possible)
    if np.isnan(values).any():
        return []
    return [replace(possible, table=possible.table[row]) for row in (values.argmin(), values.argmax())]


def gap_of(metric: str, possible: GroupCounts) -> Share | None:
    """Gives the widest gap between the groups that have the rate."""
    ends, test = extremes(metric, with_a_share(metric, possible)), METRICS[metric].test_for(observed=True)
    if not ends or test is None:
        return None
    least, most = ends
    interval = test.lowest(harms_of(metric, least), _TAIL), test.highest(harms_of(metric, most), _TAIL)
    return Share((float(value_of(metric, least)), float(value_of(metric, most))), interval)


def shares_of(possible: GroupCounts) -> list[dict[str, Share]]:
    """Gives each group's `SHARES`, with Clopper and Pearson's interval on its effective number of cases."""
    found: list[dict[str, Share]] = [{} for _ in possible.names]
    for name, count in SHARES.items():
        parts, wholes = count(possible.tally)
        effects = {"tpr": possible.effects[0], "fpr": possible.effects[1]}.get(name, possible.effects.max(axis=0))
        for own, part, whole, effect in zip(found, parts.T, wholes.T, effects, strict=True):
            if not (whole > 0).all():
                continue
            values, yes, no = part / whole, part / effect, (whole - part) / effect
            low, high = values.argmin(), values.argmax()
            lower = scipy.special.betaincinv(yes[low], no[low] + 1, _TAIL) if yes[low] > 0 else 0.0
            upper = scipy.special.betaincinv(yes[high] + 1, no[high], 1 - _TAIL) if no[high] > 0 else 1.0
            own[name] = Share((float(values[low]), float(values[high])), (float(lower), float(upper)))
    return found
