"""The audit: plan, stage, score, validate, judge, record."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

import pandas as pd

from gate.candidate.stage import require_unchanged
from gate.config import Config
from gate.errors import AuditError
from gate.evidence.audit import Audit
from gate.predictions import to_cells
from gate.registry.record import Recorder
from gate.report.outputs import require_writable
from gate.runners.local import run_local
from gate.scoring.job import CANDIDATE, Job, OnProgress, Runner
from gate.validation.predictions import validate_predictions
from pipelines.judge import judge
from pipelines.plan import Plan, make_plan
from pipelines.publish import failing_closed, publish
from pipelines.score import score
from pipelines.target import Target, find_target, work_folder


@dataclass(frozen=True)
class AuditRequest:
    model: str
    policy: str | None = None  # this and the benchmarks default to gate.yaml's
    benchmarks: Sequence[Path] = ()
    config: Config = field(default_factory=Config)
    out: Path | None = None
    device: str = "auto"
    runner: Runner = run_local
    on_progress: OnProgress = lambda _: None


def run_audit(request: AuditRequest) -> Audit:
    """Raises if the call is wrong, with nothing recorded. Any later failure is the verdict `error`."""
    if request.out:
        require_writable(request.out)
    target = find_target(request.model, request.config)
    governance = request.config.governance(target.version.name) if target.version else None
    plan = make_plan(request.policy, request.benchmarks, governance)
    audit = Audit(target.name, plan.policy, plan.facts, list(plan.validations))

    with work_folder() as work:
        recorder = Recorder.start(target.version, plan.policy.policy.name) if target.version else None
        predictions = None
        with failing_closed(audit, plan):
            predictions = _examine(audit, request, target, plan, work)
        publish(audit, predictions, plan, recorder, request.config, request.out, work)
    return audit


def _examine(audit: Audit, request: AuditRequest, target: Target, plan: Plan, work: Path) -> pd.DataFrame:
    job = work / "job"
    with audit.timed("fetch"):
        audit.candidate = target.stage(request.config, work, job / CANDIDATE)
    with audit.timed("score"):
        scored = score(plan, Job(plan.quantizations, request.device), job, request.runner, request.on_progress)
        audit.scoring = scored.facts
        require_unchanged(audit.candidate, job / CANDIDATE)
    with audit.timed("validate"):
        audit.validations.append(validation := validate_predictions(scored.predictions, scored.asked))
        if not validation.success:
            raise AuditError(f"The scorer's answers are not valid. {validation.problem}")
    with audit.timed("judge"):
        references = {b.spec.name: b.spec.groups.reference for b in plan.benchmarks}
        judge(audit, to_cells(scored.predictions, scored.noise, references))
    return scored.predictions
