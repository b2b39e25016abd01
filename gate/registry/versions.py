"""A registered version: its files, tags and aliases."""

import re
import tempfile
import threading
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from itertools import takewhile
from pathlib import Path, PurePosixPath
from typing import Any

from mfarm_gate.gate.errors import AuditError, InputError, suggest
from mfarm_gate.gate.registry.client import artifact_store, connect, mlflow_errors, pages, server, unless_absent
from mfarm_gate.gate.signing.statement import Version
from mfarm_gate.gate.text import printable

_URI = re.compile(r"models:/(?P<name>[^/]+?)(/(?P<number>\d+)|@(?P<alias>[\w-]+))")
_MOVING = threading.Lock()  # MLflow has no compare-and-swap; this at least orders one watcher's workers


class VersionDeleted(AuditError):
    """The version was deleted, and another may have its number."""


def find_version(uri: str) -> Version:
    """Looks up a `models:/` address. An alias is resolved once, here, so that it cannot move under an audit."""
    parts = _URI.fullmatch(uri)
    if not parts:
        raise InputError(f"'{uri}' does not name a version. Write models:/NAME/3 or models:/NAME@ALIAS.")
    client = connect()
    with mlflow_errors(f"look up {uri}"):
        with unless_absent():
            if parts["alias"]:
                return Version.of(client.get_model_version_by_alias(parts["name"], parts["alias"]))
            return Version.of(client.get_model_version(parts["name"], parts["number"]))
        raise InputError(f"There is no {uri} in the registry at {server()}. {_nearest(client, parts['name'])}")


def versions_since(created: int) -> list[Version]:
    """Lists the versions made since then, newest first. MLflow can sort by creation time, but not filter by it."""
    with mlflow_errors("list its versions"):
        newest_first = map(Version.of, pages(connect().search_model_versions, order_by=["creation_timestamp DESC"]))
        return list(takewhile(lambda version: version.created >= created, newest_first))


def versions_tagged(name: str, value: str) -> list[Version]:
    """Lists the versions, of any model, that have this tag."""
    with mlflow_errors("list its versions"):
        return list(map(Version.of, pages(connect().search_model_versions, filter_string=f"tags.{name} = '{value}'")))


def newest_creation() -> int:
    """Returns when the newest version was made, by the server's clock; 0 in an empty registry."""
    with mlflow_errors("list its versions"):
        found = connect().search_model_versions(max_results=1, order_by=["creation_timestamp DESC"])
    return int(found[0].creation_timestamp) if found else 0


def model_names() -> list[str]:
    with mlflow_errors("list its models"):
        return [model.name for model in pages(connect().search_registered_models)]


def entity_of(version: Version) -> Any:
    """Fetches MLflow's record of this very version, or raises `VersionDeleted`."""
    with mlflow_errors(f"read {version}"), unless_absent():
        entity = connect().get_model_version(version.name, str(version.number))
        if Version.of(entity) == version:
            return entity
    raise VersionDeleted(f"{version} was deleted in the meantime. Register it again.")


def tags_of(version: Version) -> dict[str, str]:
    return dict(entity_of(version).tags)


def tag_version(version: Version, tags: Mapping[str, str | None]) -> None:
    """Writes tags, in order, once a reading shows that it is still this very version. None removes a tag."""
    tag_entity(entity_of(version), tags)


def tag_entity(entity: Any, tags: Mapping[str, str | None]) -> None:
    """Does as `tag_version`, for a version that `entity_of` has just read."""
    client, version = connect(), Version.of(entity)
    with mlflow_errors(f"tag {version}"):
        for key, value in tags.items():
            if value is not None:
                client.set_model_version_tag(version.name, str(version.number), key, printable(value))
            elif key in entity.tags:
                client.delete_model_version_tag(version.name, str(version.number), key)


def describe_version(version: Version, description: str) -> None:
    with mlflow_errors(f"describe {version}"):
        connect().update_model_version(version.name, str(version.number), description)


@dataclass
class VersionFiles:
    """A version's artifacts as a `Source`, downloaded one by one under `scratch`."""

    version: Version
    scratch: Path
    _listed: dict[str, set[str]] = field(default_factory=dict)
    _fetched: dict[str, Path] = field(default_factory=dict)

    @property
    def origin(self) -> str:
        return str(self.version)

    def names(self, folder: str) -> set[str]:
        if folder not in self._listed:
            with mlflow_errors(f"list the files of {self.version}"):
                files = self._store.list_artifacts(folder or None)
            self._listed[folder] = {PurePosixPath(file.path).name for file in files if not file.is_dir}
        return self._listed[folder]

    def fetch(self, path: str) -> Path:
        if path not in self._fetched:
            into = tempfile.mkdtemp(dir=self.scratch)
            with mlflow_errors(f"send {path} of {self.version}"):
                self._fetched[path] = Path(self._store.download_artifacts(path, into))
        return self._fetched[path]

    @cached_property
    def _store(self) -> Any:
        uri = connect().get_model_version_download_uri(self.version.name, str(self.version.number))
        return artifact_store(uri)


def aliases_of(name: str) -> dict[str, int]:
    """Maps each of a model's aliases to its version's number."""
    with mlflow_errors(f"read the aliases of {name}"):
        with unless_absent():
            return {alias: int(number) for alias, number in connect().get_registered_model(name).aliases.items()}
        raise InputError(f"There is no model '{name}' in the registry at {server()}. {_nearest(connect(), name)}")


def set_alias(version: Version, alias: str) -> None:
    with mlflow_errors(f"move the alias '{alias}'"):
        connect().set_registered_model_alias(version.name, alias, str(version.number))


def advance_alias(version: Version, alias: str) -> str:
    """Moves the alias, but never back to an older version. Says what it did."""
    with _MOVING:
        holder = aliases_of(version.name).get(alias, 0)
        if holder > version.number:
            return f"The alias '{alias}' stays on the newer version {holder}."
        set_alias(version, alias)
    return f"The alias '{alias}' now points at version {version.number}."


def _nearest(client: Any, name: str) -> str:
    """Suggests what may have been meant by a model or a version that does not exist."""
    models = {model.name: model for model in client.search_registered_models(max_results=1000)}
    if name in models:
        newest = max((int(version.version) for version in models[name].latest_versions), default=None)
        aliases = ", ".join(models[name].aliases) or "none"
        return f"Its newest version is {newest}, and its aliases are: {aliases}." if newest else "It has no version."
    hint = suggest(name, models)
    return hint if hint.startswith("Did") else "Check the name, and MLFLOW_TRACKING_URI."
