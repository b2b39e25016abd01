"""Counts an audit among its registered model's tries. gate/signing/tries.py has the rules."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime
from functools import cached_property

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from mfarm_gate.gate.candidate.interface import Candidate
from mfarm_gate.gate.errors import some
from mfarm_gate.gate.metrics.figures import Figures
from mfarm_gate.gate.policy.attempt import Attempt
from mfarm_gate.gate.policy.finding import is_screened
from mfarm_gate.gate.policy.judge import Decision
from mfarm_gate.gate.registry.client import ignoring_failure
from mfarm_gate.gate.registry.ledger import NotApprovable, read_tries, store_copies, store_try
from mfarm_gate.gate.signing.keys import seal
from mfarm_gate.gate.signing.statement import Identity, Statement, Version
from mfarm_gate.gate.signing.tries import Budget, Patients, Try, answers_digest
from mfarm_gate.pipelines.audit.clearance import (
    HOW_TO_OVERRULE,
    Clearance,
    ObjectionInForce,
    as_blocked,
    clear_to_audit,
)
from mfarm_gate.pipelines.audit.plan import Plan

_STOPPING = ("inconclusive", "waived")  # a waiver ends, and fewer cases could then hide its gap


@dataclass
class Retries:
    """An audit that has a key, beside its model's earlier tries. It reads those anew, as others may be under way."""

    plan: Plan
    draft: Statement  # of its approval
    key: Ed25519PrivateKey = field(repr=False)
    _answers: list[str] = field(default_factory=list)  # their digest after each round

    def clear_stops(self, clearance: Clearance) -> Clearance:
        """Raises `ObjectionInForce` if the screen has stopped this model, and these cases could hide that."""
        if not self.plan.may_approve:
            return clearance
        stops, overrule = self._budget().stops, self.plan.request.overrule
        for stop in stops:
            if self._has_cases_of(stop):
                continue
            if not overrule:
                raise ObjectionInForce(
                    f"{_describe(stop)} Fewer or other cases do not undo that. Audit it on all of those cases and "
                    f"more, with the same recorded groups; or {HOW_TO_OVERRULE.format(self.draft.version)}"
                )
            clearance = clearance.overruling(stop.run_id, _describe(stop), overrule)
        return clearance.amended(lifts=tuple(stop.run_id for stop in stops))

    def attempt(self, cells: Sequence[Figures]) -> Attempt | None:
        """Says which try the answers so far are. None if the audit shares no error budget."""
        self._answers.append(answers_digest(cells, self.plan.policy.rules))
        return self._budget().attempt(self._answers[-1]) if self._is_budgeted else None

    def added_to(self, approval: Statement, attempt: Attempt | None) -> Statement:
        """Adds the try to an approval. Raises `NotApprovable` if an audit that ran beside it stands in its way."""
        budget, answers, number = self._budget(), self._answers[-1], attempt.number if attempt else 1
        for stop in budget.stops:
            if stop.run_id not in (*approval.lifts, approval.run_id):
                raise NotApprovable(f"It meets the policy, but another audit ended during this one. {_describe(stop)}")
        if not self._is_counted:
            return approval
        if self._is_budgeted and (now := budget.attempt(answers).number) > number:
            raise NotApprovable(
                f"It was judged as try {number}, and other audits have made it try {now} since. "
                "Audit it again; what was scored is kept."
            )
        terms = {"try_number": number, "answers": tuple(self._answers), "settles": budget.settled(answers)}
        return approval.model_copy(update=terms)

    def record(self, run_id: str, decision: Decision, attempt: Attempt | None) -> None:
        """Signs and stores a try, unless it neither spends nor stops anything new. Only an inconclusive one spends."""
        findings = (*decision.findings, *decision.real_findings)
        stopping = [one for one in findings if is_screened(one) and one.status in _STOPPING]
        if decision.verdict == "approved" and not stopping:
            return
        budget, answers = self._budget(), self._answers[-1]
        stops = {
            benchmark.name: tuple(sorted({one.attribute for one in own if one.attribute} & set(benchmark.recorded)))
            for benchmark in self.plan.cases.facts
            if (own := [one for one in stopping if one.benchmark == benchmark.name])
        }
        spends = decision.verdict == "inconclusive" and self._is_counted and not budget.attempt(answers).repeats
        is_known = any(stop.stops == stops and answers in stop.answers for stop in budget.stops)
        if not spends and (not stops or is_known):
            return
        signed = Try(
            version=self.draft.version,
            run_id=run_id,
            issued=datetime.now(UTC),
            number=attempt.number if attempt else 1,
            spends=spends,
            answers=tuple(self._answers),
            samples={name: patients.sample for name, patients in self._patients.items()},
            stops=stops,
            stopped_cases={name: self._cases(name, own).for_a_stop(len(stops)) for name, own in stops.items()},
            stopped=as_blocked(self.draft.identity, stopping) if stops and self.draft.identity else Identity(),
        )
        store_try(self.draft.version.name, seal(signed.to_bytes(), self.key))
        with ignoring_failure():  # or approved weights, deleted and registered again, would pass for a new model
            store_copies(self.draft.version.name, approvals=True)

    @property
    def _is_counted(self) -> bool:
        """A trial has no chance of an approval, so it spends none. A policy that turns the budget off still counts."""
        return self.plan.governing and self.plan.policy.confidence is not None

    @property
    def _is_budgeted(self) -> bool:
        return self._is_counted and self.plan.policy.audit.budget_retries

    def _budget(self) -> Budget:
        envelopes = read_tries(self.draft.version.name)
        approvals = [statement for statement in self.plan.statements if statement.verdict == "approved"]
        tries, trusted = Try.among(envelopes, None), Try.among(envelopes, self.plan.request.keys)
        benchmarks = {benchmark.name: benchmark.digest or "" for benchmark in self.plan.cases.facts}
        draft = self.draft.model_copy(update={"benchmarks": benchmarks})
        return Budget(draft, self._patients, tries, trusted, approvals)

    def _has_cases_of(self, stop: Try) -> bool:
        """Tells whether the audit has each stopped benchmark's cases, under any name, and in the same groups."""
        recorded = {benchmark.name: set(benchmark.recorded) for benchmark in self.plan.cases.facts}
        return all(
            any(
                set(attributes) <= own and self._cases(name, attributes).includes(stop.stopped_cases[stopped])
                for name, own in recorded.items()
                if name == stopped or stopped not in recorded
            )
            for stopped, attributes in stop.stops.items()
            if stopped in stop.stopped_cases
        )

    def _cases(self, name: str, attributes: Sequence[str]) -> Patients:
        return self.plan.cases.with_groups(name, attributes, self.key)

    @cached_property
    def _patients(self) -> dict[str, Patients]:
        return self.plan.cases.patients(self.key)


def admit(plan: Plan, version: Version, candidate: Candidate) -> tuple[Clearance, Retries | None]:
    """Raises `ObjectionInForce` if a block, a revocation or a stop by the screen holds for the model."""
    clearance = clear_to_audit(plan, version, candidate)
    if plan.request.key is None:
        return clearance, None
    retries = Retries(plan, clearance.approval, plan.request.key)
    return retries.clear_stops(clearance), retries


def _describe(stop: Try) -> str:
    where = some(
        f"by {' and '.join(attributes) or 'group'} in {benchmark}" for benchmark, attributes in stop.stops.items()
    )
    return f"On {stop.issued:%Y-%m-%d}, the audit of this model as {stop.version} found a gap {where}."
