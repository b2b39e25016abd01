"""Where a verdict goes: to a folder alone, or to a registered version, where `publish.py` puts it on record."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

from mfarm_gate.gate.candidate.approved import require_still_registered
from mfarm_gate.gate.candidate.interface import Candidate
from mfarm_gate.gate.candidate.stage import CandidateFacts
from mfarm_gate.gate.metrics.figures import Figures
from mfarm_gate.gate.policy.attempt import Attempt
from mfarm_gate.gate.policy.judge import Decision
from mfarm_gate.gate.registry.client import ignoring_failure
from mfarm_gate.gate.registry.ledger import store_copies
from mfarm_gate.gate.registry.liveness import heartbeat
from mfarm_gate.gate.registry.page import show_running
from mfarm_gate.gate.registry.runs import Recorder
from mfarm_gate.gate.registry.versions import tags_of
from mfarm_gate.gate.report.files import Outcome
from mfarm_gate.gate.signing.statement import Version
from mfarm_gate.gate.workfolder import lease
from mfarm_gate.pipelines.audit.actions import Terms
from mfarm_gate.pipelines.audit.clearance import Clearance, ObjectionInForce, draft_approval, with_identities
from mfarm_gate.pipelines.audit.earlier_verdicts import EarlierVerdicts
from mfarm_gate.pipelines.audit.evidence import Evidence, failed
from mfarm_gate.pipelines.audit.plan import Plan
from mfarm_gate.pipelines.audit.publish import Publication, read_terms
from mfarm_gate.pipelines.audit.retries import Retries, admit
from mfarm_gate.pipelines.promotion.recover import recover


@dataclass(frozen=True)
class FolderDestination:
    """Writes an audit's files to --out, if that is given, and records nothing."""

    out: Path | None

    def begin(self) -> None:
        """Shows nothing: a folder has no page."""

    def admit(self, candidate: Candidate) -> None:
        """Admits any: it can lift nothing."""

    def attempt(self, cells: Sequence[Figures]) -> None:
        """Is no try: it has no chance of an approval."""

    def confirm(self, candidate: CandidateFacts, decision: Decision) -> None:
        """Checks nothing: no approval is recorded."""

    def publish(self, evidence: Evidence, decision: Decision) -> Outcome:
        if self.out is None:
            return evidence.conclude(decision)
        try:
            outcome = evidence.conclude(decision).with_predictions(evidence.predictions)
            outcome.write(self.out)
        except (Exception, KeyboardInterrupt) as error:
            return evidence.conclude(failed(error, after=decision))
        return outcome


@contextmanager
def open_version(plan: Plan, version: Version, work: Path) -> Iterator["VersionDestination"]:
    """Clears up after killed audits, and starts this one's run."""
    config = plan.request.config
    recover(lambda name: name == version.name or config.governs(name), config, plan.request.keys)
    with ignoring_failure():  # an earlier release kept no copies, and a killed audit may not have
        store_copies(version.name, plan.policy.needs_past_approvals)
        for model in plan.policy.models_compared_with - {version.name}:
            store_copies(model, approvals=True)
    terms = read_terms(plan, version)
    recorder = Recorder.start(version, lease(work), plan.policy.digest if plan.governing else "")
    with heartbeat(recorder.run_id):
        yield VersionDestination(plan, recorder, work, terms)


class VersionDestination:
    """A registered version under audit, and the audit's run. An audit calls the methods in their order here."""

    def __init__(self, plan: Plan, recorder: Recorder, work: Path, terms: Terms) -> None:
        self._plan, self._recorder, self._work, self._terms = plan, recorder, work, terms
        self._version = recorder.version
        self._clearance = Clearance(draft_approval(plan, self._version))
        self._refusal: ObjectionInForce | None = None
        self._earlier_tags: dict[str, str] = {}
        self._retries: Retries | None = None

    def begin(self) -> None:
        """Shows that an audit is under way."""
        plan, version, run_id = self._plan, self._version, self._recorder.run_id
        self._earlier_tags = tags_of(version)
        if self._terms.can_approve or not EarlierVerdicts(plan, version, self._terms).keep_the_page(run_id):
            show_running(version, run_id, plan.policy.title)
        if self._terms.can_approve:  # before the candidate's own files fill the disk
            self._plan = replace(plan, statements=with_identities(plan.statements, version.name, plan.request))

    def admit(self, candidate: Candidate) -> None:
        """Raises `ObjectionInForce` if an earlier block or revocation holds for the model."""
        try:
            self._clearance, self._retries = admit(self._plan, self._version, candidate)
        except ObjectionInForce as refusal:
            self._refusal = refusal
            raise

    def attempt(self, cells: Sequence[Figures]) -> Attempt | None:
        """Says which of its model's tries the figures so far are."""
        return self._retries.attempt(cells) if self._retries else None

    def confirm(self, candidate: CandidateFacts, decision: Decision) -> None:
        """Raises if something that an approval rests on has changed since the audit began."""
        if decision.verdict == "approved":
            require_still_registered(self._version, candidate, self._plan.request.config)
            self._plan.require_approvable(self._clearance.approval)  # last, since fetching the files takes long

    def publish(self, evidence: Evidence, decision: Decision) -> Outcome:
        """Records the verdict, and returns the audit as it then stands. A failure is told in that."""
        notes = (*self._clearance.notes, *evidence.audit.notes)
        publication = Publication(
            plan=self._plan,
            recorder=self._recorder,
            folder=self._work / "record",
            terms=self._terms,
            draft=self._clearance.approval,
            refusal=self._refusal,
            earlier_tags=self._earlier_tags,
            evidence=evidence.recording(run_id=self._recorder.run_id, notes=notes),
            retries=self._retries,
        )
        return publication.publish(self._clearance.applied_to(decision))


Destination = FolderDestination | VersionDestination
