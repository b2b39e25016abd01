"""The audit, from its request to its verdict."""

from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import pandas as pd

from mfarm_gate.gate.policy.finding import Finding
from mfarm_gate.gate.policy.judge import apply_rules
from mfarm_gate.gate.policy.rounds import next_cells
from mfarm_gate.gate.report.files import Outcome, set_aside, write_validations
from mfarm_gate.gate.validation.prompts import InvalidPrompts
from mfarm_gate.gate.workfolder import work_folder
from mfarm_gate.pipelines.audit.clearance import Refused
from mfarm_gate.pipelines.audit.evidence import Evidence, Stopwatch, failed
from mfarm_gate.pipelines.audit.judge import (
    judge,
    require_passed,
    valid_cells,
    validate_all,
    validate_for_site,
    validate_last,
    with_figures,
)
from mfarm_gate.pipelines.audit.plan import Plan
from mfarm_gate.pipelines.audit.publish import Destination, FolderDestination, open_version
from mfarm_gate.pipelines.audit.request import AuditRequest, PlannedAudit, plan_audit
from mfarm_gate.pipelines.audit.session import open_scorer


class Asked(NamedTuple):
    prompts: pd.DataFrame  # some of the plan's, with its index
    quantizations: Sequence[str]


def next_round(plan: Plan, evidence: Evidence, fail_fast: bool) -> Asked | None:
    """Gives the next round, or None when the audit has all that it needs. A plain audit has one."""
    if plan.policy.audit.stop_early:
        return _more_patients(plan, evidence)
    if not evidence.unscored:
        return None
    if fail_fast:
        return next_benchmark(plan, evidence)
    return Asked(plan.prompts, plan.quantizations)


def next_benchmark(plan: Plan, evidence: Evidence) -> Asked | None:
    """Takes a benchmark's tiers together, since they share most of their tokens."""
    if any(finding.status == "fail" for finding in _findings(evidence)):
        return None
    unscored = {(key.benchmark, key.quantization) for key in evidence.unscored}
    for quantization in plan.quantizations:
        for benchmark, prompts in plan.prompts.groupby("benchmark", sort=False):
            if (benchmark, quantization) in unscored:
                return Asked(prompts, [quantization])
    return None


def _more_patients(plan: Plan, evidence: Evidence) -> Asked | None:
    numbers = next_cells(plan.policy, plan.cells, evidence.audit.cells, _findings(evidence))
    if not numbers:
        return None
    [quantization] = {key.quantization for key in numbers}
    wanted = [(key.benchmark, key.tier, number) for key, number in numbers.items()]
    chosen = pd.MultiIndex.from_frame(plan.prompts[["benchmark", "tier", "round"]]).isin(wanted)
    return Asked(plan.prompts[chosen], [quantization])


def _findings(evidence: Evidence) -> tuple[Finding, ...]:
    return apply_rules(evidence.policy, evidence.audit.cells, evidence.context, evidence.required, bounds=False)


def run_audit(request: AuditRequest) -> Outcome:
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
            evidence = replace(evidence.recording(remedy=model.remedy), candidate=model.candidate)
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
                evidence = validate_all(evidence, answers).recording(runner=scorer.runner)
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
        evidence = evidence.recording(timings=stopwatch.seconds).with_notes(decision)
        outcome = destination.publish(evidence, decision)
    if refusal:
        raise refusal
    return outcome


def _plan(request: AuditRequest) -> PlannedAudit:
    """Plans the audit. If a benchmark's prompts are refused, --out gets the validation that says why."""
    try:
        return plan_audit(request)
    except InvalidPrompts as error:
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
