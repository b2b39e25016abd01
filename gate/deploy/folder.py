"""The folder that a model server loads: where each approved file goes in it, and how it differs from them."""

import os
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import TypeVar

from mfarm_gate.gate.candidate.layout import Layout
from mfarm_gate.gate.candidate.parts import ADAPTER_CONFIG, Folder
from mfarm_gate.gate.candidate.serving import SETTINGS_FILES
from mfarm_gate.gate.candidate.sources import ListedSource
from mfarm_gate.gate.candidate.usage import SERVING
from mfarm_gate.gate.errors import AuditError, some
from mfarm_gate.gate.files import file_digest

Item = TypeVar("Item")

BASE, ADAPTER = "base", "adapter"
# No server reads these. Any other file may be loadable, to a server that the gate does not know.
_UNREAD_ENDINGS = (".md", ".txt", ".csv", ".log", ".html", ".pdf", ".png", ".jpg", ".svg")
_UNREAD_NAMES = ("LICENSE", "NOTICE", "README", ".gitattributes", ".DS_Store")


def places(staged: Mapping[str, str]) -> dict[str, str]:
    """Maps each path in the folder to the staged file that goes there.

    Whole weights lie at the top with their tokenizer. With an adapter they lie in base/, so that a server that is
    pointed at the top finds no model, and cannot serve the base alone by mistake.
    """
    weights = f"{BASE}/" if any(path.startswith("adapter/") for path in staged) else ""
    prefixes = {"base": weights, "tokenizer": weights, "adapter": f"{ADAPTER}/", "serving": "", "remedy": ""}
    found: dict[str, str] = {}
    for path in staged:
        part, _, name = path.partition("/")
        if part == "mlflow":  # an MLmodel describes another layout
            continue
        place = prefixes[part] + name
        if place in found and staged[found[place]] != staged[path]:
            raise AuditError(f"The base and the tokenizer each have their own {name}. Save them in one folder.")
        found[place] = path
    return found


def original(place: str) -> str:
    """Gives the path of the signed file from which one was rewritten. No server loads a file of that name."""
    return f"originals/{place}.orig"


def with_rewrites(signed: Mapping[str, Item], rewritten: Mapping[str, Item]) -> dict[str, Item]:
    """Lays out a whole folder: the rewritten files, their originals, and the other signed files in their places."""
    return {original(place) if place in rewritten else place: item for place, item in signed.items()} | dict(rewritten)


@dataclass(frozen=True)
class SignedFiles(ListedSource):
    """An approval's files, each under its path in the folder, wherever it lies now."""

    origin: str = "the approved files"

    @property
    def layout(self) -> Layout:
        top = Folder(self)
        has_adapter = ADAPTER_CONFIG in self.names(ADAPTER)
        base = top.inner(BASE) if has_adapter else top
        return Layout(
            base,
            (base,),
            adapter=top.inner(ADAPTER) if has_adapter else None,
            serving=top if SERVING in top.names() else None,
        )


@dataclass(frozen=True)
class Differences:
    """How a folder differs from the approved files."""

    changed: list[str]
    missing: list[str]
    extra: list[str]

    def __bool__(self) -> bool:
        return bool(self.changed or self.missing or self.extra)

    def __str__(self) -> str:
        return " ".join(f"{kind.capitalize()}: {some(paths)}." for kind, paths in vars(self).items() if paths)


def compare(folder: Path, wanted: Mapping[str, str], digest: Callable[[Path], str] = file_digest) -> Differences:
    """Digests a folder, and compares it with the digests that are `wanted` at each path."""
    entries = set(_entries(folder))
    present = sorted(place for place in wanted if place in entries and (folder / place).is_file())
    with ThreadPoolExecutor(8) as pool:
        digests = dict(zip(present, pool.map(digest, [folder / place for place in present]), strict=True))
    return Differences(
        changed=[place for place in present if digests[place] != wanted[place]],
        missing=sorted(wanted.keys() - set(present)),
        extra=sorted(place for place in entries - wanted.keys() if _may_be_loaded(folder, place)),
    )


def _entries(folder: Path, within: str = "") -> Iterator[str]:
    """Lists all but the folders. A link to a folder is listed, and not followed."""
    with os.scandir(folder / within) as entries:
        for entry in entries:
            if entry.is_dir(follow_symlinks=False):
                yield from _entries(folder, f"{within}{entry.name}/")
            else:
                yield f"{within}{entry.name}"


def _may_be_loaded(folder: Path, place: str) -> bool:
    name = PurePosixPath(place).name
    if name in SETTINGS_FILES or not (folder / place).is_file():
        return True
    return not (name in _UNREAD_NAMES or name.endswith(_UNREAD_ENDINGS))
