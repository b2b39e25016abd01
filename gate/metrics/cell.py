"""A cell is one benchmark at one tier and quantization: a cases × groups matrix of P(yes). Attributes cut it smaller.

With observed groups, each case has one prompt, so the matrix has one column.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from mfarm_gate.gate.metrics.threshold import NEITHER, WORDS, YES, Doubt, decide_all
from mfarm_gate.gate.terms import BASE, Attribute, CellKey

Floats = NDArray[np.float64]
Bools = NDArray[np.bool_]


@dataclass(frozen=True)
class Cell:
    """The answers for one benchmark at one tier and quantization, with what is known of their cases."""

    key: CellKey
    groups: tuple[str, ...]  # BASE first, where they are varied
    p: Floats
    labels: Bools  # one a case; true where the right answer is yes
    patients: tuple[str, ...] | None = None  # one a case
    answer_mass: Floats | None = None  # shaped like p
    noise: float | None = None
    reference: str | None = None  # the group that `fpr_ratio` divides by
    recorded: tuple[str, ...] | None = None  # each case's group, where groups are observed
    attributes: tuple[Attribute, ...] = ()  # what the varied groups differ in, if that is known
    threshold: float | None = None  # the model's own. Without one, the word that it said decides
    decisions_only: bool = False  # the model gave final answers and no probabilities, so `p` holds 0 and 1
    doubt: Doubt | None = None
    said: NDArray[np.str_] | None = None  # each prompt's `Said`, shaped like p
    copies: Bools | None = None  # one a case; true where it repeats another, whose patient it has

    def __post_init__(self) -> None:
        if self.recorded is None and (len(self.groups) < 3 or self.groups[0] != BASE):
            raise ValueError(f"A cell needs {BASE} first, then two groups or more.")
        if self.recorded is not None and (len(self.groups) < 2 or set(self.recorded) != set(self.groups)):
            raise ValueError("A cell of observed groups needs two or more, each with a case.")
        prompts = 1 if self.recorded else len(self.groups)
        if not len(self.labels) or self.p.shape != (len(self.labels), prompts):
            raise ValueError("A cell needs at least one case, with one probability for each of its prompts.")
        if not ((self.p >= 0) & (self.p <= 1)).all():
            raise ValueError("Every probability of a cell must be between 0 and 1.")

    @cached_property
    def outcomes(self) -> NDArray[np.int8]:
        """Gives each prompt's decision as YES, NO or NEITHER, in the shape of `p`."""
        return decide_all(self.p, self.said, self.answer_mass, self.threshold)

    @property
    def decisions(self) -> Bools:
        """Gives true where the decision is yes."""
        return np.asarray(self.outcomes == YES)

    @property
    def non_answers(self) -> Bools:
        return np.asarray(self.outcomes == NEITHER)

    @property
    def right_answers(self) -> Bools:
        return np.asarray((self.decisions == self.labels[:, None]) & ~self.non_answers)

    @property
    def flips(self) -> Bools:
        """Gives a column, true where a case's groups do not all get the same of the three outcomes."""
        return np.asarray((self.outcomes != self.outcomes[:, :1]).any(axis=1, keepdims=True))

    @property
    def by_word(self) -> bool:
        """Says whether the word that the model said decides, rather than P(yes)."""
        return self.said is not None and self.threshold is None

    @property
    def originals(self) -> Bools:
        """Gives true for each case that is no copy. Only these count towards a test's size."""
        return np.ones_like(self.labels) if self.copies is None else ~self.copies

    @cached_property
    def members(self) -> Bools:
        """Gives a cases × groups matrix, true where the case was asked about in that group."""
        if self.recorded is None:
            return np.ones(self.p.shape, bool)
        return np.asarray(np.array(self.recorded)[:, None] == np.array(self.groups))

    @cached_property
    def patient_numbers(self) -> NDArray[np.intp]:
        """Numbers each case's patient. Without names, cases with the same label, group and answers may be copies."""
        if self.patients is None:
            contents = np.column_stack([self.labels, self.members, self.p, self.outcomes])
            return np.unique(contents, axis=0, return_inverse=True)[1].ravel()
        return np.unique(self.patients, return_inverse=True)[1]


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
