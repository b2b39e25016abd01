"""What the gate signs: a verdict about one version, its bytes and a policy, as an in-toto statement."""

import json
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any, Literal

from pydantic import AwareDatetime, BaseModel, ConfigDict

from gate._endpoint.record import EndpointRecord
from gate.errors import AuditError
from gate.files import value_digest
from gate.policy._verdicts import VERDICTS
from gate.policy.schema import Waiver

STATEMENT_TYPE = "https://in-toto.io/Statement/v1"
PREDICATE_TYPE = "urn:mfarm-gate:verdict:v1"
_ENDPOINT_PREDICATE_TYPE = "urn:mfarm-gate:endpoint-approval:v1"


@dataclass(frozen=True)
class Version:
    """One version of a registered model."""

    name: str
    number: int
    source: str
    created: int  # milliseconds; a model that is deleted and registered again repeats the number, but not this

    def __str__(self) -> str:
        return f"models:/{self.name}/{self.number}"

    @classmethod
    def of(cls, entity: Any) -> "Version":
        """Converts MLflow's ModelVersion."""
        return cls(entity.name, int(entity.version), entity.source or "", int(entity.creation_timestamp))


class Statement(BaseModel):
    """A signed verdict. Older releases ignore a new field, so one that narrows an approval needs a new type."""

    model_config = ConfigDict(frozen=True)

    verdict: Literal["approved", "blocked", "revoked"]
    version: Version
    issued: AwareDatetime
    reason: str
    policy_name: str = ""
    policy_digest: str = ""  # a revocation has none, and holds under every policy
    files: dict[str, str] = {}  # the candidate's manifest
    benchmarks: dict[str, str] = {}
    benchmark_folders: tuple[str, ...] | None = ()  # None: those that gate.yaml listed for it at the time
    run_id: str = ""
    audit_digest: str = ""  # of that run's audit.json
    expires: AwareDatetime | None = None  # an approval's last moment
    waivers: tuple[Waiver, ...] = ()  # those that an approval rests on
    unscored_files: dict[str, str] | None = None  # the others that a server may load; None if they were not listed
    suites: dict[str, str] = {}  # the digests of the site's own suites that it passed
    as_measured: bool = False  # judged under `confidence: none`, which the policy's digest does not show
    systems: dict[str, str] | None = None  # each benchmark's own system prompt; None if they were not listed

    def __str__(self) -> str:
        return f"{self.verdict} on {self.issued:%Y-%m-%d %H:%M} UTC"

    @property
    def expired(self) -> bool:
        return self.expires is not None and self.expires < datetime.now(UTC)

    def ends_approvals_under(self, policy_digest: str) -> bool:
        return VERDICTS[self.verdict].ends_approvals and self.policy_digest in ("", policy_digest)

    def to_bytes(self) -> bytes:
        return self._encode(PREDICATE_TYPE, self.files)

    def _encode(self, predicate_type: str, subject: object) -> bytes:
        digest = {"sha256": value_digest(subject).removeprefix("sha256:")}
        statement = {
            "_type": STATEMENT_TYPE,
            "subject": [{"name": str(self.version), "digest": digest}],
            "predicateType": predicate_type,
            "predicate": self.model_dump(mode="json"),
        }
        return json.dumps(statement, separators=(",", ":")).encode()

    @classmethod
    def from_bytes(cls, payload: bytes) -> "Statement":
        """Reads a payload that a trusted key signed. One that cannot be read may be a block, so it is an error."""
        try:
            statement = json.loads(payload)
            if statement["_type"] != STATEMENT_TYPE:
                raise ValueError
            kinds: dict[str, type[Statement]] = {PREDICATE_TYPE: cls, _ENDPOINT_PREDICATE_TYPE: _EndpointApproval}
            return kinds[statement["predicateType"]].model_validate(statement["predicate"])
        except (ValueError, KeyError, TypeError):
            raise AuditError("A signed verdict is in a format that this release cannot read. Upgrade it.") from None


class _EndpointApproval(Statement):
    """An approval of what a server answered. It always expires, and vouches for no file."""

    verdict: Literal["approved"]
    expires: AwareDatetime
    endpoint: EndpointRecord

    def to_bytes(self) -> bytes:
        return self._encode(_ENDPOINT_PREDICATE_TYPE, self.endpoint.terms)
