"""The one way to read and write signed verdicts. Each is on its version, in a tag of its own; `kept.py` has copies."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import timedelta
from functools import cached_property
from typing import Any, NamedTuple

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey, Ed25519PublicKey

from gate.config import Governance
from gate.errors import AuditError, Unreachable
from gate.evidence._malformed import malformed_reason
from gate.evidence.envelope import seal
from gate.evidence.objections import ended_by
from gate.evidence.standing import TAG_PREFIX, standing, statements_in, trusted_statements
from gate.evidence.standing import Standing as Standing
from gate.evidence.statement import Statement, Version
from gate.registry.kept import read_archived, read_envelopes
from gate.registry.versions import tag_version, tags_of

TAG_LIMIT = 100_000  # MLflow's, for a version's tag


class Disputed(AuditError):
    """The candidate meets the policy, but something that came during its audit forbids the approval."""


class SignedTag(NamedTuple):
    version: Version
    name: str
    envelope: str


def archived(model: str, keys: Sequence[Ed25519PublicKey]) -> list[Statement]:
    """Reads the copies that outlive a model and its versions, oldest first."""
    return trusted_statements(read_archived(model), keys)


@dataclass(frozen=True)
class Ledger:
    """A version's signed verdicts, as they were at one moment. Only those that one of `keys` signed count."""

    version: Version
    keys: Sequence[Ed25519PublicKey]
    tags: Mapping[str, str] = field(repr=False)
    read_model: Callable[[str], Sequence[str]] = field(repr=False)  # gives all the envelopes of a registered model

    @classmethod
    def read(cls, version: Version, keys: Sequence[Ed25519PublicKey]) -> "Ledger":
        """Asks MLflow for the version's ledger as it is now."""
        return cls(version, keys, tags_of(version), read_envelopes)

    @classmethod
    def of(
        cls, entity: Any, keys: Sequence[Ed25519PublicKey], read_model: Callable[[str], Sequence[str]] = read_envelopes
    ) -> "Ledger":
        """Takes the ledger from a ModelVersion that is already at hand."""
        return cls(Version.of(entity), keys, entity.tags, read_model)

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

    @cached_property
    def of_model(self) -> list[Statement]:
        """The verdicts about all the versions of its model, deleted ones too, oldest first."""
        return trusted_statements(self.read_model(self.version.name), self.keys)

    def with_archive(self) -> list[Statement]:
        """Adds to `of_model` the verdicts about any deleted model of the same name."""
        name = self.version.name
        return trusted_statements([*self.read_model(name), *read_archived(name)], self.keys)

    def standing(self, governance: Governance) -> Standing:
        """Tells whether the version is approved on gate.yaml's terms. Its files are not checked here."""
        of_model = self.of_model if self.last_approval else ()
        return standing(self.version, self.tags, governance, self.keys, of_model=of_model)

    def require_approvable(self, approval: Statement) -> None:
        """Raises `Disputed` on a damaged verdict, or on an objection that came during the approval's audit."""
        if damage := malformed_reason(self.tags, self.keys):
            raise Disputed(f"It meets the policy, but cannot be approved. {damage}")
        if objection := ended_by(approval, [*self.of_model, *self.statements]):
            whose = "" if objection.version == self.version else f"the same model, as {objection.version}, "
            raise Disputed(f"It meets the policy, but {whose}was {objection}, during this audit: {objection.reason}")

    def sign(self, statement: Statement, key: Ed25519PrivateKey) -> SignedTag:
        """Makes the ledger's next entry, without storing it."""
        if statement.verdict == "approved":
            self.require_approvable(statement)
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
