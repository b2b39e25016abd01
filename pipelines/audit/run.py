"""The audit, from its request to its verdict."""

from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from pathlib import Path

from gate.evidence.audit import Audit
from gate.report._record import write_validations
from gate.report.outputs import set_aside
from gate.validation.prompts import _InvalidPrompts
from gate.workfolder import work_folder
from pipelines.audit._destination import Destination, FolderDestination
from pipelines.audit._publish import open_version
from pipelines.audit._rounds import next_round
from pipelines.audit._scorer import open_scorer
from pipelines.audit.clearance import Refused
from pipelines.audit.request import AuditRequest, PlannedAudit, plan_audit
from pipelines.steps._evidence import Stopwatch, failed
from pipelines.steps._judge import judge, with_figures
from pipelines.steps._notes import with_notes
from pipelines.steps._validate import require_passed, valid_cells, validate_all, validate_for_site, validate_last


def run_audit(request: AuditRequest) -> Audit:
    """Audits a model. A wrong request raises, and so does one that a block or a revocation forbids.

    Any later failure is the verdict `error`.
    """
    planned = _plan(request)
    evidence, stopwatch, answers = planned.first_evidence(), Stopwatch(), []
    refusal = None
    with work_folder() as work, _open_destination(planned, work) as destination:
        try:
            destination.begin()
            require_passed(evidence)
            with stopwatch.timing("fetch"):
                model = planned.stage(work)
            evidence = replace(evidence, candidate=model.candidate, remedy=model.remedy)
            planned.plan.admit(model.remedy, model.candidate)
            with stopwatch.timing("fetch"):
                destination.admit(model)
            with open_scorer(model, planned.plan) as scorer:
                while (asked := next_round(planned.plan, evidence, request.fail_fast)) is not None:
                    with stopwatch.timing("score"):
                        answers.append(scorer.score(*asked))
                    with stopwatch.timing("validate"):
                        evidence = validate_last(evidence, answers)
                    with stopwatch.timing("judge"):
                        evidence = with_figures(evidence, valid_cells(evidence, answers[-1]), planned.context())
            with stopwatch.timing("validate"):
                evidence = replace(validate_all(evidence, answers), runner=scorer.runner)
                evidence = validate_for_site(evidence, planned.suites)
            with stopwatch.timing("judge"):
                decision = judge(evidence)
            if decision.verdict != "blocked":  # a block must be signed all the same, to end any earlier approval
                require_passed(evidence)
            with stopwatch.timing("fetch again"):
                model.require_unchanged()
                destination.confirm(model.candidate, decision)
            model._finish()
        except Refused as error:
            decision, refusal = failed(error), error
        except (Exception, KeyboardInterrupt) as error:
            decision = failed(error)
        evidence = with_notes(replace(evidence, timings=stopwatch.seconds), decision)
        receipt = destination.publish(evidence, decision)
    if refusal:
        raise refusal
    return receipt.as_audit()


def _plan(request: AuditRequest) -> PlannedAudit:
    """Plans the audit. If a benchmark's prompts are refused, --out gets the validation that says why."""
    try:
        return plan_audit(request)
    except _InvalidPrompts as error:
        if request.out:
            write_validations(request.out / "refused", [error.validation])
            error.private += f" The Data Docs are in {request.out / 'refused'}."
        raise


def _open_destination(planned: PlannedAudit, work: Path) -> AbstractContextManager[Destination]:
    """Chooses where the verdict goes. Only a registered version's is recorded, and not in a rehearsal."""
    out, version = planned.request.out, planned.target.version
    if out:
        set_aside(out)
    if version and planned.plan.split == "test":
        return open_version(planned, version, work)
    return nullcontext(FolderDestination(out))
