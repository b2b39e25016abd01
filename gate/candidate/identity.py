"""Names a candidate by what decides its answers. Only listed settings count, so an idle edit makes no new model."""

import json
from collections.abc import Collection, Mapping
from itertools import product
from pathlib import Path
from typing import Any

from mfarm_gate.gate.benchmark.companions import task_of
from mfarm_gate.gate.candidate.digests import numbers_digest, tensor_digests, thresholds_in
from mfarm_gate.gate.candidate.parts import ADAPTER_CONFIG, CONFIG, VOCABULARIES, Folder
from mfarm_gate.gate.candidate.server.record import ANSWERING_TERMS, EndpointRecord
from mfarm_gate.gate.candidate.sources import FolderSource
from mfarm_gate.gate.candidate.stage import CandidateFacts
from mfarm_gate.gate.files import file_digest, text_digest
from mfarm_gate.gate.remedy.record import Remedy
from mfarm_gate.gate.signing.objections import WEIGHT_SUFFIXES
from mfarm_gate.gate.signing.statement import Identity

BENCHMARKS_SYSTEM = "(the benchmark's)"  # stands for its system prompt, however that is worded
_TOKENIZER_CONFIG = "tokenizer_config.json"
_SETTINGS = {
    CONFIG: ("id2label", "problem_type"),
    ADAPTER_CONFIG: ("lora_alpha", "alpha_pattern", "use_rslora"),
    _TOKENIZER_CONFIG: ("bos_token", "eos_token", "do_lower_case"),
    "tokenizer.json": ("model", "added_tokens", "normalizer", "pre_tokenizer", "post_processor"),
}


def identify_files(staged: Path, candidate: CandidateFacts, remedy: Remedy, systems: Mapping[str, str]) -> Identity:
    """Identifies a staged candidate. `systems` has each audited benchmark's own system prompt."""
    weights, settings = weights_digests(staged, candidate), _loading_settings(staged, candidate.files)
    if candidate.logged:
        names = [one.name for one in candidate.logged.inputs]
        settings = [names, thresholds_in(staged / "base" / candidate.logged.file)]
    models = [_digest([digest, settings]) for digest in weights]
    return Identity(weights=weights, setups=_setups(models, candidate, remedy, systems))


def identify_server(
    versions: Collection[str],
    record: EndpointRecord,
    candidate: CandidateFacts,
    remedy: Remedy,
    systems: Mapping[str, str],
) -> Identity:
    """Identifies a server's model by its binding, and by the names of the `versions` or weights that it serves."""
    terms = {name: record.terms[name] for name in ANSWERING_TERMS}
    answers = record.fingerprint.answers
    as_it_answers = _digest([terms["url"], terms["served_model"], answers])
    models = [_digest([version, terms]) for version in sorted(versions)]
    return Identity(weights=(*sorted(versions), as_it_answers), setups=_setups(models, candidate, remedy, systems))


def weights_digests(staged: Path, candidate: CandidateFacts) -> tuple[str, ...]:
    """Digests the tensors of the base, and of any adapter on it; or what a risk score has learned."""
    if candidate.logged:
        return (numbers_digest(staged / "base" / candidate.logged.file),)
    paths = [staged / path for path in candidate.files if path.endswith(WEIGHT_SUFFIXES)]
    return tuple(tensor_digests(paths))


def _setups(
    models: Collection[str], candidate: CandidateFacts, remedy: Remedy, systems: Mapping[str, str]
) -> dict[str, tuple[str, ...]]:
    setups: dict[str, tuple[str, ...]] = {}
    for benchmark, default in systems.items():
        usage, task = candidate.usage(benchmark), task_of(benchmark)
        offsets = remedy.offsets.groups if remedy.offsets and remedy.offsets.benchmark == benchmark else {}
        # Neither writing the benchmark's prompt out, nor rewording it in the benchmark, makes another model.
        prompts = [default, BENCHMARKS_SYSTEM] if usage.system is None else [usage.system]
        words = [[sorted(usage.words.yes), sorted(usage.words.no)]]
        if usage.levels:  # nor does moving the main cut
            words.append([sorted(usage.words.yes + usage.words.no)])
        shifts = {group: shift for group, shift in offsets.items() if shift}
        names = [
            _digest([model, remedy.system(prompt).split(), [usage.threshold, answers, shifts]])
            for model, prompt, answers in product(models, prompts, words)
        ]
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
