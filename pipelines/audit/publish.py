"""The end of an audit, in order: its evidence, its signature, its alias, the tags that people read, and --out."""

import re
import textwrap
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from pathlib import Path

import pandas as pd

from gate.config import Governance
from gate.errors import GateError, Unreachable, describe
from gate.evidence.audit import Audit
from gate.evidence.standing import standing
from gate.evidence.statement import Statement
from gate.files import text_digest
from gate.policy.decide import Decision
from gate.registry.client import unless_refused
from gate.registry.record import Recorder
from gate.registry.statements import Overruled, sign, store
from gate.registry.versions import tags_of
from gate.report.outputs import write_outputs, write_predictions
from pipelines.audit.request import Accepted
from pipelines.promotion.aliases import protected_aliases, settle_aliases
from pipelines.steps.plan import Plan

_LOST_BLOCK = "It falls short of the policy, but that may not be on record. An earlier approval may still hold."
_UNSURE = "The signed verdict may have been stored; `mfarm-gate verify` will tell."
_LATER = "If its tag still says 'running', the next audit or the watcher clears that."


@contextmanager
def failing_closed(audit: Audit, plan: Plan) -> Iterator[None]:
    """Turns whatever goes wrong, an interruption included, into the verdict `error`."""
    try:
        yield
    except (Exception, KeyboardInterrupt) as error:
        first = f"{audit.decision.reason} Then: " if audit.failure else ""
        audit.decision, audit.cells, audit.failure = Decision("error", first + describe(error)), [], type(error)
        named = (f"{name} is case {case}." for name, case in plan.real_ids.items() if name in audit.decision.reason)
        audit.private = " ".join(named)


class Publisher:
    """For a registered version."""

    def __init__(self, accepted: Accepted, recorder: Recorder, work: Path) -> None:
        self.accepted, self.recorder, self.work = accepted, recorder, work
        self.request, self.plan, self.version = accepted.request, accepted.plan, recorder.version
        key, trusted = self.request.key, self.request.config.trusted_keys()
        # Where keys are set up, an alias moves only on a verdict that `verify` would accept.
        self._is_trusted = not trusted or (key is not None and key.public_key() in trusted)
        self._uploads_rows = self.request.config.settings.upload_predictions
        self._signature_sent = False

    def publish(self, audit: Audit, predictions: pd.DataFrame | None) -> None:
        audit.run_id = self.recorder.run_id
        if not self._uploads_rows and audit.private:
            audit.decision = Decision("error", re.sub(r"case-[0-9a-f]{12}", "(withheld)", audit.decision.reason))
        try:
            if audit.failure is not Unreachable:
                self._record(audit, predictions)
            if audit.failure is not Unreachable:
                self._conclude(audit)
        except GateError as error:  # the verdict stands: no failure may leave an alias on a version that says `error`
            audit.actions.append(f"The version's page may not show this verdict. {error} {_LATER}")
        if audit.failure is Unreachable:
            audit.actions.append(f"What was scored is kept. {_LATER}")
        try:
            if self.request.out:  # only now, so that it never claims a verdict that the registry lacks
                write_outputs(self.request.out, audit, predictions)
        except Exception as error:
            audit.actions.append(f"The verdict is not in {self.request.out}. {describe(error)}")

    def _record(self, audit: Audit, predictions: pd.DataFrame | None) -> None:
        """Stores the evidence and signs it, or else makes the audit an `error`."""
        decided, notes = audit.decision, audit.notes
        with failing_closed(audit, self.plan):
            self._store_evidence(audit, predictions)
            if self.request.key and self._counts(audit):
                tag = sign(self._statement(audit), self.request.key, self.request.keys, self.accepted.known)
                self._signature_sent = True
                store(tag)
                audit.signed = True
        if audit.decision is decided:
            return
        audit.notes = [*[_LOST_BLOCK] * (decided.verdict == "blocked"), *notes]
        if self._signature_sent:  # only its reply may be lost, so the files that it names must stay
            audit.decision = Decision("error", f"{audit.decision.reason} {_UNSURE}")
        elif audit.failure is not Unreachable:
            with unless_refused(), suppress(OSError):
                self._upload(audit, predictions)

    def _store_evidence(self, audit: Audit, predictions: pd.DataFrame | None) -> None:
        withdrawal = self._withdrawal() if audit.decision.verdict == "blocked" else []
        audit.notes = [*(withdrawal or self._unmoved(audit)), *audit.notes, *self._cautions(audit)]
        try:
            if self.request.out:  # first, so that a registry that is down costs no scoring
                write_predictions(self.request.out, predictions)
            self._upload(audit, predictions)
        except (GateError, OSError) as error:
            # Otherwise an owner could keep an approval by making the upload of its block fail.
            if not withdrawal or isinstance(error, Unreachable):
                raise
            audit.actions.append(f"The block holds, but its report is not in MLflow. {describe(error)}")

    def _upload(self, audit: Audit, predictions: pd.DataFrame | None) -> None:
        write_outputs(self.work / "record", audit, predictions if self._uploads_rows else None)
        self.recorder.log_evidence(audit, self.work / "record")

    def _conclude(self, audit: Audit) -> None:
        """MLflow has no transactions, so an approval is checked once more before its alias, and after its tags."""
        self._look_again(audit)
        if self._counts(audit) and (audit.decision.verdict == "blocked" or self._is_trusted):
            audit.actions += settle_aliases(self.version, audit.decision.verdict, audit.policy)
        self.recorder.finish(audit)
        if self._look_again(audit):
            self.recorder.finish(audit)

    def _look_again(self, audit: Audit) -> bool:
        """True if that overturns an approval."""
        try:
            if audit.decision.verdict == "approved":
                self.accepted.require_approvable(self.version)
        except Overruled as error:
            audit.decision, audit.cells, audit.signed = Decision("error", str(error)), [], False
            return True
        return False

    def _counts(self, audit: Audit) -> bool:
        """A block counts on any terms, and an approval only on gate.yaml's."""
        return audit.decision.verdict == "blocked" or (audit.decision.verdict == "approved" and self.plan.governing)

    def _cautions(self, audit: Audit) -> list[str]:
        if audit.decision.verdict == "error":
            return []
        if not self._counts(audit):
            return ["gate.yaml asks for another policy or other benchmarks, so this is unsigned and moves no alias."]
        if self.request.key is None:
            return ["This verdict is unsigned, so `promote`, `verify` and the guard ignore it. Set GATE_SIGNING_KEY."]
        if not self._is_trusted:
            return ["The signing key is not a trusted one, so `promote`, `verify` and the guard ignore this verdict."]
        return []

    def _unmoved(self, audit: Audit) -> list[str]:
        """A trial or a failure shows on the version's page, though its approval holds."""
        config = self.request.config
        with unless_refused():
            if audit.decision.verdict != "approved" and (governance := config.governance(self.version.name)):
                found = standing(self.version, tags_of(self.version), governance, config.trusted_keys())
                if found.approved:
                    return [f"This version was {found.statement} under its own policy. This audit does not end that."]
        return []

    def _withdrawal(self) -> list[str]:
        """What a block means for a version that is approved, and perhaps serving."""
        if self.request.key is None or not self._is_trusted:
            return []
        # Not `approved`: this policy may lack a waiver that the governing one has, and its block binds all the same.
        terms = Governance(self.plan.policy, ())
        before = standing(self.version, tags_of(self.version), terms, self.request.keys).statement
        if before is None or before.verdict != "approved" or before.expired:
            return []
        note = f"This version was {before}. This block withdraws that approval, so `verify` now fails."
        with unless_refused():  # a note is no reason to lose a block
            if held := ", ".join(map(repr, protected_aliases(self.version, self.plan.policy))):
                note += f" It still holds {held}: the gate takes no alias away, so a person must decide."
        return [note]

    def _statement(self, audit: Audit) -> Statement:
        approved = audit.decision.verdict == "approved"
        return Statement(
            verdict="approved" if approved else "blocked",
            version=self.version,
            # An approval dates from its audit's start, so a block or a revocation that races it is the newer.
            issued=audit.started if approved else datetime.now(UTC),
            reason=textwrap.shorten(audit.reason, 500, placeholder=" …"),
            policy_name=audit.policy.policy.name,
            policy_digest=audit.policy.digest,
            files=audit.candidate.files if audit.candidate else {},
            unscored_files=audit.candidate.unscored if audit.candidate else {},
            benchmarks={benchmark.name: benchmark.digest or "" for benchmark in audit.benchmarks},
            benchmark_folders=self.plan.folders,
            run_id=self.recorder.run_id,
            audit_digest=text_digest(audit.to_json()),
            expires=audit.decision.expires,
            waivers=audit.decision.waivers if approved else (),
        )
