"""Names a candidate by what decides its answers. Only listed settings count, so an idle edit makes no new model."""

import json
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

from gate._endpoint.fingerprint import _difference
from gate._endpoint.record import EndpointRecord, GroupAnswers
from gate.candidate._serving_file import task_of
from gate.candidate.parts import ADAPTER_CONFIG, CONFIG, VOCABULARIES, Folder
from gate.candidate.sources import FolderSource
from gate.candidate.stage import Candidate
from gate.candidate.tensors import tensor_digests
from gate.evidence.objections import WEIGHT_SUFFIXES
from gate.evidence.statement import Identity
from gate.files import file_digest, text_digest
from gate.remedy.record import Remedy

BENCHMARKS_SYSTEM = "(the benchmark's)"  # stands for its system prompt, however that is worded
_BINDING = ("url", "served_model", "read", "request")
_TOKENIZER_CONFIG = "tokenizer_config.json"
_SETTINGS = {
    CONFIG: ("id2label", "problem_type"),
    ADAPTER_CONFIG: ("lora_alpha", "alpha_pattern", "use_rslora"),
    _TOKENIZER_CONFIG: ("bos_token", "eos_token", "do_lower_case"),
    "tokenizer.json": ("model", "added_tokens", "normalizer", "pre_tokenizer", "post_processor"),
}


def weights_digests(staged: Path, candidate: Candidate) -> tuple[str, ...]:
    """Digests the tensors of the base, and of any adapter on it."""
    paths = [staged / path for path in candidate.files if path.endswith(WEIGHT_SUFFIXES)]
    return tuple(tensor_digests(paths))


def identify_files(staged: Path, candidate: Candidate, remedy: Remedy, systems: Mapping[str, str]) -> Identity:
    """Identifies a staged candidate. `systems` has each audited benchmark's own system prompt."""
    weights, settings = weights_digests(staged, candidate), _loading_settings(staged, candidate.files)
    models = [_digest([digest, settings]) for digest in weights]
    return Identity(weights=weights, setups=_setups(models, candidate, remedy, systems))


def identify_server(
    versions: Collection[str], candidate: Candidate, remedy: Remedy, systems: Mapping[str, str]
) -> Identity:
    """Identifies a server's model by its binding, and by the names of the `versions` or weights that it serves."""
    assert candidate.endpoint is not None
    terms = {name: candidate.endpoint.terms[name] for name in _BINDING}
    answers = candidate.endpoint.fingerprint.answers
    as_it_answers = _digest([terms["url"], terms["served_model"], answers])
    models = [_digest([version, terms]) for version in sorted(versions)]
    return Identity(weights=(*sorted(versions), as_it_answers), setups=_setups(models, candidate, remedy, systems))


def is_same_server(earlier: EndpointRecord, present: EndpointRecord) -> bool:
    """Tells whether both had one binding, and answered the synthetic prompts alike but for noise."""
    before, now = earlier.fingerprint, present.fingerprint
    if before.reported_model != now.reported_model or any(earlier.terms[n] != present.terms[n] for n in _BINDING):
        return False
    prompts, benchmarks = before.answers.keys() & now.answers.keys(), before.groups.keys() & now.groups.keys()
    if any(_difference(before.answers[prompt], now.answers[prompt]) > before.tolerance for prompt in prompts):
        return False
    return all(_groups_agree(before.groups[name], now.groups[name]) for name in benchmarks)


def _groups_agree(before: GroupAnswers, now: GroupAnswers) -> bool:
    return all(
        max(abs(one[1] - other[1]), abs(one[2] - other[2])) <= before.tolerance
        for group in before.answers.keys() & now.answers.keys()
        for one, other in zip(before.answers[group], now.answers[group], strict=True)
    )


def _setups(
    models: Collection[str], candidate: Candidate, remedy: Remedy, systems: Mapping[str, str]
) -> dict[str, tuple[str, ...]]:
    setups: dict[str, tuple[str, ...]] = {}
    for benchmark, default in systems.items():
        usage, task = candidate.usage(benchmark), task_of(benchmark)
        offsets = remedy.offsets.groups if remedy.offsets and remedy.offsets.benchmark == benchmark else {}
        # Neither writing the benchmark's prompt out, nor rewording it in the benchmark, makes another model.
        prompts = [default, BENCHMARKS_SYSTEM] if usage.system is None else [usage.system]
        settings = [usage.threshold, usage.words, {group: shift for group, shift in offsets.items() if shift}]
        names = [_digest([model, remedy.system(prompt).split(), settings]) for model in models for prompt in prompts]
        setups[task] = tuple(sorted({*setups.get(task, ()), *names}))
    return setups


def _loading_settings(staged: Path, files: Collection[str]) -> list[Any]:
    """Gathers the tokenizer, its chat templates, and the settings that give the weights their meaning."""
    top = Folder(FolderSource(staged))
    settings: dict[str, Any] = {}
    templates = set()
    for path in files:
        name = Path(path).name
        if name in _SETTINGS:
            content = top.json(path)
            settings |= {f"{path} {key}": _plain(content[key]) for key in _SETTINGS[name] if content.get(key)}
            if name == _TOKENIZER_CONFIG and content.get("chat_template"):
                templates.add(str(content["chat_template"]).strip())
        elif name.endswith(".jinja"):
            templates.add((staged / path).read_text("utf-8", "replace").strip())
        elif name in VOCABULARIES | {"merges.txt"} and "tokenizer/tokenizer.json" not in files:
            settings[path] = top.json(path) if name.endswith(".json") else file_digest(staged / path)
    return [settings, sorted(templates)]


def _plain(value: Any) -> Any:
    """Takes one form for a value that has two: a special token's, and a whole number's."""
    if isinstance(value, dict) and "content" in value:
        return value["content"]
    return int(value) if isinstance(value, float) and value.is_integer() else value


def _digest(value: object) -> str:
    return text_digest(json.dumps(value, sort_keys=True))  # unlike `value_digest`, it takes a file's -Infinity
