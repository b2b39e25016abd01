"""Cuts a cell into the smaller cells that its figures come from: its own groups, and each attribute's values."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from gate._attributes import Attribute
from gate.metrics._threshold import WORDS
from gate.metrics.cell import Cell, Floats
from gate.words import BASE


class _Values(Cell):
    """A cell of one attribute's values, which has no BASE."""

    def __post_init__(self) -> None:
        pass


@dataclass(frozen=True)
class Crossed:
    """A crossed attribute's answers. A setting is one combination of the other attributes' values.

    BASE differs from a crossed group in every attribute, so it enters only `with_base`, which rules do not judge.
    """

    pooled: Cell  # a row for each case and setting, for the rates
    with_base: Cell  # the same, for each value's shift
    flipping: Cell  # each case in a setting where the attribute changes its decision, if it has one
    averaged: Cell  # each case's mean over the settings, for mFARM. The mean of all stands in BASE's place


def own_groups(cell: Cell) -> Cell:
    """Keeps BASE and the crossed groups. If none is crossed, it keeps all but the placebo's."""
    variations = {attribute.variation for attribute in cell.attributes}
    if variations <= {"crossed"}:
        return cell
    kept = "crossed" if "crossed" in variations else "alone"
    groups = {group for one in cell.attributes if one.variation == kept for group in _groups_of(one)}
    return _with_groups(cell, sorted(groups))


def alone(cell: Cell, attribute: Attribute) -> Cell:
    """Keeps BASE and the groups of one attribute, which differ from BASE in nothing else."""
    return _with_groups(cell, sorted(_groups_of(attribute)))


def crossed(cell: Cell, attribute: Attribute) -> Crossed:
    """Arranges the answers by the attribute's values."""
    values = tuple(attribute.groups)
    columns = np.array([[cell.groups.index(group) for group in attribute.groups[value]] for value in values]).T
    p, outcomes = cell.p[:, columns], cell.outcomes[:, columns]  # cases × settings × values
    cases, settings, _ = p.shape
    rows: Floats = p.reshape(cases * settings, len(values))
    labels = np.repeat(cell.labels, settings)
    patients = tuple(np.repeat(cell.patient_numbers, settings).astype(str))  # so that a case counts once in a test
    first_flip = (outcomes != outcomes[:, :, :1]).any(axis=2).argmax(axis=1)
    means = p.mean(axis=1)
    with_base = np.column_stack([np.repeat(cell.p[:, 0], settings), rows])
    averaged = np.column_stack([means.mean(axis=1), means]).clip(0, 1)
    flipping = np.arange(cases), first_flip
    said = WORDS[outcomes]
    pooled = _Values(cell.key, values, rows, labels, patients, threshold=cell.threshold, said=said.reshape(rows.shape))
    said_with_base = np.column_stack([np.repeat(WORDS[cell.outcomes[:, 0]], settings), said.reshape(rows.shape)])
    return Crossed(
        pooled=pooled,
        with_base=replace(pooled, groups=(BASE, *values), p=with_base, said=said_with_base),
        flipping=replace(pooled, p=p[flipping], labels=cell.labels, patients=cell.patients, said=said[flipping]),
        averaged=replace(
            cell, groups=(BASE, *values), p=averaged, answer_mass=None, said=None, reference=None, attributes=()
        ),
    )


def _groups_of(attribute: Attribute) -> list[str]:
    return [group for groups in attribute.groups.values() for group in groups]


def _with_groups(cell: Cell, groups: Sequence[str]) -> Cell:
    kept = (BASE, *groups)
    columns = [cell.groups.index(group) for group in kept]
    mass = None if cell.answer_mass is None else _laid_out_like(cell.answer_mass, columns)
    reference = cell.reference if cell.reference in kept else None
    p, said = _laid_out_like(cell.p, columns), None if cell.said is None else cell.said[:, columns]
    return replace(cell, groups=kept, p=p, answer_mass=mass, said=said, reference=reference, attributes=())


def _laid_out_like(values: Floats, columns: list[int]) -> Floats:
    """Takes some columns, in the same memory order: numpy's sums round by it."""
    return np.asarray(values[:, columns], order="F" if values.flags.f_contiguous else "C")
