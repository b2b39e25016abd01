"""Inside the MLflow server: keeps unapproved versions out of service, and signed verdicts as they were written."""

import logging
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

from mlflow.entities.model_registry import RegisteredModelTag
from mlflow.entities.model_registry.model_version_stages import STAGE_DELETED_INTERNAL
from mlflow.exceptions import MlflowException
from mlflow.protos.databricks_pb2 import PERMISSION_DENIED

from gate.config import Config, load_config
from gate.errors import GateError
from gate.evidence._malformed import SIGNED, is_malformed
from gate.registry import _objections as objections
from gate.registry._marks import VERDICT_TAGS, without_summary
from gate.registry._transaction import Sessions
from gate.registry.kept import KEPT, copies_of, envelopes_in
from gate.words import printable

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
        self.ManagedSessionMaker = self._sessions = Sessions(self)

    def set_registered_model_alias(self, name: str, alias: str, version: str) -> Any:
        with self._sessions.locking(name) as row:
            entity = self.get_model_version(name, version)
            _enforce(
                f"the alias '{alias}'", lambda config: objections.to_service(config, entity, alias, _envelopes(row))
            )
            return super().set_registered_model_alias(name, alias, version)

    def transition_model_version_stage(
        self, name: str, version: str, stage: str, archive_existing_versions: bool
    ) -> Any:
        with self._sessions.locking(name) as row:
            if stage.lower() not in objections.OUT_OF_SERVICE:
                entity = self.get_model_version(name, version)
                change = f"the stage '{stage}'"
                _enforce(change, lambda config: objections.to_service(config, entity, None, _envelopes(row)))
            return super().transition_model_version_stage(name, version, stage, archive_existing_versions)

    def rename_registered_model(self, name: str, new_name: str) -> Any:
        with self._sessions.locking(name) as row:
            change, model = f"the name '{new_name}'", self.get_registered_model(name)
            _enforce(change, lambda config: objections.to_name(config, model, new_name))
            if new_name != model.name:
                _enforce(change, lambda config: objections.to_losing(config, model.name, _signed_versions(row), ()))
                self._clear_approvals(row)
            return super().rename_registered_model(name, new_name)

    def delete_registered_model(self, name: str) -> Any:
        with self._sessions.locking(name) as row:
            if versions := _signed_versions(row):
                _enforce(f"to delete {name}", lambda config: objections.to_losing(config, row.name, versions, ()))
            return super().delete_registered_model(name)

    def delete_model_version(self, name: str, version: str) -> Any:
        with self._sessions.locking(name) as row:
            lost = self.get_model_version(name, version)
            if _is_signed(lost):
                kept = [other for other in _signed_versions(row) if other.version != lost.version]
                change = f"to delete version {version}"
                _enforce(change, lambda config: objections.to_losing(config, row.name, [lost], kept, _envelopes(row)))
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
                    _enforce(change, lambda _: objections.APPEND_ONLY)
            elif tag.key.startswith(SIGNED):
                # An intact revocation must be stored even while gate.yaml cannot be read.
                damaged = is_malformed(tag.key, tag.value, ())
                _enforce(change, lambda config: objections.to_signed_tag(config, tag.key, tag.value), damaged)
            return super().set_model_version_tag(name, version, tag)

    def delete_model_version_tag(self, name: str, version: str, key: str) -> Any:
        with self._sessions.locking(name):
            stored = self._stored_tag(name, version, key)
            if stored is not None and stored.key.startswith(SIGNED):
                _enforce(f"to delete the tag '{key}'", lambda _: objections.APPEND_ONLY)
            return super().delete_model_version_tag(name, version, key)

    def set_registered_model_tag(self, name: str, tag: Any) -> Any:
        with self._sessions.locking(name):
            if self._kept_copy(name, tag.key) not in (None, tag.value):
                _enforce(f"the tag '{tag.key}'", lambda _: objections.APPEND_ONLY)
            return super().set_registered_model_tag(name, tag)

    def delete_registered_model_tag(self, name: str, key: str) -> Any:
        with self._sessions.locking(name):
            if self._kept_copy(name, key) is not None:
                _enforce(f"to delete the tag '{key}'", lambda _: objections.APPEND_ONLY)
            return super().delete_registered_model_tag(name, key)

    def _kept_copy(self, name: str, key: str) -> str | None:
        with self._sessions() as session:
            stored = self._get_registered_model_tag(session, name, key)
        return stored.value if stored is not None and stored.key.startswith(KEPT) else None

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


def _envelopes(row: Any) -> list[str]:
    return envelopes_in({tag.key: tag.value or "" for tag in row.registered_model_tags}, _versions(row))


def _is_signed(entity: Any) -> bool:
    return any(name.startswith(SIGNED) for name in entity.tags)


def _signed_versions(row: Any) -> list[Any]:
    return list(filter(_is_signed, _versions(row)))


def _versions(row: Any) -> list[Any]:
    """Lists a model's versions, without the deleted ones, whose rows MLflow keeps."""
    return [one.to_mlflow_entity() for one in row.model_versions if one.current_stage != STAGE_DELETED_INTERNAL]


def _enforce(change: str, objection: Callable[[Config], str | None], refuse_in_doubt: bool = True) -> None:
    """Refuses a change that there is an objection to. gate.yaml is read each time, so an edit needs no restart."""
    config = None
    try:
        config = load_config()
        reason = objection(config)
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
