"""Whether a verdict on a registered version counts, and the notes that tell a reviewer so."""

from mfarm_gate.gate.config import Governance
from mfarm_gate.gate.policy.judge import Decision
from mfarm_gate.gate.registry.client import unless_refused
from mfarm_gate.gate.registry.ledger import Ledger
from mfarm_gate.gate.registry.liveness import find_run
from mfarm_gate.gate.registry.runs import GOVERNING
from mfarm_gate.gate.signing.malformed import SIGNED
from mfarm_gate.gate.signing.objections import in_force
from mfarm_gate.gate.signing.statement import Statement, Version
from mfarm_gate.gate.terms import VERDICTS
from mfarm_gate.pipelines.audit.request import PlannedAudit
from mfarm_gate.pipelines.promotion.aliases import protected_aliases


class Terms:
    """The terms on which an audit ran: its key, its policy and its benchmarks, beside those that gate.yaml asks for."""

    def __init__(self, planned: PlannedAudit, version: Version) -> None:
        self._request, self._plan, self._version = planned.request, planned.plan, version
        self._can_sign, self._known = self._request.can_sign, planned.known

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
        is_its_policy = self.has_governing_policy or not self._request.config.governs(self._version.name)
        return decision.verdict == "blocked" and is_its_policy and self._can_sign

    @property
    def has_governing_policy(self) -> bool:
        """Says whether gate.yaml gives the model this audit's policy, whatever the cases and the waivers."""
        governance = self._request.config.governance(self._version.name)
        return governance is not None and governance.policy.digest == self._plan.policy.digest

    def leaves_page(self, run_id: str) -> bool:
        """Tells whether the version's page shows a verdict that counts for more than this audit can."""
        if self._can_sign and not self.is_trial:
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
        return run.is_of(self._version) and run.tags.get(GOVERNING) == governance.policy.digest

    def settles_aliases(self, decision: Decision) -> bool:
        """Tells whether to look at the aliases. One moves only on an approval that `verify` would accept."""
        if decision.verdict == "approved" and not self._can_sign:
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
        if not self._can_sign:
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

    def revocation_notes(self, decision: Decision, approval: Statement) -> list[str]:
        """Says that a revocation holds, where the approval of a trial could seem to end it."""
        if decision.verdict != "approved" or (self._can_sign and not self.is_trial):
            return []
        revocations = (other for other in in_force(approval, self._known) if other.verdict == "revoked")
        return [f"{other.told_to(self._version)} It stays so: this audit does not end that." for other in revocations]

    def withdrawal_notes(self, decision: Decision) -> list[str]:
        """Says what a block means for a version that is approved, and perhaps serving."""
        if not VERDICTS[decision.verdict].ends_approvals or not self._can_sign:
            return []
        # Not `.approved`: this policy may lack a waiver that the governing one has, and its block binds all the same.
        before = Ledger.read(self._version, self._request.keys).standing(Governance(self._plan.policy, ())).statement
        if before is None or before.verdict != "approved" or before.has_expired():
            return []
        note = f"This version was {before}. This block withdraws that approval, so `verify` now fails."
        with unless_refused():  # a note is no reason to lose a block
            if held := ", ".join(map(repr, protected_aliases(self._version, self._plan.policy))):
                note += f" It still holds {held}: the gate takes no alias away, so a person must decide."
        return [note]
