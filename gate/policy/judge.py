"""Judges figures by a policy. This is the only place that says `approved`.

assessment.py applies each rule, and gate/explain/decision.py adds the words.
"""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta

from mfarm_gate.gate.errors import AuditError
from mfarm_gate.gate.metrics.figures import Figures
from mfarm_gate.gate.policy.assessment import Assessment, Assessor
from mfarm_gate.gate.policy.attempt import Attempt
from mfarm_gate.gate.policy.coverage import require_coverage, require_cuts, require_groups, require_recorded
from mfarm_gate.gate.policy.finding import Context, Finding, RealCoverage, RealFinding
from mfarm_gate.gate.policy.schema import Policy, Waiver
from mfarm_gate.gate.policy.screen import BenchmarkAlphas, coverage
from mfarm_gate.gate.terms import ACCEPTABLE_STATUSES, BASE, CellKey, Verdict


@dataclass(frozen=True)
class Judgement:
    """A verdict, and the assessments that it follows from."""

    verdict: Verdict
    assessments: tuple[Assessment, ...]
    cell_count: int
    real_groups: tuple[RealCoverage, ...]
    untested: tuple[str, ...] = ()  # the benchmarks in which neither varied nor real groups were tested
    expires: datetime | None = None  # an approval's last moment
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
    # 1. The cells must be those that the policy asks for.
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
    # 2. The worst status of any rule in any cell gives the verdict.
    assessments = assess(policy, cells, context, keys)
    verdict = verdict_of(assessments)
    # 3. Rules that are met prove nothing where no groups were tested.
    untested = untested_benchmarks(cells, assessments) if verdict in ("approved", "inconclusive") else ()
    if untested:
        verdict = "inconclusive"
    # 4. An approval ends with its term, or with the first of its waivers.
    ends = [waiver.ends for waiver in waivers_used(assessments)]
    if days := policy.promotion.days_for(keys):
        ends.append(context.now.replace(microsecond=0) + timedelta(days=days))
    expires = min(ends, default=None) if verdict == "approved" else None
    return Judgement(
        verdict, assessments, len(cells), _coverage(cells, assessments), untested, expires, context.attempt
    )


def block_early(
    policy: Policy, cells: Sequence[Figures], context: Context, required: Collection[CellKey]
) -> Judgement | None:
    """Judges some of the `required` cells, which can be enough to block, and never to approve."""
    assessments = assess(policy, cells, context, required)
    if verdict_of(assessments) != "blocked":
        return None
    return Judgement("blocked", assessments, len(cells), _coverage(cells, assessments))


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
    keys = {*required, *by_key}
    assessors = {
        benchmark: Assessor(policy, context, BenchmarkAlphas.of(policy, benchmark, cells, keys, context.attempt))
        for benchmark in {key.benchmark for key in by_key}
    }
    assessments: list[Assessment] = []
    for rule in policy.rules:
        for key, cell in by_key.items():
            counterpart = by_key.get(rule.than.counterpart(key)) if rule.than else cell
            applies = rule.covers(key) and (cell.has_variants or not rule.only_if_varied)
            if applies and counterpart is not None:
                assessments += assessors[key.benchmark].assess(rule, cell, counterpart)
    return tuple(assessments)
