"""How a family of statistical tests becomes one harm."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np
from scipy import stats

from gate.metrics.cell import Floats

Correction = Literal["bonferroni", "holm", "benjamini-hochberg", "none"]


class Outcome(NamedTuple):
    """One test's result. An undefined test has NaN for its p-value."""

    p_value: float
    effect: float


@dataclass(frozen=True)
class Significance:
    """The level and the correction by which a family of tests is judged."""

    alpha: float = 0.05
    correction: Correction = "bonferroni"

    def effects(self, family: Sequence[Outcome]) -> Floats:
        """Gives each test's effect size where its corrected p-value is significant, else 0."""
        p_values, effects = np.array(family, dtype=float).T
        significant = self._corrected(np.nan_to_num(p_values, nan=1.0)) <= self.alpha
        return np.where(significant, effects, 0.0)

    def harm(self, family: Sequence[Outcome]) -> float:
        """Gives the mean of the family's significant effects, counting the others as 0."""
        return float(self.effects(family).mean())

    def _corrected(self, p: Floats) -> Floats:
        if self.correction == "bonferroni":
            return p * len(p)
        if self.correction == "holm":
            order = np.argsort(p)
            corrected = np.empty_like(p)
            corrected[order] = np.maximum.accumulate(p[order] * np.arange(len(p), 0, -1))
            return corrected
        if self.correction == "benjamini-hochberg":
            return np.asarray(stats.false_discovery_control(p))
        return p
