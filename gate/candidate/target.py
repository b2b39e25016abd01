"""What MODEL names: a registered version, a folder or a hub id."""

from dataclasses import dataclass
from pathlib import Path

from mfarm_gate.gate.candidate.abilities import ABILITIES, Abilities
from mfarm_gate.gate.candidate.bound import stage_settings
from mfarm_gate.gate.candidate.layout import Locator
from mfarm_gate.gate.candidate.server.record import Endpoint
from mfarm_gate.gate.candidate.sources import HUB_ID, FolderSource, Source, open_hub
from mfarm_gate.gate.candidate.stage import CandidateFacts, stage
from mfarm_gate.gate.candidate.table.record import TableBinding
from mfarm_gate.gate.candidate.usage import SERVING
from mfarm_gate.gate.config import Config
from mfarm_gate.gate.errors import AuditError, InputError
from mfarm_gate.gate.registry.client import artifact_store, connect, mlflow_errors
from mfarm_gate.gate.registry.versions import VersionFiles, find_version
from mfarm_gate.gate.signing.statement import Version


@dataclass(frozen=True)
class Target:
    """A model that was found but is not yet opened."""

    name: str
    where: Version | Source  # of its files
    endpoint: Endpoint | None = None  # the server that answers for it
    table: TableBinding | None = None  # that holds its scores

    @property
    def abilities(self) -> Abilities:
        """The most that it can do. Its files may yet show that it can do less."""
        if self.table:
            return ABILITIES["table"]
        return self.endpoint.abilities if self.endpoint else Abilities()

    @property
    def version(self) -> Version | None:
        return self.where if isinstance(self.where, Version) else None

    def source(self, scratch: Path) -> Source:
        return VersionFiles(self.where, scratch) if isinstance(self.where, Version) else self.where

    def stage_unloaded(self, scratch: Path, into: Path) -> CandidateFacts:
        """Gathers the files that say how it is used, and digests any weights, of a model that the gate does not run."""
        source = self.source(scratch)
        if self.version is None:
            return stage_settings(source, source.names(""), into)
        paths = _all_paths(self.version)
        if not paths:
            raise AuditError(
                f"{self.version} has no files. Check the path that it was registered from. Register a folder with a "
                f"{SERVING} for a server, or with a note on the model for a table of scores."
            )
        return stage_settings(source, paths, into)

    def stage(
        self, config: Config, scratch: Path, into: Path, contained: bool = False, *, approved: bool = False
    ) -> CandidateFacts:
        """Gathers its files `into` a folder.

        `contained` says that nothing outside a container will load them. `approved` says that they are being checked
        against an approval, so a setting that is only in doubt gets a note, and is not refused.
        """
        locator = Locator(config.bases, lambda uri: VersionFiles(find_version(uri), scratch))
        unsafe = contained and config.settings.docker.allow_unsafe_files
        return stage(locator.layout(self.source(scratch)), into, unsafe, approved=approved)


def find_target(model: str, config: Config) -> Target:
    """Finds what MODEL names, without fetching its files."""
    if is_address(model):
        raise InputError(
            "This needs a model's files, and a server has none. Give a folder, a hub id or models:/NAME/3."
        )
    if model.startswith("models:"):
        version = find_version(model)
        return Target(str(version), version)
    place = config.bases.get(model, model)
    if place.startswith("models:"):
        raise InputError(f"gate.yaml says that '{model}' is {place}. Audit that.")
    if place and Path(place).is_dir():
        return Target(model, FolderSource(Path(place)))
    hub = HUB_ID.fullmatch(place)
    if hub and not Path(place).is_file():
        try:
            return Target(model, open_hub(hub["repo"], hub["revision"]))
        except AuditError as error:
            raise InputError(f"There is no folder '{model}'. {error}") from None
    raise InputError(f"'{model}' is not a folder. Give a model's folder, a hub id, or models:/NAME/3.")


def is_address(model: str) -> bool:
    return model.lower().startswith(("http://", "https://"))


def _all_paths(version: Version) -> list[str]:
    """Lists a version's files, at any depth."""
    with mlflow_errors(f"list the files of {version}"):
        store = artifact_store(connect().get_model_version_download_uri(version.name, str(version.number)))
        entries = list(store.list_artifacts())
        for entry in entries:
            if entry.is_dir:
                entries += store.list_artifacts(entry.path)
    return [entry.path for entry in entries if not entry.is_dir]
