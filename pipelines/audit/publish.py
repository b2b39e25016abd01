"""Puts a verdict on a registered version's record, in seven steps. The table in `actions.py` says which apply.

MLflow has no transactions, so storing the signature, in step 2, is the point of no return. If that very write fails,
the verdict is `error`, and `verify` tells whether the signature was stored.

- A failure before it makes the verdict `error`. Nothing is signed, and no alias moves.
- A failure after it leaves the verdict and the exit code as they are, and the operator is told what is missing. If
  MLflow is down, or the audit is stopped or killed, the run stays open: `recover` later shows the verdict, and
  moves the alias of a model that gate.yaml governs. If MLflow is up but refuses the alias, the audit goes on to
  show its verdict. Nothing tries that alias again, so the operator is told to run `promote`.
"""

import re
import textwrap
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from pathlib import Path

from mfarm_gate.gate.benchmark.encryption import encrypt
from mfarm_gate.gate.errors import GateError, Unreachable, describe
from mfarm_gate.gate.explain.diagnosis import headline
from mfarm_gate.gate.monitor.looks import terms_to_sign
from mfarm_gate.gate.policy.judge import Decision
from mfarm_gate.gate.registry.client import ignoring_failure
from mfarm_gate.gate.registry.ledger import Ledger, NotApprovable, SignedTag, store_copies
from mfarm_gate.gate.registry.page import SIGN_OFF_TAG, VERDICT_TAGS, show_running, show_verdict
from mfarm_gate.gate.registry.runs import Recorder, other_links, report_link
from mfarm_gate.gate.registry.versions import tag_version
from mfarm_gate.gate.report.files import Outcome
from mfarm_gate.gate.report.markdown import to_markdown
from mfarm_gate.gate.signing.statement import Identity, Statement, Version
from mfarm_gate.gate.terms import ENCRYPTED_PREDICTIONS, VERDICTS, Verdict
from mfarm_gate.pipelines.audit.actions import Actions, Key, Terms, actions_for
from mfarm_gate.pipelines.audit.clearance import ObjectionInForce, as_blocked, lasting_failures
from mfarm_gate.pipelines.audit.earlier_verdicts import EarlierVerdicts
from mfarm_gate.pipelines.audit.evidence import Evidence, failed
from mfarm_gate.pipelines.audit.plan import Plan
from mfarm_gate.pipelines.audit.retries import Retries
from mfarm_gate.pipelines.promotion.approvals import (
    held_aliases,
    promote_advice,
    settle_aliases,
    show_on_same_model,
    show_reviewers,
)

_LOST_BLOCK = "It falls short of the policy, but that may not be on record. An earlier approval may still hold."
_UNSURE = "The signed verdict may have been stored; `mfarm-gate verify` will tell."
_STOPPED = "The audit was stopped before it finished."  # its verdict stands, so it need not run again
_LATER = "If its tag still says 'running', the next audit or the watcher clears that."


def read_terms(plan: Plan, version: Version) -> Terms:
    """Compares an audit with the keys and the policy that gate.yaml names, as their files read now."""
    request = plan.request
    key: Key = "trusted" if request.can_sign else "untrusted" if request.key else "missing"
    governance = request.config.governance(version.name)
    if governance is None:
        return Terms(key, not plan.governing, "ungoverned")
    return Terms(key, not plan.governing, "governing" if governance.policy.digest == plan.policy.digest else "other")


@dataclass
class Publication:
    """The publishing of one verdict."""

    plan: Plan
    recorder: Recorder
    folder: Path  # from which the record is uploaded
    terms: Terms
    draft: Statement  # of the approval, from before the scoring
    refusal: ObjectionInForce | None  # if an earlier block or revocation forbade the audit
    earlier_tags: Mapping[str, str]  # the version's, as the audit began
    evidence: Evidence
    retries: Retries | None  # None without a key

    _outcome: Outcome = field(init=False)  # with the verdict that stands
    _is_signed: bool = False
    _is_superseded: bool = False  # MLflow holds an earlier record of this audit, whose verdict does not stand
    _messages: list[str] = field(default_factory=list)  # for the operator

    def publish(self, decision: Decision) -> Outcome:
        """Returns the audit with the verdict that stands. Once MLflow is down, it is asked nothing more."""
        if decision.failure is Unreachable:
            self._outcome = self._conclude(self.evidence, decision)
        else:
            self._store_and_sign(decision)
        if self._outcome.failure is Unreachable:
            self._messages.append(f"What was scored is kept. {_LATER}")
        else:
            self._settle_and_show()
        # 7. Copy the record to --out. That comes last, so that it never claims a verdict that the registry lacks.
        if out := self.plan.request.out:
            self._copy(out)
        return replace(self._outcome, signed=self._is_signed and not self._is_superseded, actions=tuple(self._messages))

    def _store_and_sign(self, decision: Decision) -> None:
        """Puts the verdict on record. Any failure here makes it `error`."""
        try:
            if VERDICTS[decision.verdict].is_signed:  # a key or the policy may have changed during the scoring
                now = read_terms(self.plan, self._version)
                # Earlier verdicts were weighed for the key as it was, so it can lose trust here, but not gain it.
                self.terms = replace(now, key=self.terms.key) if now.key == "trusted" else now
            # 1. Store the record in the run. A try is signed first, so that nobody learns of one that did not count.
            if self.retries and decision.verdict in ("inconclusive", "approved") and self.terms.policy != "other":
                self.retries.record(self.recorder.run_id, decision, self.evidence.context.attempt)
            self._store(decision)
            if not self._actions.sign:
                return
            # 2. Sign its very bytes. An approval is refused if a block or a revocation has come meanwhile.
            signature = self._sign()
        except (Exception, KeyboardInterrupt) as error:
            self._store_failure(decision, error)
            return
        try:
            if self._actions.binds and self.terms.is_trial:
                with ignoring_failure():  # so that `recover` shows this block, should the audit be killed
                    show_running(self._version, self.recorder.run_id, self.plan.policy.title)
            Ledger.append(signature)
        except (Exception, KeyboardInterrupt) as error:
            # Perhaps only the reply was lost, so the files that the signature names must stay as they are.
            failure = replace(failed(error), reason=f"{describe(error)} {_UNSURE}")
            self._supersede(_with_lost_block(self.evidence, decision), failure)
            self._messages.clear()  # one may say that the block holds
        else:
            self._is_signed = True

    def _settle_and_show(self) -> None:
        """Moves the alias and writes the version's page. A failure here leaves the verdict as it is."""
        policy, is_alias_settled = self.plan.policy, False
        try:
            # 3. Keep copies of a verdict that must outlive its version.
            if self._is_signed:
                self._store_copies()
            # 4. Move the alias, unless something has just ended the approval.
            self._withdraw_if_ended()
            if self._actions.alias and not self._needs_sign_off:
                self._messages += settle_aliases(self._version, self._verdict, policy)
            is_alias_settled = True
            # 5. End the run, and show the verdict on the version's page.
            self._show()
            self._show_reviewers()
            # 6. Look once more. A revocation may have come while the page was written, and the page must not hide it.
            if self._withdraw_if_ended():
                self._show()
                self._messages += held_aliases(self._version, policy)
        except (Exception, KeyboardInterrupt) as error:
            cause = _STOPPED if isinstance(error, KeyboardInterrupt) else describe(error)
            self._messages.append(f"The version's page may not show this verdict. {cause} {_LATER}")
            alias = policy.promotion.on_approval
            if alias and self._actions.alias == "move" and not (is_alias_settled or self._needs_sign_off):
                self._messages.append(f"The alias '{alias}' may not have moved. {promote_advice(self._version, alias)}")

    @property
    def _version(self) -> Version:
        return self.recorder.version

    @property
    def _verdict(self) -> Verdict:
        return self._outcome.audit.verdict

    @property
    def _actions(self) -> Actions:
        """The actions for the verdict that stands now."""
        return actions_for(self._verdict, self.terms)

    @property
    def _needs_sign_off(self) -> bool:
        """Says whether it is an approval that counts only once it is signed off. The last sign-off moves the alias."""
        return self._actions.alias == "move" and bool(self.plan.policy.promotion.sign_off)

    def _earlier_verdicts(self) -> EarlierVerdicts:
        """Starts a new reading of the ledger."""
        return EarlierVerdicts(self.plan, self._version, self.terms)

    def _store(self, decision: Decision) -> None:
        """Uploads the record, with notes on what it means for this version."""
        actions = actions_for(decision.verdict, self.terms)
        earlier = self._earlier_verdicts()
        withdrawal = earlier.withdrawal_notes(decision.verdict)
        first_notes = withdrawal or earlier.standing_notes(decision.verdict, self.draft)
        notes = (*first_notes, *self.evidence.audit.notes, *filter(None, [actions.why_ignored]))
        evidence = replace(self.evidence.recording(notes=notes), is_ignored=bool(actions.why_ignored))
        self._outcome = self._conclude(evidence, decision)
        try:
            if out := self.plan.request.out:  # first, so that a registry that is down costs no scoring
                self._outcome.write_predictions(out)
            self._upload()
        except Exception as error:
            if isinstance(error, Unreachable) or not (actions.binds or withdrawal):
                raise
            # This block is signed all the same, or an owner could escape it by making the upload fail.
            self._messages.append(f"The block holds, but its report is not in MLflow. {describe(error)}")

    def _store_failure(self, decision: Decision, error: BaseException) -> None:
        """Makes the verdict `error`, and tries to put that record in place of whatever was uploaded."""
        evidence, failure = _with_lost_block(self.evidence, decision), failed(error, after=decision)
        self._outcome = self._conclude(evidence, failure)
        self._messages.clear()  # one may say that the block holds
        if failure.failure is Unreachable:
            return
        try:
            with ignoring_failure(), suppress(OSError):
                self._upload()
        except Unreachable as outage:
            self._outcome = self._conclude(evidence, failed(outage, after=failure))

    def _upload(self) -> None:
        outcome, benchmarks = self._outcome, self.plan.benchmarks
        has_real_groups = any(one.spec.provenance.recorded or one.spec.groups.observed for one in benchmarks)
        shows_cases = self._uploads_predictions and not has_real_groups
        (outcome if shows_cases else outcome.without_predictions()).write(self.folder)
        if not shows_cases and outcome.parquet and (digest := outcome.audit.predictions_digest):
            encrypted = encrypt(outcome.parquet, digest, [benchmark.key for benchmark in benchmarks])
            (self.folder / ENCRYPTED_PREDICTIONS).write_bytes(encrypted)
        self.recorder.log_evidence(outcome.audit, self.folder)

    def _conclude(self, evidence: Evidence, decision: Decision) -> Outcome:
        outcome = evidence.conclude(decision)
        if not self._uploads_predictions:  # then nothing about a single case may reach MLflow
            reason = re.sub(r"case-[0-9a-f]{12}", "(withheld)", outcome.audit.reason)
            outcome = replace(outcome, audit=replace(outcome.audit, reason=reason))
        return outcome.with_predictions(evidence.predictions, on_record=self._uploads_predictions)

    @property
    def _uploads_predictions(self) -> bool:
        # With features, BASE is the patient as recorded, so the variant with the same answer would tell their groups.
        has_features = any(benchmark.spec.features for benchmark in self.plan.benchmarks)
        return self.plan.request.config.settings.upload_predictions and not has_features

    def _sign(self) -> SignedTag:
        """Makes the ledger's next entry, without storing it."""
        request = self.plan.request
        assert request.key is not None  # the table signs nothing without one
        return Ledger.read(self._version, request.keys).sign(self._statement(), request.key)

    def _statement(self) -> Statement:
        audit, plan, draft = self._outcome.audit, self.plan, self.draft
        approved, identity = audit.verdict == "approved", draft.identity or Identity()
        failures = lasting_failures(audit.all_findings, audit.cells)
        statement = Statement(
            verdict="approved" if approved else "blocked",
            version=self._version,
            issued=self.plan.started if approved else datetime.now(UTC),
            reason=textwrap.shorten(audit.reason, 500, placeholder=" …"),
            policy_name=audit.policy.name,
            policy_title=audit.policy.title,
            policy_digest=audit.policy.digest,
            files=audit.candidate.files if audit.candidate else {},
            unscored_files=audit.candidate.unscored if audit.candidate else {},
            benchmarks={benchmark.name: benchmark.digest or "" for benchmark in audit.benchmarks},
            as_measured=plan.policy.confidence is None,
            systems=plan.systems,
            levels={benchmark.name: benchmark.levels for benchmark in audit.benchmarks if benchmark.levels},
            benchmark_folders=plan.folders,
            run_id=self.recorder.run_id,
            audit_digest=audit.digest,
            expires=audit.expires,
            waivers=audit.waivers if approved else (),
            suites={found.suite: found.digest for found in audit.validation if found.digest and found.success},
            identity=identity if approved else as_blocked(identity, failures),
            follows=draft.follows if approved else (),
            overruled=draft.overruled if approved else (),
            overrule=draft.overrule,
            lifts=draft.lifts if approved else (),
            too_few_cases=not approved and not failures,
            governing=self.terms.policy == "governing",
            endpoint=audit.candidate.endpoint if audit.candidate else None,
            real_groups=audit.tested_real_groups,
            in_service=terms_to_sign(audit, plan.policy.rules) if approved else (),
            table=audit.candidate.table if audit.candidate else None,
        )
        if approved and self.retries:
            statement = self.retries.added_to(statement, audit.attempt)
        return statement.with_predicate_type()

    def _store_copies(self) -> None:
        """Copies a verdict that later audits need, and shows a block on the other versions that it ends."""
        is_compared = self.plan.policy.needs_past_approvals  # later versions, with this one
        is_block = self._verdict == "blocked"
        if not (is_block or is_compared or self.draft.overruled):
            return
        try:
            store_copies(self._version.name, is_compared)
            others = show_on_same_model(self._version, self.plan.request.config.trusted_keys()) if is_block else []
        except Unreachable:
            raise
        except GateError as error:
            self._messages.append(f"Do not delete this version before the model's next audit. {error}")
        else:
            self._messages += [f"{other} is the same model, so its approval has ended too." for other in others]

    def _withdraw_if_ended(self) -> bool:
        """Makes an approval `error` if a block, a revocation or a new policy has ended it. Says whether it did."""
        if self._verdict != "approved":
            return False
        try:
            self.plan.require_approvable(self.draft)
        except NotApprovable as error:
            self._supersede(self.evidence, Decision("error", str(error)))
            return True
        return False

    def _supersede(self, evidence: Evidence, failure: Decision) -> None:
        self._outcome, self._is_superseded = self._conclude(evidence, failure), True

    def _show(self) -> None:
        audit, recorder = self._outcome.audit, self.recorder
        if self.refusal:
            recorder.end_refused(audit)
            self._show_refusal(self.refusal)
        elif self._actions.takes_page or not self._earlier_verdicts().keep_the_page(recorder.run_id):
            is_trial = self.terms.is_trial and not self._actions.binds
            first_line = f"Trial, {audit.verdict}." if is_trial else headline(audit)
            summary = self._outcome.summary
            run = (recorder.experiment, recorder.run_id)
            more = " · ".join(f"[{name}]({link})" for name, link in other_links(*run, self._version.name).items())
            recorder.finish(audit, lambda room: to_markdown(summary, room, report_link(*run), more), first_line)
        else:
            recorder.end(audit)
            why = "No trusted key signs this audit"
            if self.terms.is_trial:
                why = "This audit is a trial, on other terms than those of gate.yaml"
            self._messages.append(f"{why}, so the version's page keeps the verdict that counts.")

    def _show_reviewers(self) -> None:
        """Says whose sign-off a new approval waits for, in place of who signed an earlier one."""
        request = self.plan.request
        if self._needs_sign_off:
            standing = show_reviewers(self._version, request.config.under(self.plan.policy), request.keys)
            self._messages.append(standing.reason)
        elif self._actions.alias == "move" and SIGN_OFF_TAG in self.earlier_tags:
            tag_version(self._version, {SIGN_OFF_TAG: None})

    def _show_refusal(self, refusal: ObjectionInForce) -> None:
        """Puts back a page that showed the version's own block or revocation. Any other says why it was refused."""
        objection = refusal.objection
        verdict = objection.verdict if objection else "inconclusive"
        if objection and objection.version == self._version and self.earlier_tags.get("gate_verdict") == verdict:
            tag_version(self._version, {name: self.earlier_tags.get(name) for name in reversed(VERDICT_TAGS)})
        else:
            show_verdict(self._version, verdict, str(refusal), {"gate_run_id": self.recorder.run_id})

    def _copy(self, out: Path) -> None:
        if self._is_superseded:
            self._messages.append(f"{out} has the predictions, but no report: the run's report is not the last word.")
            return
        try:
            self._outcome.write(out)
        except (Exception, KeyboardInterrupt) as error:
            self._messages.append(f"The verdict is not in {out}. {describe(error)}")


def _with_lost_block(evidence: Evidence, decision: Decision) -> Evidence:
    """Adds a warning, if the decision that could not be recorded was a block."""
    if decision.verdict == "blocked":
        return evidence.recording(notes=(_LOST_BLOCK, *evidence.audit.notes))
    return evidence
