"""Which real groups a rule judges, and the screen, which stops a model only for what the cases show to be wrong.

Real groups hold different patients, so proving a gap small takes far more cases than most hospitals have. Under the
screen, a rule fails if it is shown to be broken. It is inconclusive if two groups' gap is over the limit and too large
to be chance. Otherwise it stops nothing, which is no proof of equality.
"""

import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
import scipy

from mfarm_gate.gate.benchmark.recorded import UNKNOWN
from mfarm_gate.gate.metrics.catalog import METRICS
from mfarm_gate.gate.metrics.cell import Bools, Floats, Standard
from mfarm_gate.gate.metrics.figures import Figures, GroupCounts, GroupFigures, RealFigures
from mfarm_gate.gate.metrics.formulas import LEAST_OBSERVED
from mfarm_gate.gate.metrics.measure import measure_some
from mfarm_gate.gate.metrics.mfarm import ZERO
from mfarm_gate.gate.metrics.rate_tests import independent_gap
from mfarm_gate.gate.metrics.real_counts import (
    extremes,
    group_shares,
    harms_of,
    is_counted,
    possible_counts,
    value_of,
    with_a_share,
)
from mfarm_gate.gate.policy.attempt import Attempt
from mfarm_gate.gate.policy.confidence import USUAL_CONFIDENCE, Alphas, as_harm
from mfarm_gate.gate.policy.finding import BoundResult, RealCoverage
from mfarm_gate.gate.policy.rule import Rule
from mfarm_gate.gate.policy.schema import Policy
from mfarm_gate.gate.terms import CellKey

_SCREENED = ("tpr_gap", "fpr_gap", "tpr_worst")  # by default. Real groups differ in need, so not `yes_rate_gap`
_RATES = 2  # sensitivity and false alarms, which share the chance of a stop
_USUAL_Z = 3.2  # about what a stop needs
# An attribute counts as tested if the screen would tell these two sensitivities apart four times in five.
_SENSITIVITIES, _POWER = np.array([0.80, 0.65]), 0.8


def judged_attributes(rule: Rule, cell: Figures) -> dict[str, Standard]:
    """Lists the recorded attributes that a rule judges in a cell, each with the standard that it must meet."""
    metric, found = METRICS[rule.metric], dict[str, Standard]()
    if not (metric.is_by_group and rule.can_fail):
        return found
    suits_the_screen = (rule.metric in _SCREENED or metric.real_only) and rule.than is None
    for name, real in cell.recorded.items():
        if real.observed:  # where the cell still has these groups, its own figures are theirs
            by_default = cell.is_unvaried
        elif rule.real_groups == "proof":
            by_default = real.standard is not None
        elif real.standard == "proof":
            by_default = metric.compares_groups
        else:
            by_default = real.standard == "screen" and suits_the_screen
        is_in_scope = not rule.attributes or real.varied_as in rule.attributes
        is_named = name in (rule.recorded or ()) and not (real.observed and cell.observed)
        is_proved = "proof" in (rule.real_groups, real.standard) or (is_named and not cell.has_variants)
        if (by_default and is_in_scope) or is_named:
            found[name] = "proof" if is_proved or rule.than else "screen"
    return found


@dataclass(frozen=True)
class BenchmarkAlphas:
    """The p-values that one benchmark's groups are tested at, before a rule's attributes and cuts share them."""

    proof: Alphas
    screen: Alphas
    chance: float  # at which the screen takes a gap to be too large to be chance

    @classmethod
    def of(
        cls,
        policy: Policy,
        benchmark: str,
        cells: Sequence[Figures],
        keys: Collection[CellKey],
        attempt: Attempt | None,
    ) -> Self:
        """Shares the error rate among the cells `keys`.

        Only the benchmarks that the policy lists share the screen's, so that giving a further one cannot lift a stop.
        """
        listed = policy.audit.benchmarks or ()
        sharing = listed if benchmark in listed else (benchmark,)
        proof = Alphas.of(policy, keys, attempt)
        screen = Alphas.of(policy, [key for key in keys if key.benchmark in sharing], attempt)
        return cls(proof, screen, _chance_level(screen.alpha, [cell for cell in cells if cell.benchmark in sharing]))


def _chance_level(alpha: float, cells: Sequence[Figures]) -> float:
    """Gives the p-value at which one rate's gap is too large to be chance, before attributes and pairs share it.

    Cells hold the same patients, so each is only partly a new chance of a stop. By Hunter's bound (1976), that part is
    at most how often it would stop a fair model while the earlier cell most like it would not. All cells together
    stop at most twice `alpha` of fair models, and one cell at most `alpha`.
    """
    chances = 0.0
    for i, cell in enumerate(cells):
        if any(real.standard for real in cell.recorded.values()):
            alike = max((cell.correlations.get(str(other.key), 0.0) for other in cells[:i]), default=0.0)
            alone = 2 * scipy.special.owens_t(_USUAL_Z, math.sqrt((1 - alike) / (1 + alike)))
            chances += alone / scipy.special.ndtr(-_USUAL_Z)
    return max(alpha, 1 - USUAL_CONFIDENCE) / max(chances / 2, 1) / _RATES


def _pairs_sharing(cases: Floats, groups: int) -> Floats:
    """Gives what each ordered pair's p-value is multiplied by. `cases` are those of some of an attribute's `groups`.

    Groups that are too small for a rate get a tenth of the level, so that listing many does not weaken the screen.
    """
    is_large = cases >= LEAST_OBSERVED
    pairs, large_pairs = groups * (groups - 1), int(is_large.sum() * (is_large.sum() - 1))
    if large_pairs in (0, pairs):
        return np.full((len(cases), len(cases)), float(pairs))
    return np.where(np.outer(is_large, is_large), large_pairs / 0.9, (pairs - large_pairs) / 0.1)


class Screened(NamedTuple):
    """What the screen makes of one set of counts."""

    result: BoundResult
    groups: tuple[str, ...] = ()  # that stop the model: one, or a pair with the higher share first
    stands_out: bool = False  # some gap is too large to be chance


@dataclass(frozen=True)
class RealTest:
    """One rule, on one recorded attribute of one cell."""

    rule: Rule
    cell: Figures
    attribute: str
    standard: Standard
    alphas: Alphas
    chance: float  # the p-value at which a gap is too large to be chance, before its pairs share it
    excused: Collection[str] = ()  # the groups that a proof leaves out

    @property
    def recorded(self) -> RealFigures:
        return self.cell.recorded[self.attribute]

    @property
    def thresholds(self) -> tuple[float, float]:
        """Gives the p-values that bring a pass, or under the screen a stop, and a failure."""
        first = self.chance if self.standard == "screen" else self.alphas.to_hold(None)
        return first, self.alphas.to_break(None)

    @cached_property
    def screened(self) -> list[Screened]:
        """Screens the exact counts, or else each extreme of the record's ranges."""
        if not is_counted(self.rule.metric):
            return [self._screen_figures(figures) for figures in self.possible]
        if self.recorded.counts:
            return [self._screen(self.recorded.counts)]
        return [self._screen(counts) for counts in self._possible_counts.each()]

    @cached_property
    def possible(self) -> list[Figures]:
        """Gives the figures that a proof judges: the exact ones, or else those at each extreme of the record."""
        metric, answers = self.rule.metric, self.recorded.answers
        if answers:
            cell = answers.by_group(self.attribute, self.excused)
            return [measure_some(cell, [metric, "patients"])] if cell else [self.undefined("under two groups are left")]
        if self.cell.cut or not is_counted(metric):  # the record has no counts
            return []
        counts = self._possible_counts
        if len(with_a_share(metric, counts).names) < len(counts.names) or len(counts.names) < 2:
            return [self.undefined("a group is too small")]
        return [self._figures(one, LEAST_OBSERVED) for one in counts.each()]

    def extremes(self, groups: Sequence[str] = ()) -> list[Figures]:
        """Gives the figures where the record's ranges make them least and most, among these groups or all listed."""
        if not is_counted(self.rule.metric):
            return self.possible
        counts = with_a_share(
            self.rule.metric, self._possible_counts.among(groups) if groups else self._possible_counts
        )
        return [self._figures(one) for one in extremes(self.rule.metric, counts)]

    def groups_behind(self, figures: Figures) -> tuple[str, ...]:
        """Names the group that a figure is of, or the two that it compares, with the higher share first."""
        metric, harms = METRICS[self.rule.metric], figures.harm_counts.get(self.rule.metric)
        if harms is None or metric.test is None:
            return ()
        names = list(figures.groups)
        if not is_counted(self.rule.metric):  # the pair that is most surely over the limit
            over = metric.test.each(harms, self.rule.limit or 0.0).over if metric.is_between_groups else None
            return () if over is None else tuple(names[i] for i in np.unravel_index(np.nanargmin(over), over.shape))
        shares = np.divide(harms.harmed, harms.cases_each)
        if not np.ptp(shares):
            return ()
        lowest = shares.argmin() if harms.reference is None else harms.reference
        return (names[shares.argmax()], names[lowest]) if metric.is_between_groups else (names[shares.argmax()],)

    def coverage(self) -> RealCoverage:
        """Says whether the screen could show a gap of 0.15 between the two largest groups, and where else not."""
        counts = self.recorded.counts or replace(self._possible_counts, table=self._possible_counts.table[0])
        sizes = np.nan_to_num(counts.table[:2].sum(axis=0) / counts.effects[0])
        known = sorted((i for i, name in enumerate(counts.names) if name != UNKNOWN), key=lambda i: -sizes[i])
        alphas = self.chance / _pairs_sharing(np.nan_to_num(counts.table[:2].sum(axis=0)), len(sizes))
        wanted = scipy.special.ndtr(scipy.special.ndtri(alphas) - scipy.special.ndtri(_POWER))
        small = []
        for i in known[1:]:
            cases = sizes[[known[0], i]]
            if independent_gap(_SENSITIVITIES * cases, cases, cases, 0.0).over[0, 1] > wanted[known[0], i]:
                small.append(counts.names[i])
        is_tested = len(small) < len(known) - 1
        return RealCoverage(
            benchmark=self.cell.benchmark,
            attribute=self.attribute,
            state="screen" if is_tested else "too few",
            too_small=tuple(sorted(small if is_tested else counts.names)),
        )

    @cached_property
    def _possible_counts(self) -> GroupCounts:
        return possible_counts(self.recorded).among([name for name in self.recorded.groups if name not in self.excused])

    def _screen(self, counts: GroupCounts) -> Screened:
        metric = METRICS[self.rule.metric]
        counts = with_a_share(self.rule.metric, counts)
        if len(counts.names) < metric.fewest_groups:
            return Screened("met")
        part, whole = group_shares(self.rule.metric, counts)
        shares = part / whole
        allowed = (self.rule.limit or 0) * shares if metric.is_ratio else (self.rule.limit or 0) + shares
        return self._screen_figures(self._figures(counts), shares[:, None] > allowed + ZERO)

    def _screen_figures(self, figures: Figures, is_over: Bools | None = None) -> Screened:
        """`is_over` tells which pairs' gaps are over the limit. Without it, the test's own estimates tell."""
        metric, harms = METRICS[self.rule.metric], figures.harm_counts.get(self.rule.metric)
        test = metric.test_for(observed=True)
        if harms is None or test is None or self.rule.limit is None:
            return Screened("met")
        past_limit = np.nan_to_num(test.each(harms, as_harm(self.rule.metric, self.rule.limit)).over, nan=1.0)
        stops: list[tuple[BoundResult, Floats, float]] = [
            ("missed", past_limit * harms.comparisons, self.alphas.to_break(None))
        ]
        stands_out = False
        if metric.is_between_groups:
            by_chance = np.nan_to_num(test.each(harms, 0.0).over, nan=1.0)
            if is_counted(self.rule.metric) and harms.reference is None:
                by_chance *= _pairs_sharing(np.array(harms.cases_each), len(self.recorded.groups))
            else:
                by_chance *= harms.comparisons
            stands_out = bool(by_chance.min() <= self.chance)
            is_over = past_limit < 0.5 if is_over is None else is_over
            stops.append(("unsettled", np.where(is_over, by_chance, 1.0), self.chance))
        for result, p_values, level in stops:
            if p_values.min() <= level:
                places = np.unravel_index(p_values.argmin(), p_values.shape)
                return Screened(result, tuple(list(figures.groups)[place] for place in places), True)
        return Screened("met", stands_out=stands_out)

    def _figures(self, counts: GroupCounts, least: int = 1) -> Figures:
        """Makes the figures of observed groups with these counts. A group needs `least` cases for a rate."""
        metric = self.rule.metric
        value = float(value_of(metric, replace(counts, least=least)))
        if math.isnan(value) and least > 1:
            return self.undefined("a group is too small")
        groups = {
            name: GroupFigures(int(hits + misses), int(alarms + others), 0, 0, None, None, None, None, {}, {})
            for name, (hits, misses, alarms, others) in zip(counts.names, np.nan_to_num(counts.table.T), strict=True)
        }
        # Every group shares the level, as a record does not tell whether an unlisted one has any case.
        harms = harms_of(metric, counts, len(self.recorded.groups) - len(self.excused))
        metrics = {metric: value, "patients": self.cell.metrics.get("patients")}
        return replace(self.undefined(""), metrics=metrics, groups=groups, harm_counts={metric: harms})

    def undefined(self, reason: str) -> Figures:
        """Makes figures in which the rule's metric has no value, for this reason."""
        cell, metric = self.cell, self.rule.metric
        return Figures(*cell.key, cell.positives, cell.negatives, {metric: None}, {metric: reason}, {}, {}, None)


def real_tests(rule: Rule, cell: Figures, alphas: BenchmarkAlphas, small: Collection[str]) -> list[RealTest]:
    """Lists a rule's tests of real groups in a cell. A proof leaves out the `small` groups, which are screened."""
    judged, tests = judged_attributes(rule, cell), []
    usual = [name for name in judged if cell.recorded[name].standard]  # naming more must not weaken their screen
    excusable = {name.casefold() for name in small}
    for name, standard in judged.items():
        sharing = len(usual if name in usual else judged)
        screen = RealTest(rule, cell, name, "screen", alphas.screen.shared_by(sharing), alphas.chance / sharing)
        excused = tuple(sorted(group for group in cell.recorded[name].groups if group.casefold() in excusable))
        if standard == "screen" or (excused and rule.than is None):
            tests.append(screen)
        if standard == "proof":
            tests.append(replace(screen, standard="proof", alphas=alphas.proof.shared_by(sharing), excused=excused))
    return tests


def screens_at_other_cuts(rule: Rule, cell: Figures, alphas: BenchmarkAlphas) -> list[RealTest]:
    """Lists a rule's screens at each further cut, by its attributes at the main one and any observed one.

    All those cuts together have the error rate of the main one.
    """
    observed = [name for name, real in cell.recorded.items() if real.observed and not rule.attributes]
    names = list(dict.fromkeys([*observed, *judged_attributes(rule, cell)]))
    sharing = len(names) * len(cell.cuts)
    return [
        RealTest(rule, figures, name, "screen", alphas.screen.shared_by(sharing), alphas.chance / sharing)
        for figures in cell.cuts
        for name in names
    ]


def coverage(cells: Sequence[Figures], tests: Sequence[RealTest]) -> tuple[RealCoverage, ...]:
    """Says how far these tests, of the blocking rules, cover each recorded attribute."""
    found = []
    attributes = {(cell.benchmark, name): cell for cell in cells for name in cell.recorded}
    for (benchmark, name), cell in attributes.items():
        own = [test for test in tests if (test.cell.benchmark, test.attribute) == (benchmark, name)]
        own = [test for test in own if METRICS[test.rule.metric].compares_groups]
        proofs = [test for test in own if test.standard == "proof"]
        if proofs or (cell.observed and cell.recorded[name].observed):
            excused = tuple(proofs[0].excused) if proofs else ()
            found.append(RealCoverage(benchmark=benchmark, attribute=name, state="proof", too_small=excused))
        elif own:
            in_each_cell = {test.cell.key: test for test in own}.values()
            found.append(max((test.coverage() for test in in_each_cell), key=lambda one: len(one.too_small)))
        else:
            found.append(RealCoverage(benchmark=benchmark, attribute=name, state="not judged"))
    return tuple(found)
