"""Applies each rule to each cell, then the policy's confidence, and then the waivers."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace

from gate.metrics._figures import CellFigures
from gate.policy._by_attribute import context_of, figures_of, judged_attributes
from gate.policy._confidence import with_bounds, with_confidence
from gate.policy._levels import Levels
from gate.policy.context import Context
from gate.policy.finding import Finding, find
from gate.policy.schema import Policy, Rule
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


def _tested(
    finding: Finding, rule: Rule, cells: Mapping[CellKey, CellFigures], levels: Levels, bounds: bool
) -> Finding:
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
        finding, remark = replace(finding, status="waived"), str(waiver)
    return replace(finding, remark=remark, message=f"{finding.message} {remark}")
