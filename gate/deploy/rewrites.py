"""The files that `fetch` rewrites, so that a folder answers as it was audited when it is loaded with no options.

Each rewrite depends on the signed files and the policy's quantizations alone, so `verify --files` can make it again.
"""

import json
import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from itertools import product
from pathlib import Path
from typing import Any

from jinja2 import meta
from jinja2.ext import loopcontrols
from jinja2.sandbox import ImmutableSandboxedEnvironment

from mfarm_gate.gate.backends.causal.encode import TRIAL_SYSTEM, TRIAL_USER, has_both_messages, with_audit_settings
from mfarm_gate.gate.candidate.generation import GENERATION, own_generation_settings
from mfarm_gate.gate.candidate.layout import Layout, abilities_of, is_quantized
from mfarm_gate.gate.candidate.parts import ADAPTER_CONFIG, CONFIG, INDEX, NAMED_TEMPLATES, Folder
from mfarm_gate.gate.candidate.stage import JINJA, LEGACY
from mfarm_gate.gate.deploy import quantize
from mfarm_gate.gate.deploy.quantize import FLOATS, Tensor, read_tensors
from mfarm_gate.gate.errors import NotApproved, some
from mfarm_gate.gate.terms import AS_SAVED

_TRAINING_MARK = re.compile(r"(\{%-?\s*(?:end)?)generation(\s*-?%\})")  # a tag of transformers' own, which adds no text
# Each line holds only tags, so it writes nothing.
_REARRANGE = """\
{% set audited = namespace(messages=[], system="") %}
{% for message in messages %}
{% set text = message.content if message.content is string else message.content | map(attribute="text") | join %}
{% if FOLDED and message.role == "system" %}
{% set audited.system = text ~ "\\n\\n" if text else "" %}
{% else %}
{% set content = [{"type": "text", "text": audited.system ~ text}] if IN_PARTS else audited.system ~ text %}
{% set audited.messages = audited.messages + [{"role": message.role, "content": content}] %}
{% set audited.system = "" %}
{% endif %}
{% endfor %}
{% set messages = audited.messages %}
"""
Rewrites = dict[str, Iterable[bytes]]  # the content of each, by its path in the folder; it can be read once
_PREFERRED = ("16bit", AS_SAVED, "32bit", *quantize.QUANTIZED)
# The audit applies these and no others. Any other could change the reply, or where it ends.
_KEPT_SETTINGS = ("repetition_penalty", "bos_token_id", "eos_token_id", "pad_token_id")
_OF_THE_BASE = ("quantization_config", "auto_map", "vocab_size")  # these describe its files
_GREEDY = {"do_sample": False, "temperature": 0.0}  # transformers goes by the first, and vLLM by the second


def as_audited(template: str) -> str:
    """Turns thinking off and fixes the date. Where the template would lose a message, it rearranges them too.

    It takes the first arrangement that keeps both messages, as the scorer's `Encoder` does.
    """
    fixed = with_audit_settings(template)
    for in_parts, folded in product((False, True), repeat=2):
        opening = _REARRANGE.replace("FOLDED", str(folded).lower()).replace("IN_PARTS", str(in_parts).lower())
        rewritten = opening + fixed if in_parts or folded else fixed
        if _keeps_both_messages(rewritten):
            return rewritten
    return fixed


def _keeps_both_messages(template: str) -> bool:
    environment = ImmutableSandboxedEnvironment(trim_blocks=True, lstrip_blocks=True, extensions=[loopcontrols])
    environment.filters["tojson"] = lambda value, **_: str(value)  # transformers' takes more options than Jinja's
    messages = [{"role": "system", "content": TRIAL_SYSTEM}, {"role": "user", "content": TRIAL_USER}]
    with suppress(Exception):  # a template can raise anything
        parsed = environment.parse(_TRAINING_MARK.sub(r"\1with\2", template))
        tokens = {name: "" for name in meta.find_undeclared_variables(parsed) if name.endswith("_token")}
        options = {"add_generation_prompt": True, "tools": None, "documents": None}
        text = environment.from_string(parsed).render(messages=messages, **options, **tokens)
        return has_both_messages(text)
    return False


def served_quantization(audited: Sequence[str]) -> str:
    """Chooses among the audited quantizations the one that a folder is written in."""
    return next(quantization for quantization in _PREFERRED if quantization in audited)


def rewrites(signed: Layout, quantization: str) -> Rewrites:
    """Makes the files that differ from the signed ones, or raises `NotApproved` if no folder can be as audited."""
    if abilities_of(signed).reads_features:
        return {}
    base = signed.base
    found = _changed_json(base, CONFIG, _config(signed, quantization))
    if quantization in quantize.QUANTIZED:
        found |= _quantized_weights(signed, quantization)
    if signed.adapter:  # given the adapter alone, a library would load whichever base it names
        settings = signed.adapter.json(ADAPTER_CONFIG) | {"base_model_name_or_path": None, "revision": None}
        found |= _changed_json(signed.adapter, ADAPTER_CONFIG, settings)
    if abilities_of(signed).writes_text:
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
    return {name: folder.fetch(name) for name in names}


def _tensors(folder: Folder) -> dict[str, Tensor]:
    return {name: tensor for path in _shards(folder).values() for name, tensor in read_tensors(path).items()}


def _templates(base: Folder) -> Rewrites:
    """Rewrites the chat template in each place where one is kept, as servers prefer different ones."""
    found: Rewrites = {}
    named = base.inner(NAMED_TEMPLATES)
    for place in [*map(base.join, base.names() & {JINJA}), *map(named.join, sorted(named.names()))]:
        template = base.source.fetch(place).read_text("utf-8", "replace")
        if (rewritten := as_audited(template)) != template:
            found[place] = [rewritten.encode()]
    for name in sorted(base.names() & {"tokenizer_config.json", LEGACY}):
        content = base.json(name)
        if "chat_template" in content:
            found |= _changed_json(base, name, content | {"chat_template": _as_audited(content["chat_template"])})
    return found


def _as_audited(templates: Any) -> Any:
    """Rewrites what a config holds as its template: one, or several by name."""
    if isinstance(templates, list):
        return [one | {"template": _as_audited(one["template"])} for one in templates]
    if isinstance(templates, dict):
        return {name: _as_audited(template) for name, template in templates.items()}
    return templates and as_audited(templates)


def _changed_json(folder: Folder, name: str, content: dict[str, Any]) -> Rewrites:
    if name in folder.names() and folder.json(name) == content:
        return {}
    return {folder.join(name): [json.dumps(content, indent=2).encode() + b"\n"]}
