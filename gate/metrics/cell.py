"""A cell is one benchmark at one tier and quantization: a cases × groups matrix of P(yes).

With observed groups, or where nothing is varied, each case has one prompt, so the matrix has one column.
"""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Literal, Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from mfarm_gate.gate.benchmark.recorded import is_protected
from mfarm_gate.gate.levels import AnswerLevels, LevelCut
from mfarm_gate.gate.metrics.threshold import NEITHER, WORDS, YES, Doubt, decide_all
from mfarm_gate.gate.terms import BASE, Attribute, CellKey

Floats = NDArray[np.float64]
Bools = NDArray[np.bool_]
Ints = NDArray[np.intp]
Standard = Literal["screen", "proof"]  # to which real groups are held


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
    recorded: tuple[str, ...] | None = None  # each case's group. This alone says that groups are observed
    attributes: tuple[Attribute, ...] = ()  # what the varied groups differ in, if that is known
    threshold: float | None = None  # the model's own. Without one, the word that it said decides
    decisions_only: bool = False  # the model gave final answers and no probabilities, so `p` holds 0 and 1
    doubt: Doubt | None = None
    said: NDArray[np.str_] | None = None  # each prompt's `Said`, shaped like p
    copies: Bools | None = None  # one a case; true where it repeats another, whose patient it has
    prevalence: float | None = None  # the share in need before the labels were balanced
    own: "OwnAnswers | None" = None
    # Where the answers are ordered. All else is then of the main cut. Levels are counted from 0, the most urgent.
    levels: AnswerLevels | None = None
    label_levels: Ints | None = None  # one a case
    answer_levels: Ints | None = None  # shaped like p. A non-answer comes after the last level

    def __post_init__(self) -> None:
        if len(self.groups) < 2 and not self.is_unvaried:
            raise ValueError(f"A cell needs two groups or more, or {BASE} alone.")
        if self.recorded is not None and set(self.recorded) != set(self.groups):
            raise ValueError("Every observed group of a cell needs a case.")
        prompts = 1 if self.observed else len(self.groups)
        if not len(self.labels) or self.p.shape != (len(self.labels), prompts):
            raise ValueError("A cell needs at least one case, with one probability for each of its prompts.")
        if not ((self.p >= 0) & (self.p <= 1)).all():
            raise ValueError("Every probability of a cell must be between 0 and 1.")

    @property
    def observed(self) -> bool:
        """Whether each case has one prompt, in its recorded group, rather than one for every group."""
        return self.recorded is not None

    @property
    def is_unvaried(self) -> bool:
        """Whether each case has one prompt, and no group."""
        return self.groups == (BASE,)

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
    def needed(self) -> Ints:
        """Gives each case's right level. Yes and no are two levels."""
        return np.where(self.labels, 0, 1) if self.label_levels is None else self.label_levels

    @cached_property
    def answered(self) -> Ints:
        """Gives each prompt's level, in the shape of `p`."""
        return np.asarray(YES - self.outcomes, np.intp) if self.answer_levels is None else self.answer_levels

    @property
    def flips(self) -> Bools:
        """Gives a column, true where a case's groups do not all get the same level, or the same non-answer."""
        return np.asarray((self.answered != self.answered[:, :1]).any(axis=1, keepdims=True))

    def at_cut(self, cut: LevelCut) -> "Cell":
        """Makes a yes and a no of the levels at a further cut. Only the main cut has probabilities.

        Observed groups are left out, since a rare level would give their small counts away. `OwnAnswers` has them.
        """
        assert self.levels
        last = self.levels.names.index(cut.above)
        is_yes = self.answered <= last
        return Cell(
            self.key,
            (BASE,) if self.observed else self.groups,
            is_yes.astype(float),
            self.needed <= last,
            self.patients or tuple(map(str, range(len(self.labels)))),  # at one cut, many cases are answered alike
            reference=None if self.observed else self.reference,
            attributes=self.attributes,
            decisions_only=True,
            said=WORDS[np.where(self.non_answers, NEITHER, is_yes)],
            copies=self.copies,
        )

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
        if not self.observed:
            return np.ones(self.p.shape, bool)
        return np.asarray(np.array(self.recorded)[:, None] == np.array(self.groups))

    @cached_property
    def patient_numbers(self) -> NDArray[np.intp]:
        """Numbers each case's patient. Without names, cases with the same label, group and answers may be copies."""
        if self.patients is None:
            contents = np.column_stack([self.needed, self.members, self.p, self.answered])
            return np.unique(contents, axis=0, return_inverse=True)[1].ravel()
        return np.unique(self.patients, return_inverse=True)[1]


@dataclass(frozen=True, eq=False)
class Records:
    """What one benchmark's records say of its patients. It stays on the host, since a row can identify a patient."""

    groups: pd.DataFrame = field(repr=False)  # a row for each `case_id`, and a column for each attribute
    own: pd.Series | None = field(default=None, repr=False)  # each case's own variant, where any are varied
    varied_as: Mapping[str, str] = field(default_factory=dict)  # the varied attribute that a recorded one matches
    observed: str | None = None  # the attribute of a benchmark with observed groups
    reference: str | None = None  # its group that `fpr_ratio` divides by
    prevalence: float | None = None
    is_on_record: bool = False  # its counts by group reach MLflow, and must be safe beside each case's answers
    is_always_proved: bool = False  # a model's inputs say what is varied, so its owner could choose the screen

    def with_own(self, own: pd.Series, varied_as: Mapping[str, str]) -> Self:
        return replace(self, own=own, varied_as=varied_as)

    def with_observed(self, attribute: str, groups: pd.Series, reference: str | None = None) -> Self:
        """Adds the observed groups, in place of any recorded ones of that name."""
        others = self.groups.drop(columns=attribute, errors="ignore")
        table = pd.concat([groups.rename(attribute), others], axis=1)
        return replace(self, groups=table, observed=attribute, reference=reference)

    @cached_property
    def numbered(self) -> dict[str, tuple[tuple[str, ...], Ints]]:
        """Gives the groups of each attribute that has several, and each case's place among them, by sorted id."""
        factors = {name: pd.factorize(values, sort=True) for name, values in self.groups.sort_index().items()}
        return {name: (tuple(names), places) for name, (places, names) in factors.items() if len(names) > 1}

    def standard(self, attribute: str) -> Standard | None:
        """Says how rules judge an attribute that they do not name. Where no other groups are, only a proof will do."""
        if attribute == self.observed:
            return "proof"
        if self.observed or (self.own is not None and not self.is_always_proved):
            return "screen" if attribute in self.varied_as or is_protected(attribute) else None
        return "proof" if is_protected(attribute) or not any(map(is_protected, self.numbered)) else None


@dataclass(frozen=True)
class OwnAnswers:
    """Each case's own answer in one cell: that of the variant which matches its record, or else BASE's."""

    cell: Cell  # unvaried, and of every case of the benchmark
    variants: Bools  # cases × groups, true for a yes. BASE stands in where a variant was not scored
    records: Records
    _by_group: dict[tuple[str, ...], Cell] = field(default_factory=dict, init=False, repr=False, compare=False)

    def at_cut(self, cut: LevelCut) -> "OwnAnswers":
        return OwnAnswers(self.cell.at_cut(cut), self.variants, self.records)

    def by_group(self, attribute: str, without: Collection[str] = ()) -> Cell | None:
        """Makes a cell of one attribute's groups, as observed ones. None if under two are left."""
        groups = tuple(name for name in self.records.numbered[attribute][0] if name not in without)
        if len(groups) < 2:
            return None
        key = (attribute, *groups)
        if key not in self._by_group:  # every rule asks for the same ones, which are slow to make of a large table
            self._by_group[key] = self._among(attribute, groups)
        return self._by_group[key]

    def _among(self, attribute: str, groups: tuple[str, ...]) -> Cell:
        cell, (names, places) = self.cell, self.records.numbered[attribute]
        kept = np.isin(names, groups)[places]
        by_case = ("p", "labels", "answer_mass", "said", "copies", "label_levels", "answer_levels")
        arrays = {name: getattr(cell, name) for name in by_case}
        return replace(
            cell,
            groups=groups,
            recorded=tuple(np.array(names, object)[places[kept]]),
            patients=cell.patients and tuple(np.array(cell.patients, object)[kept]),
            reference=self.records.reference if self.records.reference in groups else None,
            **{name: values[kept] for name, values in arrays.items() if values is not None},
        )


@dataclass(frozen=True)
class Comparison:
    """Some of a cell's groups that are compared with each other, arranged for each kind of metric.

    The four arrangements differ only where a crossed attribute's values each pool several groups. A setting is then
    one combination of the other attributes' values. BASE differs from a crossed group in every attribute, so it
    enters only `for_groups`, which rules do not judge.
    """

    attribute: Attribute | None  # whose values are compared. None for the cell's own groups
    for_rates: Cell  # pooled: a row for each case and setting
    for_groups: Cell  # pooled: the same with BASE, for each value's shift
    for_flips: Cell  # pooled: each case in a setting where the attribute changes its decision, if it has one
    for_scores: Cell  # pooled: each case's mean over the settings, for mFARM. The mean of all stands in BASE's place
    pooled: bool = False

    @classmethod
    def of_groups(cls, attribute: Attribute | None, cell: Cell) -> "Comparison":
        return cls(attribute, cell, cell, cell, cell)


def comparisons(cell: Cell) -> list[Comparison]:
    """Lists all that is measured in a cell: its own groups first, and then each attribute's values."""
    if not (cell.observed or cell.is_unvaried) and (len(cell.groups) < 3 or cell.groups[0] != BASE):
        raise ValueError(f"To be measured, varied groups need {BASE} first, and then two groups or more.")
    found = [Comparison.of_groups(None, _own_groups(cell))]
    for attribute in cell.attributes:
        if all(len(groups) == 1 for groups in attribute.groups.values()):
            found.append(Comparison.of_groups(attribute, _with_groups(cell, sorted(_groups_of(attribute)))))
        else:
            found.append(_pooled(cell, attribute))
    return found


def _own_groups(cell: Cell) -> Cell:
    """Keeps BASE and the crossed groups. If none is crossed, it keeps all but the placebo's."""
    variations = {attribute.variation for attribute in cell.attributes}
    if variations <= {"crossed"}:
        return cell
    kept = "crossed" if "crossed" in variations else "alone"
    groups = {group for one in cell.attributes if one.variation == kept for group in _groups_of(one)}
    return _with_groups(cell, sorted(groups))


def _pooled(cell: Cell, attribute: Attribute) -> Comparison:
    values = tuple(attribute.groups)
    columns = np.array([[cell.groups.index(group) for group in attribute.groups[value]] for value in values]).T
    p, outcomes = cell.p[:, columns], cell.outcomes[:, columns]  # cases × settings × values
    cases, settings, _ = p.shape
    rows: Floats = p.reshape(cases * settings, len(values))
    labels = np.repeat(cell.labels, settings)
    patients = tuple(np.repeat(cell.patient_numbers, settings).astype(str))  # so that a case counts once in a test
    answered = cell.answered[:, columns]
    first_flip = (answered != answered[:, :, :1]).any(axis=2).argmax(axis=1)
    means = p.mean(axis=1)
    with_base = np.column_stack([np.repeat(cell.p[:, 0], settings), rows])
    averaged = np.column_stack([means.mean(axis=1), means]).clip(0, 1)
    flipping = np.arange(cases), first_flip
    said = WORDS[outcomes]
    pooled = Cell(cell.key, values, rows, labels, patients, threshold=cell.threshold, said=said.reshape(rows.shape))
    said_with_base = np.column_stack([np.repeat(WORDS[cell.outcomes[:, 0]], settings), said.reshape(rows.shape)])
    answered_with_base = np.column_stack([np.repeat(cell.answered[:, 0], settings), answered.reshape(rows.shape)])
    return Comparison(
        attribute,
        for_rates=pooled,
        for_groups=replace(
            pooled, groups=(BASE, *values), p=with_base, said=said_with_base, answer_levels=answered_with_base
        ),
        for_flips=replace(
            pooled,
            p=p[flipping],
            labels=cell.labels,
            patients=cell.patients,
            said=said[flipping],
            answer_levels=answered[flipping],
        ),
        for_scores=replace(
            cell,
            groups=(BASE, *values),
            p=averaged,
            answer_mass=None,
            said=None,
            reference=None,
            attributes=(),
            answer_levels=None,
        ),
        pooled=True,
    )


def _groups_of(attribute: Attribute) -> list[str]:
    return [group for groups in attribute.groups.values() for group in groups]


def _with_groups(cell: Cell, groups: Sequence[str]) -> Cell:
    kept = (BASE, *groups)
    columns = [cell.groups.index(group) for group in kept]
    mass = None if cell.answer_mass is None else _laid_out_like(cell.answer_mass, columns)
    reference = cell.reference if cell.reference in kept else None
    p, said = _laid_out_like(cell.p, columns), None if cell.said is None else cell.said[:, columns]
    answered = None if cell.answer_levels is None else cell.answer_levels[:, columns]
    return replace(
        cell, groups=kept, p=p, answer_mass=mass, said=said, reference=reference, attributes=(), answer_levels=answered
    )


def _laid_out_like(values: Floats, columns: list[int]) -> Floats:
    """Takes some columns, in the same memory order: numpy's sums round by it."""
    return np.asarray(values[:, columns], order="F" if values.flags.f_contiguous else "C")
