"""Shows a block or a revocation on the other versions whose approvals it ends."""

from collections.abc import Sequence

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PublicKey

from gate.evidence.objections import ended_by
from gate.evidence.statement import Version
from gate.registry._approved import last_approvals
from gate.registry._ledger import Ledger
from gate.registry.display import show_verdict


def show_on_twins(version: Version, keys: Sequence[Ed25519PublicKey]) -> list[Version]:
    """Takes `approved` off the page of each version that this one's newest verdict ends, and lists those."""
    ledger = Ledger.read(version, keys)
    objection, twins = ledger.newest, []
    for approval in last_approvals(version.name, keys):
        if objection and approval.version != version and ended_by(approval, ledger.of_model) == objection:
            show_verdict(
                approval.version, objection.verdict, f"{objection.told_to(approval.version)} {objection.reason}"
            )
            twins.append(approval.version)
    return twins
