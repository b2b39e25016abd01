"""The audit, from its request to its verdict, and its dry run."""

import time
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, replace
from pathlib import Path

import pandas as pd

from mfarm_gate.gate.candidate.interface import Candidate
from mfarm_gate.gate.candidate.scorer import Workload
from mfarm_gate.gate.errors import AuditError
from mfarm_gate.gate.metrics.predictions import Predictions
from mfarm_gate.gate.policy.judge import Decision, assess, verdict_of
from mfarm_gate.gate.policy.rounds import next_cells
from mfarm_gate.gate.report.files import Outcome, set_aside, write_validations
from mfarm_gate.gate.scoring.job import Estimate
from mfarm_gate.gate.validation.prompts import InvalidPrompts
from mfarm_gate.gate.validation.site import run_site_suites
from mfarm_gate.gate.workfolder import work_folder
from mfarm_gate.pipelines.audit.clearance import ObjectionInForce
from mfarm_gate.pipelines.audit.destination import Destination, FolderDestination, open_version
from mfarm_gate.pipelines.audit.evidence import Evidence, Stopwatch, failed
from mfarm_gate.pipelines.audit.judge import judge, valid_cells, validated, with_figures
from mfarm_gate.pipelines.audit.plan import AuditRequest, Plan, make_plan
from mfarm_gate.pipelines.audit.retries import admit


def run_audit(request: AuditRequest) -> Outcome:
    """Audits a model. A wrong request raises, and so does one that a block or a revocation forbids.

    Any later failure is the verdict `error`, with whatever was learned before it.
    """
    # 1. Plan. Nothing is recorded yet.
    plan = _plan(request)
    steps, refusal = _Steps(plan), None
    with work_folder() as work, _open_destination(plan, work) as destination:
        try:
            destination.begin()
            # 2. Open the candidate, which fixes its identity.
            candidate = steps.open(work, destination)
            # 3. Ask it round by round, and validate and measure each.
            steps.ask(candidate, destination)
            # 4. Judge.
            decision = steps.judge()
            # 5. Confirm that the candidate, the policy and the ledger are unchanged.
            steps.confirm(candidate, destination, decision)
        except ObjectionInForce as error:
            decision, refusal = failed(error), error
        except (Exception, KeyboardInterrupt) as error:
            decision = failed(error)
        # 6. Publish: store, sign, move the alias, show and copy.
        outcome = destination.publish(steps.evidence_for(decision), decision)
    if refusal:
        raise refusal
    return outcome


class _Steps:
    """Steps 2 to 5. They keep the evidence here, so that a failure loses nothing that came before it."""

    def __init__(self, plan: Plan) -> None:
        self._plan, self._evidence, self._stopwatch = plan, plan.first_evidence(), Stopwatch()

    def open(self, work: Path, destination: Destination) -> Candidate:
        self._evidence.require_passed()
        with self._stopwatch.timing("fetch"):
            candidate = self._plan.open(work)
        self._evidence = self._evidence.with_candidate(candidate)
        self._plan.require_testable(candidate)
        if candidate.facts.inputs:
            self._plan_for_inputs(candidate)
        with self._stopwatch.timing("fetch"):
            destination.admit(candidate)
        return candidate

    def _plan_for_inputs(self, candidate: Candidate) -> None:
        try:
            with self._stopwatch.timing("validate"):
                self._plan = self._plan.for_inputs(candidate.facts.inputs)
        except InvalidPrompts as error:  # its Data Docs go on record
            self._evidence = replace(self._evidence, validations=(error.validation,))
        else:
            self._evidence = self._plan.first_evidence().with_candidate(candidate)
        self._evidence.require_passed()

    def ask(self, candidate: Candidate, destination: Destination) -> None:
        plan, timing, rounds = self._plan, self._stopwatch.timing, []
        with candidate.scorer(plan.workload if plan.policy.audit.stop_early else None) as scorer:
            while workload := next_round(plan, self._evidence):
                with timing("score"):
                    rounds.append(replace(scorer.score(workload), records=plan.records))
                with timing("validate"):
                    answers = Predictions.join(rounds) if len(rounds) > 1 else rounds[0]
                    self._evidence = validated(self._evidence, rounds[-1], answers)
                with timing("judge"):
                    cells = valid_cells(self._evidence, rounds[-1])
                    self._evidence = with_figures(self._evidence, cells, plan.context())
                    self._evidence = self._evidence.at_try(destination.attempt(self._evidence.audit.cells))
        with timing("validate"):
            # Several rounds are validated once more as one table, so that the record covers every row.
            whole = validated(self._evidence, answers, answers) if len(rounds) > 1 else self._evidence
            rows = whole.valid_predictions().rows
            self._evidence = whole.recording(runner=scorer.runner)
            by_site = run_site_suites(plan.suites, "predictions", rows)
            self._evidence = replace(self._evidence, validations=(*whole.validations, *by_site))

    def judge(self) -> Decision:
        with self._stopwatch.timing("judge"):
            decision = judge(self._evidence)
        if decision.verdict != "blocked":  # a block must be signed all the same, to end any earlier approval
            self._evidence.require_passed()
        if decision.verdict == "approved" and (ends := self._plan.cases.ends):
            return replace(decision, expires=min(ends, decision.expires or ends))
        return decision

    def confirm(self, candidate: Candidate, destination: Destination, decision: Decision) -> None:
        with self._stopwatch.timing("fetch again"):
            if changes := candidate.changes():
                raise AuditError(" ".join(changes))
            destination.confirm(candidate.facts, decision)
        candidate.finish()

    def evidence_for(self, decision: Decision) -> Evidence:
        """Returns all that was learned, with its timings and its notes."""
        evidence = self._evidence.recording(timings=self._stopwatch.seconds).with_notes(decision)
        # Answers that came with their cases hold each patient's recorded groups, so they stay with the operator.
        return evidence if self._plan.target.abilities.is_asked else replace(evidence, predictions=None)


def next_round(plan: Plan, evidence: Evidence) -> Workload | None:
    """Picks what to score next, or returns None when the audit has all that it needs.

    A plain audit has one round. With `--fail-fast`, a round is one benchmark at one quantization: its tiers go
    together, since they share most of their tokens. Under `stop_early`, it is more patients for the unsettled cells.
    """
    prompts, quantizations = plan.workload
    has_rounds = plan.target.abilities.is_asked and (plan.policy.audit.stop_early or plan.request.fail_fast)
    if not has_rounds:
        return plan.workload if evidence.unscored else None

    assessments = assess(plan.policy, evidence.audit.cells, evidence.context, plan.cells)
    if verdict_of(assessments) == "blocked":
        return None
    if plan.policy.audit.stop_early:
        numbers = next_cells(plan.policy, plan.cells, evidence.audit.cells, assessments)
        if not numbers:
            return None
        [quantization] = {key.quantization for key in numbers}
        wanted = [(key.benchmark, key.tier, number) for key, number in numbers.items()]
        is_wanted = pd.MultiIndex.from_frame(prompts[["benchmark", "tier", "round"]]).isin(wanted)
        return Workload(prompts[is_wanted], [quantization])

    unscored = {(key.benchmark, key.quantization) for key in evidence.unscored}
    for quantization in quantizations:
        for benchmark, own in prompts.groupby("benchmark", sort=False):
            if (benchmark, quantization) in unscored:
                return Workload(own, [quantization])
    return None


@dataclass(frozen=True)
class DryRun:
    """What an audit would score, and what that would take."""

    plan: Plan
    estimates: list[Estimate]  # for each quantization
    preparing_seconds: float  # that this took to validate, fetch and tokenize, as the audit will

    @property
    def seconds(self) -> float:
        return self.preparing_seconds + sum(estimate.seconds for estimate in self.estimates)


def dry_run(request: AuditRequest) -> DryRun:
    """Estimates an audit, and records nothing. It refuses all that the audit would before it loads the weights."""
    started = time.monotonic()
    plan = make_plan(request, is_dry_run=True)
    plan.first_evidence().require_passed()
    with work_folder() as work:
        candidate = plan.open(work)
        plan.require_testable(candidate)
        if candidate.facts.inputs:
            plan = plan.for_inputs(candidate.facts.inputs)
        if plan.target.version:
            admit(plan, plan.target.version, candidate)
        with candidate.scorer() as scorer:
            return DryRun(plan, scorer.estimate(plan.workload), time.monotonic() - started)


def _plan(request: AuditRequest) -> Plan:
    """Plans the audit. If a benchmark's prompts are refused, --out gets the validation that says why."""
    try:
        return make_plan(request)
    except InvalidPrompts as error:
        if request.out:
            write_validations(request.out / "refused", [error.validation])
            error.private += f" The Data Docs are in {request.out / 'refused'}."
        raise


def _open_destination(plan: Plan, work: Path) -> AbstractContextManager[Destination]:
    """Chooses where the verdict goes. Only a registered version's is recorded, and not in a rehearsal."""
    out, version = plan.request.out, plan.target.version
    if out:
        set_aside(out)
    if version and plan.is_recorded:
        return open_version(plan, version, work)
    return nullcontext(FolderDestination(out))
