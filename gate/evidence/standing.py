"""Whether a version is approved, from the signed statements among its tags. Pure."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PublicKey

from gate.evidence.envelope import unseal
from gate.evidence.statement import Statement, Version
from gate.policy.load import PolicyFile

TAG_PREFIX = "gate_signed."


@dataclass(frozen=True)
class Standing:
    approved: bool
    reason: str
    statement: Statement | None = None  # the one that decides


def statements_in(tags: Mapping[str, str], keys: Sequence[Ed25519PublicKey]) -> list[Statement]:
    """Those that a trusted key signed, oldest first; of two at one instant, an approval counts as the older."""
    payloads = [unseal(value, keys) for name, value in tags.items() if name.startswith(TAG_PREFIX)]
    statements = [Statement.from_bytes(payload) for payload in payloads if payload is not None]
    return sorted(statements, key=lambda statement: (statement.issued, statement.verdict != "approved"))


def standing(
    version: Version, tags: Mapping[str, str], policy: PolicyFile, keys: Sequence[Ed25519PublicKey]
) -> Standing:
    """The newest statement about this very version, under this policy, decides. Its files are not checked here."""
    trusted = statements_in(tags, keys)
    own = [statement for statement in trusted if statement.version == version]
    binding = [s for s in own if s.policy_digest == policy.digest or s.verdict == "revoked"]
    if binding:
        newest = binding[-1]
        return Standing(newest.verdict == "approved", f"It was {newest}. {newest.reason}", newest)
    if own:
        why = (
            f"It was {own[-1]} under the policy '{own[-1].policy_name}', which is not the one that governs it: "
            f"'{policy.policy.name}' as it reads today."
        )
    elif trusted:
        why = "Its signed verdict is about another version, or an earlier model of the same name."
    elif any(name.startswith(TAG_PREFIX) for name in tags):
        why = "Its verdict is not signed by a trusted key."
    else:
        why = "It has no signed verdict."
    return Standing(False, f"{why} Audit it, with the gate's signing key.")
