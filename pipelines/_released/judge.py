"""The released `judge`, which writes its results into an Audit."""

from collections.abc import Sequence

from gate.errors import AuditError
from gate.evidence.audit import Audit
from gate.metrics.cell import Cell
from gate.policy.context import Context
from gate.words import CellKey
from pipelines.steps import _judge
from pipelines.steps._evidence import Evidence
from pipelines.steps._notes import judging_notes


def judge(audit: Audit, cells: Sequence[Cell], context: Context | None = None, planned: Sequence[CellKey] = ()) -> None:
    required = tuple(planned or [cell.key for cell in cells])
    evidence = Evidence(audit.subject, audit.policy, tuple(audit.benchmarks), required, validations=())
    evidence = _judge.with_figures(evidence, cells, context or Context())
    decision = _judge.judge(evidence)
    if evidence.unscored and decision.verdict != "blocked":
        raise AuditError("Scoring stopped at a block that no longer holds, as an alias has moved. Audit it again.")
    audit.cells, audit.holders, audit.decision = list(evidence.cells), dict(evidence.context.holders), decision
    audit.notes += judging_notes(evidence, decision)
