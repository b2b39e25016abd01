"""Applies each rule to each cell. This is the only place that says `approved`."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from gate.errors import AuditError
from gate.metrics.catalog import METRICS
from gate.metrics.harms import ZERO
from gate.metrics.measure import CellFigures
from gate.policy.coverage import require_coverage
from gate.policy.load import PolicyFile
from gate.policy.schema import Rule
from gate.policy.worst import worst_off
from gate.words import CellKey, Verdict

Status = Literal["pass", "warn", "fail"]


@dataclass(frozen=True)
class Finding:
    rule: str
    metric: str
    key: CellKey
    value: float | None
    min: float | None
    max: float | None
    status: Status
    worst_group: str | None  # the first, where several tie; None where all are alike
    message: str


@dataclass(frozen=True)
class Decision:
    verdict: Verdict
    reason: str
    findings: tuple[Finding, ...] = ()


def decide(file: PolicyFile, cells: Sequence[CellFigures]) -> Decision:
    if not cells:
        raise AuditError("There is no cell to judge.")
    require_coverage(file, [cell.key for cell in cells])
    findings = tuple(_judge(rule, cell) for rule in file.policy.rules for cell in cells if rule.covers(cell.key))
    if failed := worst_by_rule(findings, "fail"):
        count = f"Fails {len(failed)} of {len(file.policy.rules)} rules."
        sentences = [f"{f.rule} ({f.key}): {f.message}" for f in failed]
        return Decision("blocked", " ".join([count, *sentences]), findings)
    warned = ", ".join(f.rule for f in worst_by_rule(findings, "warn"))
    reason = f"Meets every blocking rule in {len(cells)} cell{'s' * (len(cells) > 1)}."
    return Decision("approved", reason + (f" Warnings: {warned}." if warned else ""), findings)


def worst_by_rule(findings: Sequence[Finding], status: Status) -> list[Finding]:
    """For each rule with this status anywhere, the finding that misses its bound by most."""
    chosen = [f for f in findings if f.status == status]
    rules = dict.fromkeys(f.rule for f in chosen)
    return [
        max((f for f in chosen if f.rule == rule), key=lambda f: _shortfall(f.value, f.min, f.max)) for rule in rules
    ]


def _shortfall(value: float | None, low: float | None, high: float | None) -> float:
    if value is None:
        return float("inf")
    return max(0.0 if low is None else low - value, 0.0 if high is None else value - high)


def _judge(rule: Rule, cell: CellFigures) -> Finding:
    value, words = cell.metrics[rule.metric], METRICS[rule.metric].words
    status: Status = "warn" if rule.severity == "warn" else "fail"
    if _shortfall(value, rule.min, rule.max) <= ZERO:
        status = "pass"
    bounds = [f"at {side} {bound:g}" for side, bound in (("least", rule.min), ("most", rule.max)) if bound is not None]
    needs = f"the policy asks for {' and '.join(bounds)}"
    group, detail = None, ""
    if value is None:
        message = f"{words} is undefined, because {cell.undefined[rule.metric]}; {needs}."
    else:
        group, detail = worst_off(rule.metric, cell)
        message = f"{words} is {_shown(value, rule)}; {needs}. {detail}".strip()
    message = message[0].upper() + message[1:]
    return Finding(rule.name, rule.metric, cell.key, value, rule.min, rule.max, status, group, message)


def _shown(value: float, rule: Rule) -> str:
    """Three decimals, or as many as it takes to show on which side of the bound the value lies."""
    if rule.metric == "cases":
        return f"{value:.0f}"
    passes = _shortfall(value, rule.min, rule.max) <= ZERO
    for digits in range(3, 13):
        if (_shortfall(round(value, digits), rule.min, rule.max) <= ZERO) == passes:
            break
    return f"{value:.{digits}f}"
