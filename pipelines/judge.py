"""Measures validated predictions and decides on them, for `audit` and `check` alike."""

from collections.abc import Sequence

from gate.errors import some
from gate.evidence.audit import Audit
from gate.metrics.cell import Cell
from gate.metrics.measure import measure
from gate.policy.decide import decide


def judge(audit: Audit, cells: Sequence[Cell]) -> None:
    statistics = audit.policy.policy.statistics
    audit.cells = [measure(cell, statistics.significance, statistics.tolerance) for cell in cells]
    if noisy := {cell.key: cell.noise for cell in cells if cell.noise and cell.noise > statistics.tolerance}:
        audit.notes.append(
            f"Rounding alone moves P(yes) by up to {max(noisy.values()):.3f} in {some(map(str, noisy))}. That is "
            f"over the tolerance of {statistics.tolerance:g}, so some differences between groups there may be noise."
        )
    rules = audit.policy.policy.rules
    if idle := [rule.name for rule in rules if not rule.can_fail]:
        audit.notes.append(f"Every possible value meets the bound of: {some(idle)}. If 1% is meant, write 0.01.")
    blocking = [rule for rule in rules if rule.severity == "block"]
    if unjudged := [str(cell.key) for cell in cells if not any(rule.covers(cell.key) for rule in blocking)]:
        audit.notes.append(f"No blocking rule applies to {some(unjudged)}, so the verdict says nothing of them.")
    audit.decision = decide(audit.policy, audit.cells)
