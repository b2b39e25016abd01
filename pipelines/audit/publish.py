"""Where a verdict goes: to a folder alone, or to a registered version, where it is stored, signed and shown.

The stages are: evidence stored, signed, alias settled, shown, copied to --out. MLflow has no transactions, so the
signature is the point of no return. A failure before it makes the audit an `error`. After it, the verdict and the exit
code stand, and the operator is told what is missing:

- If MLflow is down, or the audit is stopped or killed, the run stays open. `pipelines/promotion/recover.py` later shows
  the verdict, and moves the alias of a model that gate.yaml governs.
- If MLflow is up but refuses the alias, the audit goes on to show its verdict. Nothing tries that alias again, so the
  operator is told to run `promote`.
"""

import re
import textwrap
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from pathlib import Path
from typing import Literal, Protocol

from mfarm_gate.gate.candidate.stage import Candidate, require_unchanged
from mfarm_gate.gate.candidate.target import fetch_again, fetch_settings_again
from mfarm_gate.gate.candidate.weights import StagedModel
from mfarm_gate.gate.errors import GateError, Unreachable, describe
from mfarm_gate.gate.explain.diagnosis import headline
from mfarm_gate.gate.policy.judge import Decision
from mfarm_gate.gate.record import Audit
from mfarm_gate.gate.registry.client import unless_refused
from mfarm_gate.gate.registry.guard import passes_without_holder
from mfarm_gate.gate.registry.ledger import Disputed, Ledger, SignedTag, keep
from mfarm_gate.gate.registry.liveness import beating
from mfarm_gate.gate.registry.page import VERDICT_TAGS, show_running, show_verdict
from mfarm_gate.gate.registry.runs import Recorder, other_links, report_link
from mfarm_gate.gate.registry.versions import tag_version, tags_of
from mfarm_gate.gate.report.files import Record
from mfarm_gate.gate.report.markdown import to_markdown
from mfarm_gate.gate.signing.statement import EndpointApproval, Identity, Statement, Version
from mfarm_gate.gate.workfolder import lease
from mfarm_gate.pipelines.audit.clearance import Clearance, Refused, as_blocked, clear, draft_approval, lasting_failures
from mfarm_gate.pipelines.audit.earlier_objections import with_identities
from mfarm_gate.pipelines.audit.evidence import Evidence, failed
from mfarm_gate.pipelines.audit.request import PlannedAudit
from mfarm_gate.pipelines.audit.terms import Terms
from mfarm_gate.pipelines.promotion.aliases import held_aliases, promote_advice, settle_aliases
from mfarm_gate.pipelines.promotion.approvals import show_on_twins
from mfarm_gate.pipelines.promotion.recover import recover

Stage = Literal["stored", "signed", "alias settled", "shown", "copied"]
_LOST_BLOCK = "It falls short of the policy, but that may not be on record. An earlier approval may still hold."
_UNSURE = "The signed verdict may have been stored; `mfarm-gate verify` will tell."
_STOPPED = "The audit was stopped before it finished."  # its verdict stands, so it need not run again
_LEFT = "{}, so the version's page keeps the verdict that counts."
_LATER = "If its tag still says 'running', the next audit or the watcher clears that."


@dataclass(frozen=True)
class Receipt:
    """How far the publishing of a verdict got."""

    record: Record  # with the verdict that stands
    stages: tuple[Stage, ...] = ()  # those that were completed
    actions: tuple[str, ...] = ()  # what the operator is told of them
    superseded: bool = False  # MLflow holds an earlier record of this audit, whose verdict does not stand

    @property
    def decision(self) -> Decision:
        return self.record.audit.decision

    def after(self, stage: Stage, *actions: str) -> "Receipt":
        return replace(self, stages=(*self.stages, stage)).saying(*actions)

    def saying(self, *actions: str) -> "Receipt":
        return replace(self, actions=(*self.actions, *actions))

    def as_audit(self) -> Audit:
        signed = "signed" in self.stages and not self.superseded
        return replace(self.record.audit, signed=signed, actions=list(self.actions))


class Destination(Protocol):
    def begin(self) -> None:
        """Shows that an audit is under way."""

    def admit(self, model: StagedModel) -> None:
        """Raises `Refused` if an earlier block or revocation holds for the model."""

    def confirm(self, candidate: Candidate, decision: Decision) -> None:
        """Raises if something that an approval rests on has changed since the audit began."""

    def publish(self, evidence: Evidence, decision: Decision) -> Receipt:
        """Records the verdict. A failure is told in the receipt."""


@dataclass(frozen=True)
class FolderDestination:
    """Writes an audit's files to --out, if that is given, and records nothing."""

    out: Path | None

    def begin(self) -> None:
        """Shows nothing: a folder has no page."""

    def admit(self, model: StagedModel) -> None:
        """Admits any: it can lift nothing."""

    def confirm(self, candidate: Candidate, decision: Decision) -> None:
        """Checks nothing: no approval is recorded."""

    def publish(self, evidence: Evidence, decision: Decision) -> Receipt:
        if self.out is None:
            return Receipt(Record.of(evidence.as_audit(decision), None))
        try:
            record = Record.of(evidence.as_audit(decision), evidence.predictions)
            record.write(self.out)
        except (Exception, KeyboardInterrupt) as error:
            return Receipt(Record.of(evidence.as_audit(failed(error, after=decision)), None))
        return Receipt(record).after("copied")


@contextmanager
def open_version(planned: PlannedAudit, version: Version, work: Path) -> Iterator["VersionDestination"]:
    """Clears up after killed audits, and starts this one's run."""
    config = planned.request.config
    recover(lambda name: name == version.name or config.governs(name), config, planned.request.keys)
    with unless_refused():  # an earlier release kept no copies, and a killed audit may not have
        keep(version.name, passes_without_holder(planned.plan.policy))
    plan = planned.plan
    recorder = Recorder.start(version, lease(work), plan.policy.digest if plan.governing else "")
    with beating(recorder.run_id):
        yield VersionDestination(planned, recorder, work)


class VersionDestination:
    def __init__(self, planned: PlannedAudit, recorder: Recorder, work: Path) -> None:
        self._planned, self._recorder, self._work = planned, recorder, work
        self._request, self._version = planned.request, recorder.version
        self._terms = Terms(planned, recorder.version)
        self._uploads_predictions = self._request.config.settings.upload_predictions
        self._clearance = Clearance(draft_approval(planned, self._version))
        self._refusal: Refused | None = None
        self._earlier_tags: dict[str, str] = {}

    def begin(self) -> None:
        self._earlier_tags = tags_of(self._version)
        if not self._terms.leaves_page(self._recorder.run_id):
            self._show_running()
        if self._request.can_sign and not self._terms.is_trial:  # before the candidate's own files fill the disk
            known = with_identities(self._planned.known, self._version.name, self._request)
            self._planned = replace(self._planned, known=known)

    def _show_running(self) -> None:
        show_running(self._version, self._recorder.run_id, self._planned.plan.policy.title)

    def admit(self, model: StagedModel) -> None:
        try:
            self._clearance = clear(self._planned, self._version, model)
        except Refused as refusal:
            self._refusal = refusal
            raise

    def confirm(self, candidate: Candidate, decision: Decision) -> None:
        """Checks that the version's files, its policy and its ledger are still those that an approval rests on."""
        if decision.verdict == "approved":
            if candidate.endpoint:
                present = fetch_settings_again(self._version)
            else:
                present = fetch_again(self._version, self._request.config)
            require_unchanged(candidate, present.files, present.unscored)
            self._planned.require_approvable(self._clearance.approval)

    def publish(self, evidence: Evidence, decision: Decision) -> Receipt:
        evidence = replace(evidence, run_id=self._recorder.run_id, notes=(*self._clearance.notes, *evidence.notes))
        receipt = self._store_and_sign(evidence, self._clearance.applied_to(decision))
        if receipt.decision.failure is Unreachable:  # each further call would wait for the server too
            receipt = receipt.saying(f"What was scored is kept. {_LATER}")
        else:
            receipt = self._settle_and_show(evidence, receipt)
        return self._copy(receipt)

    def _store_and_sign(self, evidence: Evidence, decision: Decision) -> Receipt:
        """Puts the verdict on record. Any failure here makes the audit an `error`."""
        if decision.failure is Unreachable:  # MLflow went down in an earlier step, so nothing can be stored
            return Receipt(self._record(evidence, decision))
        try:
            receipt = self._store(evidence, decision)
            signature = self._sign(receipt.record)
        except (Exception, KeyboardInterrupt) as error:
            return self._store_failure(_unrecorded(evidence, decision), failed(error, after=decision))
        if signature is None:
            return receipt
        try:
            if self._terms.is_trial and self._terms.withdraws(decision):
                with unless_refused():  # so that `recover` shows this block, should the audit be killed
                    self._show_running()
            Ledger.append(signature)
        except (Exception, KeyboardInterrupt) as error:
            # Perhaps only the reply was lost, so the files that the signature names must stay as they are.
            failure = replace(failed(error), reason=f"{describe(error)} {_UNSURE}")
            return Receipt(self._record(_unrecorded(evidence, decision), failure), receipt.stages, superseded=True)
        return receipt.after("signed")

    def _settle_and_show(self, evidence: Evidence, receipt: Receipt) -> Receipt:
        """Moves the alias and writes the version's page. A failure here leaves the verdict as it is."""
        try:
            receipt = self._spread(receipt)
            if disputed := self._disputed(evidence, receipt):
                receipt = disputed
            if self._terms.settles_aliases(receipt.decision):
                actions = settle_aliases(self._version, receipt.decision.verdict, evidence.policy)
                receipt = receipt.after("alias settled", *actions)
            receipt = self._show(receipt)
            # A revocation may have come while the page was written, and the page must not hide it.
            if disputed := self._disputed(evidence, receipt):
                receipt = disputed
                receipt = self._show(receipt)
                receipt = receipt.saying(*held_aliases(self._version, evidence.policy))
        except (Exception, KeyboardInterrupt) as error:
            cause = _STOPPED if isinstance(error, KeyboardInterrupt) else describe(error)
            receipt = receipt.saying(f"The version's page may not show this verdict. {cause} {_LATER}")
            return receipt.saying(*self._unmoved_alias(receipt))
        return receipt

    def _spread(self, receipt: Receipt) -> Receipt:
        """Copies a verdict that must outlive its version, and shows a block on the versions that it also ends."""
        is_compared = passes_without_holder(self._planned.plan.policy)  # later versions, with this one
        is_block = receipt.decision.verdict == "blocked"
        if "signed" not in receipt.stages or not (is_block or is_compared or self._clearance.approval.overruled):
            return receipt
        try:
            keep(self._version.name, is_compared)
            twins = show_on_twins(self._version, self._request.config.trusted_keys()) if is_block else []
        except Unreachable:
            raise
        except GateError as error:
            return receipt.saying(f"Do not delete this version before the model's next audit. {error}")
        return receipt.saying(*(f"{twin} is the same model, so its approval has ended too." for twin in twins))

    def _unmoved_alias(self, receipt: Receipt) -> list[str]:
        """Tells of an alias that the approval should have moved, if publishing ended before that."""
        alias = self._planned.plan.policy.promotion.on_approval
        is_due = receipt.decision.verdict == "approved" and self._terms.settles_aliases(receipt.decision)
        if alias and is_due and "alias settled" not in receipt.stages:
            return [f"The alias '{alias}' may not have moved. {promote_advice(self._version, alias)}"]
        return []

    def _copy(self, receipt: Receipt) -> Receipt:
        """Copies the record to --out. That comes last, so that it never claims a verdict that the registry lacks."""
        out = self._request.out
        if out is None:
            return receipt
        if receipt.superseded:
            return receipt.saying(f"{out} has the predictions, but no report: the run's report is not the last word.")
        try:
            receipt.record.write(out)
        except (Exception, KeyboardInterrupt) as error:
            return receipt.saying(f"The verdict is not in {out}. {describe(error)}")
        return receipt.after("copied")

    def _store(self, evidence: Evidence, decision: Decision) -> Receipt:
        """Uploads the record, with notes on what it means for this version."""
        withdrawal = self._terms.withdrawal_notes(decision)
        first_notes = withdrawal or self._terms.standing_notes(decision)
        first_notes = first_notes or self._terms.revocation_notes(decision, self._clearance.approval)
        why_ignored = self._terms.signature_notes(decision)
        notes = (*first_notes, *evidence.notes, *why_ignored)
        record = self._record(replace(evidence, notes=notes, is_ignored=bool(why_ignored)), decision)
        try:
            if self._request.out:  # first, so that a registry that is down costs no scoring
                record.write_predictions(self._request.out)
            self._upload(record)
        except Exception as error:
            if not (withdrawal or self._terms.withdraws(decision)) or isinstance(error, Unreachable):
                raise
            # This block is signed all the same, or an owner could escape it by making the upload fail.
            return Receipt(record).saying(f"The block holds, but its report is not in MLflow. {describe(error)}")
        return Receipt(record).after("stored")

    def _store_failure(self, evidence: Evidence, failure: Decision) -> Receipt:
        """Tries to put the record of a failure in place of whatever was uploaded."""
        receipt = Receipt(self._record(evidence, failure))
        if failure.failure is Unreachable:
            return receipt
        try:
            with unless_refused(), suppress(OSError):
                self._upload(receipt.record)
                return receipt.after("stored")
        except Unreachable as error:
            return Receipt(self._record(evidence, failed(error, after=failure)))
        return receipt

    def _sign(self, record: Record) -> SignedTag | None:
        """Signs the record's very bytes, if there is a key and the verdict counts."""
        audit, key = record.audit, self._request.key
        if key is None or not self._terms.counts(audit.decision):
            return None
        approved, draft = audit.decision.verdict == "approved", self._clearance.approval
        identity, failures = draft.identity or Identity(), lasting_failures(audit.decision.findings, audit.cells)
        statement = Statement(
            verdict="approved" if approved else "blocked",
            version=self._version,
            issued=audit.started if approved else datetime.now(UTC),
            reason=textwrap.shorten(audit.reason, 500, placeholder=" …"),
            policy_name=audit.policy.name,
            policy_title=audit.policy.title,
            policy_digest=audit.policy.digest,
            files=audit.candidate.files if audit.candidate else {},
            unscored_files=audit.candidate.unscored if audit.candidate else {},
            benchmarks={benchmark.name: benchmark.digest or "" for benchmark in audit.benchmarks},
            as_measured=audit.policy.confidence is None,
            systems={benchmark.spec.name: benchmark.spec.system for benchmark in self._planned.plan.benchmarks},
            benchmark_folders=self._planned.plan.folders,
            run_id=self._recorder.run_id,
            audit_digest=record.digest,
            expires=audit.decision.expires,
            waivers=audit.decision.waivers if approved else (),
            suites={found.name: found.digest for found in audit.validations if found.digest and found.success},
            identity=identity if approved else as_blocked(identity, failures),
            follows=draft.follows if approved else (),
            overruled=draft.overruled if approved else (),
            overrule=draft.overrule,
            too_few_cases=not approved and not failures,
            governing=self._terms.has_governing_policy,
            endpoint=audit.candidate.endpoint if audit.candidate else None,
        )
        if approved and statement.endpoint:
            statement = EndpointApproval.model_validate(dict(statement) | {"files": {}})
        return Ledger.read(self._version, self._request.keys).sign(statement, key)

    def _disputed(self, evidence: Evidence, receipt: Receipt) -> Receipt | None:
        """Returns an `error` in place of an approval that a block, a revocation or a new policy has since ended."""
        if receipt.decision.verdict != "approved":
            return None
        try:
            self._planned.require_approvable(self._clearance.approval)
        except Disputed as error:
            return replace(receipt, record=self._record(evidence, Decision("error", str(error))), superseded=True)
        return None

    def _show(self, receipt: Receipt) -> Receipt:
        audit, run = receipt.record.audit, (self._recorder.experiment, self._recorder.run_id)
        if self._refusal:
            self._recorder.end_refused(audit)
            self._show_refusal(self._refusal)
            return receipt.after("shown")
        is_binding = "signed" in receipt.stages and self._terms.withdraws(receipt.decision)
        if not is_binding and self._terms.leaves_page(self._recorder.run_id):
            self._recorder._end(audit)
            why = "No trusted key signs this audit"
            if self._terms.is_trial:
                why = "This audit is a trial, on other terms than those of gate.yaml"
            return receipt.after("shown", _LEFT.format(why))
        first_words = headline(audit)
        if self._terms.is_trial and not is_binding:
            first_words = f"Trial, {audit.decision.verdict}."
        more = " · ".join(f"[{name}]({link})" for name, link in other_links(*run, self._version.name).items())
        self._recorder.finish(
            audit, lambda room: to_markdown(audit, room, report_link(*run), _more=more), _headline=first_words
        )
        return receipt.after("shown")

    def _show_refusal(self, refusal: Refused) -> None:
        """Puts back a page that showed the version's own block or revocation. Any other says why it was refused."""
        objection = refusal.objection
        if objection.version == self._version and self._earlier_tags.get("gate_verdict") == objection.verdict:
            tag_version(self._version, {name: self._earlier_tags.get(name) for name in reversed(VERDICT_TAGS)})
        else:
            show_verdict(self._version, objection.verdict, str(refusal), {"gate_run_id": self._recorder.run_id})

    def _record(self, evidence: Evidence, decision: Decision) -> Record:
        audit = evidence.as_audit(decision)
        if not self._uploads_predictions:  # then nothing about a single case may reach MLflow
            reason = re.sub(r"case-[0-9a-f]{12}", "(withheld)", decision.reason)
            audit = replace(audit, decision=replace(decision, reason=reason))
        return Record.of(audit, evidence.predictions, names_predictions=self._uploads_predictions)

    def _upload(self, record: Record) -> None:
        if not self._uploads_predictions:
            record = record.without_predictions()
        record.write(self._work / "record")
        self._recorder.log_evidence(record.audit, self._work / "record")


def _unrecorded(evidence: Evidence, decision: Decision) -> Evidence:
    """Warns, if the decision that could not be recorded was a block."""
    if decision.verdict == "blocked":
        return replace(evidence, notes=(_LOST_BLOCK, *evidence.notes))
    return evidence
