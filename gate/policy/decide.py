"""Applies each rule to each cell, and then the waivers. This is the only place that says `approved`."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import datetime, timedelta

from gate._wording import counted
from gate.errors import AuditError
from gate.metrics.measure import CellFigures
from gate.policy._verdicts import ACCEPTABLE_STATUSES
from gate.policy.context import Context
from gate.policy.coverage import require_coverage
from gate.policy.finding import Finding, Status, find
from gate.policy.load import PolicyFile
from gate.policy.schema import Policy, Waiver
from gate.words import Verdict


@dataclass(frozen=True)
class Decision:
    """A verdict, and the findings that it rests on."""

    verdict: Verdict
    reason: str
    findings: tuple[Finding, ...] = ()
    waivers: tuple[Waiver, ...] = ()  # those that covered a finding
    expires: datetime | None = None  # an approval's last moment
    failure: type[BaseException] | None = None  # the kind of exception that made it an `error`


def decide(file: PolicyFile, cells: Sequence[CellFigures], context: Context | None = None) -> Decision:
    """Judges all the cells that the policy requires. It approves only if every finding passes, warns or is waived."""
    if not cells:
        raise AuditError("There is no cell to judge.")
    policy, context = file.policy, context or Context()
    require_coverage(file, [cell.key for cell in cells])
    findings, waivers = _apply_rules(policy, cells, context)
    if block := _block(policy, findings, waivers):
        return block
    for finding in findings:
        if finding.status not in ACCEPTABLE_STATUSES:
            return Decision("error", f"{finding.rule} ({finding.key}) has the unknown status '{finding.status}'.")

    ends = [waiver.ends for waiver in waivers]
    if policy.promotion.approval_days:
        ends.append(context.now.replace(microsecond=0) + timedelta(days=policy.promotion.approval_days))
    reason = _why_approved(len(cells), findings, waivers)
    return Decision("approved", reason, findings, waivers, min(ends, default=None))


def block_early(file: PolicyFile, cells: Sequence[CellFigures], context: Context) -> Decision | None:
    """Judges some of the required cells, which can be enough to block, and never to approve."""
    findings, waivers = _apply_rules(file.policy, cells, context)
    return _block(file.policy, findings, waivers)


def worst_by_rule(findings: Sequence[Finding], status: Status) -> list[Finding]:
    """Picks, for each rule with this status anywhere, the finding that misses its bound by most."""
    chosen = [f for f in findings if f.status == status]
    rules = dict.fromkeys(f.rule for f in chosen)
    return [max((f for f in chosen if f.rule == rule), key=lambda f: f.shortfall) for rule in rules]


def _apply_rules(
    policy: Policy, cells: Sequence[CellFigures], context: Context
) -> tuple[tuple[Finding, ...], tuple[Waiver, ...]]:
    """Returns a finding for each rule and cell, and the waivers that covered any of them."""
    by_key = {cell.key: cell for cell in cells}
    findings = tuple(
        _after_waiver(find(rule, key, by_key, context), policy, context)
        for rule in policy.rules
        for key in by_key
        if rule.covers(key) and (not rule.than or rule.than.counterpart(key) in by_key)
    )
    used = (policy.waiver(f.rule, context.model, context.number) for f in worst_by_rule(findings, "waived"))
    return findings, tuple(filter(None, used))


def _block(policy: Policy, findings: tuple[Finding, ...], waivers: tuple[Waiver, ...]) -> Decision | None:
    failed = worst_by_rule(findings, "fail")
    if not failed:
        return None
    sentences = [f"Fails {len(failed)} of {len(policy.rules)} rules."]
    sentences += [f"{f.rule} ({f.key}): {f.message}" for f in failed]
    return Decision("blocked", " ".join(sentences), findings, waivers)


def _why_approved(cell_count: int, findings: Sequence[Finding], waivers: Sequence[Waiver]) -> str:
    reason = f"Meets every blocking rule in {counted(cell_count, 'cell')}"
    if waivers:
        reason += f", but for those that are waived: {', '.join(waiver.rule for waiver in waivers)}"
    if warned := worst_by_rule(findings, "warn"):
        reason += f". Warnings: {', '.join(f.rule for f in warned)}"
    return f"{reason}."


def _after_waiver(finding: Finding, policy: Policy, context: Context) -> Finding:
    if finding.status != "fail":
        return finding
    waiver = policy.waiver(finding.rule, context.model, context.number)
    if waiver is None:
        return finding
    if context.now > waiver.ends:
        remark = f"Its waiver expired on {waiver.expires}."
    elif not finding.measured:  # a committee can accept a shortfall only if it is known
        remark = "Its waiver cannot cover a figure that is undefined."
    else:
        finding, remark = replace(finding, status="waived"), str(waiver)
    return replace(finding, remark=remark, message=f"{finding.message} {remark}")
