"""Which of a folder's files the loader reads, and which folders are refused."""

import json
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import Any

from mfarm_gate.gate import limits
from mfarm_gate.gate.candidate.sources import Source
from mfarm_gate.gate.errors import AuditError, some
from mfarm_gate.gate.scoring.words import Words

CONFIG, WEIGHTS, INDEX = "config.json", "model.safetensors", "model.safetensors.index.json"
ADAPTER_CONFIG, ADAPTER_WEIGHTS = "adapter_config.json", "adapter_model.safetensors"
VOCABULARIES = {
    "tokenizer.json", "vocab.json", "vocab.txt", "tokenizer.model", "spiece.model", "sentencepiece.bpe.model",
    "tekken.json",
}  # fmt: skip
TOKENIZER_FILES = VOCABULARIES | {
    "merges.txt", "tokenizer_config.json", "special_tokens_map.json", "added_tokens.json",
    "chat_template.jinja", "chat_template.json",
}  # fmt: skip
NAMED_TEMPLATES = "additional_chat_templates"
PICKLED = {WEIGHTS: "pytorch_model.bin", INDEX: "pytorch_model.bin.index.json", ADAPTER_WEIGHTS: "adapter_model.bin"}
FULL_WEIGHTS = (WEIGHTS, INDEX, PICKLED[WEIGHTS], PICKLED[INDEX])  # as transformers prefers them
_UNLESS = "An operator can allow it for --runner docker alone, with `docker.allow_unsafe_files` in gate.yaml."
_LOADABLE_FORMATS = ("bitsandbytes", "compressed-tensors")
_PICKLES = (".bin", ".pt", ".pth", ".ckpt", ".pkl", ".bin.index.json")
# Saving or training writes these, and they change no answer. The base's own files say how its weights are stored.
_INERT = {
    "_name_or_path", "architectures", "dtype", "torch_dtype", "transformers_version", "use_cache", "label2id",
    "quantization_config", "finetuning_task", "gradient_checkpointing",
}  # fmt: skip


@dataclass(frozen=True)
class Folder:
    """A folder within a source."""

    source: Source
    path: str = ""

    def __str__(self) -> str:
        return self.source.origin + (f"/{self.path}" if self.path else "")

    def names(self) -> set[str]:
        """Lists the files directly in it."""
        return self.source.names(self.path)

    def inner(self, path: str) -> "Folder":
        """Returns a folder within it, and refuses a path that leads outside."""
        if PurePosixPath(path).is_absolute() or ".." in PurePosixPath(path).parts:
            raise AuditError(f"{self} points outside itself, at '{path}'. Log the model again.")
        return Folder(self.source, self.join(path))

    def join(self, name: str) -> str:
        """Returns a file's path within the source."""
        return str(PurePosixPath(self.path, name))

    def fetch(self, name: str) -> Path:
        """Returns a file's path on this machine, and downloads it if need be."""
        return self.source.fetch(self.join(name))

    def json(self, name: str) -> dict[str, Any]:
        """Reads a file that must hold one JSON object."""
        path = self.fetch(name)
        if path.stat().st_size > limits.JSON_BYTES:
            raise AuditError(f"{name} in {self} is over {limits.JSON_BYTES:,} bytes. Save the model again.")
        try:
            content = json.loads(path.read_bytes())
        except (ValueError, RecursionError):
            content = None
        if not isinstance(content, dict):
            raise AuditError(f"{name} in {self} is not a JSON object. Save the model again.")
        return content


def model_files(folder: Folder, unsafe: bool = False) -> list[str]:
    """Lists the base's files that the loader reads. `unsafe` admits the model's own code, here and below."""
    names = folder.names()
    if CONFIG not in names and any(name.endswith(".gguf") for name in names):
        raise _only_through_its_server(folder, "GGUF")
    if CONFIG not in names:
        has = "It has only other files" if names else "It is empty, or has only folders"
        raise AuditError(
            f"{folder} holds no model: there is no {CONFIG} or {ADAPTER_CONFIG}. {has}. "
            "Register the folder that `save_pretrained` wrote, and check that its upload finished. peft puts a named "
            "adapter in a subfolder of that name, and a Trainer its model in `checkpoint-N`: register the subfolder."
        )
    config = folder.json(CONFIG)
    code = _code(folder, CONFIG, config, unsafe)
    _require_known_quantization(folder, config)
    return [CONFIG, *names & {"generation_config.json"}, *code, *_weights(folder, names)]


def adapter_files(folder: Folder) -> list[str]:
    """Lists the adapter's files that the loader reads, and refuses any but a plain LoRA."""
    names = folder.names()
    if names & {WEIGHTS, INDEX}:  # serving.py looks for stray weights under other names
        raise AuditError(f"{folder} holds both an adapter and full weights. Register the one that will be served.")
    weights = ADAPTER_WEIGHTS if ADAPTER_WEIGHTS in names else PICKLED[ADAPTER_WEIGHTS]
    if ADAPTER_CONFIG not in names or weights not in names:
        raise _no_weights(folder, names, ADAPTER_WEIGHTS)
    config = folder.json(ADAPTER_CONFIG)
    if config.get("alora_invocation_tokens"):  # without peft's wrapper it stays off, and the base would be judged
        raise AuditError(
            f"The adapter in {folder} is an activated LoRA, which the gate cannot audit. Train a plain one."
        )
    kind = config.get("peft_type")
    if kind != "LORA":
        raise AuditError(f"The adapter in {folder} is {kind}, not LORA. Merge it, and register the full weights.")
    return [ADAPTER_CONFIG, weights]


def tokenizer_files(folder: Folder, unsafe: bool = False) -> list[str]:
    """Lists the files of the tokenizer and its chat templates."""
    names = folder.names() & TOKENIZER_FILES
    if "tokenizer_config.json" in names:
        names.update(_code(folder, "tokenizer_config.json", folder.json("tokenizer_config.json"), unsafe))
    named = folder.inner(NAMED_TEMPLATES).names()  # default.jinja in there wins over chat_template.jinja
    return sorted(names) + sorted(f"{NAMED_TEMPLATES}/{name}" for name in named if name.endswith(".jinja"))


def has_template(folder: Folder, names: list[str]) -> bool:
    """Tells if the folder has a chat template. `names` are its `tokenizer_files`."""
    in_config = "tokenizer_config.json" in names and folder.json("tokenizer_config.json").get("chat_template")
    return bool(in_config or any("chat_template" in name for name in names))


def changes_answers(adapter: Folder, base: Folder, answers: Iterable[Words]) -> bool:
    """Tells if the adapter has a config that may give other answers than the base's. Only such a one is digested.

    peft stores neither the pad token, which decides where a decoder is read, nor the labels' names. So owners save the
    model's config beside the adapter.
    """
    if CONFIG not in adapter.names():
        return False
    own, inherited = adapter.json(CONFIG), base.json(CONFIG)
    changed = {name for name, value in own.items() if value != inherited.get(name)} - _INERT
    if own.get("problem_type") == "single_label_classification":  # as one that names none is read
        changed.discard("problem_type")
    if all(word.startswith("label_") for words in answers for word in (*words.yes, *words.no)):
        changed.discard("id2label")
    return bool(changed)


def _require_known_quantization(folder: Folder, config: dict[str, Any]) -> None:
    inner = config.get("text_config")
    elsewhere = config.get("compression_config") or (isinstance(inner, dict) and inner.get("quantization_config"))
    settings = config.get("quantization_config") or elsewhere
    if not settings:
        return
    method = settings.get("quant_method", "bitsandbytes") if isinstance(settings, dict) else "unknown"
    if method not in _LOADABLE_FORMATS or not config.get("quantization_config"):
        raise _only_through_its_server(folder, str(method)[:40])


def _only_through_its_server(folder: Folder, method: str) -> AuditError:
    return AuditError(
        f"The weights in {folder} are already quantized ({method}), in a form that only their server runs as patients "
        "would meet it. Audit that server: `mfarm-gate audit http://HOST/v1 --served-model NAME` is a trial, and "
        "`endpoints` in gate.yaml makes it count. Or register the unquantized weights."
    )


def _weights(folder: Folder, names: set[str]) -> list[str]:
    first = next((name for name in FULL_WEIGHTS if name in names), None)
    if first is None and any(name.endswith(".gguf") for name in names):
        raise _only_through_its_server(folder, "GGUF")
    if first is None:
        raise _no_weights(folder, names, WEIGHTS)
    if not first.endswith(".json"):
        return [first]
    places = folder.json(first).get("weight_map")
    suffix = ".safetensors" if first == INDEX else ".bin"
    shards = sorted(set(map(str, places.values()))) if isinstance(places, dict) else []
    absent = [shard for shard in shards if shard not in names or not shard.endswith(suffix)]
    if absent or not shards:
        raise AuditError(f"{folder} lacks weights that its index lists ({some(absent)}). Upload it again.")
    return [first, *shards]


def _no_weights(folder: Folder, names: set[str], wanted: str) -> AuditError:
    if pickles := sorted(name for name in names if name.endswith(_PICKLES) and "model" in name):
        return AuditError(
            f"{folder} has weights only under names that transformers does not read ({some(pickles)}). "
            "Save the model with `save_pretrained`, and register that."
        )
    return AuditError(f"{folder} has no {wanted}. Check that its upload finished, and register it again.")


def _code(folder: Folder, name: str, config: dict[str, Any], unsafe: bool) -> list[str]:
    """Lists the Python files that a config may import. They count in the digest, whether or not they are run."""
    if config.get("auto_map") and not unsafe and not _may_be_built_in(config):
        raise AuditError(
            f"{name} in {folder} asks to run the model's own code (`auto_map`), which the gate does not do. If it "
            f"works without `trust_remote_code`, delete `auto_map` from that file, and register it again. {_UNLESS}"
        )
    if config.get("transformers_weights") or config.get("fast_tokenizer_files"):
        raise AuditError(f"{name} in {folder} points the loader at other files. Save the model again.")
    return sorted(file for file in folder.names() if file.endswith(".py")) if config.get("auto_map") else []


def _may_be_built_in(config: dict[str, Any]) -> bool:
    """Tells if the code is only of the model's own architecture, which transformers may have since gained, as Phi-3's.

    The scorer checks that it has; this machine may have no transformers.
    """
    classes, architectures = config["auto_map"], config.get("architectures")
    if not isinstance(classes, dict) or not isinstance(architectures, list):
        return False
    models = [str(place).rpartition(".")[2] for auto, place in classes.items() if auto.startswith("AutoModel")]
    return any(model in architectures for model in models)
