"""One benchmark at one tier and quantization: a cases × groups matrix of P(yes).

With observed groups, each case has one prompt, so the matrix has one column.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from gate._attributes import Attribute
from gate.metrics._threshold import NEITHER, YES, Doubt, decide_all
from gate.words import BASE, CellKey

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
