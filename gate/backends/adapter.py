"""Attaches a LoRA adapter as peft does, and refuses one whose answers its files do not settle."""

import json
import re
from collections.abc import Iterable
from dataclasses import fields
from importlib.metadata import version
from pathlib import Path
from typing import Any

import torch
from accelerate.hooks import remove_hook_from_submodules
from packaging.version import Version
from torch import nn

from mfarm_gate.gate.errors import AuditError, some

Shapes = dict[str, list[int]]  # of the adapter's tensors, by key
_PREFIX = "base_model.model."
# Values of `init_lora_weights` that only choose where training starts, so the saved weights replace all that they do.
_ONLY_A_START = ("true", "false", "gaussian", "eva", "orthogonal", "mica", "nora")
# These change the base weights, and peft makes the same change at each loading if the base is not quantized.
_REPEATABLE = ("pissa", "olora", "kasa")
# peft can load these only onto a base that is not quantized.
_NEEDS_FLOATS = ("orthogonal", "mica")
_VARIANTS_IN_FLOATS = ("velora_config", "monteclora_config", "use_bdlora")
_MERGE = "merge it into its unquantized base with `merge_and_unload()`, and register the full weights"
_CONVERT = "save it with `path_initial_model_for_weight_conversion=`, which makes it a plain LoRA"
_OTHER_SENSES = re.compile(r"(^|\.)(vision_\w+|visual|audio_\w+|embed_vision|embed_audio|multi_modal_projector)\.")


def require_scorable(folder: Path, quantization: str) -> None:
    """Refuses what the adapter's config alone rules out at this quantization."""
    settings = _settings(folder)
    _require_supported(settings)
    if settings.get("arrow_config"):
        raise AuditError("The adapter is an Arrow router, whose experts are not in its files. Register a single LoRA.")
    change = base_change(folder)
    if change is not None and change not in _REPEATABLE:
        fix = _MERGE if change == "loftq" else f"{_CONVERT}; or {_MERGE}"
        raise AuditError(
            f"The adapter was initialized with '{change}', so it was trained on base weights that were changed in a "
            f"way that its files do not record exactly. In the program that trains it, {fix}."
        )
    if quantization.startswith(("8bit", "4bit", "compressed")):
        _require_quantizable(settings, change, quantization)


def _require_supported(settings: dict[str, Any]) -> None:
    """Refuses options of a later peft, which this one would drop with a warning and so run another model."""
    from peft import LoraConfig

    options = {field.name for field in fields(LoraConfig)}
    unknown = sorted(name[:40] for name, value in settings.items() if value and name not in options)
    saved_by = str(settings.get("peft_version") or "0").split("@")[0]
    if unknown and Version(saved_by) > Version(version("peft")):
        raise AuditError(
            f"The adapter uses {some(unknown)} of peft {saved_by}, and the gate has peft {version('peft')}. "
            f"Update the gate's peft; or {_MERGE}."
        )


def _require_quantizable(settings: dict[str, Any], change: str | None, quantization: str) -> None:
    if change is not None:
        fix = _MERGE if change == "kasa" else f"{_CONVERT}; or {_MERGE}"
        raise AuditError(
            f"The adapter uses '{change}', which changes the base weights as it loads, and at {quantization} that "
            f"gives another model than the one that was trained. To audit it, {fix}."
        )
    if _initialization(settings) in _NEEDS_FLOATS:
        raise AuditError(
            f"peft cannot load an adapter that was initialized with '{_initialization(settings)}' at {quantization}. "
            "Set `init_lora_weights` to true in adapter_config.json, which changes no answer, and register it again."
        )
    for variant in _VARIANTS_IN_FLOATS:
        if settings.get(variant):
            raise AuditError(f"peft does not support `{variant}` at {quantization}. To audit the adapter, {_MERGE}.")
    layers = [layer for start, end in settings.get("layer_replication") or () for layer in range(start, end)]
    if quantization == "8bit" and len(set(layers)) < len(layers):
        raise AuditError(
            "The adapter repeats layers (`layer_replication`), and at 8bit peft loses the scales of their weights and "
            "answers noise. Do not serve it at 8bit, and leave that out of the policy's `quantizations`."
        )


def base_change(folder: Path) -> str | None:
    """Names the method by which the adapter changes its base's weights, if it does. An unknown one is taken to."""
    settings = _settings(folder)
    if _initialization(settings) not in _ONLY_A_START:
        return _initialization(settings)
    return "kasa" if settings.get("kasa_config") else None


def _settings(folder: Path) -> dict[str, Any]:
    return dict(json.loads((folder / "adapter_config.json").read_bytes()))


def _initialization(settings: dict[str, Any]) -> str:
    return str(settings.get("init_lora_weights") or False).lower()[:40]


def read_shapes(folder: Path) -> Shapes:
    """Reads the shape of each of the adapter's tensors. It is empty if there is no adapter."""
    if not folder.is_dir():
        return {}
    from peft import load_peft_weights

    return {key: list(tensor.shape) for key, tensor in load_peft_weights(str(folder), "cpu").items()}


def saved_tensors(shapes: Shapes) -> Shapes:
    """Names the adapter's tensors as the model does, without peft's prefix."""
    return {key.removeprefix(_PREFIX): shape for key, shape in shapes.items()}


def wrap(model: Any, folder: Path, shapes: Shapes, *, trainable: bool, is_classifier: bool) -> Any:
    """Gives the model the adapter's layers, still without their weights. Returns peft's wrapper."""
    from peft import PeftConfig, PeftModel, PeftModelForSequenceClassification

    config = PeftConfig.from_pretrained(folder)
    config.inference_mode = not trainable
    if {"cpu", "disk"} & set(_places(model).values()):
        remove_hook_from_submodules(model)  # brings back the weights that wait on the host; peft places them anew
    _require_unquantized(model, shapes, config.target_parameters or [])
    _fit_vocabulary(model, shapes, config.trainable_token_indices)
    has_own_head = is_classifier and config.task_type == "SEQ_CLS"
    return PeftModelForSequenceClassification(model, config) if has_own_head else PeftModel(model, config)


def _require_unquantized(model: Any, shapes: Shapes, targeted: list[str]) -> None:
    """Refuses an adapter that replaces a quantized matrix: peft would write floats over its whole numbers."""
    saved = [name.replace(".base_layer.", ".") for name in saved_tensors(shapes)]
    for name, weight in model.named_parameters():
        if weight.is_floating_point():
            continue
        if name in saved or any(f".{name}".endswith(f".{target}") for target in targeted):
            raise AuditError(
                f"The adapter changes {name} itself (`modules_to_save` or `target_parameters`), which peft cannot do "
                f"once that is quantized. To audit it, {_MERGE}."
            )


def _fit_vocabulary(model: Any, shapes: Shapes, trainable_tokens: list[int] | dict[str, list[int]] | None) -> None:
    """Resizes the embeddings as the adapter's training did. New rows are NaN until the adapter fills them."""
    before = len(model.get_input_embeddings().weight)
    lists = trainable_tokens.values() if isinstance(trainable_tokens, dict) else [trainable_tokens or []]
    highest_trained = max((token for tokens in lists for token in tokens), default=-1)
    size = _saved_vocabulary(model, shapes) or max(before, highest_trained + 1)
    if size == before:
        return
    model.resize_token_embeddings(size, mean_resizing=False)
    with torch.no_grad():
        for module in _token_tables(model):
            for weight in module.parameters():
                weight[before:] = torch.nan


def _saved_vocabulary(model: Any, shapes: Shapes) -> int | None:
    """Reads the vocabulary's size from any tensor that has a row or a column for each token."""
    names: dict[nn.Module, str] = {module: name for name, module in model.named_modules()}
    tables = [names[table] for table in _token_tables(model)]
    axes = {"weight": 0, "base_layer.weight": 0, "token_adapter.base_layer.weight": 0}
    axes |= {"lora_B.weight": 0, "lora_embedding_A": 1}
    keys = {f"{_PREFIX}{table}.{tensor}": axis for table in tables for tensor, axis in axes.items()}
    return max((shapes[key][axis] for key, axis in keys.items() if key in shapes), default=None)


def _token_tables(model: Any) -> list[nn.Module]:
    """Lists the modules with a row for each token. A classifier has no such head."""
    return [table for table in (model.get_input_embeddings(), model.get_output_embeddings()) if table is not None]


def fill(wrapper: Any, folder: Path, shapes: Shapes, *, trainable: bool) -> None:
    """Loads the adapter's weights: all of them, beside the base's and never merged into them."""
    model = wrapper.get_base_model()
    try:
        report = wrapper.load_adapter(
            folder,
            "default",
            is_trainable=trainable,
            torch_device="cpu",
            key_mapping=getattr(model, "_checkpoint_conversion_mapping", None),
            # By itself, peft would leave no room on the GPU for the passes.
            device_map={f"{_PREFIX}{name}".rstrip("."): place for name, place in _places(model).items()},
        )
    except KeyError as error:
        raise _misfit([str(error.args[0])]) from None
    # peft saves a resized embedding under two names, and a tied head's trainable tokens twice. It reads one of each.
    spare = {key.removesuffix(end) + f"modules_to_save.{end}" for key in shapes for end in ("weight", "bias")}
    if getattr(getattr(model.get_output_embeddings(), "token_adapter", None), "tied_adapter", None):
        spare |= {key for key in shapes if key.endswith("lm_head.token_adapter.trainable_tokens_delta")}
    unexpected = [key for key in report.unexpected_keys if key not in spare]
    if wrong := text_weights(unexpected + report.missing_keys):
        raise _misfit(wrong)


def require_new_tokens_filled(model: Any, base_vocabulary: int) -> None:
    """Refuses an adapter that leaves a row of the tokens after the base's own to chance."""
    embeddings, head = model.get_input_embeddings(), model.get_output_embeddings()
    new = torch.arange(base_vocabulary, model.config.get_text_config().vocab_size, device=model.device)
    if not len(new):
        return
    with torch.no_grad():
        rows = embeddings(new[None])
        logits = rows if head is None else head(rows.new_ones(1, 1, head.weight.shape[1]))
    if rows.isnan().any() or logits.isnan().any():
        raise AuditError(
            "The adapter adds tokens, but does not save all of their rows in both embedding matrices, so some would "
            "be random. In the program that trains it, save it with `save_embedding_layers=True`; if it is refused "
            f"even then, {_MERGE}."
        )


def _misfit(keys: list[str]) -> AuditError:
    return AuditError(
        f"The adapter's weights do not fit its base ({some(keys, 2)}), so the audit would be of another model. Check "
        "`base_model_name_or_path` and `target_modules` in adapter_config.json. If they are right, load it as it was "
        f"trained, {_MERGE}."
    )


def _places(model: Any) -> dict[str, Any]:
    return getattr(model, "hf_device_map", None) or {}


def text_weights(keys: Iterable[str]) -> list[str]:
    """Leaves out the weights for images and sound, which a prompt of text never reaches."""
    return [key for key in keys if not _OTHER_SENSES.search(key)]
