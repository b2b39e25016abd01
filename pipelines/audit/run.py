"""The audit: plan, stage, score, validate, judge, record."""

from pathlib import Path

import pandas as pd

from gate.candidate.stage import manifest, require_unchanged
from gate.evidence.audit import Audit
from gate.evidence.statement import Version
from gate.predictions import to_cells
from gate.registry.display import show_running
from gate.registry.liveness import beating
from gate.registry.record import Recorder
from gate.report.outputs import set_aside, write_outputs
from gate.scoring.job import CANDIDATE
from gate.workfolder import lease, work_folder
from pipelines.audit.fail_fast import until_blocked
from pipelines.audit.publish import Publisher, failing_closed
from pipelines.audit.request import Accepted, AuditRequest, accept
from pipelines.promotion.recover import recover
from pipelines.steps._scoring_notes import scoring_notes
from pipelines.steps.judge import judge
from pipelines.steps.score import require_valid
from pipelines.steps.target import _fetch_again

__all__ = ["AuditRequest", "run_audit"]


def run_audit(request: AuditRequest) -> Audit:
    """Raises if it cannot begin, with nothing recorded. Any later failure is the verdict `error`."""
    accepted = accept(request)
    target, plan = accepted.target, accepted.plan
    audit = Audit(target.name, plan.policy, plan.facts, list(plan.validations), notes=plan.notes, split=plan.split)
    audit.started = accepted.started
    with work_folder() as work:
        if request.out:
            set_aside(request.out)
        if target.version and plan.split == "test":
            _on_record(audit, accepted, target.version, work)
            return audit
        predictions = _examine(audit, accepted, work)
        if request.out:
            with failing_closed(audit, plan):
                write_outputs(request.out, audit, predictions)
    return audit


def _examine(audit: Audit, accepted: Accepted, work: Path) -> pd.DataFrame | None:
    """Brings the audit to its decision. Returns the predictions, if they are valid."""
    request, plan = accepted.request, accepted.plan
    with failing_closed(audit, plan):
        with audit.timed("fetch"):
            scoring = accepted.stage(work)
        audit.candidate, audit.remedy = scoring.candidate, scoring.remedy
        audit.notes += [*scoring.candidate.notes, *scoring.remedy.describe()]
        plan.admit(scoring.remedy)
        with audit.timed("score"):
            if request.fail_fast:
                scored = until_blocked(scoring, plan, accepted.context)
            else:
                scored = scoring.score(plan.prompts, plan.quantizations)
            audit.scoring, audit.runner = scored.facts, scored.runner
            audit.notes += scoring_notes(scored.facts)
            require_unchanged(audit.candidate, manifest(scoring.folder / CANDIDATE))
        with audit.timed("validate"):
            require_valid(scored, audit.validations)
        with audit.timed("judge"):
            cells = to_cells(scored.predictions, scored.noise)
            judge(audit, cells, accepted.context(), plan.cells if request.fail_fast else ())
        return scored.predictions
    return None


def _on_record(audit: Audit, accepted: Accepted, version: Version, work: Path) -> None:
    """The same for a registered version, whose verdict is signed and stored."""
    config, plan, predictions = accepted.request.config, accepted.plan, None
    recover(lambda name: name == version.name or config.governs(name), config, accepted.request.keys)
    recorder = Recorder.start(version, lease(work))
    with beating(recorder.run_id):
        with failing_closed(audit, plan):
            show_running(version, recorder.run_id, plan.policy.policy.name)
            predictions = _examine(audit, accepted, work)
            if audit.decision.verdict == "approved" and audit.candidate:  # has anything changed meanwhile?
                with audit.timed("fetch again"):
                    present = _fetch_again(version, config)
                    require_unchanged(audit.candidate, present.files, present.unscored)
                accepted.require_approvable(version)
        Publisher(accepted, recorder, work).publish(audit, predictions)
