"""The end of an audit, in order: its evidence, its signature, --out, its alias, and last the tags that people read."""

import re
import textwrap
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime
from pathlib import Path

import pandas as pd
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey, Ed25519PublicKey

from gate.config import Governance
from gate.errors import GateError, Unreachable, describe
from gate.evidence.audit import Audit
from gate.evidence.standing import standing
from gate.evidence.statement import Statement, Version
from gate.files import text_digest
from gate.policy.decide import Decision
from gate.registry.record import Recorder
from gate.registry.statements import require_undisputed, sign, statements_of, store
from gate.registry.versions import tags_of
from gate.report.outputs import write_outputs, write_predictions
from pipelines.aliases import protected_aliases, settle_aliases
from pipelines.plan import Plan

_LOST_BLOCK = "It falls short of the policy, but that may not be on record. An earlier approval may still hold."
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


@dataclass
class Publisher:
    """For a registered version."""

    plan: Plan
    recorder: Recorder
    key: Ed25519PrivateKey | None = field(repr=False)
    trusted: Sequence[Ed25519PublicKey]
    out: Path | None
    work: Path
    upload_predictions: bool
    known: Sequence[Statement] = ()  # what an approval may overrule
    _signature_sent: bool = field(default=False, init=False)

    def publish(self, audit: Audit, predictions: pd.DataFrame | None) -> None:
        audit.run_id = self.recorder.run_id
        if not self.upload_predictions and audit.private:
            audit.decision = Decision("error", re.sub(r"case-[0-9a-f]{12}", "(withheld)", audit.decision.reason))
        decided, notes = audit.decision, audit.notes
        if audit.failure is not Unreachable:
            with failing_closed(audit, self.plan):
                self._record(audit, predictions)
        if audit.decision is not decided:
            audit.notes = [*[_LOST_BLOCK] * (decided.verdict == "blocked"), *notes]
            # A signature may be stored though its reply was lost, so the files that it names must stay.
            if audit.failure is not Unreachable and not self._signature_sent:
                with suppress(GateError, OSError):
                    self._upload(audit, predictions)
        # The verdict stands from here on: no failure may leave an alias on a version that says `error`.
        try:
            if self.out:  # only now, so that it never claims a verdict that the registry lacks
                write_outputs(self.out, audit, predictions)
        except Exception as error:
            audit.actions.append(f"The verdict is not in {self.out}. {describe(error)}")
        self._conclude(audit)

    def _record(self, audit: Audit, predictions: pd.DataFrame | None) -> None:
        withdrawal = self._withdrawal(self.recorder.version) if audit.decision.verdict == "blocked" else []
        audit.notes = [*withdrawal, *audit.notes, *self._cautions(audit)]
        try:
            if self.out:  # first, so that a registry that is down costs no scoring
                write_predictions(self.out, predictions)
            self._upload(audit, predictions)
        except (GateError, OSError) as error:
            # Otherwise an owner could keep an approval by making the upload of its block fail.
            if not withdrawal or isinstance(error, Unreachable):
                raise
            audit.actions.append(f"The block holds, but its report is not in MLflow. {describe(error)}")
        if self.key and self._counts(audit):
            tag = sign(self._statement(audit), self.key, self.trusted, self.known)
            self._signature_sent = True
            store(tag)
            if audit.decision.verdict == "approved":  # it is the older if one came just now, and must not claim more
                own = statements_of(self.recorder.version, [*self.trusted, self.key.public_key()])
                require_undisputed(own, audit.policy.digest, self.known)
            audit.signed = True

    def _upload(self, audit: Audit, predictions: pd.DataFrame | None) -> None:
        write_outputs(self.work / "record", audit, predictions if self.upload_predictions else None)
        self.recorder.log_evidence(audit, self.work / "record")

    def _conclude(self, audit: Audit) -> None:
        if audit.failure is Unreachable:
            audit.actions.append(f"What was scored is kept. {_LATER}")
            return
        try:
            if self._counts(audit) and (audit.decision.verdict == "blocked" or self._is_trusted()):
                audit.actions += settle_aliases(self.recorder.version, audit.decision.verdict, audit.policy)
            self.recorder.finish(audit)
        except GateError as error:
            audit.actions.append(f"The version's page may not show this verdict. {error} {_LATER}")

    def _counts(self, audit: Audit) -> bool:
        """A block counts on any terms, and an approval only on gate.yaml's."""
        return audit.decision.verdict == "blocked" or (audit.decision.verdict == "approved" and self.plan.governing)

    def _is_trusted(self) -> bool:
        """Where keys are set up, an alias moves only on a verdict that `verify` would accept."""
        return not self.trusted or (self.key is not None and self.key.public_key() in self.trusted)

    def _cautions(self, audit: Audit) -> list[str]:
        if audit.decision.verdict == "error":
            return []
        if not self._counts(audit):
            return ["gate.yaml asks for another policy or other benchmarks, so this is unsigned and moves no alias."]
        if self.key is None:
            return ["This verdict is unsigned, so `promote`, `verify` and the guard ignore it. Set GATE_SIGNING_KEY."]
        if not self._is_trusted():
            return ["The signing key is not a trusted one, so `promote`, `verify` and the guard ignore this verdict."]
        return []

    def _withdrawal(self, version: Version) -> list[str]:
        """What a block means for a version that is approved, and perhaps serving."""
        if self.key is None or not self._is_trusted():
            return []
        keys = [*self.trusted, self.key.public_key()]
        # Not `approved`: this policy may lack a waiver that the governing one has, and its block binds all the same.
        before = standing(version, tags_of(version), Governance(self.plan.policy, ()), keys).statement
        if before is None or before.verdict != "approved" or before.expired:
            return []
        note = f"This version was {before}. This block withdraws that approval, so `verify` now fails."
        with suppress(GateError):  # a note is no reason to lose a block
            if held := ", ".join(map(repr, protected_aliases(version, self.plan.policy))):
                note += f" It still holds {held}: the gate takes no alias away, so a person must decide."
        return [note]

    def _statement(self, audit: Audit) -> Statement:
        approved = audit.decision.verdict == "approved"
        return Statement(
            verdict="approved" if approved else "blocked",
            version=self.recorder.version,
            # An approval dates from its audit's start, so a block or a revocation that races it is the newer.
            issued=audit.started if approved else datetime.now(UTC),
            reason=textwrap.shorten(audit.reason, 500, placeholder=" …"),
            policy_name=audit.policy.policy.name,
            policy_digest=audit.policy.digest,
            files=audit.candidate.files if audit.candidate else {},
            benchmarks={benchmark.name: benchmark.digest or "" for benchmark in audit.benchmarks},
            benchmark_folders=self.plan.folders,
            run_id=self.recorder.run_id,
            audit_digest=text_digest(audit.to_json()),
            expires=audit.decision.expires,
            waivers=audit.decision.waivers if approved else (),
        )
