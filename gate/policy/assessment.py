"""Applies one rule to one cell: to its own groups, to its real groups, and at each further cut between levels."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Literal

from mfarm_gate.gate.levels import LevelCut
from mfarm_gate.gate.metrics.catalog import METRICS
from mfarm_gate.gate.metrics.figures import Figures
from mfarm_gate.gate.metrics.mfarm import ZERO
from mfarm_gate.gate.metrics.real_counts import is_counted
from mfarm_gate.gate.policy.confidence import Alphas, RuleTest, as_harm, is_rate_rule, needs_test, stands_early
from mfarm_gate.gate.policy.finding import BoundResult, Context, Holder, RealFinding, Status, figures_of, shortfall
from mfarm_gate.gate.policy.rule import Rule, Than
from mfarm_gate.gate.policy.schema import Policy, Waiver
from mfarm_gate.gate.policy.screen import BenchmarkAlphas, RealTest, real_tests, screens_at_other_cuts
from mfarm_gate.gate.terms import CellKey

_BEST_FIRST: tuple[BoundResult, ...] = ("met", "unsettled", "missed")


@dataclass(frozen=True)
class Baseline:
    """What a relative rule compares with. Only where it is `found` are there figures."""

    state: Literal["found", "nobody", "itself", "unknown"]
    holder: Holder | None = None  # for a rule that compares with an alias
    figures: Figures | None = None


@dataclass(frozen=True)
class Reading:
    """One figure, beside the bounds that a rule sets for it."""

    rule: Rule
    figures: Figures  # the cell's own, or those of `attribute`
    attribute: str | None
    baseline: Baseline | None = None  # None unless the rule is relative and the figure is defined

    @property
    def value(self) -> float | None:
        return self.figures.metrics[self.rule.metric]

    @property
    def baseline_value(self) -> float | None:
        return self.baseline.figures.metrics[self.rule.metric] if self.baseline and self.baseline.figures else None

    @property
    def limits(self) -> tuple[float | None, float | None]:
        """Gives the least and the most that pass. A relative rule has none without its baseline."""
        if self.baseline_value is None:
            return self.rule.min, self.rule.max
        margin = self.rule.max_worse or 0.0
        if METRICS[self.rule.metric].bound == "min":
            return self.baseline_value - margin, None
        return None, self.baseline_value + margin

    @property
    def measured(self) -> bool:
        """Says whether the figure is defined, and any figure that it must be compared with."""
        needs_baseline = self.baseline is not None and self.baseline.state in ("found", "unknown")
        return self.value is not None and not (needs_baseline and self.baseline_value is None)

    @property
    def shortfall(self) -> float:
        return shortfall(self.value if self.measured else None, *self.limits)

    @property
    def meets_bound(self) -> bool:
        """Says whether the figure passes as it was measured. One that is undefined does not."""
        if self.baseline and self.baseline.state == "nobody":
            return self.rule.than is not None and self.rule.than.if_none == "pass"
        return self.shortfall <= ZERO


@dataclass(frozen=True)
class Assessment:
    """One rule, applied to one cell: a `Finding` before it has words."""

    key: CellKey
    reading: Reading
    result: BoundResult
    test: RuleTest | None = None  # that gave the result; None where the figure alone did
    too_early: bool = False  # it is unsettled because only some of the cases are scored
    waiver: Waiver | None = None  # this model's for the rule, if it needs one
    waiver_expired: bool = False
    real: RealTest | None = None  # where it is of real groups
    may_be: Collection[BoundResult] = ()  # where stored figures withhold the counts that would tell which result it is
    cut: LevelCut | None = None  # unless it is of the main one
    only_if_shown: bool = False  # it is of varied groups, at a further cut that the rule does not name

    @property
    def is_recalled(self) -> bool:
        """Says whether only a stored finding gives its result, as the record has no counts to measure it again."""
        return self.real is not None and not self.real.recorded.answers and not is_counted(self.reading.rule.metric)

    @property
    def is_screened(self) -> bool:
        return self.real is not None and self.real.standard == "screen"

    @property
    def status(self) -> Status:
        if self.result == "met":
            return "pass"
        if not self.reading.rule.blocks:
            return "warn"
        is_known = self.reading.measured or self.is_screened or self.is_recalled  # a committee can accept no other
        if self.waiver and not self.waiver_expired and is_known:
            return "waived"
        return "fail" if self.result == "missed" else "inconclusive"


@dataclass(frozen=True)
class Assessor:
    """Applies a policy's rules to the cells of one benchmark."""

    policy: Policy
    context: Context
    alphas: BenchmarkAlphas

    def assess(self, rule: Rule, cell: Figures, counterpart: Figures) -> list[Assessment]:
        """Gives all of a rule's assessments in a cell. `counterpart` is the cell that it compares with, or the same."""
        found: list[Assessment] = []
        if rule.cuts:
            named = [figures for figures in cell.cuts if figures.cut and figures.cut.above in rule.cuts]
            for figures in named:
                found += self._at_one_cut(rule, figures, figures, cuts=len(named))
        else:
            found += self._at_one_cut(rule, cell, counterpart, cuts=1)
        if _holds_at_every_cut(rule):
            found += [self._real_groups(test, cell) for test in screens_at_other_cuts(rule, cell, self.alphas)]
            found += self._varied_at_other_cuts(rule, cell)
        return [self._with_waiver(assessment) for assessment in found]

    def _with_waiver(self, assessment: Assessment) -> Assessment:
        rule = assessment.reading.rule
        if assessment.result == "met" or not rule.blocks:
            return assessment
        waiver = self.policy.waiver(rule.name, self.context.model, self.context.number)
        return replace(assessment, waiver=waiver, waiver_expired=waiver is not None and self.context.now > waiver.ends)

    def _at_one_cut(self, rule: Rule, cell: Figures, counterpart: Figures, cuts: int) -> Iterator[Assessment]:
        """Assesses each recorded attribute, and then the cell's own groups. The rule is judged at so many `cuts`."""
        tests = real_tests(rule, cell, self.alphas, self.policy.audit.small_groups)
        yield from (self._real_groups(test, counterpart) for test in tests)
        if tests and METRICS[rule.metric].is_only_of_real_groups(cell):
            return
        attributes = _varied_attributes(rule, cell)
        alphas = self.alphas.proof.shared_by(len(attributes) * cuts)
        each = [self._own_groups(rule, cell, counterpart, attribute, alphas) for attribute in attributes]
        yield max(each, key=_badness)

    def _own_groups(
        self, rule: Rule, cell: Figures, counterpart: Figures, attribute: str | None, alphas: Alphas
    ) -> Assessment:
        """Assesses the cell's own groups, or the values of one varied attribute."""
        figures, baseline = figures_of(cell, attribute), None
        if rule.than and figures.metrics[rule.metric] is not None:
            baseline = self._baseline(rule.than, counterpart, attribute)
        reading = Reading(rule, figures, attribute, baseline)
        result, test = self._prove(reading, alphas)

        is_partial = self.policy.confidence is not None and (
            figures.partial or figures_of(counterpart, attribute).partial
        )
        too_early = is_partial and not stands_early(rule, figures, result, tested=test is not None)
        if too_early:
            test = None if result == "met" else test  # the bounds of a test that it passed would contradict its status
            result = "unsettled"
        return Assessment(cell.key, reading, result, test, too_early, cut=cell.cut)

    def _prove(self, reading: Reading, alphas: Alphas) -> tuple[BoundResult, RuleTest | None]:
        """Gives a reading's result, and the test that gave it. Where no `confidence` covers it, the figure decides."""
        rule = reading.rule
        if self.policy.confidence is None or not needs_test(rule, reading.value):
            return "met" if reading.meets_bound else "missed", None
        if reading.value is not None and rule.metric not in reading.figures.harm_counts:
            # An earlier release stored no counts to test, so nothing is shown to hold.
            return "unsettled" if reading.meets_bound else "missed", None
        test = RuleTest(rule, reading.figures, alphas)
        return test.result(), test

    def _varied_at_other_cuts(self, rule: Rule, cell: Figures) -> Iterator[Assessment]:
        """Screens varied groups as real ones are. Part of the cases can stop a model, and never pass it."""
        for figures in cell.cuts if cell.has_variants else ():
            attributes = _varied_attributes(rule, figures)
            readings = [Reading(rule, figures_of(figures, name), name) for name in attributes]
            sharing, each = len(readings) * len(cell.cuts), []
            for reading in (one for one in readings if one.value is not None):
                test = RuleTest(rule, reading.figures, self.alphas.screen.shared_by(sharing))
                result: BoundResult = "met"
                if test.result() == "missed":
                    result = "missed"
                elif cell.partial or test.stands_out(self.alphas.chance / sharing):
                    result = "unsettled"
                each.append(Assessment(cell.key, reading, result, test, too_early=cell.partial and result != "missed"))
            if each:
                worst = max(each, key=_badness)
                yield replace(worst, cut=figures.cut, only_if_shown=not worst.too_early)

    def _real_groups(self, real: RealTest, counterpart: Figures) -> Assessment:
        """Assesses real groups on their exact counts, or if those are gone, on all that their record allows."""
        rule, test = real.rule, None
        if real.standard == "screen":
            has_figures = not is_counted(rule.metric) and real.possible
            reading = Reading(rule, real.possible[0] if has_figures else real.undefined(""), real.attribute)
            results = {screened.result for screened in real.screened}
        else:
            baselines = self._real_baselines(real, counterpart)
            possible = real.possible or [real.undefined("its audit withheld the counts")]
            readings = [Reading(rule, figures, real.attribute, one) for figures in possible for one in baselines]
            proofs = [self._prove(one, real.alphas) for one in readings]
            reading, (_, test) = readings[0], proofs[0]
            results = {result for result, _ in proofs} if real.possible else set()

        is_exact = real.recorded.counts is not None
        if not is_exact:
            results = _results_on_record(real, results, self.context.earlier)
        result = next(iter(results)) if len(results) == 1 else "unsettled"
        may_be = results if len(results) > 1 and not is_exact else ()
        return Assessment(real.cell.key, reading, result, test, real=real, may_be=may_be, cut=real.cell.cut)

    def _baseline(self, than: Than, counterpart: Figures, attribute: str | None) -> Baseline:
        if than.holder is None:
            return Baseline("found", figures=figures_of(counterpart, attribute))
        holder = self.context.holders.get(than.holder, Holder("unknown"))
        if holder.state == "itself":
            return Baseline("itself", holder)
        if holder.state == "nobody" or (holder.stands_in and than.if_none == "block"):
            return Baseline("nobody", holder)
        if counterpart.key not in holder.cells:
            return Baseline("unknown", holder)
        return Baseline("found", holder, figures_of(holder.cells[counterpart.key], attribute))

    def _real_baselines(self, real: RealTest, counterpart: Figures) -> list[Baseline | None]:
        """Gives what a relative rule compares with, at the least and at the most that its record allows."""
        if real.rule.than is None:
            return [None]
        baseline = self._baseline(real.rule.than, counterpart, None)
        if baseline.figures is None or baseline.figures.observed:
            return [baseline]
        ends = replace(real, cell=baseline.figures).extremes() if real.attribute in baseline.figures.recorded else []
        return [
            replace(baseline, figures=figures) for figures in ends or [real.undefined("it has no such real groups")]
        ]


def _holds_at_every_cut(rule: Rule) -> bool:
    """A limit on a gap does. A floor does not, since some levels are too rare to expect as much."""
    metric = METRICS[rule.metric]
    return metric.is_between_groups and metric.applies_at_any_cut and is_rate_rule(rule) and not rule.cuts


def _varied_attributes(rule: Rule, cell: Figures) -> list[str | None]:
    """Lists the attributes whose figures the rule judges. None stands for the cell's own."""
    if rule.attributes:
        return list(rule.attributes)
    if METRICS[rule.metric].whole:
        return [None]
    return [None, *(name for name, figures in cell.attributes.items() if figures.variation == "alone")]


def _badness(assessment: Assessment) -> tuple[bool, bool, float]:
    """Orders a rule's results in one cell. A waiver must not hide an undefined figure, whose shortfall is endless."""
    blocks = assessment.result == "missed" and assessment.reading.rule.blocks
    return blocks, assessment.result != "met", assessment.reading.shortfall


def _results_on_record(real: RealTest, results: set[BoundResult], earlier: Sequence[RealFinding]) -> set[BoundResult]:
    """Gives the results that the exact counts may have had, from the `results` at the extremes of a record's ranges.

    Their audit's `earlier` findings may settle what the ranges leave open.
    """
    same = (real.cell.key, real.cell.cut, real.attribute, real.rule.metric, real.standard, tuple(real.excused))
    for finding in earlier:
        is_same = (
            finding.key,
            finding.cut,
            finding.attribute,
            finding.metric,
            finding.standard,
            finding.excused,
        ) == same
        if is_same and (result := _result_shown_by(finding, real)):
            return {result}
    if not results:
        return set(_BEST_FIRST)
    if real.standard == "screen" and real.recorded.unlisted_stand_out:  # so it may be worse than the ranges show
        return set(_BEST_FIRST[min(map(_BEST_FIRST.index, results)) :])
    if real.standard == "proof" and real.cell.design_effect > 1:  # the record has the screen's design effects
        return results | {"unsettled"}
    return results


def _result_shown_by(finding: RealFinding, real: RealTest) -> BoundResult | None:
    """Gives a test's result, if an earlier finding on the same counts shows it."""
    rule, metric = real.rule, METRICS[real.rule.metric]
    if rule.than or rule.limit is None or finding.baseline is not None or finding.limit is None:
        return None
    if (rule.limit, real.thresholds) == (finding.limit, finding.thresholds):
        return finding.result
    if finding.result != "met" or real.standard == "proof":
        return None
    (stop, block), (their_stop, their_block) = real.thresholds, finding.thresholds
    if metric.is_between_groups and not finding.stands_out and max(stop, block) <= their_stop:
        return "met"
    is_looser = as_harm(rule.metric, rule.limit) >= as_harm(rule.metric, finding.limit)
    return "met" if is_looser and stop <= their_stop and block <= their_block else None
