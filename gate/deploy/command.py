"""The commands that serve a fetched folder, and ask it as the audit did. They follow vLLM 0.36."""

import json
import shlex
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from mfarm_gate.gate.candidate.layout import Layout, abilities_of
from mfarm_gate.gate.candidate.parts import (
    ADAPTER_CONFIG,
    ADAPTER_WEIGHTS,
    CONFIG,
    Folder,
    has_template,
    tokenizer_files,
)
from mfarm_gate.gate.candidate.usage import Usage
from mfarm_gate.gate.deploy.quantize import QUANTIZED, read_tensors
from mfarm_gate.gate.signing.statement import Version
from mfarm_gate.gate.terms import AS_SAVED

_CASE = "THE CASE AND ITS QUESTION"
_RANKS = (8, 16, 32, 64, 128, 256, 320, 512)  # that --max-lora-rank takes
_LORA_TENSORS = (".lora_A.weight", ".lora_B.weight", ".lora_embedding_A", ".lora_embedding_B")
_PLAIN_STARTS = ("gaussian", "eva", "orthogonal", "mica")  # values of `init_lora_weights` that leave the base alone
# vLLM refuses some of these options of peft's, and passes over the rest.
_VARIANTS = (
    "use_dora", "lora_bias", "modules_to_save", "layer_replication", "trainable_token_indices", "use_bdlora",
    "use_qalora", "kasa_config", "velora_config", "monteclora_config",
)  # fmt: skip


def serving_commands(
    version: Version, layout: Layout, quantization: str, usages: Mapping[str, Usage], folder: Path
) -> Iterator[str]:
    """Yields sentences, and each command as a line of its own, quoted for a POSIX shell."""
    if abilities_of(layout).reads_features:
        yield "Serve it from Python. MLflow's server knows neither a threshold nor a booster's categories."
        yield f"mfarm_gate.load({str(version)!r})"
        return
    if layout.adapter:
        base, adapter = folder / layout.base.path, folder / layout.adapter.path
        yield f"Load {base} with the adapter {adapter}. The base alone is not approved."
        if obstacle := _obstacle(layout.adapter, quantization):
            yield f"vLLM would not serve this adapter as audited ({obstacle}). For vLLM, merge it and audit that."
            yield "Serve it from Python:"
            yield f"mfarm_gate.load({str(version)!r}, {quantization!r})"
            return
    saved = layout.base.json(CONFIG).get("quantization_config")
    needs_plugin = quantization in QUANTIZED or (saved and saved.get("quant_method", "bitsandbytes") == "bitsandbytes")
    yield "Serve it, with vllm-bnb-plugin installed:" if needs_plugin else "Serve it:"
    yield shlex.join(["vllm", "serve", *_arguments(version.name, layout, quantization, folder)])
    for usage in dict.fromkeys(usage for usage in usages.values() if usage.system is not None):
        yield f"Ask it in {', '.join(name for name in usages if usages[name] == usage)}:"
        route, body = _request(layout, usage)
        address, data = f"http://localhost:8000/{route}", json.dumps({"model": version.name} | body)
        yield shlex.join(["curl", address, "--header", "Content-Type: application/json", "--data", data])


def _obstacle(adapter: Folder, quantization: str) -> str | None:
    """Names what vLLM would refuse in an adapter, or would leave out of it."""
    settings = adapter.json(ADAPTER_CONFIG)
    if variants := [name for name in _VARIANTS if settings.get(name)]:
        return f"it sets `{variants[0]}`"
    start = settings.get("init_lora_weights")
    if isinstance(start, str) and start.lower() not in _PLAIN_STARTS:
        return "it changes the base as it loads"
    if _rank(adapter) > _RANKS[-1]:
        return f"its rank is over {_RANKS[-1]}"
    if quantization == "32bit":
        return "vLLM runs adapters only in 16 bits"
    if ADAPTER_WEIGHTS not in adapter.names():
        return "its weights are pickled, so what they replace cannot be told"
    tensors = read_tensors(adapter.fetch(ADAPTER_WEIGHTS))
    return None if all(name.endswith(_LORA_TENSORS) for name in tensors) else "it replaces weights of the base"


def _rank(adapter: Folder) -> int:
    settings = adapter.json(ADAPTER_CONFIG)
    return int(max([settings.get("r", 8), *(settings.get("rank_pattern") or {}).values()]))


def _arguments(name: str, layout: Layout, quantization: str, folder: Path) -> Iterator[str]:
    yield str(folder / layout.base.path)
    if layout.adapter:  # vLLM answers for the base too
        yield f"--served-model-name=unapproved-base-of-{name}"
        yield "--enable-lora"
        yield f"--max-lora-rank={next(rank for rank in _RANKS if rank >= _rank(layout.adapter))}"
        yield "--lora-modules"
        yield json.dumps({"name": name, "path": str(folder / layout.adapter.path)})
    else:
        yield f"--served-model-name={name}"
    if quantization != AS_SAVED:
        yield f"--dtype={'float32' if quantization == '32bit' else 'bfloat16'}"
    yield "--tokenizer-mode=hf"  # its own tokenizers word the prompt without the chat template
    if abilities_of(layout).writes_text:
        yield "--logprobs-mode=processed_logprobs"  # after the model's repetition penalty, as they were audited
    else:
        yield "--runner=pooling"
    if layout.base.json(CONFIG).keys() & {"vision_config", "audio_config"}:
        yield "--language-model-only"  # the processor's files are not audited, and so are not fetched


def _request(layout: Layout, usage: Usage) -> tuple[str, dict[str, Any]]:
    """Gives a request's route and body. For a threshold it asks for the probabilities too."""
    if not abilities_of(layout).writes_text:
        return "classify", {"input": _CASE}
    if not has_template(layout.base, tokenizer_files(layout.base, unsafe=True)):
        prompt = f"{usage.system}\n\n{_CASE}" if usage.system else _CASE
        return "v1/completions", {"prompt": prompt, "temperature": 0} | (
            {"logprobs": 20} if usage.own_threshold else {}
        )
    texts = {"system": usage.system, "user": _CASE}
    body = {"messages": [{"role": role, "content": text} for role, text in texts.items() if text], "temperature": 0}
    return "v1/chat/completions", body | ({"logprobs": True, "top_logprobs": 20} if usage.own_threshold else {})
