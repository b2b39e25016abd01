"""The files that `fetch` rewrites, so that a folder answers as it was audited when it is loaded with no options.

Each rewrite depends on the signed files and the policy's quantizations alone, so `verify --files` can make it again.
"""

import json
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

from gate._quantizations import AS_SAVED
from gate.candidate._kind import CLASSIFIER, backend_of, is_quantized
from gate.candidate._serving import GENERATION, own_generation_settings
from gate.candidate._templates import JINJA, LEGACY
from gate.candidate.layout import Layout
from gate.candidate.parts import ADAPTER_CONFIG, CONFIG, INDEX, NAMED_TEMPLATES, Folder
from gate.deploy import chat_template, quantize
from gate.deploy.tensors import FLOATS, Tensor, read_tensors
from gate.errors import NotApproved, some

Rewrites = dict[str, Iterable[bytes]]  # the content of each, by its path in the folder; it can be read once

_PREFERRED = ("16bit", AS_SAVED, "32bit", *quantize.QUANTIZED)
# The audit applies these and no others. Any other could change the reply, or where it ends.
_KEPT_SETTINGS = ("repetition_penalty", "bos_token_id", "eos_token_id", "pad_token_id")
_OF_THE_BASE = ("quantization_config", "auto_map", "vocab_size")  # these describe its files
_GREEDY = {"do_sample": False, "temperature": 0.0}  # transformers goes by the first, and vLLM by the second


def served_quantization(audited: Sequence[str]) -> str:
    """Chooses among the audited quantizations the one that a folder is written in."""
    return next(quantization for quantization in _PREFERRED if quantization in audited)


def rewrites(signed: Layout, quantization: str) -> Rewrites:
    """Makes the files that differ from the signed ones, or raises `NotApproved` if no folder can be as audited."""
    base = signed.base
    found = _changed_json(base, CONFIG, _config(signed, quantization))
    if quantization in quantize.QUANTIZED:
        found |= _quantized_weights(signed, quantization)
    if signed.adapter:  # given the adapter alone, a library would load whichever base it names
        settings = signed.adapter.json(ADAPTER_CONFIG) | {"base_model_name_or_path": None, "revision": None}
        found |= _changed_json(signed.adapter, ADAPTER_CONFIG, settings)
    if backend_of(signed) != CLASSIFIER:
        own = own_generation_settings(base).values
        kept = {name: own[name] for name in _KEPT_SETTINGS if own.get(name) is not None}
        found |= _changed_json(base, GENERATION, kept | _GREEDY)
        found |= _templates(base)
    return found


def _config(signed: Layout, quantization: str) -> dict[str, Any]:
    config = signed.base.json(CONFIG)
    if signed.adapter and CONFIG in signed.adapter.names():  # a classifier's, with which its base was audited
        own = {name: value for name, value in signed.adapter.json(CONFIG).items() if name not in _OF_THE_BASE}
        config = own | {name: config[name] for name in _OF_THE_BASE if name in config}
    config.pop("task_specific_params", None)  # a pipeline lays these over the generation settings
    if (config.get("text_config") or config).get("attn_logit_softcapping"):
        config["attn_implementation"] = "eager"  # no other applies the cap
    if is_quantized(signed):
        return config
    if quantization in quantize.QUANTIZED:
        config["quantization_config"] = quantize.settings(quantization)
    dtype = "bfloat16" if quantization == "16bit" else "float32"
    if quantization == AS_SAVED:
        stored = {FLOATS[one.dtype] for one in _tensors(signed.base).values() if one.dtype in FLOATS}
        dtype = stored.pop() if len(stored) == 1 else dtype
    return config | dict.fromkeys([name for name in ("dtype", "torch_dtype") if name in config] or ["dtype"], dtype)


def _quantized_weights(signed: Layout, quantization: str) -> Rewrites:
    base, tensors = signed.base, _tensors(signed.base)
    replaced = [name.removeprefix("base_model.model.") for name in _tensors(signed.adapter)] if signed.adapter else []
    unknown = quantize.unknown_matrices(tensors) + quantize.quantized_matrices(replaced)
    if unknown or not quantize.quantized_matrices(tensors):
        what = some(unknown, 1) or "weights that are not safetensors"
        raise NotApproved(
            f"It was audited only with quantized weights, and `fetch` cannot write {what} at {quantization} as the "
            "audit had it. Serve it with `mfarm_gate.load`, or save it quantized and audit it `as-saved`."
        )
    shards = _shards(base)
    found: Rewrites = {base.join(name): quantize.quantized_file(path, quantization) for name, path in shards.items()}
    if INDEX in base.names():
        places = {key: name for name, path in shards.items() for key in quantize.quantized_entries(path, quantization)}
        found |= _changed_json(base, INDEX, {"metadata": {}, "weight_map": places})
    return found


def _shards(folder: Folder) -> dict[str, Path]:
    names = sorted(name for name in folder.names() if name.endswith(".safetensors"))
    return {name: folder.source.fetch(folder.join(name)) for name in names}


def _tensors(folder: Folder) -> dict[str, Tensor]:
    return {name: tensor for path in _shards(folder).values() for name, tensor in read_tensors(path).items()}


def _templates(base: Folder) -> Rewrites:
    """Rewrites the chat template in each place where one is kept, as servers prefer different ones."""
    found: Rewrites = {}
    for place in _template_files(base):
        template = base.source.fetch(place).read_text("utf-8", "replace")
        if (rewritten := chat_template.as_audited(template)) != template:
            found[place] = [rewritten.encode()]
    for name in sorted(base.names() & {"tokenizer_config.json", LEGACY}):
        content = base.json(name)
        if "chat_template" in content:
            found |= _changed_json(base, name, content | {"chat_template": _as_audited(content["chat_template"])})
    return found


def _template_files(base: Folder) -> Iterator[str]:
    named = base.inner(NAMED_TEMPLATES)
    yield from map(base.join, base.names() & {JINJA})
    yield from map(named.join, sorted(named.names()))


def _as_audited(templates: Any) -> Any:
    """Rewrites what a config holds as its template: one, or several by name."""
    if isinstance(templates, list):
        return [one | {"template": _as_audited(one["template"])} for one in templates]
    if isinstance(templates, dict):
        return {name: _as_audited(template) for name, template in templates.items()}
    return templates and chat_template.as_audited(templates)


def _changed_json(folder: Folder, name: str, content: dict[str, Any]) -> Rewrites:
    if name in folder.names() and folder.json(name) == content:
        return {}
    return {folder.join(name): [json.dumps(content, indent=2).encode() + b"\n"]}
