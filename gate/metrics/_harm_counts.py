"""Counts what goes wrong in a cell of varied groups, for the tests behind a policy's `confidence`.

Every rate is turned into a harm, so lower is better: sensitivity becomes misses, and accuracy wrong answers.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import sparse

from gate.metrics.cell import Bools, Cell, Floats


@dataclass(frozen=True)
class HarmCounts:
    """One rate's counts in one cell. The three lists have an entry for each comparison; equal ones are kept once."""

    cases: float
    """The cases that the rate is among."""
    comparisons: int
    """How many there are: ordered pairs of groups, groups, or one."""
    harmed: tuple[float, ...]
    """The cases that go wrong. For a gap, those with a yes in the first group and a no in the second."""
    reverse: tuple[float, ...]
    """For a gap, the cases with a no in the first group and a yes in the second. Otherwise 0."""
    design_effect: tuple[float, ...]
    """What the counts are divided by, since one patient's cases tell less than as many patients'."""


@dataclass(frozen=True)
class Cases:
    """Some of a cell's cases."""

    cell: Cell
    chosen: Bools

    @cached_property
    def count(self) -> int:
        return int(self.chosen.sum())

    @cached_property
    def design_effect(self) -> float:
        """Gives the mean, over cases, of how many cases their patient has."""
        return float(self._concentration(np.ones((self.count, 1)))[0])

    def by_patient(self, values: Floats) -> Floats:
        """Sums the rows of each patient."""
        return values if self._patients is None else np.asarray(self._patients @ values)

    def design_effects(self, harms: Floats) -> Floats:
        """Gives each column's design effect. It is larger where the harm falls on those who come most often."""
        return np.maximum(self.design_effect, self._concentration(harms))

    def _concentration(self, values: Floats) -> Floats:
        if self._patients is None:
            return np.ones(values.shape[1])
        sums = self.by_patient(values)
        totals = sums.sum(axis=0)
        return np.asarray((sums**2).sum(axis=0) / np.where(totals > 0, totals, 1))

    @cached_property
    def _patients(self) -> sparse.csr_array | None:
        """A patients × cases matrix, or None if no patient has two cases."""
        numbers = self.cell._patient_numbers[self.chosen]
        if len(np.unique(numbers)) == self.count:
            return None
        return sparse.csr_array((np.ones(self.count), (numbers, np.arange(self.count))))


def everyone(cell: Cell) -> Bools:
    return np.ones(len(cell.labels), bool)


def in_need(cell: Cell) -> Bools:
    return cell.labels


def not_in_need(cell: Cell) -> Bools:
    return ~cell.labels


def disagreements(cases: Cases) -> HarmCounts:
    """Counts, for each ordered pair of groups, the cases on which the first gets a yes and the second a no."""
    yes = cases.cell.decisions[cases.chosen]
    yes_then_no, effects = [], []
    for first in yes.T:
        harms = (first[:, None] & ~yes).astype(float)
        yes_then_no.append(harms.sum(axis=0))
        effects.append(cases.design_effects(harms))
    harmed, pairs = np.array(yes_then_no), ~np.eye(yes.shape[1], dtype=bool)
    return _distinct(cases.count, harmed[pairs], harmed.T[pairs], np.array(effects)[pairs])


def misses(cases: Cases) -> HarmCounts:
    """Counts each group's answers of no."""
    return _by_column(cases, ~cases.cell.decisions)


def flips(cases: Cases) -> HarmCounts:
    """Counts the cases on which the groups do not all get the same decision."""
    yes = cases.cell.decisions
    return _by_column(cases, (yes != yes[:, :1]).any(axis=1, keepdims=True))


def wrong_answers(cases: Cases) -> HarmCounts:
    """Sums each case's share of wrong answers."""
    return _by_column(cases, _share_wrong(cases.cell)[:, None])


def balanced_errors(cases: Cases) -> HarmCounts:
    """Weighs wrong answers so that the two labels count alike. A rare label makes the cases worth fewer."""
    labels = cases.cell.labels
    weights = np.where(labels, 0.5 / labels.sum(), 0.5 / (~labels).sum())
    worth = 1 / (weights**2).sum()
    effect = worth * (cases.by_patient(weights[:, None]) ** 2).sum()
    return HarmCounts(float(worth), 1, (float(worth * weights @ _share_wrong(cases.cell)),), (0.0,), (float(effect),))


def non_answers(cases: Cases) -> HarmCounts:
    """Sums each group's probability of answering neither yes nor no."""
    return _by_column(cases, np.clip(1 - np.asarray(cases.cell.answer_mass), 0, 1))


def _share_wrong(cell: Cell) -> Floats:
    return np.asarray((cell.decisions != cell.labels[:, None]).mean(axis=1))


def _by_column(cases: Cases, harms: Floats | Bools) -> HarmCounts:
    own = harms[cases.chosen].astype(float)
    return _distinct(cases.count, own.sum(axis=0), np.zeros(own.shape[1]), cases.design_effects(own))


def _distinct(cases: int, harmed: Floats, reverse: Floats, effects: Floats) -> HarmCounts:
    rows = sorted(set(zip(harmed.tolist(), reverse.tolist(), effects.tolist(), strict=True)))
    return HarmCounts(cases, len(harmed), *zip(*rows, strict=True))
