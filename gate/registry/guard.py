"""Inside the MLflow server: keeps unapproved versions out of service, and signed verdicts as they were written."""

import logging
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any

from mlflow.entities.model_registry import RegisteredModelTag
from mlflow.entities.model_registry.model_version_stages import STAGE_DELETED_INTERNAL
from mlflow.exceptions import MlflowException
from mlflow.protos.databricks_pb2 import PERMISSION_DENIED, RESOURCE_DOES_NOT_EXIST
from mlflow.store.model_registry.dbmodels.models import SqlRegisteredModel

from mfarm_gate.gate.config import Config, load_config
from mfarm_gate.gate.errors import GateError
from mfarm_gate.gate.registry.ledger import APPEND_ONLY, Ledger, copies_of, envelopes_in
from mfarm_gate.gate.registry.page import VERDICT_TAGS, without_summary
from mfarm_gate.gate.signing.keys import SIGNED, is_malformed, signed_envelopes
from mfarm_gate.gate.text import printable

_OUT_OF_SERVICE = ("none", "archived")
_APPEND_ONLY = "A signed verdict is never changed or deleted. To overrule one, audit or revoke the version."
log = logging.getLogger("mlflow.mfarm_gate")  # under MLflow's, so that it reaches the server's log
log.setLevel(logging.INFO)
if TYPE_CHECKING:
    _Store = Any
else:
    _Store = object


class Guard(_Store):  # type: ignore[misc]
    """Goes before MLflow's SQL store among a class's bases. Each check and its write are one transaction."""

    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options)
        self.ManagedSessionMaker = self._sessions = _Sessions(self)

    def set_registered_model_alias(self, name: str, alias: str, version: str) -> Any:
        with self._sessions.locking(name) as row:
            entity = self.get_model_version(name, version)
            _enforce(f"the alias '{alias}'", lambda config: _why_not_serve(config, entity, alias, _envelopes(row)))
            return super().set_registered_model_alias(name, alias, version)

    def transition_model_version_stage(
        self, name: str, version: str, stage: str, archive_existing_versions: bool
    ) -> Any:
        with self._sessions.locking(name) as row:
            if stage.lower() not in _OUT_OF_SERVICE:
                entity = self.get_model_version(name, version)
                change = f"the stage '{stage}'"
                _enforce(change, lambda config: _why_not_serve(config, entity, None, _envelopes(row)))
            return super().transition_model_version_stage(name, version, stage, archive_existing_versions)

    def rename_registered_model(self, name: str, new_name: str) -> Any:
        with self._sessions.locking(name) as row:
            change, model = f"the name '{new_name}'", self.get_registered_model(name)
            _enforce(change, lambda config: _why_not_rename(config, model, new_name))
            if new_name != model.name:
                _enforce(change, lambda config: _why_not_lose(config, model.name, _signed_versions(row), ()))
                self._clear_approvals(row)
            return super().rename_registered_model(name, new_name)

    def delete_registered_model(self, name: str) -> Any:
        with self._sessions.locking(name) as row:
            if versions := _signed_versions(row):
                _enforce(f"to delete {name}", lambda config: _why_not_lose(config, row.name, versions, ()))
            return super().delete_registered_model(name)

    def delete_model_version(self, name: str, version: str) -> Any:
        with self._sessions.locking(name) as row:
            lost = self.get_model_version(name, version)
            if signed_envelopes(lost.tags):
                kept = [other for other in _signed_versions(row) if other.version != lost.version]
                change = f"to delete version {version}"
                _enforce(change, lambda config: _why_not_lose(config, row.name, [lost], kept, _envelopes(row)))
                for key, value in copies_of(lost.tags).items():  # an earlier release made none
                    super().set_registered_model_tag(name, RegisteredModelTag(key, value))
            return super().delete_model_version(name, version)

    def create_model_version(
        self,
        name: str,
        source: str,
        run_id: str | None = None,
        tags: Sequence[Any] | None = None,
        run_link: str | None = None,
        description: str | None = None,
        *more: Any,
        **options: Any,
    ) -> Any:
        """Leaves out the verdicts that a copy brings along: nobody has audited a version that is only now made."""
        own = [tag for tag in tags or () if tag.key not in VERDICT_TAGS and not tag.key.startswith(SIGNED)]
        description = description and without_summary(description)
        return super().create_model_version(name, source, run_id, own, run_link, description, *more, **options)

    # The next four hold for every model, or an owner could rename one out of governance, edit it, and rename it back.

    def set_model_version_tag(self, name: str, version: str, tag: Any) -> Any:
        with self._sessions.locking(name):
            change, stored = f"the tag '{tag.key}'", self._stored_tag(name, version, tag.key)
            if stored is not None and stored.key.startswith(SIGNED):
                if stored.value != tag.value:  # the same value again is a client's second try
                    _enforce(change, lambda _: _APPEND_ONLY)
            elif tag.key.startswith(SIGNED):
                # An intact revocation must be stored even while gate.yaml cannot be read.
                damaged = is_malformed(tag.key, tag.value, ())
                _enforce(change, lambda config: _why_not_tag(config, tag.key, tag.value), damaged)
            return super().set_model_version_tag(name, version, tag)

    def delete_model_version_tag(self, name: str, version: str, key: str) -> Any:
        with self._sessions.locking(name):
            stored = self._stored_tag(name, version, key)
            if stored is not None and stored.key.startswith(SIGNED):
                _enforce(f"to delete the tag '{key}'", lambda _: _APPEND_ONLY)
            return super().delete_model_version_tag(name, version, key)

    def set_registered_model_tag(self, name: str, tag: Any) -> Any:
        with self._sessions.locking(name):
            if self._kept_copy(name, tag.key) not in (None, tag.value):
                _enforce(f"the tag '{tag.key}'", lambda _: _APPEND_ONLY)
            return super().set_registered_model_tag(name, tag)

    def delete_registered_model_tag(self, name: str, key: str) -> Any:
        with self._sessions.locking(name):
            if self._kept_copy(name, key) is not None:
                _enforce(f"to delete the tag '{key}'", lambda _: _APPEND_ONLY)
            return super().delete_registered_model_tag(name, key)

    def _kept_copy(self, name: str, key: str) -> str | None:
        with self._sessions() as session:
            stored = self._get_registered_model_tag(session, name, key)
        return stored.value if stored is not None and stored.key.startswith(APPEND_ONLY) else None

    def _stored_tag(self, name: str, version: str, key: str) -> Any:
        """Asks the database, since some take a key in another letter case for the same key."""
        number = int(self.get_model_version(name, version).version)
        with self._sessions() as session:
            return self._get_model_version_tag(session, name, number, key)

    def _clear_approvals(self, row: Any) -> None:
        """Takes `approved` off the pages of a model that is being renamed, as its approvals stay with the old name."""
        for entity in _versions(row):
            if entity.tags.get("gate_verdict") == "approved":
                super().update_model_version(row.name, entity.version, without_summary(entity.description or ""))
                for key in VERDICT_TAGS:
                    super().delete_model_version_tag(row.name, entity.version, key)
        with self._sessions() as session:  # so that the rename does not meet the deleted tags
            session.flush()
            session.expire_all()


class _Sessions:
    """Takes the place of a store's `ManagedSessionMaker`, with which each of its methods opens a transaction."""

    def __init__(self, store: Any) -> None:
        self._store, self._open = store, store.ManagedSessionMaker
        self._shared: ContextVar[Any] = ContextVar("session", default=None)

    def __call__(self, read_only: bool = True) -> AbstractContextManager[Any]:
        shared = self._shared.get()
        if shared is not None:
            return nullcontext(shared)
        own: AbstractContextManager[Any] = self._open(read_only=read_only)
        return own

    @contextmanager
    def locking(self, name: str) -> Iterator[Any]:
        """Runs the store's calls in the block as one transaction, which any other such block on the model waits for.

        Yields the model's row. The lock is the database's, so it holds across workers and servers.
        """
        with self._open(read_only=False) as session:
            # An update that changes nothing, because SQLite has no SELECT … FOR UPDATE.
            rows = self._store._get_query(session, SqlRegisteredModel).filter(SqlRegisteredModel.name == name)
            unchanged = {SqlRegisteredModel.creation_time: SqlRegisteredModel.creation_time}
            if not rows.update(unchanged, synchronize_session=False):
                raise MlflowException(f"Registered Model with name={name} not found", RESOURCE_DOES_NOT_EXIST)
            token = self._shared.set(session)
            try:
                yield rows.one()
            finally:
                self._shared.reset(token)


def _enforce(change: str, why_not: Callable[[Config], str | None], refuse_in_doubt: bool = True) -> None:
    """Refuses a change if `why_not` gives a reason. gate.yaml is read each time, so an edit needs no restart."""
    config = None
    try:
        config = load_config()
        reason = why_not(config)
    except GateError as error:
        reason = f"The guard cannot tell whether that is allowed. {error}" if refuse_in_doubt else None
    if reason is None:
        return
    reason = " ".join(printable(f"{change}: {reason}").split())[:700]
    if config is not None and config.settings.guard == "report-only":
        log.warning("mfarm-gate would refuse %s", reason)
        return
    log.warning("mfarm-gate refuses %s", reason)
    # Any other code becomes a 500, which clients retry and the UI does not show.
    raise MlflowException(f"mfarm-gate refuses {reason}", PERMISSION_DENIED)


def _why_not_serve(config: Config, entity: Any, alias: str | None, envelopes: Sequence[str]) -> str | None:
    """Refuses an alias, or with None to a stage, on an unapproved version. `envelopes` are its model's."""
    governance = config.governance(entity.name)
    if governance is None or (alias is not None and not governance.policy.promotion.protects(alias)):
        return None
    ledger = Ledger.of(entity, config.trusted_keys(), envelopes)
    standing = ledger.standing(governance)
    return None if standing.approved else f"{ledger.version} has no valid approval. {standing.reason}"


def _why_not_rename(config: Config, model: Any, new_name: str) -> str | None:
    """Refuses a model that took its alias or stage under a free name, and now takes a governed one."""
    governance = config.governance(new_name)
    if governance is None:
        return None
    held = [alias for alias in model.aliases if governance.policy.promotion.protects(alias)]
    held += [v.current_stage for v in model.latest_versions if v.current_stage.lower() not in _OUT_OF_SERVICE]
    return f"An approval does not follow a new name. First remove: {', '.join(held)}." if held else None


def _why_not_tag(config: Config, name: str, value: str) -> str | None:
    """Refuses a new signed tag that is malformed, since it could never be removed."""
    if is_malformed(name, value, config.trusted_keys()):
        return "It is not an intact signed verdict. Only the commands of mfarm-gate write these tags."
    return None


def _why_not_lose(
    config: Config, name: str, lost: Sequence[Any], kept: Sequence[Any], envelopes: Sequence[str] = ()
) -> str | None:
    """Refuses the loss of the approved versions that a rule under `if_none: pass` would compare the next with."""
    governance = config.governance(name)
    if governance is None or not governance.policy.passes_without_holder:
        return None
    keys = config.trusted_keys()
    if any(Ledger.of(entity, keys, envelopes).standing(governance).approved for entity in kept):
        return None
    for entity in lost:
        if approval := Ledger.of(entity, keys).last_approval:
            return (
                f"The policy compares new versions with {approval.version}, and without it they would pass "
                "uncompared. First have another version approved, or take the model out of gate.yaml."
            )
    return None


def _envelopes(row: Any) -> list[str]:
    return envelopes_in({tag.key: tag.value or "" for tag in row.registered_model_tags}, _versions(row))


def _signed_versions(row: Any) -> list[Any]:
    return [entity for entity in _versions(row) if signed_envelopes(entity.tags)]


def _versions(row: Any) -> list[Any]:
    """Lists a model's versions, without the deleted ones, whose rows MLflow keeps."""
    return [one.to_mlflow_entity() for one in row.model_versions if one.current_stage != STAGE_DELETED_INTERNAL]
