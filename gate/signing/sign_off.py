"""A reviewer's sign-off on an approval, and which roles have yet to give theirs."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PublicKey
from pydantic import AwareDatetime

from mfarm_gate.gate.signing.attestation import Attestation
from mfarm_gate.gate.signing.keys import signed_envelopes
from mfarm_gate.gate.signing.statement import Statement, Version


@dataclass(frozen=True)
class Reviewer:
    """A person whom gate.yaml allows to sign off, in one role."""

    name: str
    role: str
    key: Ed25519PublicKey

    def has_role(self, role: str) -> bool:
        return self.role.casefold() == role.casefold()


class SignOff(Attestation):
    """One reviewer's word on one audit, signed with that reviewer's own key."""

    KIND = "sign-off:v1"

    version: Version
    audit_digest: str
    name: str
    role: str
    reason: str
    issued: AwareDatetime

    def __str__(self) -> str:
        return f"{self.name} ({self.role}) on {self.issued:%Y-%m-%d}"

    @property
    def subject(self) -> tuple[str, str]:
        return str(self.version), self.audit_digest


def sign_offs_on(approval: Statement, tags: Mapping[str, str], reviewers: Sequence[Reviewer]) -> tuple[SignOff, ...]:
    """Finds the sign-offs of this very audit among a version's tags, oldest first.

    One counts while gate.yaml lists its key in the role that it was given in. It bears the name that is listed there.
    """
    found = [
        signed.model_copy(update={"name": reviewer.name})
        for reviewer in reviewers
        for signed in SignOff.among(signed_envelopes(tags), [reviewer.key])
        if (signed.version, signed.audit_digest) == (approval.version, approval.audit_digest)
        and reviewer.has_role(signed.role)
    ]
    return tuple(sorted(found, key=lambda signed: signed.issued))


def missing_roles(roles: Sequence[str], sign_offs: Sequence[SignOff]) -> tuple[str, ...]:
    given = {signed.role.casefold() for signed in sign_offs}
    return tuple(role for role in roles if role.casefold() not in given)


def who_signed(sign_offs: Sequence[SignOff]) -> str:
    return f"It was signed off by {' and by '.join(map(str, sign_offs))}." if sign_offs else ""


def who_must_sign(roles: Sequence[str], reviewers: Sequence[Reviewer]) -> str:
    """Names each role, with the people who can sign for it."""
    named = []
    for role in roles:
        names = dict.fromkeys(reviewer.name for reviewer in reviewers if reviewer.has_role(role))
        named.append(f"{role} ({' or '.join(names) or 'a role that nobody under `reviewers` in gate.yaml has'})")
    return " and by ".join(named)
