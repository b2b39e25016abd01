"""What a version's earlier verdicts mean beside a new one: the notes for its report, and which one its page shows."""

from dataclasses import dataclass, replace
from functools import cached_property

from mfarm_gate.gate.config import Governance
from mfarm_gate.gate.policy.schema import Policy
from mfarm_gate.gate.registry.client import ignoring_failure
from mfarm_gate.gate.registry.ledger import Ledger
from mfarm_gate.gate.registry.liveness import find_run
from mfarm_gate.gate.signing.keys import signed_envelopes
from mfarm_gate.gate.signing.objections import in_force
from mfarm_gate.gate.signing.statement import Statement, Version
from mfarm_gate.gate.terms import Verdict
from mfarm_gate.pipelines.audit.actions import Terms
from mfarm_gate.pipelines.audit.plan import Plan
from mfarm_gate.pipelines.promotion.approvals import protected_aliases


@dataclass(frozen=True)
class EarlierVerdicts:
    """A version's ledger beside one audit. It is read at most once, when it is first needed."""

    plan: Plan
    version: Version
    terms: Terms

    def keep_the_page(self, run_id: str) -> bool:
        """Tells whether the page shows a verdict that counts for more than a trial's, or one without a trusted key."""
        ledger = self._ledger
        shown = ledger.tags.get("gate_run_id", "")
        if shown == run_id or "gate_verdict" not in ledger.tags:
            return False
        governance = self._governance()
        if governance is None or not ledger.keys:  # then no signature can be checked, so any is deferred to
            if signed_envelopes(ledger.tags):
                return True
        elif ledger.standing(governance).statement:
            return True
        run = find_run(shown) if self.terms.is_trial else None
        return run is not None and governance is not None and run.counts_for(self.version, governance)

    def withdrawal_notes(self, verdict: Verdict) -> list[str]:
        """Says what a block means for a version that is approved, and perhaps serving."""
        if verdict != "blocked" or self.terms.key != "trusted":
            return []
        policy = self.plan.policy
        # Not `.approved`: this policy may lack a waiver that the governing one has, and its block binds all the same.
        before = self._ledger.standing(Governance(policy, ())).statement
        if before is None or before.verdict != "approved" or before.has_expired():
            return []
        note = f"This version was {before}. This block withdraws that approval, so `verify` now fails."
        with ignoring_failure():  # a note is no reason to lose a block
            if held := self._held_aliases(policy):
                note += f" It still holds {held}: the gate takes no alias away, so a person must decide."
        return [note]

    def standing_notes(self, verdict: Verdict, draft: Statement) -> list[str]:
        """Says that an approval or a revocation still holds, where this verdict could seem to end it."""
        if verdict != "approved":
            with ignoring_failure():
                return self._approval_notes(verdict)
            return []
        if self.terms.can_approve:
            return []
        revocations = (other for other in in_force(draft, self.plan.statements) if other.verdict == "revoked")
        return [f"{other.told_to(self.version)} It stays so: this audit does not end that." for other in revocations]

    def _approval_notes(self, verdict: Verdict) -> list[str]:
        governance = self._governance()
        if governance is None:
            return []
        # As `verify` sees it, which does not believe this audit's own key.
        standing = replace(self._ledger, keys=self.plan.request.config.trusted_keys()).standing(governance)
        held = self._held_aliases(governance.policy) if verdict == "inconclusive" else ""
        serving = f" It still holds {held}, so a person must decide whether it should." if held else ""
        if standing.approved:
            note = f"This version was {standing.statement} under its own policy. This audit does not end that."
            return [note + serving]
        return [f"This version has no approval under its own policy, so `verify` fails.{serving}"] if held else []

    @cached_property
    def _ledger(self) -> Ledger:
        return Ledger.read(self.version, self.plan.request.keys)

    def _governance(self) -> Governance | None:
        return self.plan.request.config.governance(self.version.name)

    def _held_aliases(self, policy: Policy) -> str:
        return ", ".join(map(repr, protected_aliases(self.version, policy)))
