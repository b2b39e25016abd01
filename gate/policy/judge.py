"""Judges figures by a policy. This is the only place that says `approved`. gate/explain/decision.py adds the words."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import datetime, timedelta
from typing import Literal

from mfarm_gate.gate.errors import AuditError
from mfarm_gate.gate.levels import LevelCut
from mfarm_gate.gate.metrics.catalog import METRICS
from mfarm_gate.gate.metrics.cell import Standard
from mfarm_gate.gate.metrics.figures import Figures
from mfarm_gate.gate.metrics.mfarm import ZERO
from mfarm_gate.gate.metrics.real_counts import is_counted
from mfarm_gate.gate.policy.attempt import Attempt
from mfarm_gate.gate.policy.confidence import Levels, RuleTest, is_rate_rule, needs_test, stands_early
from mfarm_gate.gate.policy.coverage import require_coverage, require_cuts, require_groups, require_recorded
from mfarm_gate.gate.policy.finding import (
    BoundResult,
    Context,
    Finding,
    Holder,
    RealCoverage,
    RealFinding,
    Status,
    figures_of,
    shortfall,
)
from mfarm_gate.gate.policy.rule import Rule, Than
from mfarm_gate.gate.policy.schema import Policy, Waiver
from mfarm_gate.gate.policy.screen import (
    USUAL_CONFIDENCE,
    RealTest,
    chance_level,
    coverage,
    real_tests,
    screens_at_other_cuts,
)
from mfarm_gate.gate.terms import ACCEPTABLE_STATUSES, BASE, CellKey, Verdict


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
    baseline: Baseline | None  # None unless the rule is relative and the figure is defined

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
    test: RuleTest | None  # that gave the result; None where the figure alone did
    too_early: bool  # it is unsettled because only some of the cases are scored
    waiver: Waiver | None  # this model's for the rule, if it needs one
    waiver_expired: bool
    real: RealTest | None = None  # where it is of real groups
    may_be: Collection[BoundResult] = ()  # where stored figures withhold the counts that would tell which result it is
    cut: LevelCut | None = None  # unless it is of the main one
    only_if_shown: bool = False  # it is of varied groups, at a further cut that the rule does not name

    @property
    def is_recalled(self) -> bool:
        """Says whether only a stored finding gives its result, as the record has no counts to measure it again."""
        return self.real is not None and not self.real.real.answers and not is_counted(self.reading.rule.metric)

    @property
    def is_screened(self) -> bool:
        return self.real is not None and self.real.standard == "screen"

    @property
    def status(self) -> Status:
        if self.result == "met":
            return "pass"
        if self.reading.rule.severity == "warn":
            return "warn"
        # A committee can accept a shortfall only if it is known.
        if self.waiver and not self.waiver_expired and (self.reading.measured or self.is_screened or self.is_recalled):
            return "waived"
        return "fail" if self.result == "missed" else "inconclusive"


@dataclass(frozen=True)
class Judgement:
    """A verdict, and the assessments that it follows from."""

    verdict: Verdict
    assessments: tuple[Assessment, ...]
    cell_count: int
    expires: datetime | None = None  # an approval's last moment
    real_groups: tuple[RealCoverage, ...] = ()
    untested: tuple[str, ...] = ()  # the benchmarks in which neither varied nor real groups were tested
    attempt: Attempt | None = None


@dataclass(frozen=True)
class Decision:
    """A verdict with its reason and findings, as an audit records them."""

    verdict: Verdict
    reason: str
    findings: tuple[Finding, ...] = ()
    waivers: tuple[Waiver, ...] = ()  # those that covered a finding
    expires: datetime | None = None  # an approval's last moment
    failure: type[BaseException] | None = None  # the kind of exception that made it an `error`
    real_findings: tuple[RealFinding, ...] = ()
    real_groups: tuple[RealCoverage, ...] = ()
    untested: tuple[str, ...] = ()  # the benchmarks in which neither varied nor real groups were tested


def judge(policy: Policy, cells: Sequence[Figures], context: Context) -> Judgement:
    """Judges a whole audit, and approves only if every rule passes, warns or is waived in every cell.

    Raises unless these are all the cells and groups that the policy requires.
    """
    if not cells:
        raise AuditError("There is no cell to judge.")
    keys = [cell.key for cell in cells]
    require_coverage(policy, keys)
    for cell in cells:
        compared = cell.recorded.values() if cell.is_unvaried else cell.judged
        require_groups(policy, cell.benchmark, {group for own in compared for group in own.groups})
    with_prevalence = {cell.benchmark for cell in cells if cell.prevalence is not None}
    require_cuts(policy, keys, {cell.benchmark: cell.levels.levels if cell.levels else None for cell in cells})
    require_recorded(policy, keys, {cell.benchmark: cell.recorded for cell in cells}, with_prevalence)
    assessments = assess(policy, cells, context, keys)
    real_groups = _coverage(cells, assessments)
    judgement = Judgement(verdict_of(assessments), assessments, len(cells), None, real_groups, (), context.attempt)
    if judgement.verdict not in ("approved", "inconclusive"):
        return judgement
    if untested := untested_benchmarks(cells, assessments):
        return replace(judgement, verdict="inconclusive", untested=untested)
    if judgement.verdict != "approved":
        return judgement
    ends = [waiver.ends for waiver in waivers_used(assessments)]
    if days := policy.promotion.days_for(keys):
        ends.append(context.now.replace(microsecond=0) + timedelta(days=days))
    return replace(judgement, expires=min(ends, default=None))


def block_early(
    policy: Policy, cells: Sequence[Figures], context: Context, required: Collection[CellKey]
) -> Judgement | None:
    """Judges some of the `required` cells, which can be enough to block, and never to approve."""
    assessments = assess(policy, cells, context, required)
    if verdict_of(assessments) != "blocked":
        return None
    return Judgement("blocked", assessments, len(cells), None, _coverage(cells, assessments))


def _coverage(cells: Sequence[Figures], assessments: Sequence[Assessment]) -> tuple[RealCoverage, ...]:
    blocking = [one for one in assessments if one.reading.rule.blocks and one.cut is None]
    return coverage(cells, [one.real for one in blocking if one.real])


def untested_benchmarks(cells: Sequence[Figures], assessments: Sequence[Assessment]) -> tuple[str, ...]:
    """Names the benchmarks in which no real groups were tested, and varied ones never moved an answer.

    A model that reads the words can still give the same final answers. So where only those are read, it is enough that
    some real groups were judged, however few their cases.
    """
    real_groups = _coverage(cells, assessments)
    tested = {one.benchmark for one in real_groups if one.tested}
    judged = {one.benchmark for one in real_groups if one.state != "not judged"}
    for cell in cells:
        is_moved = not all(own.alike for own in cell.judged)
        if cell.decisions_only and not cell.observed and cell.benchmark not in judged:
            is_moved = any(group.dissents for own in cell.judged for name, group in own.groups.items() if name != BASE)
        if is_moved and not cell.is_unvaried:
            tested.add(cell.benchmark)
    return tuple(sorted({cell.benchmark for cell in cells} - tested))


def verdict_of(assessments: Sequence[Assessment]) -> Verdict:
    """Gives the verdict that these statuses come to. One that nobody has listed makes it `error`."""
    unacceptable = {assessment.status for assessment in assessments} - ACCEPTABLE_STATUSES
    if not unacceptable:
        return "approved"
    if "fail" in unacceptable:
        return "blocked"
    return "inconclusive" if unacceptable == {"inconclusive"} else "error"


def waivers_used(assessments: Sequence[Assessment]) -> tuple[Waiver, ...]:
    """Lists the waivers that covered a shortfall, each once."""
    return tuple(dict.fromkeys(one.waiver for one in assessments if one.waiver and one.status == "waived"))


def assess(
    policy: Policy, cells: Sequence[Figures], context: Context, required: Collection[CellKey]
) -> tuple[Assessment, ...]:
    """Applies each rule to each of these cells that it covers. All the `required` cells share the error rate.

    Where a rule judges several varied attributes of a cell, the worst of them stands for it. Each recorded attribute
    has an assessment of its own.
    """
    by_key = {cell.key: cell for cell in cells}
    levels = Levels.of(policy, {*required, *by_key}, context.attempt)
    real_levels = {
        name: _real_levels(policy, name, cells, {*required, *by_key}, context.attempt)
        for name in {key.benchmark for key in by_key}
    }
    assessments = []
    for rule in policy.rules:
        waiver = policy.waiver(rule.name, context.model, context.number) if rule.blocks else None
        for key, cell in by_key.items():
            counterpart = by_key.get(rule.than.counterpart(key)) if rule.than else cell
            if counterpart is None or not rule.covers(key):
                continue
            if rule.only_if_varied and (cell.is_unvaried or cell.observed):
                continue
            by_standard, chance = real_levels[key.benchmark]
            judged = [one for one in cell.cuts if one.cut and one.cut.above in rule.cuts] if rule.cuts else [cell]
            for figures in judged:
                other = figures if rule.cuts else counterpart
                tests = real_tests(rule, figures, by_standard, chance, policy.audit.small_groups)
                assessments += [_assess_real(test, other, context, waiver, levels is not None) for test in tests]
                if tests and METRICS[rule.metric].is_only_of_real_groups(figures):
                    continue
                readings = [_read(rule, figures, other, name, context) for name in _judged_attributes(rule, figures)]
                own_levels = levels.shared_by(len(readings) * len(judged)) if levels else None
                own = [_assess(key, reading, other, own_levels, waiver, context.now) for reading in readings]
                assessments.append(replace(max(own, key=_badness), cut=figures.cut))
            if _holds_at_every_cut(rule):
                tests = screens_at_other_cuts(rule, cell, by_standard["screen"], chance)
                assessments += [_assess_real(test, cell, context, waiver, has_confidence=True) for test in tests]
                assessments += _varied_at_other_cuts(rule, cell, by_standard["screen"], chance, waiver, context.now)
    return tuple(assessments)


def _holds_at_every_cut(rule: Rule) -> bool:
    """A limit on a gap does. A floor does not, since some levels are too rare to expect as much."""
    metric = METRICS[rule.metric]
    return metric.is_between_groups and metric.applies_at_any_cut and is_rate_rule(rule) and not rule.cuts


def _varied_at_other_cuts(
    rule: Rule, cell: Figures, levels: Levels, chance: float, waiver: Waiver | None, now: datetime
) -> Iterator[Assessment]:
    """Screens varied groups as real ones are. Some of the cases are enough to stop a model, and never to pass it."""
    for figures in () if cell.observed or cell.is_unvaried else cell.cuts:
        readings = [Reading(rule, figures_of(figures, name), name, None) for name in _judged_attributes(rule, figures)]
        sharing, own = len(readings) * len(cell.cuts), []
        for reading in (one for one in readings if one.value is not None):
            test = RuleTest(rule, reading.figures, levels.shared_by(sharing))
            result: BoundResult = "met"
            if test.result() == "missed":
                result = "missed"
            elif cell.partial or test.stands_out(chance / sharing):
                result = "unsettled"
            too_early, needed = cell.partial and result != "missed", None if result == "met" else waiver
            expired = needed is not None and now > needed.ends
            own.append(Assessment(cell.key, reading, result, test, too_early, needed, expired, cut=figures.cut))
        if own:
            worst = max(own, key=_badness)
            yield replace(worst, only_if_shown=not worst.too_early)


def _real_levels(
    policy: Policy, benchmark: str, cells: Sequence[Figures], keys: Collection[CellKey], attempt: Attempt | None
) -> tuple[dict[Standard, Levels], float]:
    """Gives the levels for one benchmark's real groups, and its `chance_level`.

    Only the benchmarks that the policy lists share the screen's, so that giving a further one cannot lift a stop.
    """
    listed = policy.audit.benchmarks or ()
    sharing = listed if benchmark in listed else (benchmark,)
    if policy.confidence is None:
        policy, attempt = policy.model_copy(update={"confidence": USUAL_CONFIDENCE}), None
    proof = Levels.of(policy, keys, attempt)
    screen = Levels.of(policy, [key for key in keys if key.benchmark in sharing], attempt)
    assert proof and screen
    chance = chance_level(screen.alpha, [cell for cell in cells if cell.benchmark in sharing])
    return {"proof": proof, "screen": screen}, chance


def _judged_attributes(rule: Rule, cell: Figures) -> list[str | None]:
    """Lists the attributes whose figures the rule judges. None stands for the cell's own."""
    if rule.attributes:
        return list(rule.attributes)
    if METRICS[rule.metric].whole:
        return [None]
    return [None, *(name for name, figures in cell.attributes.items() if figures.variation == "alone")]


def _read(rule: Rule, cell: Figures, counterpart: Figures, attribute: str | None, context: Context) -> Reading:
    figures = figures_of(cell, attribute)
    if rule.than is None or figures.metrics[rule.metric] is None:
        return Reading(rule, figures, attribute, None)
    return Reading(rule, figures, attribute, _baseline(rule.than, counterpart, attribute, context.holders))


def _baseline(than: Than, counterpart: Figures, attribute: str | None, holders: Mapping[str, Holder]) -> Baseline:
    if than.holder is None:
        return Baseline("found", figures=figures_of(counterpart, attribute))
    holder = holders.get(than.holder, Holder("unknown"))
    if holder.state == "itself":
        return Baseline("itself", holder)
    if holder.state == "nobody" or (holder.stands_in and than.if_none == "block"):
        return Baseline("nobody", holder)
    if counterpart.key not in holder.cells:
        return Baseline("unknown", holder)
    return Baseline("found", holder, figures_of(holder.cells[counterpart.key], attribute))


def _assess(
    key: CellKey,
    reading: Reading,
    counterpart: Figures,
    levels: Levels | None,
    waiver: Waiver | None,
    now: datetime,
) -> Assessment:
    rule, figures = reading.rule, reading.figures
    test = None
    result: BoundResult
    if levels is None or not needs_test(rule, reading.value):
        result = "met" if reading.meets_bound else "missed"
    elif reading.value is not None and rule.metric not in figures.harm_counts:
        # An earlier release stored no counts to test, so nothing is shown to hold.
        result = "unsettled" if reading.meets_bound else "missed"
    else:
        test = RuleTest(rule, figures, levels)
        result = test.result()

    is_partial = levels is not None and (figures.partial or figures_of(counterpart, reading.attribute).partial)
    too_early = is_partial and not stands_early(rule, figures, result, tested=test is not None)
    if too_early:
        test = None if result == "met" else test  # the bounds of a test that it passed would contradict its status
        result = "unsettled"
    waiver = None if result == "met" else waiver
    return Assessment(key, reading, result, test, too_early, waiver, waiver is not None and now > waiver.ends)


def _assess_real(
    test: RealTest, counterpart: Figures, context: Context, waiver: Waiver | None, has_confidence: bool
) -> Assessment:
    """Assesses real groups on their exact counts, or if those are gone, on all that their record allows."""
    rule, key, levels = test.rule, test.cell.key, test.levels if has_confidence else None
    if test.standard == "screen":
        results = {screened.result for screened in test.screened}
        first = Assessment(
            key, Reading(rule, test.undefined(""), test.attribute, None), "met", None, False, None, False
        )
        if not is_counted(rule.metric) and test.possible:
            first = replace(first, reading=replace(first.reading, figures=test.possible[0]))
    else:
        baselines = _real_baselines(test, counterpart, context)
        possible = test.possible or [test.undefined("its audit withheld the counts")]
        readings = [Reading(rule, figures, test.attribute, one) for figures in possible for one in baselines]
        each = [_assess(key, reading, reading.figures, levels, None, context.now) for reading in readings]
        first, results = each[0], {one.result for one in each if test.possible}
    results = test.narrowed(results, context.earlier)
    result: BoundResult = next(iter(results)) if len(results) == 1 else "unsettled"
    waiver = None if result == "met" else waiver
    return replace(
        first,
        result=result,
        waiver=waiver,
        waiver_expired=waiver is not None and context.now > waiver.ends,
        real=test,
        cut=test.cell.cut,
        may_be=results if len(results) > 1 and not test.real.counts else (),
    )


def _real_baselines(test: RealTest, counterpart: Figures, context: Context) -> list[Baseline | None]:
    """Gives what a relative rule compares with, at the least and at the most that its record allows."""
    if test.rule.than is None:
        return [None]
    baseline = _baseline(test.rule.than, counterpart, None, context.holders)
    if baseline.figures is None or baseline.figures.observed:
        return [baseline]
    ends = replace(test, cell=baseline.figures).shown() if test.attribute in baseline.figures.recorded else []
    return [replace(baseline, figures=figures) for figures in ends or [test.undefined("it has no such real groups")]]


def _badness(assessment: Assessment) -> tuple[bool, bool, float]:
    """Orders a rule's results in one cell. A waiver must not hide an undefined figure, whose shortfall is endless."""
    blocks = assessment.result == "missed" and assessment.reading.rule.blocks
    return blocks, assessment.result != "met", assessment.reading.shortfall
