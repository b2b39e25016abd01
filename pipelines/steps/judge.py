"""Measures validated predictions and decides on them, for `audit` and `check` alike."""

from collections.abc import Sequence

from gate.errors import AuditError, some
from gate.evidence.audit import Audit
from gate.metrics.cell import Cell
from gate.metrics.measure import measure
from gate.policy.cautions import cautions
from gate.policy.context import Context
from gate.policy.decide import block_early, decide
from gate.words import CellKey


def judge(audit: Audit, cells: Sequence[Cell], context: Context | None = None, planned: Sequence[CellKey] = ()) -> None:
    """`planned` are all the required cells, where scoring may have stopped at a block before their end."""
    policy, context = audit.policy.policy, context or Context()
    statistics = policy.statistics
    audit.cells = [measure(cell, statistics.significance, statistics.tolerance) for cell in cells]
    if noisy := {cell.key: cell.noise for cell in cells if cell.noise and cell.noise > statistics.tolerance}:
        audit.notes.append(
            f"Rounding alone moves P(yes) by up to {max(noisy.values()):.3f} in {some(map(str, noisy))}. That is "
            f"over the tolerance of {statistics.tolerance:g}, so some differences between groups there may be noise."
        )
    audit.notes += cautions(policy, planned or [cell.key for cell in cells])
    for alias, holder in context.holders.items():
        if holder.state == "nobody":
            why = (
                "This version holds it, but its last verdict is no approval"
                if holder.version
                else "No version holds it yet"
            )
            audit.notes.append(f"Nothing was compared with '{alias}'. {why}.")
        elif holder.state == "itself":
            audit.notes.append(f"Nothing was compared with '{alias}', which is this very version.")
        elif holder.runs and holder.stands_in:
            audit.notes.append(
                f"In place of '{alias}', it was compared with the last approved version, {holder.version}."
            )
        elif holder.runs and not holder.approved:
            audit.notes.append(f"It was compared with {holder.version}, which holds '{alias}' but is not approved.")
    if policy.waivers and context.model is None:
        audit.notes.append("Waivers name registered models, so none applies here. Add --as NAME to apply a model's.")
    audit.holders = dict(context.holders)
    if not (unscored := [str(key) for key in planned if key not in {cell.key for cell in cells}]):
        audit.decision = decide(audit.policy, audit.cells, context)
    elif blocked := block_early(audit.policy, audit.cells, context):
        audit.decision = blocked
        audit.notes.append(f"The audit stopped at its first block, and did not score {some(unscored)}.")
    else:
        raise AuditError("Scoring stopped at a block that no longer holds, as an alias has moved. Audit it again.")
