"""Gathers a candidate's files in one folder. The loader sees nothing else, so the digest covers all that it reads."""

import json
import os
import shutil
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from pathlib import Path

from mfarm_gate.gate.candidate.abilities import Abilities
from mfarm_gate.gate.candidate.generation import names_tokens
from mfarm_gate.gate.candidate.layout import CLASSIFIER, Layout, abilities_of, backend_of
from mfarm_gate.gate.candidate.parts import (
    CONFIG,
    NAMED_TEMPLATES,
    VOCABULARIES,
    Folder,
    adapter_files,
    changes_answers,
    has_template,
    model_files,
    tokenizer_files,
)
from mfarm_gate.gate.candidate.server.record import EndpointRecord
from mfarm_gate.gate.candidate.serving import (
    ENVIRONMENT_FILES,
    logged_model,
    serving_notes,
    serving_problems,
    unscored_files,
)
from mfarm_gate.gate.candidate.sources import CACHED, FolderSource
from mfarm_gate.gate.candidate.table.record import TableRecord
from mfarm_gate.gate.candidate.usage import (
    NO_FILE,
    SERVING,
    STAGED_SERVING,
    ServingFile,
    Usage,
    answers_line,
    read_serving_file,
)
from mfarm_gate.gate.errors import AuditError, some
from mfarm_gate.gate.files import file_digest, value_digest, write_text
from mfarm_gate.gate.levels import AnswerLevels
from mfarm_gate.gate.remedy.record import REMEDY, STAGED, read_remedy
from mfarm_gate.gate.scoring.features import MLMODEL, Input, LoggedModel
from mfarm_gate.gate.scoring.job import DEFAULT_BACKEND

JINJA, LEGACY = "chat_template.jinja", "chat_template.json"


@dataclass(frozen=True)
class CandidateFacts:
    """What is known of a candidate once its files are staged: their digests, how it is used, and what it can do."""

    digest: str
    files: dict[str, str]  # each staged file's digest
    origins: dict[str, str]  # where the base, the tokenizer and any adapter came from
    stamp: str = ""  # of the staged files, from just before they were digested
    unscored: dict[str, str] = field(default_factory=dict)  # the registry's other files that a server may load
    notes: tuple[str, ...] = ()  # on how it must be served
    serving: ServingFile = NO_FILE
    instruction: str = ""  # that its remedy adds to the system prompt
    backend: str = DEFAULT_BACKEND
    abilities: Abilities = field(default_factory=Abilities)
    endpoint: EndpointRecord | None = None  # if a server answers for it. `files` then holds no weights
    table: TableRecord | None = None  # if it is known only by its scores. `files` is then empty
    logged: LoggedModel | None = None  # if it reads features
    names_tokens: bool = False  # in a generation setting, which was checked only against its serving file's answers
    levels: Mapping[str, AnswerLevels] = field(default_factory=dict)  # of the benchmarks that have any

    @property
    def inputs(self) -> tuple[Input, ...]:
        """The features that it reads, if any."""
        return self.logged.inputs if self.logged else ()

    @property
    def has_serving_file(self) -> bool:
        return STAGED_SERVING in self.files

    def usage(self, benchmark: str) -> Usage:
        """Says how it is used in a benchmark."""
        usage = self.serving.usage(benchmark, self.levels.get(benchmark))
        return usage if self.abilities.takes_system_prompt else replace(usage, system="")

    def usages(self, systems: Mapping[str, str]) -> dict[str, Usage]:
        """Says how it is asked in each benchmark. `systems` has each benchmark's own system prompt."""
        return {name: self.usage(name).with_system(system) for name, system in systems.items()}

    def with_levels(self, levels: Mapping[str, AnswerLevels]) -> "CandidateFacts":
        """Returns the facts for these benchmarks' levels. Raises `AuditError` if it cannot answer in them."""
        for name, own in levels.items():
            self.serving.usage(name, own)
            if self.names_tokens and not self.serving.lists_answers(name):
                raise AuditError(
                    f"Its generation settings name tokens, which could be the levels of {name}. So that this can be "
                    f"checked, put `{answers_line(own)}` in its {SERVING}."
                )
        return replace(self, levels=levels)

    @property
    def base(self) -> str:
        """The full weights, as another candidate can name them."""
        origin = self.origins["base"].removesuffix(CACHED)
        return "/".join(origin.split("/")[:3]) if origin.startswith("models:/") else origin

    @property
    def scored_digest(self) -> str:
        """The digest of what the scorer reads. It leaves out the remedy, so a new one need not be scored again."""
        parts = ("base/", "adapter/", "tokenizer/")
        return value_digest({path: digest for path, digest in self.files.items() if path.startswith(parts)})


def stage(layout: Layout, into: Path, unsafe: bool = False, *, approved: bool = False) -> CandidateFacts:
    """Gathers and digests a candidate's files. What can be refused is refused before any weights are fetched.

    For a version that is already `approved`, a setting that only might change its answers becomes a note.
    """
    abilities = abilities_of(layout)
    wanted = _risk_score_files(layout) if abilities.reads_features else _language_model_files(layout, unsafe)
    if layout.remedy:
        wanted[STAGED] = (layout.remedy, REMEDY)
    if layout.serving:
        wanted[STAGED_SERVING] = (layout.serving, SERVING)
    if not abilities.takes_system_prompt and any(usage.system for usage in read_serving_file(layout.serving).usages):
        raise AuditError(f"A classifier takes no system prompt. Remove `system` from the candidate's {SERVING}.")
    notes = list(serving_notes(layout)) if abilities.writes_text else []
    base_files = {name for path, (_, name) in wanted.items() if path.startswith("base/")}
    for problem in serving_problems(layout, base_files):
        if problem.ends_approval or not approved:
            raise AuditError(problem.message)
        notes.append(problem.message)

    for path, (folder, name) in wanted.items():
        link_or_copy(folder.fetch(name).resolve(), into / path)
    if layout.tokenizers:
        _stage_processor_template(layout, into / "tokenizer")
    stamped = stamp(into)
    files = manifest(into)
    origins = {path.split("/")[0]: str(folder) for path, (folder, _) in wanted.items() if path != f"mlflow/{MLMODEL}"}
    unscored = unscored_files(layout, {f"{folder}/{name}" for folder, name in wanted.values()})
    serving = read_serving_file(Folder(FolderSource(into), "serving") if layout.serving else None)  # as it was digested
    return CandidateFacts(
        digest=value_digest(files),
        files=files,
        origins=origins,
        stamp=stamped,
        unscored=unscored,
        notes=tuple(notes),
        serving=serving,
        instruction=read_remedy(into / STAGED).instruction,
        backend=backend_of(layout),
        abilities=abilities,
        logged=logged_model(Folder(FolderSource(into), "base")) if abilities.reads_features else None,
        names_tokens=abilities.writes_text and names_tokens(layout),
    )


def _risk_score_files(layout: Layout) -> dict[str, tuple[Folder, str]]:
    """Maps each path in the staged folder to one of the files that MLflow reads to serve a risk score."""
    base = layout.base
    model, names = logged_model(base), base.names()
    if model.file not in names:
        raise AuditError(f"{base} has no {model.file}. Check that its upload finished, and register it again.")
    return {f"base/{name}": (base, name) for name in (MLMODEL, model.file, *sorted(names & ENVIRONMENT_FILES))}


def _language_model_files(layout: Layout, unsafe: bool) -> dict[str, tuple[Folder, str]]:
    """Maps each path in the staged folder to the file that goes there."""
    wanted: dict[str, tuple[Folder, str]] = {}
    if layout.adapter:
        wanted |= {f"adapter/{name}": (layout.adapter, name) for name in adapter_files(layout.adapter)}
        answers = (usage.words for usage in read_serving_file(layout.serving).usages)
        if backend_of(layout) == CLASSIFIER and changes_answers(layout.adapter, layout.base, answers):
            if layout.mlmodel:
                raise AuditError(
                    f"MLflow would serve the adapter without the {CONFIG} in {layout.adapter}, which changes its "
                    "answers. Register that folder alone, or merge the adapter and log the whole model."
                )
            wanted[f"adapter/{CONFIG}"] = (layout.adapter, CONFIG)
    wanted |= {f"base/{name}": (layout.base, name) for name in model_files(layout.base, unsafe)}
    for folder in layout.tokenizers:
        names = tokenizer_files(folder, unsafe)
        if has_template(folder, names):  # a template file of the base's would win over one in this folder's config
            wanted = {path: place for path, place in wanted.items() if "chat_template" not in path}
        wanted |= {f"tokenizer/{name}": (folder, name) for name in names}
    if not any(f"tokenizer/{name}" in wanted for name in VOCABULARIES):
        raise AuditError(f"{layout.base} has no tokenizer. Save it beside the weights, and register them again.")
    if layout.mlmodel:
        wanted[f"mlflow/{MLMODEL}"] = (layout.mlmodel, MLMODEL)
    return wanted


def _stage_processor_template(layout: Layout, staged: Path) -> None:
    """Gives the staged tokenizer the processor's template if it has none. Otherwise the scorer compares the two."""
    tokenizer = Folder(FolderSource(staged, "the candidate's tokenizer"))
    served, own = _processor_template(layout, tokenizer), _tokenizer_template(tokenizer)
    if not isinstance(served, str) or served == own:
        return
    if not own:
        write_text(staged / JINJA, served)
    elif served != _template_in(tokenizer, LEGACY):
        write_text(staged / LEGACY, json.dumps({"chat_template": served}))


def _processor_template(layout: Layout, tokenizer: Folder) -> object:
    found = _template_in(layout.tokenizers[-1], "processor_config.json") or _template_in(tokenizer, LEGACY)
    if layout.mlmodel:
        logged = layout.mlmodel.inner("components/processor")
        for name in ("processor_config.json", LEGACY, JINJA):
            if template := _template_in(logged, name):
                return template
    return found


def _tokenizer_template(tokenizer: Folder) -> object:
    default = _template_in(tokenizer.inner(NAMED_TEMPLATES), "default.jinja")
    return default or _template_in(tokenizer, JINJA) or _template_in(tokenizer, "tokenizer_config.json")


def _template_in(folder: Folder, name: str) -> object:
    if name not in folder.names():
        return None
    if name.endswith(".json"):
        return folder.json(name).get("chat_template")
    return folder.fetch(name).read_text("utf-8", "replace")


def changes_during_audit(
    facts: CandidateFacts, present: dict[str, str], unscored: dict[str, str] | None = None
) -> list[str]:
    """Says which files have changed since they were staged. Any can: a staged file is a link to its original."""
    changed = differences(facts.files, present)
    if unscored is not None:
        changed += differences(facts.unscored, unscored)
    if not changed:
        return []
    return [f"The candidate changed during the audit ({some(changed)}). Audit it again once it is at rest."]


def require_unchanged(facts: CandidateFacts, present: dict[str, str], unscored: dict[str, str] | None = None) -> None:
    """Raises `AuditError` if a file has changed since it was staged."""
    if changes := changes_during_audit(facts, present, unscored):
        raise AuditError(changes[0])


def differences(before: dict[str, str], after: dict[str, str]) -> list[str]:
    """Lists the paths that were added, removed or changed between two manifests."""
    return sorted(path for path in before.keys() | after.keys() if before.get(path) != after.get(path))


def stamp(folder: Path) -> str:
    """Digests the files' sizes and times, which change when a file is written to and cost no reading."""
    statuses = [path.stat() for path in sorted(folder.rglob("*")) if path.is_file()]
    return value_digest([(status.st_size, status.st_mtime_ns) for status in statuses])


def manifest(folder: Path) -> dict[str, str]:
    """Maps each file's path within the folder to its digest."""
    paths = sorted(path for path in folder.rglob("*") if path.is_file())
    names = [path.relative_to(folder).as_posix() for path in paths]
    with ThreadPoolExecutor(8) as pool:
        return dict(zip(names, pool.map(file_digest, paths), strict=True))


def link_or_copy(original: Path, staged: Path) -> None:
    staged.parent.mkdir(parents=True, exist_ok=True)
    try:
        os.link(original, staged)
    except OSError:
        shutil.copyfile(original, staged)
