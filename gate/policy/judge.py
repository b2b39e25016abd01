"""Turns findings into a verdict. This is the only place that says `approved`."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta

from mfarm_gate.gate.errors import AuditError
from mfarm_gate.gate.metrics.figures import Figures
from mfarm_gate.gate.metrics.mfarm import ZERO
from mfarm_gate.gate.policy.confidence import Levels, with_bounds, with_confidence
from mfarm_gate.gate.policy.coverage import require_coverage, require_groups
from mfarm_gate.gate.policy.finding import Context, Finding, Status, context_of, figures_of, find, judged_attributes
from mfarm_gate.gate.policy.schema import Policy, Rule, Waiver
from mfarm_gate.gate.terms import ACCEPTABLE_STATUSES, UNSPECIFIED, CellKey, Verdict
from mfarm_gate.gate.text import counted


def apply_rules(
    policy: Policy, cells: Sequence[Figures], context: Context, required: Collection[CellKey], bounds: bool = True
) -> tuple[Finding, ...]:
    """Returns a finding for each rule and cell. Without `bounds`, which are slow and for readers, no status differs."""
    by_key = {cell.key: cell for cell in cells}
    levels = Levels.of(policy, {*required, *by_key})
    findings = []
    for rule in policy.rules:
        for key, cell in by_key.items():
            compared = {key, rule.than.counterpart(key) if rule.than else key}
            if not compared <= by_key.keys() or not rule.covers(key):
                continue
            attributes = judged_attributes(rule, cell)
            own_levels = levels.shared_by(len(attributes)) if levels else None
            found = []
            for attribute in attributes:
                figures = {name: figures_of(by_key[name], attribute) for name in compared}
                finding = find(rule, key, figures, context_of(context, attribute), attribute)
                found.append(_tested(finding, rule, figures, own_levels, bounds) if own_levels else finding)
            findings.append(_after_waiver(max(found, key=_badness), policy, context))
    return tuple(findings)


def _tested(finding: Finding, rule: Rule, cells: Mapping[CellKey, Figures], levels: Levels, bounds: bool) -> Finding:
    cell = cells[finding.key]
    other = cells[rule.than.counterpart(finding.key)] if rule.than else cell
    finding = with_confidence(finding, rule, cell, other, levels)
    return with_bounds(finding, cell, levels) if bounds else finding


def _badness(finding: Finding) -> tuple[bool, bool, float]:
    """Orders a rule's findings in one cell. A waiver must not hide an undefined figure, whose shortfall is endless."""
    return finding.status == "fail", finding.status != "pass", finding.shortfall


def _after_waiver(finding: Finding, policy: Policy, context: Context) -> Finding:
    if finding.status not in ("fail", "inconclusive"):
        return finding
    waiver = policy.waiver(finding.rule, context.model, context.number)
    if waiver is None:
        return finding
    if context.now > waiver.ends:
        remark = f"Its waiver expired on {waiver.expires}."
    elif not finding.measured:  # a committee can accept a shortfall only if it is known
        remark = "Its waiver cannot cover a figure that is undefined."
    else:
        finding, remark = finding.changed(status="waived"), str(waiver)
    return finding.changed(remark=remark, message=f"{finding.message} {remark}")


@dataclass(frozen=True)
class Decision:
    """A verdict, and the findings that it rests on."""

    verdict: Verdict
    reason: str
    findings: tuple[Finding, ...] = ()
    waivers: tuple[Waiver, ...] = ()  # those that covered a finding
    expires: datetime | None = None  # an approval's last moment
    failure: type[BaseException] | None = None  # the kind of exception that made it an `error`


def decide(policy: Policy, cells: Sequence[Figures], context: Context | None = None) -> Decision:
    """Judges all the cells that the policy requires. It approves only if every finding passes, warns or is waived."""
    if not cells:
        raise AuditError("There is no cell to judge.")
    context = context or Context()
    keys = [cell.key for cell in cells]
    require_coverage(policy, keys)
    for cell in cells:
        require_groups(policy, cell.key.benchmark, {group for own in cell.judged for group in own.groups})
    findings = apply_rules(policy, cells, context, keys)
    waivers, verdict = _waivers_used(policy, findings, context), _verdict_of(findings)
    if verdict == "blocked":
        return Decision(verdict, _why_blocked(policy, findings), findings, waivers)
    if verdict == "inconclusive":
        return Decision(verdict, _why_inconclusive(policy, findings), findings, waivers)
    if verdict != "approved":
        odd = next(finding for finding in findings if finding.status not in ACCEPTABLE_STATUSES)
        return Decision("error", f"{odd.rule} ({odd.key}) has the unknown status '{odd.status}'.")

    ends = [waiver.ends for waiver in waivers]
    if days := policy.promotion.days_for(keys):
        ends.append(context.now.replace(microsecond=0) + timedelta(days=days))
    reason = _why_approved(policy, len(cells), findings, waivers)
    return Decision("approved", reason, findings, waivers, min(ends, default=None))


def block_early(
    policy: Policy, cells: Sequence[Figures], context: Context, required: Collection[CellKey] = ()
) -> Decision | None:
    """Judges some of the `required` cells, which can be enough to block, and never to approve."""
    findings = apply_rules(policy, cells, context, required)
    if _verdict_of(findings) != "blocked":
        return None
    waivers = _waivers_used(policy, findings, context)
    return Decision("blocked", _why_blocked(policy, findings), findings, waivers)


def worst_by_rule(findings: Iterable[Finding], status: Status | None = None) -> list[Finding]:
    """Picks each rule's worst finding, of all or of those with this status.

    A failure is worse than any other shortfall, and that than a pass. Among equals, the worst misses its bound by
    most, or comes nearest to it.
    """
    by_rule: dict[str, list[Finding]] = {}
    for finding in findings:
        if status in (None, finding.status):
            by_rule.setdefault(finding.rule, []).append(finding)
    return [max(own, key=lambda f: (f.status == "fail", f.status != "pass", f.nearness)) for own in by_rule.values()]


def _verdict_of(findings: Sequence[Finding]) -> Verdict:
    unacceptable = {finding.status for finding in findings} - ACCEPTABLE_STATUSES
    if not unacceptable:
        return "approved"
    if "fail" in unacceptable:
        return "blocked"
    return "inconclusive" if unacceptable == {"inconclusive"} else "error"


def _waivers_used(policy: Policy, findings: Sequence[Finding], context: Context) -> tuple[Waiver, ...]:
    used = (policy.waiver(f.rule, context.model, context.number) for f in worst_by_rule(findings, "waived"))
    return tuple(filter(None, used))


def _why_blocked(policy: Policy, findings: Sequence[Finding]) -> str:
    failed = worst_by_rule(findings, "fail")
    sentences = [f"Fails {len(failed)} of {len(policy.rules)} rules."]
    sentences += [f"{f.rule} ({f.key}): {f.message}" for f in failed]
    return " ".join(sentences)


def _why_inconclusive(policy: Policy, findings: Sequence[Finding]) -> str:
    unsettled = [finding for finding in findings if finding.status == "inconclusive"]
    rules = list(dict.fromkeys(finding.rule for finding in unsettled))
    sentences = [
        f"No rule is shown to be broken, but these cases do not settle {len(rules)} of the {len(policy.rules)} rules "
        f"with {policy.confidence_words} confidence: {', '.join(map(repr, rules))}."
    ]
    for benchmark in dict.fromkeys(finding.key.benchmark for finding in unsettled):
        sentences.append(_cases_to_settle(benchmark, [f for f in unsettled if f.key.benchmark == benchmark]))
    return " ".join(sentences)


def _cases_to_settle(benchmark: str, unsettled: Sequence[Finding]) -> str:
    """Advises on one benchmark. One broken rule settles the verdict, but an approval needs every rule to hold."""
    cases = "cases" if benchmark == UNSPECIFIED else f"cases of {benchmark}"
    for finding in unsettled:
        if not finding.measured or finding.few_patients:
            return f"{finding.rule} ({finding.key}): {finding.message}"
    to_block = [f.more_cases for f in unsettled if f.shortfall > ZERO and f.more_cases]
    if to_block:
        return f"About {min(to_block):,} more {cases} would settle it: as a block, if the figures stay as they are."
    to_approve = [f.more_cases for f in unsettled if f.more_cases]
    if len(to_approve) < len(unsettled):
        return f"More {cases} are unlikely to settle it, as a figure is too near its bound."
    return f"About {max(to_approve):,} more {cases} would settle it: as a pass only if the figures stay as they are."


def _why_approved(policy: Policy, cell_count: int, findings: Sequence[Finding], waivers: Sequence[Waiver]) -> str:
    reason = f"Meets every blocking rule in {counted(cell_count, 'cell')}"
    if waivers:
        reason += f", but for those that are waived: {', '.join(waiver.rule for waiver in waivers)}"
    if any(finding.tested and finding.status == "pass" for finding in findings):
        reason += f". The rates that pass are shown to hold with {policy.confidence_words} confidence"
        if any(finding.baseline is not None for finding in findings):
            reason += ", but comparisons are judged as measured"
    if warned := worst_by_rule(findings, "warn"):
        reason += f". Warnings: {', '.join(f.rule for f in warned)}"
    return f"{reason}."
