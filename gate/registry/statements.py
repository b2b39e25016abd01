"""Keeps signed statements on a version, each under its own tag."""

from collections.abc import Sequence
from datetime import timedelta
from itertools import takewhile

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey, Ed25519PublicKey

from gate.evidence.envelope import seal
from gate.evidence.standing import TAG_PREFIX, statements_in
from gate.evidence.statement import Statement, Version
from gate.registry.versions import tag_version, tags_of


def revocations(version: Version, keys: Sequence[Ed25519PublicKey]) -> list[Statement]:
    """Those that no approval has followed."""
    own = [statement for statement in statements_in(tags_of(version), keys) if statement.version == version]
    since_approval = takewhile(lambda statement: statement.verdict != "approved", reversed(own))
    return [statement for statement in since_approval if statement.verdict == "revoked"]


def sign(statement: Statement, key: Ed25519PrivateKey, trusted: Sequence[Ed25519PublicKey]) -> None:
    earlier = statements_in(tags_of(statement.version), [key.public_key(), *trusted])
    # Dated after all others, so that a slow clock cannot put a block behind the approval that it follows.
    issued = max([statement.issued, *(other.issued + timedelta(microseconds=1) for other in earlier)])
    envelope = seal(statement.model_copy(update={"issued": issued}).to_bytes(), key)
    tag_version(statement.version, {f"{TAG_PREFIX}{issued:%Y%m%dT%H%M%S.%f}.{statement.verdict}": envelope})
