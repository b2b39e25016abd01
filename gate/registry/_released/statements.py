"""The released functions for signed verdicts, on top of the ledger."""

from collections.abc import Collection, Sequence

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey, Ed25519PublicKey

from gate.evidence.statement import Statement, Version
from gate.registry._ledger import TAG_LIMIT, Ledger, Overruled, SignedTag, require_undisputed, revocations

__all__ = ["TAG_LIMIT", "Overruled", "SignedTag", "require_undisputed", "revocations", "sign", "statements_of", "store"]

store = Ledger.append


def statements_of(version: Version, keys: Sequence[Ed25519PublicKey]) -> list[Statement]:
    return Ledger.read(version, keys).statements


def sign(
    statement: Statement,
    key: Ed25519PrivateKey,
    trusted: Sequence[Ed25519PublicKey],
    known: Collection[Statement] = (),
) -> SignedTag:
    return Ledger.read(statement.version, [key.public_key(), *trusted]).sign(statement, key, known)
