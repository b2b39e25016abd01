"""Whether a verdict on a registered version counts, and the notes that tell a reviewer so."""

from gate.config import Governance
from gate.evidence._malformed import SIGNED
from gate.evidence.statement import Version
from gate.policy._verdicts import VERDICTS
from gate.policy.decide import Decision
from gate.registry._ledger import Ledger
from gate.registry.client import unless_refused
from gate.registry.liveness import find_run
from gate.registry.record import _GOVERNING
from pipelines.audit.request import PlannedAudit
from pipelines.promotion.aliases import protected_aliases


class Terms:
    """The terms on which an audit ran: its key, its policy and its benchmarks, beside those that gate.yaml asks for."""

    def __init__(self, planned: PlannedAudit, version: Version) -> None:
        self._request, self._plan, self._version = planned.request, planned.plan, version
        key, trusted = self._request.key, self._request.config.trusted_keys()
        # Where no keys are set up, nothing is verified, so nothing is distrusted.
        self._is_trusted = not trusted or (key is not None and key.public_key() in trusted)

    def counts(self, decision: Decision) -> bool:
        """Tells whether the verdict is one to sign. A block counts on any terms; an approval only on gate.yaml's."""
        if decision.verdict == "approved" and not self._plan.governing:
            return False
        return VERDICTS[decision.verdict].is_signed

    @property
    def is_trial(self) -> bool:
        """Says whether it is on other terms than gate.yaml's."""
        return not self._plan.governing

    def withdraws(self, decision: Decision) -> bool:
        """Tells whether the verdict is a signed block under the governing policy, which counts on any cases."""
        governance = self._request.config.governance(self._version.name)
        same_policy = governance is None or governance.policy.digest == self._plan.policy.digest
        return decision.verdict == "blocked" and same_policy and self._request.key is not None and self._is_trusted

    def leaves_page(self, run_id: str) -> bool:
        """Tells whether the version's page shows a verdict that counts for more than this audit can."""
        can_sign = self._request.key is not None and self._is_trusted
        if can_sign and not self.is_trial:
            return False
        ledger = Ledger.read(self._version, self._request.keys)
        shown = ledger.tags.get("gate_run_id", "")
        if shown == run_id or "gate_verdict" not in ledger.tags:
            return False
        governance = self._request.config.governance(self._version.name)
        if governance is None or not ledger.keys:  # then no signature can be checked, so any is deferred to
            if any(name.startswith(SIGNED) for name in ledger.tags):
                return True
        elif ledger.standing(governance).statement:
            return True
        run = find_run(shown) if self.is_trial else None
        if run is None or governance is None:
            return False
        return run.is_of(self._version) and run.tags.get(_GOVERNING) == governance.policy.digest

    def settles_aliases(self, decision: Decision) -> bool:
        """Tells whether to look at the aliases. One moves only on an approval that `verify` would accept."""
        if decision.verdict == "approved" and not self._is_trusted:
            return False
        return self.counts(decision)

    def signature_notes(self, decision: Decision) -> list[str]:
        """Says why `verify` will ignore this verdict, if it will."""
        if not VERDICTS[decision.verdict].is_signed:
            return []
        if not self.counts(decision):
            return ["gate.yaml asks for another policy or other benchmarks, so this is unsigned and moves no alias."]
        if self._request.key is None:
            return ["This verdict is unsigned, so `promote`, `verify` and the guard ignore it. Set GATE_SIGNING_KEY."]
        if not self._is_trusted:
            return ["The signing key is not a trusted one, so `promote`, `verify` and the guard ignore this verdict."]
        return []

    def standing_notes(self, decision: Decision) -> list[str]:
        """Says that an approval still holds, where a trial or a failure could seem to end it."""
        if decision.verdict == "approved":
            return []
        config = self._request.config
        with unless_refused():
            if governance := config.governance(self._version.name):
                found = Ledger.read(self._version, config.trusted_keys()).standing(governance)
                if found.approved:
                    note = f"This version was {found.statement} under its own policy. This audit does not end that."
                    return [note + self._still_serving(decision, governance)]
                if serving := self._still_serving(decision, governance):
                    return [f"This version has no approval under its own policy, so `verify` fails.{serving}"]
        return []

    def _still_serving(self, decision: Decision, governance: Governance) -> str:
        if decision.verdict != "inconclusive":
            return ""
        held = ", ".join(map(repr, protected_aliases(self._version, governance.policy)))
        return f" It still holds {held}, so a person must decide whether it should." if held else ""

    def revocation_notes(self, decision: Decision) -> list[str]:
        """Says what an approval means for a version that was revoked."""
        if decision.verdict != "approved":
            return []
        revocations = Ledger.read(self._version, self._request.config.trusted_keys()).revocations
        if not revocations:
            return []
        if self.counts(decision) and self._is_trusted:
            return [f"This version was {revocations[0]}. This approval ends that revocation."]
        return [f"This version was {revocations[0]}, and stays so. This audit does not end that."]

    def withdrawal_notes(self, decision: Decision) -> list[str]:
        """Says what a block means for a version that is approved, and perhaps serving."""
        if not VERDICTS[decision.verdict].ends_approvals or self._request.key is None or not self._is_trusted:
            return []
        # Not `.approved`: this policy may lack a waiver that the governing one has, and its block binds all the same.
        before = Ledger.read(self._version, self._request.keys).standing(Governance(self._plan.policy, ())).statement
        if before is None or before.verdict != "approved" or before.expired:
            return []
        note = f"This version was {before}. This block withdraws that approval, so `verify` now fails."
        with unless_refused():  # a note is no reason to lose a block
            if held := ", ".join(map(repr, protected_aliases(self._version, self._plan.policy))):
                note += f" It still holds {held}: the gate takes no alias away, so a person must decide."
        return [note]
