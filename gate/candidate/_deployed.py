"""The folder that a model server loads: where each approved file goes in it, and how it differs from them."""

import os
from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from gate.candidate._serving import _SETTINGS_FILES
from gate.errors import AuditError, some
from gate.files import file_digest

BASE, ADAPTER = "base", "adapter"
# No server reads these. Any other file may be loadable, to a server that the gate does not know.
_UNREAD_ENDINGS = (".md", ".txt", ".csv", ".log", ".html", ".pdf", ".png", ".jpg", ".svg")
_UNREAD_NAMES = ("LICENSE", "NOTICE", "README", ".gitattributes", ".DS_Store")


def places(staged: Mapping[str, str]) -> dict[str, str]:
    """Maps each path in the folder to the staged file that goes there.

    Whole weights lie at the top with their tokenizer. With an adapter they lie in base/, so that a server that is
    pointed at the top finds no model, and cannot serve the base alone by mistake.
    """
    weights = f"{BASE}/" if has_adapter(staged) else ""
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


def has_adapter(staged: Mapping[str, str]) -> bool:
    return any(path.startswith("adapter/") for path in staged)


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


def compare(folder: Path, staged: Mapping[str, str]) -> Differences:
    """Digests a folder, and compares it with an approval's files."""
    wanted = {place: staged[path] for place, path in places(staged).items()}
    entries = set(_entries(folder))
    present = sorted(place for place in wanted if place in entries and (folder / place).is_file())
    with ThreadPoolExecutor(8) as pool:
        digests = dict(zip(present, pool.map(file_digest, [folder / place for place in present]), strict=True))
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
    if name in _SETTINGS_FILES or not (folder / place).is_file():
        return True
    return not (name in _UNREAD_NAMES or name.endswith(_UNREAD_ENDINGS))
