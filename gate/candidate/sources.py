"""Places that hold a model's files. Only the files asked for are fetched."""

import re
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from mfarm_gate.gate.errors import AuditError, first_line

HUB_ID = re.compile(r"(?P<repo>(\w[\w.-]*/)?\w[\w.-]*)(@(?P<revision>[\w./-]+))?")
CACHED = " (from the local cache)"
_CONFIGS = ("config.json", "adapter_config.json")
_FIX = "Set HF_TOKEN if it is gated, or put it on disk and name it under `bases` in gate.yaml."


class Source(Protocol):
    """A place that holds a model's files: a folder, a commit on the hub, or a registered version."""

    @property
    def origin(self) -> str:
        """Where the files are, exactly enough to fetch them again."""

    def names(self, folder: str) -> set[str]:
        """Lists the files directly in a folder; "" is the top."""

    def fetch(self, path: str) -> Path:
        """Returns a file's path on this machine, and downloads it if need be."""


@dataclass(frozen=True)
class FolderSource:
    """A folder on this machine."""

    root: Path
    label: str = ""

    @property
    def origin(self) -> str:
        return self.label or str(self.root.resolve())

    def names(self, folder: str) -> set[str]:
        try:
            return {path.name for path in (self.root / folder).iterdir() if path.is_file()}
        except (FileNotFoundError, NotADirectoryError):
            return set()

    def fetch(self, path: str) -> Path:
        return self.root / path


@dataclass(frozen=True)
class ListedSource:
    """Files that lie anywhere on this machine, each under the path that it has in the model's folder."""

    paths: Mapping[str, Path]
    origin: str

    def names(self, folder: str) -> set[str]:
        return _names_in(folder, self.paths)

    def fetch(self, path: str) -> Path:
        return self.paths[path]


@dataclass(frozen=True)
class HubSource:
    """One commit of a repository on the Hugging Face hub."""

    repo: str
    commit: str
    files: frozenset[str]

    @property
    def origin(self) -> str:
        return f"{self.repo}@{self.commit}"

    def names(self, folder: str) -> set[str]:
        return _names_in(folder, self.files)

    def fetch(self, path: str) -> Path:
        from huggingface_hub import hf_hub_download

        try:
            return Path(hf_hub_download(self.repo, path, revision=self.commit))
        except Exception as error:
            raise AuditError(f"Cannot download {path} of {self.repo}: {_why(error)}. {_FIX}") from None


def _names_in(folder: str, paths: Iterable[str]) -> set[str]:
    split_paths = (path.rpartition("/") for path in paths)
    return {name for parent, _, name in split_paths if parent == folder}


def open_hub(repo: str, revision: str | None) -> Source:
    """Pins one commit. Where the hub is out of reach, its local cache stands in."""
    from huggingface_hub import HfApi, hf_hub_download

    try:
        # The head first, since some mirrors answer for no other revision.
        info = HfApi().model_info(repo, timeout=20)
        if revision not in (None, "main", info.sha):
            info = HfApi().model_info(repo, revision=revision, timeout=20)
        files = frozenset(file.rfilename for file in info.siblings or ())
        if revision in (None, "main"):
            for name in files & set(_CONFIGS):
                with suppress(Exception):  # asking by branch makes the cache note the head, for when the hub is down
                    hf_hub_download(repo, name)
        return HubSource(repo, str(info.sha), files)
    except Exception as error:  # the hub's client has an error class for each cause
        if _status(error) is None:  # an outage, and not a refusal
            cached = _cached_snapshot(repo, revision)
            if cached is not None:
                return cached
        name = repo + (f"@{revision}" if revision else "")
        fix = _FIX
        if repo.partition("/")[2].isdigit() or (revision and "/" not in repo):
            fix = f"If you mean a registered version, write models:/{name}. {_FIX}"
        raise AuditError(f"Cannot get '{name}' from the Hugging Face hub: {_why(error)}. {fix}") from None


def _cached_snapshot(repo: str, revision: str | None) -> Source | None:
    """Finds a model in the hub's local cache. A snapshot without a config, such as of a tokenizer alone, is none."""
    from huggingface_hub import try_to_load_from_cache

    for name in _CONFIGS:
        path = try_to_load_from_cache(repo, name, revision=revision)
        if isinstance(path, str):
            snapshot = Path(path).parent
            return FolderSource(snapshot, f"{repo}@{snapshot.name}{CACHED}")
    return None


def _status(error: Exception) -> int | None:
    status = getattr(getattr(error, "response", None), "status_code", None)
    return status if isinstance(status, int) and status < 500 else None


def _why(error: Exception) -> str:
    if _status(error) in (401, 403, 404):
        return "it does not exist, or is gated or private"
    return f"the hub is out of reach ({first_line(error, 100)})"
