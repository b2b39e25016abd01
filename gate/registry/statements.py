"""Keeps signed statements on a version, each under its own tag."""

from collections.abc import Collection, Iterable, Sequence
from datetime import timedelta
from itertools import takewhile
from typing import NamedTuple

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey, Ed25519PublicKey

from gate.errors import AuditError, Unreachable
from gate.evidence.envelope import seal
from gate.evidence.standing import TAG_PREFIX, statements_in
from gate.evidence.statement import Statement, Version
from gate.registry.versions import tag_version, tags_of

TAG_LIMIT = 100_000  # MLflow's, for a version's tag


class Overruled(AuditError):
    """The candidate meets the policy, but something that came during its audit forbids the approval."""


class SignedTag(NamedTuple):
    version: Version
    name: str
    envelope: str


def statements_of(version: Version, keys: Sequence[Ed25519PublicKey]) -> list[Statement]:
    """Those about this very version, oldest first."""
    return [statement for statement in statements_in(tags_of(version), keys) if statement.version == version]


def revocations(statements: Sequence[Statement]) -> list[Statement]:
    """Those of a version's statements that no approval has followed."""
    since_approval = takewhile(lambda statement: statement.verdict != "approved", reversed(statements))
    return [statement for statement in since_approval if statement.verdict == "revoked"]


def require_undisputed(statements: Iterable[Statement], policy_digest: str, known: Collection[Statement]) -> None:
    """An approval may overrule only the blocks and revocations that were `known` when its audit began."""
    for other in statements:
        if other.ends_approvals_under(policy_digest) and other not in known:
            raise Overruled(
                f"It meets the policy, but was {other}: {other.reason} "
                "Only an audit that a person starts after that can approve it again."
            )


def sign(
    statement: Statement,
    key: Ed25519PrivateKey,
    trusted: Sequence[Ed25519PublicKey],
    known: Collection[Statement] = (),
) -> SignedTag:
    earlier = statements_of(statement.version, [key.public_key(), *trusted])
    if statement.verdict == "approved":
        require_undisputed(earlier, statement.policy_digest, known)
    # Dated after all others, so that a slow clock cannot put a block behind the approval that it follows.
    issued = max([statement.issued, *(other.issued + timedelta(microseconds=1) for other in earlier)])
    envelope = seal(statement.model_copy(update={"issued": issued}).to_bytes(), key)
    if len(envelope) > TAG_LIMIT:
        raise AuditError(
            f"The signed verdict has {len(envelope):,} characters, and MLflow keeps {TAG_LIMIT:,}. "
            "Shorten the waivers' reasons, or save the model in fewer files."
        )
    return SignedTag(statement.version, f"{TAG_PREFIX}{issued:%Y%m%dT%H%M%S.%f}.{statement.verdict}", envelope)


def store(tag: SignedTag) -> None:
    try:
        tag_version(tag.version, {tag.name: tag.envelope})
    except Unreachable:
        raise
    except (AuditError, KeyboardInterrupt):
        if tags_of(tag.version).get(tag.name) != tag.envelope:  # otherwise only the reply was lost
            raise
