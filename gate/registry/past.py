"""Reads past audits. Model owners can edit runs and their files, so a signature is checked where there is one."""

import tempfile
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, NamedTuple

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PublicKey
from mlflow.entities import ViewType

from mfarm_gate.gate import limits
from mfarm_gate.gate.config import Config
from mfarm_gate.gate.errors import AuditError, Unreachable
from mfarm_gate.gate.files import file_digest
from mfarm_gate.gate.policy.schema import Promotion
from mfarm_gate.gate.record import Audit, Unusable
from mfarm_gate.gate.registry.client import artifact_store, connect, equals_filter, mlflow_errors, pages, unless_absent
from mfarm_gate.gate.registry.ledger import Ledger
from mfarm_gate.gate.registry.runs import EXPERIMENT, VERSION_TAGS, version_tags
from mfarm_gate.gate.signing.objections import ended_by
from mfarm_gate.gate.signing.statement import Statement, Version
from mfarm_gate.gate.terms import AUDIT

_READERS = 4  # audits that are worth fetching at once


@dataclass(frozen=True)
class PastAudit:
    """An audit or a revocation in the registry."""

    model: str
    number: int
    when: datetime
    run_id: str  # empty for a revocation
    version: Version | None  # None once it is deleted
    artifacts: str | None  # None once its run is deleted for good
    statement: Statement | None = field(default=None, hash=False)  # signed by a trusted key
    state: str = "FINISHED"  # its run's status; a signed audit did finish, whatever that says
    since: str = ""  # what has ended its approval: revoked, blocked or expired

    def __str__(self) -> str:
        name = f"models:/{self.model}/{self.number}"
        return name if self.version else f"{name} (deleted)"

    @property
    def is_open(self) -> bool:
        return self.state not in ("FINISHED", "FAILED")

    def read(self) -> Audit:
        """Fetches its audit.json, which must be the signed one if there is a signature."""
        if self.is_open:
            raise Unusable("it is still running, or was killed")
        with self.file(AUDIT, self.statement.audit_digest if self.statement else None) as path:
            if path.stat().st_size > limits.JSON_BYTES:
                raise Unusable(f"its {AUDIT} is over {limits.JSON_BYTES:,} bytes")
            stored = Audit.from_bytes(path.read_bytes())
        if self.state == "FAILED" and stored.verdict != "error":
            raise Unusable("it failed as it recorded its verdict")
        return stored

    @contextmanager
    def file(self, name: str, digest: str | None) -> Iterator[Path]:
        """Downloads one of its run's files for the length of the block, and checks it against any digest."""
        if self.artifacts is None:
            raise Unusable("its run was deleted")
        with tempfile.TemporaryDirectory() as folder:
            try:
                with mlflow_errors(f"send {name} of the run {self.run_id}"):
                    path = Path(artifact_store(self.artifacts).download_artifacts(name, folder))
            except Unreachable:
                raise
            except AuditError:
                if self.has(name):
                    raise
                raise Unusable(f"its run has no {name}") from None
            if not path.is_file() or (digest is not None and file_digest(path) != digest):
                raise Unusable(f"its {name} was changed after the audit")
            yield path

    def has(self, name: str) -> bool:
        with mlflow_errors(f"list the files of the run {self.run_id}"):
            files = artifact_store(self.artifacts).list_artifacts() if self.artifacts else []
        return name in (file.path for file in files)


class PastRecord(NamedTuple):
    """A past audit with its record, or with the reason that there is none."""

    past: PastAudit
    stored: Audit | None = None
    problem: str = ""  # why an audit has no record; completes "because ..."


def read_all(audits: Iterable[PastAudit]) -> Iterator[PastRecord]:
    """Fetches the audits' records, several at once, and yields them in order."""

    def read(past: PastAudit) -> PastRecord:
        try:
            return PastRecord(past, past.read() if past.run_id else None)
        except Unusable as error:
            return PastRecord(past, problem=str(error))

    with ThreadPoolExecutor(_READERS) as pool:
        yield from pool.map(read, audits)


def past_audits(config: Config, model: str | None = None) -> list[PastAudit]:
    """Lists every audit and revocation, of one model or of all, oldest first."""
    keys, of_model = config.trusted_keys(), {}
    client = connect()
    with mlflow_errors("list the past audits"):
        entities = list(pages(client.search_model_versions, filter_string=equals_filter("name", model)))
        experiment = client.get_experiment_by_name(EXPERIMENT)
        options = {"filter_string": equals_filter("tags.gate_model", model), "run_view_type": ViewType.ALL}
        found = pages(client.search_runs, experiment_ids=[experiment.experiment_id], **options) if experiment else ()
        runs = {run.info.run_id: run for run in found}
    versions, audits = {}, []
    for entity in entities:
        version = Version.of(entity)
        versions[tuple(version_tags(version).values())] = version
        ledger = Ledger.of(entity, keys)
        if ledger.last_approval and version.name not in of_model:
            of_model[version.name] = ledger.of_model
        for statement in ledger.statements:
            statement = _with_its_term(statement, config)
            signed = signed_audit(statement, runs.pop(statement.run_id, None))
            audits.append(replace(signed, since=_ended(statement, of_model.get(version.name, ()))))
    for run in runs.values():
        name, number, created = (run.data.tags.get(tag, "") for tag in VERSION_TAGS)
        if name and number.isdecimal():
            when = datetime.fromtimestamp(run.info.start_time / 1000, UTC)
            audited, info = versions.get((name, number, created)), run.info
            audits.append(
                PastAudit(name, int(number), when, info.run_id, audited, info.artifact_uri, None, info.status)
            )
    return sorted((audit for audit in audits if model in (None, audit.model)), key=lambda audit: audit.when)


def signed_audits(version: Version, keys: Sequence[Ed25519PublicKey]) -> list[PastAudit]:
    """Lists the signed audits of this very version, newest first."""
    statements = Ledger.read(version, keys).statements
    return [signed_audit(statement) for statement in reversed(statements) if statement.run_id]


def signed_audit(statement: Statement, run: Any = None) -> PastAudit:
    """Finds the audit that a statement was signed for."""
    if run is None and statement.run_id:
        with mlflow_errors("read a run"), unless_absent():
            run = connect().get_run(statement.run_id)
    version, artifacts = statement.version, run.info.artifact_uri if run else None
    return PastAudit(version.name, version.number, statement.issued, statement.run_id, version, artifacts, statement)


def _with_its_term(statement: Statement, config: Config) -> Statement:
    """Gives an approval the end that `verify` gives it. No policy of an earlier release could say `never`."""
    governance = config.governance(statement.version.name)
    if governance and governance.policy.digest == statement.policy_digest:
        return statement.limited_to(governance.policy.promotion.days)
    return statement if statement.identity else statement.limited_to(Promotion().days)


def _ended(statement: Statement, of_model: Sequence[Statement]) -> str:
    """Says what has ended an approval, if anything has."""
    if statement.verdict != "approved":
        return ""
    if objection := ended_by(statement, of_model):
        return objection.verdict
    return "expired" if statement.has_expired() else ""
