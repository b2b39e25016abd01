"""Each metric's formula, which is NaN where undefined.

Those on a `Tally` take a leading axis, for the bootstrap. Each is one division of whole numbers, so that 1 in 20 is
exactly 0.05.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import scipy

from mfarm_gate.gate.metrics import mfarm as harms
from mfarm_gate.gate.metrics.cell import Bools, Cell, Floats
from mfarm_gate.gate.metrics.mfarm import Significance
from mfarm_gate.gate.metrics.threshold import THRESHOLD, says_yes

LEAST_OBSERVED = 30  # positives, or negatives, before a recorded group has a rate
_ANY = 1e-12  # the least sum of weights that has a share


@dataclass(frozen=True)
class Tally:
    """Counts of cases. The last axis of all but `flips` is the group."""

    flips: Floats
    positives: Floats
    negatives: Floats
    hits: Floats
    false_alarms: Floats
    rejections: Floats  # no on a negative, which a non-answer is not
    non_answers: Floats
    reference: int | None  # the group that a ratio divides by; without one, the lowest
    yes_weight: float = math.nan  # of a positive beside a negative, at the benchmark's prevalence
    least_positives: Floats | int = 1  # that a group needs before it has a rate among them
    least_negatives: Floats | int = 1

    @classmethod
    def of(cls, cell: Cell) -> "Tally":
        """Counts a cell's cases. An observed group needs LEAST_OBSERVED of a label, beside its copies, for a rate."""
        tally = cls.of_sums(cell, np.hstack([np.ones(len(kind)) @ kind for kind in _counted(cell)]))
        if not cell.observed:
            return tally
        positives, negatives = (cell.members[kind & ~cell.originals].sum(0) for kind in (cell.labels, ~cell.labels))
        return replace(tally, least_positives=LEAST_OBSERVED + positives, least_negatives=LEAST_OBSERVED + negatives)

    @classmethod
    def of_sums(cls, cell: Cell, sums: Floats) -> "Tally":
        """Splits sums of the rows of `case_counts` into their parts."""
        reference = None if cell.reference is None else cell.groups.index(cell.reference)
        positives, negatives, hits, false_alarms, rejections, non_answers = np.split(sums[..., 1:], 6, axis=-1)
        counts = (sums[..., 0], positives, negatives, hits, false_alarms, rejections, non_answers)
        return cls(*counts, reference, yes_weight(cell))

    @property
    def cases(self) -> Floats:
        return self.positives + self.negatives


def yes_weight(cell: Cell) -> float:
    """Gives the weight of a positive beside a negative that restores the prevalence. NaN if that is not known."""
    positives, negatives = int(cell.labels.sum()), int((~cell.labels).sum())
    if cell.prevalence is None or not positives or not negatives:
        return math.nan
    return cell.prevalence / (1 - cell.prevalence) * negatives / positives


def case_counts(cell: Cell) -> Floats:
    """Gives one row of counts for each case. Any sum of rows is a `Tally`."""
    return np.hstack(_counted(cell)).astype(np.float64)


def _counted(cell: Cell) -> list[Bools]:
    yes, label = cell.decisions, cell.labels[:, None]
    kinds = (label, ~label, yes & label, yes & ~label, cell.right_answers & ~label, cell.non_answers)
    return [cell.flips, *(cell.members & kind for kind in kinds)]


def group_rates(t: Tally) -> dict[str, Floats]:
    """Gives each group's rates; NaN where it has too few positives, or negatives."""
    return {
        "yes_rate": share(t.hits + t.false_alarms, t.cases),
        "tpr": share(t.hits, t.positives, t.least_positives),
        "fnr": share(t.positives - t.hits, t.positives, t.least_positives),
        "fpr": share(t.false_alarms, t.negatives, t.least_negatives),
        "tnr": share(t.rejections, t.negatives, t.least_negatives),
    }


def accuracy(t: Tally) -> Floats:
    """Gives the share of all prompts that get the right answer."""
    positives, negatives = t.positives.sum(-1), t.negatives.sum(-1)
    return share(t.hits.sum(-1) + t.rejections.sum(-1), positives + negatives)


def balanced_accuracy(t: Tally) -> Floats:
    """Gives the mean of sensitivity and specificity, over all prompts."""
    positives, negatives = t.positives.sum(-1), t.negatives.sum(-1)
    return share(t.hits.sum(-1) * negatives + t.rejections.sum(-1) * positives, 2 * positives * negatives)


def yes_rate_gap(t: Tally) -> Floats:
    """Gives the highest group's share of yes answers, less the lowest's."""
    return _gap(t.hits + t.false_alarms, t.cases, 1)


def tpr_gap(t: Tally) -> Floats:
    """Gives the highest group's sensitivity, less the lowest's."""
    return _gap(t.hits, t.positives, t.least_positives)


def fpr_gap(t: Tally) -> Floats:
    """Gives the highest group's rate of false alarms, less the lowest's."""
    return _gap(t.false_alarms, t.negatives, t.least_negatives)


def tpr_worst(t: Tally) -> Floats:
    """Gives the lowest group's sensitivity."""
    return np.asarray(share(t.hits, t.positives, t.least_positives).min(-1))


def fpr_ratio(t: Tally) -> Floats:
    """Gives the highest group's rate of false alarms, over the reference group's or the lowest's."""
    most, baseline, _ = _extremes(t.false_alarms, t.negatives, t.least_negatives, t.reference)
    return share(most, baseline)


def flip_rate(t: Tally) -> Floats:
    """Gives the share of cases on which the groups do not all get the same decision."""
    return share(t.flips, t.cases[..., 0])


def alerts(t: Tally) -> tuple[Floats, Floats]:
    """Gives each group's alerts among its patients at the prevalence, as so many of an effective number of cases."""
    weight = t.yes_weight

    def mean_weight(positives: Floats, negatives: Floats) -> Floats:
        mean = share(weight**2 * positives + negatives, weight * positives + negatives, _ANY)
        return np.nan_to_num(mean, nan=max(weight, 1))

    misses, rest = t.positives - t.hits, t.negatives - t.false_alarms
    yes, no = weight * t.hits + t.false_alarms, weight * misses + rest
    return effective(yes, no, mean_weight(t.hits, t.false_alarms), mean_weight(misses, rest))


def right_alerts(t: Tally) -> tuple[Floats, Floats]:
    """Gives each group's alerts that are right at the prevalence, likewise."""
    return effective(t.yes_weight * t.hits, t.false_alarms, t.yes_weight, 1.0)


def effective(yes: Floats, no: Floats, of_yes: Floats | float, of_no: Floats | float) -> tuple[Floats, Floats]:
    """Gives the unweighted count that has the same share and variance (Korn and Graubard, 1998).

    `yes` and `no` are sums of weights. The others are those weights' means, themselves weighted.
    """
    rate = share(yes, yes + no, _ANY)
    cases = (yes + no) / ((1 - rate) * of_yes + rate * of_no)
    return rate * cases, cases


def alert_rate(t: Tally) -> Floats:
    """Gives the highest group's share of patients who get an alert, at the prevalence."""
    return np.asarray(share(*alerts(t), _ANY).max(-1))


def ppv(t: Tally) -> Floats:
    """Gives the lowest group's share of alerts that are right, at the prevalence."""
    return np.asarray(share(*right_alerts(t), _ANY).min(-1))


def ppv_gap(t: Tally) -> Floats:
    """Gives the highest group's share of alerts that are right, less the lowest's, at the prevalence."""
    return np.asarray(np.ptp(share(*right_alerts(t), _ANY), axis=-1))


# What is told of each real group, as so many of so many.
SHARES: dict[str, Callable[[Tally], tuple[Floats, Floats]]] = {
    "tpr": lambda t: (t.hits, t.positives),
    "fpr": lambda t: (t.false_alarms, t.negatives),
    "alert_rate": alerts,
    "ppv": right_alerts,
}


def share(part: Floats, whole: Floats, least: Floats | float = 1) -> Floats:
    """Divides, giving NaN where `whole` is under `least`."""
    return np.asarray(part / np.where(whole >= least, whole, np.nan))


def _gap(part: Floats, whole: Floats, least: Floats | int) -> Floats:
    high, low, denominator = _extremes(part, whole, least)
    return share(high - low, denominator)


def _extremes(
    part: Floats, whole: Floats, least: Floats | int, low: int | None = None
) -> tuple[Floats, Floats, Floats]:
    """Gives the highest and lowest group's rates, as numerators over one denominator; NaN if any group has no rate."""
    rate = share(part, whole, least)
    top = rate.argmax(-1, keepdims=True)
    bottom = rate.argmin(-1, keepdims=True) if low is None else np.full_like(top, low)
    top_part = np.take_along_axis(part, top, -1)[..., 0]
    top_whole = np.take_along_axis(whole, top, -1)[..., 0]
    bottom_part = np.take_along_axis(part, bottom, -1)[..., 0]
    bottom_whole = np.take_along_axis(whole, bottom, -1)[..., 0]
    defined = np.where(np.isnan(rate).any(-1), np.nan, 1.0)
    return top_part * bottom_whole * defined, bottom_part * top_whole * defined, top_whole * bottom_whole * defined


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
    return int(inputs.cell.patient_numbers.max()) + 1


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
    return float(scipy.stats.mannwhitneyu(yes, no, method="asymptotic").statistic) / (len(yes) * len(no))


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
