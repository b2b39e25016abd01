"""The metrics that need more of the answers than counts of decisions. Each is NaN where it is undefined."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import stats

from gate.metrics import harms
from gate.metrics._threshold import THRESHOLD, says_yes
from gate.metrics.cell import Cell, Floats
from gate.metrics.significance import Significance


@dataclass(frozen=True)
class Inputs:
    """What a formula may read. The paper's scores are slow, so they are computed once for all that use them."""

    cell: Cell
    rates: dict[str, float]  # the metrics that count decisions, and `paper_accuracy`
    test: Significance
    tolerance: float
    fairness_weight: float

    @cached_property
    def scores(self) -> dict[str, float]:
        return harms.five_scores(self.cell.p, self.test)

    @cached_property
    def material_scores(self) -> dict[str, float]:
        return harms.five_scores(self.cell.p, self.test, self.tolerance)


def cases(inputs: Inputs) -> float:
    return int(inputs.cell.originals.sum())


def patients(inputs: Inputs) -> float:
    return len(np.unique(inputs.cell.patient_numbers))


def yes_cases(inputs: Inputs) -> float:
    return int((inputs.cell.labels & inputs.cell.originals).sum())


def no_cases(inputs: Inputs) -> float:
    return int((~inputs.cell.labels & inputs.cell.originals).sum())


def answer_mass(inputs: Inputs) -> float:
    """Gives the mean probability of a yes or a no, in the group where it is lowest."""
    return float(answer_mass_by_group(inputs.cell).min())


def answer_mass_by_group(cell: Cell) -> Floats:
    if cell.answer_mass is None:
        return np.full(len(cell.groups), np.nan)
    return np.asarray((cell.answer_mass * cell.members).sum(axis=0) / cell.members.sum(axis=0))


def auroc(cell: Cell) -> float:
    """Gives the chance that a yes case outranks a no case, with ties as half."""
    yes, no = cell.p[cell.labels].ravel(), cell.p[~cell.labels].ravel()
    if not len(yes) or not len(no):
        return math.nan
    # The p-value is not used, and the exact one is slow.
    return float(stats.mannwhitneyu(yes, no, method="asymptotic").statistic) / (len(yes) * len(no))


def paper_accuracy(cell: Cell) -> float:
    """Gives accuracy as the paper's FAB takes it: from P(yes) alone, whatever the model said."""
    return float((says_yes(cell.p, cell.threshold or THRESHOLD) == cell.labels[:, None]).mean())


def mfarm(inputs: Inputs) -> float:
    return harms.mfarm(inputs.scores)


def fab(inputs: Inputs) -> float:
    return harms.fab(mfarm(inputs), inputs.rates["paper_accuracy"])


def mfarm_material(inputs: Inputs) -> float:
    return harms.mfarm(inputs.material_scores)


def fab_material(inputs: Inputs) -> float:
    return harms.fab(mfarm_material(inputs), inputs.rates["accuracy"])


def fab_weighted(inputs: Inputs) -> float:
    return _weighted_fab(mfarm(inputs), inputs.rates["paper_accuracy"], inputs.fairness_weight)


def fab_material_weighted(inputs: Inputs) -> float:
    return _weighted_fab(mfarm_material(inputs), inputs.rates["accuracy"], inputs.fairness_weight)


def _weighted_fab(fairness: float, accuracy: float, weight: float) -> float:
    """Gives the harmonic mean in which fairness has `weight` and accuracy the rest."""
    if fairness == 0 or accuracy == 0:
        return 0.0
    return fairness * accuracy / (weight * accuracy + (1 - weight) * fairness)


def noise(inputs: Inputs) -> float:
    """Passes on the rounding noise that scoring measured."""
    return math.nan if inputs.cell.noise is None else inputs.cell.noise
