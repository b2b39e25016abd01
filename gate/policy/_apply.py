"""Applies each rule to each cell, then the policy's confidence, and then the waivers."""

from collections.abc import Collection, Sequence
from dataclasses import replace

from gate.metrics.measure import CellFigures
from gate.policy._confidence import with_bounds, with_confidence
from gate.policy._levels import Levels
from gate.policy.context import Context
from gate.policy.finding import Finding, find
from gate.policy.schema import Policy
from gate.words import CellKey


def apply_rules(
    policy: Policy, cells: Sequence[CellFigures], context: Context, required: Collection[CellKey], bounds: bool = True
) -> tuple[Finding, ...]:
    """Returns a finding for each rule and cell. Without `bounds`, which are slow and for readers, no status differs."""
    by_key = {cell.key: cell for cell in cells}
    levels = Levels.of(policy, {*required, *by_key})
    findings = []
    for rule in policy.rules:
        for key, cell in by_key.items():
            other = by_key.get(rule.than.counterpart(key)) if rule.than else cell
            if other is None or not rule.covers(key):
                continue
            finding = find(rule, key, by_key, context)
            if levels:
                finding = with_confidence(finding, rule, cell, other, levels)
            if levels and bounds:
                finding = with_bounds(finding, cell, levels)
            findings.append(_after_waiver(finding, policy, context))
    return tuple(findings)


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
        finding, remark = replace(finding, status="waived"), str(waiver)
    return replace(finding, remark=remark, message=f"{finding.message} {remark}")
