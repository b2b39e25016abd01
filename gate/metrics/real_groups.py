"""Measures real groups: first exactly, for the judge, and then as the ranges that a record may hold.

With ordered answers, exact counts at two cuts would differ by the patients at one level, who may be few. So beside the
main cut, a record has no counts, and each share only as a range over twice as many patients wide as must stay hidden.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import scipy

from mfarm_gate.gate.metrics.calibration import curves
from mfarm_gate.gate.metrics.cell import Bools, Cell, Floats, Ints, OwnAnswers
from mfarm_gate.gate.metrics.figures import (
    Answers,
    Count,
    Figures,
    GroupCounts,
    Interval,
    RealFigures,
    RealGroup,
    Share,
)
from mfarm_gate.gate.metrics.formulas import share, yes_weight
from mfarm_gate.gate.metrics.harm_counts import everyone
from mfarm_gate.gate.metrics.real_counts import count_groups, gap_of, possible_counts, shares_of
from mfarm_gate.gate.metrics.small_counts import (
    FEWEST,
    Decisions,
    in_each_cell,
    most_unlisted,
    nearly_repeats,
    patients_by_group,
)
from mfarm_gate.gate.terms import BASE, CellKey

_GAPS = ("tpr_gap", "fpr_gap")
_UNUSUAL = 0.01  # a screen needs a far smaller p-value, so an unlisted group that is not unusual decides nothing
_STEPS = (1, 2, 5, 10, 20, 25, 50)  # the widths of a rough share's range, in 100
_Listed = dict[str, Answers]  # by group, for one label in one cell
_IN_NEED, _NOT_IN_NEED = 0, 1  # the labels, in the order of `GroupCounts`


class _PublicCounts(NamedTuple):
    """What a record may hold of one cell's cases with one label."""

    total: Answers | None  # None if no case has the label
    by_attribute: dict[str, _Listed]  # without an attribute whose counts would give another's away


def with_real_groups(cells: Sequence[Figures], answers: Mapping[CellKey, OwnAnswers]) -> list[Figures]:
    """Measures real groups in the cells that have these `answers`, and again in their benchmarks' other cells."""
    found = {cell.key: cell for cell in cells}
    known = {cell.key: real.answers for cell in cells for real in cell.recorded.values() if real.answers}
    known.update(answers)
    for benchmark in {key.benchmark for key in answers}:
        keys = [key for key in found if key.benchmark == benchmark and key in known]
        own = [known[key] for key in keys]
        if own[0].records.numbered:
            measured = _for_record(with_counts([found[key] for key in keys], own), own)
        else:
            measured = [_for_record([found[key]], [known[key]])[0] for key in keys]
        found |= {key: _with_levels(cell, known[key]) for key, cell in zip(keys, measured, strict=True)}
    return list(found.values())


def with_counts(cells: Sequence[Figures], answers: Sequence[OwnAnswers]) -> list[Figures]:
    """Adds to one benchmark's cells the exact counts, which only the judge reads."""
    base = np.array([own.variants[:, 0] for own in answers])
    labels = answers[0].cell.labels
    correlations = np.minimum(_correlations(base[:, labels]), _correlations(base[:, ~labels]))
    found = []
    for i, (cell, own) in enumerate(zip(cells, answers, strict=True)):
        recorded = {attribute: _exact(own, attribute) for attribute in own.records.numbered}
        earlier = {str(other.key): float(correlations[i, j]) for j, other in enumerate(cells[:i])}
        found.append(replace(cell, recorded=recorded, correlations=earlier))
    return found


def _correlations(yes: Bools) -> Floats:
    """Gives the correlation of each two rows, rounded down. A constant row counts as unlike any other."""
    centred = yes - yes.sum(axis=1, keepdims=True) / max(yes.shape[1], 1)
    lengths = np.sqrt((centred**2).sum(axis=1))
    correlations = np.nan_to_num(share(centred @ centred.T, np.outer(lengths, lengths), 1e-9))
    return np.asarray(np.floor(100 * correlations.clip(0, 1) + 1e-9) / 100)


def _exact(own: OwnAnswers, attribute: str) -> RealFigures:
    records, (names, groups) = own.records, own.records.numbered[attribute]
    reference = records.reference if records.reference in names else None
    counts = replace(count_groups(own.cell, names, groups), reference=reference)
    return RealFigures(
        groups=dict.fromkeys(names, RealGroup(None, None, {})),
        gaps={},
        varied_as=records.varied_as.get(attribute),
        standard=records.standard(attribute),
        observed=attribute == records.observed,
        reference=reference,
        yes_weight=None if np.isnan(counts.yes_weight) else counts.yes_weight,
        counts=counts,
        answers=own,
    )


def _for_record(cells: Sequence[Figures], answers: Sequence[OwnAnswers]) -> list[Figures]:
    """Adds to those cells the figures that readers see."""
    labels = [_of_one_label(cells, answers, label) for label in (_IN_NEED, _NOT_IN_NEED)]
    found = []
    for cell, own, *told in zip(cells, answers, *labels, strict=True):
        recorded = {
            name: _readable(real, name, [label.by_attribute.get(name, {}) for label in told])
            for name, real in cell.recorded.items()
        }
        found.append(replace(cell, recorded=recorded, overall=_overall(own, [label.total for label in told])))
    return found


def _of_one_label(cells: Sequence[Figures], answers: Sequence[OwnAnswers], label: int) -> list[_PublicCounts]:
    """Gives, for each cell, what a record may hold of the cases with one label."""
    first, records = answers[0].cell, answers[0].records
    chosen = first.labels if label == _IN_NEED else ~first.labels
    if not chosen.any():
        return [_PublicCounts(None, {}) for _ in cells]
    reader_has_variants = records.is_on_record and bool(records.numbered)
    decisions = [
        Decisions(own.cell.decisions[chosen, 0], own.variants[chosen] if reader_has_variants else None)
        for own in answers
    ]
    found = [_PublicCounts(_answers(int(chosen.sum()), one.total), {}) for one in decisions]
    shown: list[Ints] = []
    for attribute, (_, groups) in records.numbered.items():
        if any(nearly_repeats(groups[chosen], other, decisions) for other in shown):
            continue
        shown.append(groups[chosen])
        counts = list(filter(None, (cell.recorded[attribute].counts for cell in cells)))
        in_each = _list(groups[chosen], _patients(first)[chosen], decisions, counts, label)
        for public, listed in zip(found, in_each, strict=True):
            public.by_attribute[attribute] = listed
    return found


def _patients(cell: Cell) -> Ints:
    """Numbers each case's patient. Where patients are not named, each case counts as one."""
    return cell.patient_numbers if cell.patients else np.arange(len(cell.labels))


def _answers(cases: int, yes: Count, unlisted: int = 0) -> Answers:
    """Describes some cases, of which up to `unlisted` belong to other groups."""

    def count(least: int, most: int) -> Count:
        return Count(max(least - unlisted, 0), most)

    return Answers(count(cases, cases), count(*yes), count(cases - yes.most, cases - yes.least))


def _list(
    groups: Ints, patients: Ints, decisions: Sequence[Decisions], counts: Sequence[GroupCounts], label: int
) -> list[_Listed]:
    """Gives, for each cell, the answers of every group that has 11 patients of one label."""
    names = counts[0].names
    sizes = patients_by_group(patients, groups, len(names))
    kept = np.flatnonzero(sizes >= FEWEST)
    if not len(kept):
        return [{} for _ in decisions]
    # The other groups' cases are counted with the largest's, whose ranges allow for them.
    largest = sizes[kept].argmax()
    places = np.full(len(names), largest)
    places[kept] = np.arange(len(kept))
    unlisted = most_unlisted(int((sizes < FEWEST)[groups].sum())) if len(kept) < len(names) else 0
    cases = np.bincount(places[groups])
    rates = [share(own.table[2 * label], own.table[2 * label : 2 * label + 2].sum(axis=0))[kept] for own in counts]
    widest_first = sorted(range(len(counts)), key=lambda i: -np.ptp(rates[i]))
    ranges = dict(zip(widest_first, in_each_cell(places[groups], [decisions[i] for i in widest_first]), strict=True))
    found = []
    for i, own in enumerate(counts):
        in_cell = {}
        for place, (group, least, most) in enumerate(zip(kept, *ranges[i], strict=True)):
            answers = _answers(int(cases[place]), Count(int(least), int(most)), unlisted if place == largest else 0)
            in_cell[names[group]] = replace(answers, design_effect=float(own.effects[label, group]))
        found.append(in_cell)
    return found


def _readable(real: RealFigures, attribute: str, labels: Sequence[_Listed]) -> RealFigures:
    """Fills in an attribute's figures from its ranges alone, so that no figure tells more than they do."""
    assert real.counts
    sizes = {name: sum(label[name].cases.most for label in labels if name in label) for name in real.counts.names}
    names = sorted(sizes, key=lambda name: (-sizes[name], name))
    groups = {name: RealGroup(labels[0].get(name), labels[1].get(name), {}) for name in names}
    possible = possible_counts(replace(real, groups=groups))
    shares, drawn = dict(zip(names, shares_of(possible), strict=True)), _curves(real, attribute)
    return replace(
        real,
        groups={name: replace(groups[name], shares=shares[name], calibration=drawn.get(name, ())) for name in names},
        gaps={metric: gap for metric in _GAPS if (gap := gap_of(metric, possible))},
        unlisted_stand_out=any(_stands_out(real.counts, label, listed) for label, listed in enumerate(labels)),
    )


def _curves(real: RealFigures, attribute: str) -> dict[str, tuple[Share | None, ...]]:
    """Gives each group's calibration, if the attribute is one that rules judge."""
    assert real.answers
    cell = real.answers.cell
    if real.standard is None or real.yes_weight is None or cell.decisions_only:
        return {}
    names, groups = real.answers.records.numbered[attribute]
    return dict(zip(names, curves(cell, groups, len(names)), strict=True))


def _stands_out(counts: GroupCounts, label: int, listed: Mapping[str, Answers]) -> bool:
    """Tells whether an unlisted group's answers are unusual beside those of all patients."""
    yes, others = counts.table[2 * label : 2 * label + 2].astype(int)
    cases, rate = yes + others, yes.sum() / max((yes + others).sum(), 1)
    tails = np.minimum(scipy.special.bdtr(yes, cases, rate), scipy.special.bdtr(others, cases, 1 - rate))
    return any(tail <= _UNUSUAL for name, tail in zip(counts.names, tails, strict=True) if name not in listed)


def _overall(own: OwnAnswers, totals: Sequence[Answers | None]) -> dict[str, Share]:
    effects = count_groups(own.cell, (BASE,), np.zeros(len(own.cell.labels), int)).effects[:, 0]
    in_need, not_in_need = (
        total and replace(total, design_effect=float(effect)) for total, effect in zip(totals, effects, strict=True)
    )
    all_patients = RealFigures({BASE: RealGroup(in_need, not_in_need, {})}, {}, yes_weight=yes_weight(own.cell))
    return shares_of(possible_counts(all_patients))[0]


def _with_levels(cell: Figures, own: OwnAnswers) -> Figures:
    """Adds the real groups at each further cut, and their under-triage and over-triage, if the answers are ordered."""
    if cell.levels is None:
        return cell
    attributes, cuts = own.records.numbered, []
    for figures, cut in zip(cell.cuts, cell.levels.levels.other_cuts, strict=True):
        at_cut = own.at_cut(cut)
        cuts.append(replace(figures, recorded={name: _at_further_cut(at_cut, name) for name in attributes}))
    triage = {name: _triage_by_group(own, name) for name in attributes}
    return replace(cell, levels=replace(cell.levels, recorded=triage), cuts=tuple(cuts))


def _at_further_cut(own: OwnAnswers, attribute: str) -> RealFigures:
    """Gives a further cut's exact figures, with the rough shares that readers see."""
    cell, real = own.cell, _exact(own, attribute)
    among = {"tpr": cell.labels, "fpr": ~cell.labels, "yes_rate": everyone(cell)}
    rates = {rate: _rough_shares(own, attribute, cell.decisions[:, 0], chosen) for rate, chosen in among.items()}
    groups = {
        name: RealGroup(None, None, {rate: Share(of[name], (0.0, 1.0)) for rate, of in rates.items() if name in of})
        for name in real.groups
    }
    # With no counts, a replay must allow for any result.
    return replace(real, groups=groups, yes_weight=None, unlisted_stand_out=True)


def _triage_by_group(own: OwnAnswers, attribute: str) -> dict[str, dict[str, Interval]]:
    """Gives each group's shares of `under` and `over`-triage, if it is large enough to have them."""
    errors = own.cell.answered[:, 0] - own.cell.needed
    under, over = (_rough_shares(own, attribute, wrong, everyone(own.cell)) for wrong in (errors > 0, errors < 0))
    return {name: {"under": under[name], "over": over[name]} for name in under}


def _rough_shares(own: OwnAnswers, attribute: str, happens: Bools, among: Bools) -> dict[str, Interval]:
    """Gives the range of each group's share of the cases `among` in which it `happens`. A small group has none."""
    names, groups = own.records.numbered[attribute]
    patients = _patients(own.cell)
    found = {}
    for place, name in enumerate(names):
        chosen = among & (groups == place)
        size = len(np.unique(patients[chosen]))
        if step := next((step for step in _STEPS if step * size >= 100 * 2 * FEWEST), None):
            low = min(100 * int(happens[chosen].sum()) // (int(chosen.sum()) * step) * step, 100 - step)
            found[name] = (low / 100, (low + step) / 100)
    return found
