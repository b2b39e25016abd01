"""The one way to read and write signed verdicts. Each is kept on its version, under a tag of its own."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import timedelta
from functools import cached_property
from itertools import takewhile
from typing import Any, NamedTuple

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey, Ed25519PublicKey

from gate.config import Governance
from gate.errors import AuditError, Unreachable
from gate.evidence._malformed import malformed_reason
from gate.evidence.envelope import seal
from gate.evidence.standing import TAG_PREFIX, standing, statements_in
from gate.evidence.standing import Standing as Standing
from gate.evidence.statement import Statement, Version
from gate.registry.versions import tag_version, tags_of

TAG_LIMIT = 100_000  # MLflow's, for a version's tag


class Overruled(AuditError):
    """The candidate meets the policy, but something that came during its audit forbids the approval."""


class SignedTag(NamedTuple):
    version: Version
    name: str
    envelope: str


@dataclass(frozen=True)
class Ledger:
    """A version's signed verdicts, as they were at one moment. Only those that one of `keys` signed count."""

    version: Version
    keys: Sequence[Ed25519PublicKey]
    tags: Mapping[str, str] = field(repr=False)

    @classmethod
    def read(cls, version: Version, keys: Sequence[Ed25519PublicKey]) -> "Ledger":
        """Asks MLflow for the version's ledger as it is now."""
        return cls(version, keys, tags_of(version))

    @classmethod
    def of(cls, entity: Any, keys: Sequence[Ed25519PublicKey]) -> "Ledger":
        """Takes the ledger from a ModelVersion that is already at hand."""
        return cls(Version.of(entity), keys, entity.tags)

    @cached_property
    def statements(self) -> list[Statement]:
        """The verdicts about this very version, oldest first."""
        return [statement for statement in statements_in(self.tags, self.keys) if statement.version == self.version]

    @property
    def newest(self) -> Statement | None:
        return self.statements[-1] if self.statements else None

    @property
    def last_approval(self) -> Statement | None:
        """The newest approval, whatever has followed it."""
        return next((statement for statement in reversed(self.statements) if statement.verdict == "approved"), None)

    @property
    def revocations(self) -> list[Statement]:
        """The revocations that no approval has followed."""
        since_approval = takewhile(lambda statement: statement.verdict != "approved", reversed(self.statements))
        return [statement for statement in since_approval if statement.verdict == "revoked"]

    def standing(self, governance: Governance) -> Standing:
        """Tells whether the version is approved on gate.yaml's terms. Its files are not checked here."""
        return standing(self.version, self.tags, governance, self.keys)

    def require_approvable(self, policy_digest: str, known: Collection[Statement]) -> None:
        """Raises `Overruled` on a damaged verdict, or on a block or a revocation that is not among the `known`."""
        if damage := malformed_reason(self.tags, self.keys):
            raise Overruled(f"It meets the policy, but cannot be approved. {damage}")
        self._require_undisputed(policy_digest, known)

    def _require_undisputed(self, policy_digest: str, known: Collection[Statement]) -> None:
        for other in self.statements:
            if other.ends_approvals_under(policy_digest) and other not in known:
                raise Overruled(
                    f"It meets the policy, but was {other}: {other.reason} "
                    "Only an audit that a person starts after that can approve it again."
                )

    def sign(self, statement: Statement, key: Ed25519PrivateKey, known: Collection[Statement] = ()) -> SignedTag:
        """Makes the ledger's next entry, without storing it."""
        if statement.verdict == "approved":
            self._require_undisputed(statement.policy_digest, known)
        issued = statement.issued
        if self.newest:  # a slow clock must not put a block behind the approval that it follows
            issued = max(issued, self.newest.issued + timedelta(microseconds=1))
        envelope = seal(statement.model_copy(update={"issued": issued}).to_bytes(), key)
        if len(envelope) > TAG_LIMIT:
            raise AuditError(
                f"The signed verdict has {len(envelope):,} characters, and MLflow keeps {TAG_LIMIT:,}. "
                "Shorten the waivers' reasons, or save the model in fewer files."
            )
        return SignedTag(self.version, f"{TAG_PREFIX}{issued:%Y%m%dT%H%M%S.%f}.{statement.verdict}", envelope)

    @staticmethod
    def append(tag: SignedTag) -> None:
        """Stores a signed entry. If this raises, the entry may have been stored all the same."""
        try:
            tag_version(tag.version, {tag.name: tag.envelope})
        except Unreachable:
            raise
        except (AuditError, KeyboardInterrupt):
            if tags_of(tag.version).get(tag.name) != tag.envelope:  # otherwise only the reply was lost
                raise
