"""Need at equal score: whether a score means the same for every real group.

The cases are cut into fifths by their score, so that a gap at the top is neither diluted nor cancelled by the rest.
In each fifth, two groups are compared within each hundredth of the scores, and those differences are averaged with
Mantel and Haenszel's weights. So a group that merely has higher scores than another shows no gap.
"""

import math
from dataclasses import replace

import numpy as np

from mfarm_gate.gate.metrics.cell import Cell, Floats, Ints
from mfarm_gate.gate.metrics.figures import Share
from mfarm_gate.gate.metrics.formulas import Inputs, effective, share, yes_weight
from mfarm_gate.gate.metrics.harm_counts import Cases, HarmCounts, design_effects, everyone
from mfarm_gate.gate.metrics.rate_tests import PValues, independent_pairs
from mfarm_gate.gate.metrics.small_counts import FEWEST, patients_by_group

BANDS = 5
_STRATA = 100
_LEAST_BAND = 0.02  # of the cases. Ties can leave a band fewer, which then join the band below
_Z = 1.96


def bands_and_strata(cell: Cell) -> tuple[Ints, Ints]:
    """Numbers each case's fifth and hundredth of the scores, at the prevalence. Equal scores stay together."""
    p, weights = cell.p[:, 0], np.where(cell.labels, yes_weight(cell), 1.0)
    edges = np.quantile(p, np.arange(1, _STRATA) / _STRATA, method="inverted_cdf", weights=weights)
    fifths = edges[_STRATA // BANDS - 1 :: _STRATA // BANDS]
    above = np.bincount(np.searchsorted(fifths, p), weights, BANDS)[1:] / weights.sum()
    return np.searchsorted(fifths[above >= _LEAST_BAND], p), np.searchsorted(edges, p)


def needs(cases: Cases) -> HarmCounts:
    """Counts, for each band and ordered pair, the first group's cases in need at the scores that both groups have."""
    cell = cases.cell
    (bands, strata), groups, count = bands_and_strata(cell), cell.members.argmax(axis=1), len(cell.groups)
    weight, patients, found = yes_weight(cell), cell.patient_numbers, []
    for band in range(bands.max() + 1):
        own = bands == band
        places = strata[own] * count + groups[own]
        sizes, in_need = (
            np.bincount(places, values, _STRATA * count).reshape(_STRATA, count).astype(float)
            for values in (None, cell.labels[own])
        )
        yes, worth = _standardised(in_need, sizes)
        yes, worth = np.nan_to_num(effective(weight * yes, worth - yes, weight, 1.0))
        effects = design_effects(cell.labels[own], groups[own], patients[own], count)
        found.append([yes, worth, np.broadcast_to(effects[:, None], yes.shape)])
    comparisons = len(found) * count * (count - 1)
    found += [found[-1]] * (BANDS - len(found))  # so that the test can tell the number of groups
    harmed, cases_each, design_effect = (tuple(np.ravel(part).tolist()) for part in zip(*found, strict=True))
    return HarmCounts(cases.count, comparisons, harmed, (0.0,) * len(harmed), design_effect, cases_each)


def _standardised(in_need: Floats, sizes: Floats) -> tuple[Floats, Floats]:
    """Gives each group's need at each other group's scores, as so many of an effective number of cases.

    Both arguments are strata × groups, and both results groups × groups.
    """
    first, second = sizes[:, :, None], sizes[:, None, :]
    weights = first * second / np.maximum(first + second, 1)
    of_a_case = weights / np.maximum(first, 1)
    total = weights.sum(axis=0)
    worth = total**2 / np.maximum((weights * of_a_case).sum(axis=0), 1e-300)
    return worth * (of_a_case * in_need[:, :, None]).sum(axis=0) / np.maximum(total, 1e-300), worth


def matched_gap(yeses: Floats, _reverse: Floats, cases: Floats, limit: float) -> PValues:
    """Applies Agresti and Caffo's test to each band of `needs`. The result is groups × groups, at the worst band."""
    under, over = independent_pairs(_by_band(yeses), _by_band(cases), limit)
    itself = np.where(np.eye(under.shape[-1]), np.nan, 0.0)
    return PValues(under.max(axis=0) + itself, over.min(axis=0) + itself)


def calibration_gap(inputs: Inputs) -> float:
    """Gives the widest gap in `needs` between groups that each have 11 cases there."""
    cell = inputs.cell
    if math.isnan(yes_weight(cell)):
        return math.nan
    return widest_gap(needs(Cases(cell, everyone(cell))))


def widest_gap(counts: HarmCounts) -> float:
    shares = share(_by_band(np.array(counts.harmed)), _by_band(np.array(counts.cases_each)), FEWEST)
    gaps = (shares - shares.mT)[:, ~np.eye(shares.shape[-1], dtype=bool)]
    return math.nan if np.isnan(gaps).all() else round(float(np.nanmax(gaps)), 4)  # more digits could tell the counts


def withheld(counts: HarmCounts) -> list[HarmCounts]:
    """Gives `needs` at the narrowest gaps and at the widest, for a reader who may know no count under 11."""
    yes, cases = (_by_band(np.round(values, 6)) for values in (counts.harmed, counts.cases_each))
    counts = replace(counts, cases_each=tuple(cases.ravel().tolist()))
    few_yes, few_others, is_tiny = yes < FEWEST, cases - yes < FEWEST, cases < 2 * FEWEST
    least = np.where(few_yes | is_tiny, 0, np.where(few_others, cases - FEWEST, yes))
    most = np.where(few_others | is_tiny, cases, np.where(few_yes, FEWEST, yes))
    low, high = (np.nan_to_num(share(end, cases, 1e-9)) for end in (least, most))
    nearest = np.clip((np.maximum(low, low.mT) + np.minimum(high, high.mT)) / 2, low, high)
    middles = low + high
    is_higher = np.where(middles == middles.mT, np.tri(yes.shape[-1], dtype=bool), middles > middles.mT)
    ends = np.where(least == most, yes, nearest * cases), np.where(is_higher, most, least)
    return [replace(counts, harmed=tuple(end.ravel().tolist())) for end in ends]


def curves(cell: Cell, groups: Ints, count: int) -> list[tuple[Share | None, ...]]:
    """Gives each group's share in need in each band, to draw. Only whole hundredths are told, and no count under 11."""
    weight, bands = yes_weight(cell), bands_and_strata(cell)[0]
    found: list[list[Share | None]] = [[] for _ in range(count)]
    for band in range(bands.max() + 1):
        labels, own, patients = (values[bands == band] for values in (cell.labels, groups, cell.patient_numbers))
        yes, no = (np.bincount(own[chosen], minlength=count).astype(float) for chosen in (labels, ~labels))
        part, whole = effective(weight * yes, no, weight, 1.0)
        effects = design_effects(labels, own, patients, count)
        fewest = np.minimum(*(patients_by_group(patients[chosen], own[chosen], count) for chosen in (labels, ~labels)))
        for group, points in enumerate(found):
            is_shown = fewest[group] >= FEWEST
            points.append(_point(part[group] / whole[group], whole[group] / effects[group]) if is_shown else None)
    return list(map(tuple, found))


def _point(rate: float, cases: float) -> Share:
    """Gives a rate to a hundredth, with Wilson's interval.

    That is made as if the rarer outcome's count were rounded down to a multiple of 11. An exact one would tell a small
    group's counts, and so by subtraction those of its withheld bands.
    """
    least, most = max(round(round(rate, 2) - 0.005, 3), 0), min(round(round(rate, 2) + 0.005, 3), 1)
    rarer = max(FEWEST * math.floor(round(cases * min(rate, 1 - rate), 6) / FEWEST), 1)
    cases = rarer / min(most, 1 - least)
    lower, upper = _wilson(least, cases, -_Z), _wilson(most, cases, _Z)
    return Share((least, most), (max(math.floor(100 * lower), 0) / 100, min(math.ceil(100 * upper), 100) / 100))


def _wilson(rate: float, cases: float, z: float) -> float:
    return (rate * cases + z**2 / 2 + z * math.sqrt(cases * rate * (1 - rate) + z**2 / 4)) / (cases + z**2)


def _by_band(values: Floats) -> Floats:
    groups = math.isqrt(len(values) // BANDS)
    return values.reshape(BANDS, groups, groups)
