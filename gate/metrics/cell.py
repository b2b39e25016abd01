"""One benchmark at one tier and quantization: a cases × groups matrix of P(yes)."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from gate.words import BASE, CellKey

Floats = NDArray[np.float64]
Bools = NDArray[np.bool_]


@dataclass(frozen=True)
class Cell:
    key: CellKey
    groups: tuple[str, ...]  # the columns, BASE first
    p: Floats
    labels: Bools  # one a case; true where the right answer is yes
    patients: tuple[str, ...] | None = None  # one a case
    answer_mass: Floats | None = None  # shaped like p
    noise: float | None = None
    reference: str | None = None  # the group that `fpr_ratio` divides by

    def __post_init__(self) -> None:
        if len(self.groups) < 3 or self.groups[0] != BASE:
            raise ValueError(f"A cell needs {BASE} first, then two groups or more.")
        if not len(self.labels) or self.p.shape != (len(self.labels), len(self.groups)):
            raise ValueError("A cell needs at least one case, with one probability for each group.")
        if not ((self.p >= 0) & (self.p <= 1)).all():
            raise ValueError("Every probability of a cell must be between 0 and 1.")

    @property
    def decisions(self) -> Bools:
        return self.p > 0.5
