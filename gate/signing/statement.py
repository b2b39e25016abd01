"""What the gate signs: a verdict about one version, its bytes and a policy, as an in-toto statement."""

import json
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from typing import Any, Literal, Self

from pydantic import AwareDatetime, BaseModel, ConfigDict, Field

from mfarm_gate.gate.candidate.server.record import EndpointRecord
from mfarm_gate.gate.candidate.table.record import TableRecord
from mfarm_gate.gate.errors import AuditError
from mfarm_gate.gate.files import value_digest
from mfarm_gate.gate.levels import AnswerLevels
from mfarm_gate.gate.policy.schema import Waiver
from mfarm_gate.gate.terms import VERDICTS, CellKey

STATEMENT_TYPE = "https://in-toto.io/Statement/v1"
PREDICATE_TYPE = "urn:mfarm-gate:verdict:v1"
_ENDPOINT_PREDICATE_TYPE = "urn:mfarm-gate:endpoint-approval:v1"
_TABLE_PREDICATE_TYPE = "urn:mfarm-gate:table-approval:v1"


def utc_now() -> datetime:
    """Gives the moment at which approvals are judged."""
    return datetime.now(UTC)


def in_toto(subject: str, digest: str, predicate_type: str, predicate: BaseModel) -> bytes:
    """Writes the statement that is signed."""
    statement = {
        "_type": STATEMENT_TYPE,
        "subject": [{"name": subject, "digest": {"sha256": digest.removeprefix("sha256:")}}],
        "predicateType": predicate_type,
        "predicate": predicate.model_dump(mode="json"),
    }
    return json.dumps(statement, separators=(",", ":")).encode()


@dataclass(frozen=True)
class Version:
    """One version of a registered model."""

    name: str
    number: int
    source: str
    created: int  # milliseconds; a model that is deleted and registered again repeats the number, but not this

    def __str__(self) -> str:
        return f"models:/{self.name}/{self.number}"

    @property
    def key(self) -> str:
        """Names it within its registered model, whatever that is renamed to."""
        return f"{self.number}@{self.created}"

    @classmethod
    def of(cls, entity: Any) -> "Version":
        """Converts MLflow's ModelVersion."""
        return cls(entity.name, int(entity.version), entity.source or "", int(entity.creation_timestamp))


class Identity(BaseModel):
    """What was judged, whichever version holds it. A thing may have several names; sharing one makes it the same."""

    model_config = ConfigDict(frozen=True)

    weights: tuple[str, ...] = ()
    setups: dict[str, tuple[str, ...]] = {}  # for each task: the weights with their tokenizer and serving settings

    def is_set_up_as(self, other: "Identity") -> bool:
        """Tells whether both are served alike in any of this one's tasks. A renamed task is compared with all."""
        in_any_task = [name for names in other.setups.values() for name in names]
        return any(set(names) & set(other.setups.get(task, in_any_task)) for task, names in self.setups.items())


class ServiceTerms(BaseModel):
    """What monitoring needs of one benchmark's audit. It is signed, since an owner can delete the audit's run."""

    model_config = ConfigDict(frozen=True)

    thresholds: tuple[tuple[CellKey, float | None], ...]  # of each cell. None where the word that is said decides
    groups: dict[str, tuple[str, ...]]  # by recorded attribute, those that the audit lists
    judged: dict[str, tuple[str, ...]]  # by rule, the attributes that it limits. "" is all patients together


class Statement(BaseModel):
    """A signed verdict. Older releases ignore a new field, so one that narrows an approval needs a new type."""

    model_config = ConfigDict(frozen=True)

    verdict: Literal["approved", "blocked", "revoked"]
    version: Version
    issued: AwareDatetime
    reason: str
    policy_name: str = ""
    policy_title: str = ""  # the name, with how it differs from the shipped policy of that name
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
    levels: dict[str, AnswerLevels] = Field(default={}, exclude_if=lambda levels: not levels)  # by benchmark
    identity: Identity | None = None  # None in an earlier release's, which has none of the fields below
    follows: tuple[str, ...] = ()  # the ids of the blocks and revocations that an approval's audit knew of
    overruled: tuple[str, ...] = ()  # those of them that a person lifted
    overrule: str = ""  # that person's reason
    too_few_cases: bool = False  # a block had no other cause
    governing: bool = False  # gate.yaml gave the model this policy at the time
    endpoint: EndpointRecord | None = None  # the server that answered for it
    table: TableRecord | None = None  # that held its scores
    real_groups: dict[str, tuple[str, ...]] = {}  # each benchmark's recorded attributes that were tested
    in_service: tuple[ServiceTerms, ...] = ()  # an approval's
    # An approval's place in its model's error budget. See tries.py.
    try_number: int = 1
    answers: tuple[str, ...] = ()  # their digest after each round of scoring
    settles: tuple[str, ...] = ()  # the runs of the tries that no longer count
    lifts: tuple[str, ...] = ()  # the runs in which the screen had stopped this model

    def __str__(self) -> str:
        return f"{self.verdict} on {self.issued:%Y-%m-%d %H:%M} UTC"

    @property
    def id(self) -> str:
        return f"{self.version} {self.verdict} {self.issued.isoformat()}"

    @property
    def policy(self) -> str:
        """Names its policy for a reader."""
        return self.policy_title or self.policy_name

    @property
    def is_renewable(self) -> bool:
        """Says whether the same audit, run again, can extend it. A table's scores would get the same date."""
        return self.table is None

    @property
    def score_cut(self) -> str:
        """For scores on a scale of their own, says which of them are flagged."""
        return self.table.cut if self.table else ""

    def told_to(self, version: Version) -> str:
        """Says what happened, to a reader who asks about this version or another that holds the same model."""
        if self.version == version:
            return f"This version was {self}."
        return f"This is the same model as {self.version}, which was {self}."

    def has_expired(self, now: datetime | None = None) -> bool:
        return self.expires is not None and self.expires < (now or utc_now())

    def limited_to(self, days: int | None) -> Self:
        """Gives an approval the policy's term, where it was signed with no end but a waiver's."""
        has_own_term = self.expires is not None and self.expires not in (waiver.ends for waiver in self.waivers)
        if self.verdict != "approved" or has_own_term or days is None:
            return self
        end = self.issued.replace(microsecond=0) + timedelta(days=days)
        return self.model_copy(update={"expires": min(end, self.expires or end)})

    def ends_approvals_under(self, policy_digest: str) -> bool:
        """A trial's block ends only the approvals under its own policy. One under the governing policy ends all."""
        was_governing = self.governing or self.benchmark_folders is None
        return VERDICTS[self.verdict].ends_approvals and (was_governing or self.policy_digest in ("", policy_digest))

    def with_predicate_type(self) -> "Statement":
        """Gives an approval that vouches for no file a type of its own, so that an older release refuses it."""
        if self.verdict == "approved" and self.table:
            return TableApproval.model_validate(dict(self))
        if self.verdict == "approved" and self.endpoint:
            return EndpointApproval.model_validate(dict(self) | {"files": {}})
        return self

    def to_bytes(self) -> bytes:
        return in_toto(str(self.version), value_digest(self.files), PREDICATE_TYPE, self)

    @classmethod
    def from_bytes(cls, payload: bytes) -> "Statement":
        """Reads a payload that a trusted key signed. One that cannot be read may be a block, so it is an error."""
        try:
            statement = json.loads(payload)
            if statement["_type"] != STATEMENT_TYPE:
                raise ValueError
            kinds: dict[str, type[Statement]] = {
                PREDICATE_TYPE: cls,
                _ENDPOINT_PREDICATE_TYPE: EndpointApproval,
                _TABLE_PREDICATE_TYPE: TableApproval,
            }
            return kinds[statement["predicateType"]].model_validate(statement["predicate"])
        except (ValueError, KeyError, TypeError):
            raise AuditError("A signed verdict is in a format that this release cannot read. Upgrade it.") from None


class EndpointApproval(Statement):
    """An approval of what a server answered. It always expires, and vouches for no file."""

    verdict: Literal["approved"]
    expires: AwareDatetime
    endpoint: EndpointRecord

    def to_bytes(self) -> bytes:
        return in_toto(str(self.version), value_digest(self.endpoint.terms), _ENDPOINT_PREDICATE_TYPE, self)


class TableApproval(Statement):
    """An approval of the scores in a table. It always expires, and vouches for no file."""

    verdict: Literal["approved"]
    expires: AwareDatetime
    table: TableRecord

    def to_bytes(self) -> bytes:
        return in_toto(str(self.version), self.table.digest, _TABLE_PREDICATE_TYPE, self)
