"""Loads a staged sequence classifier at one quantization, and refuses one that would be partly random."""

import json
from pathlib import Path
from typing import Any

import torch
from transformers import AutoModelForSequenceClassification

from mfarm_gate.gate.backends.causal import adapter as _adapter
from mfarm_gate.gate.backends.causal import arithmetic, checkpoint
from mfarm_gate.gate.backends.causal import quantization as _quantization
from mfarm_gate.gate.backends.causal.checkpoint import without_hub_code
from mfarm_gate.gate.backends.causal.load import (
    BUILT_IN_KERNELS,
    explaining_failure,
    read_config,
    require_whole,
    weights_options,
)
from mfarm_gate.gate.errors import AuditError, some

_HEADS = ("classifier", "score")  # as transformers names them
_OF_THE_BASE_S_FILES = ("quantization_config", "auto_map", "transformers_weights")


def load_config(candidate: Path) -> Any:
    """Loads the config that is beside the adapter, or else the base's, with as many labels as the adapter's head."""
    config = read_config(candidate)
    with explaining_failure(candidate):
        if (candidate / "adapter/config.json").exists():
            config = _adapter_s_config(candidate, config)
        shapes = _adapter_shapes(candidate)
    for head in (*_HEADS, "classifier.out_proj"):
        if shape := shapes.get(f"{_adapter._PREFIX}{head}.weight"):
            config.num_labels = shape[0]  # another number also resets the labels' names
    # With one output, `multi_label_classification` is how transformers trains the log-odds of yes.
    has_several_labels = config.problem_type == "multi_label_classification" and config.num_labels > 1
    if has_several_labels or config.problem_type == "regression":
        raise AuditError(
            f"The classifier's `problem_type` is {config.problem_type}, so its outputs are not the chances of one "
            "answer. Register one that chooses a single label, or score it elsewhere and use `mfarm-gate check`."
        )
    return config


def _adapter_s_config(candidate: Path, base: Any) -> Any:
    own, inherited = (json.loads((candidate / part / "config.json").read_bytes()) for part in ("adapter", "base"))
    if own.get("model_type") != base.model_type:
        raise AuditError(
            f"The config.json beside the adapter is not of a {base.model_type} model, as its base is. Save the "
            "trained model's own with `model.config.save_pretrained`, or check `base_model_name_or_path`."
        )
    settings = {name: value for name, value in own.items() if name not in _OF_THE_BASE_S_FILES}
    settings |= {name: inherited[name] for name in _OF_THE_BASE_S_FILES if name in inherited}
    config = type(base).from_dict(settings, **BUILT_IN_KERNELS)
    config.get_text_config().vocab_size = base.get_text_config().vocab_size  # the adapter's tensors add any tokens
    return config


def load_classifier(candidate: Path, quantization: str, device: str) -> Any:
    """Loads the model with any adapter. Its weights keep the cell's precision, and are multiplied in float32."""
    adapter = candidate / "adapter"
    for folder in (candidate / "base", adapter):
        checkpoint.require_only_tensors(folder)
    _quantization.require_loadable(candidate, quantization)
    form = _quantization.format_in(candidate, quantization)
    with without_hub_code(), explaining_failure(candidate):
        shapes = _adapter_shapes(candidate)
        model = _load_base(candidate, quantization, device, shapes)
        _quantization.prepare_for_adapter(model, form, torch.float32)
        arithmetic.restore_constants(model)
        arithmetic.widen(model)
        if adapter.is_dir():
            _attach(model, adapter, shapes)
        if device == "cpu":
            _quantization.hasten_on_cpu(model, form, torch.float32)
        elif form == "8bit":
            arithmetic.expose_int8_overflow(model)
    return model.eval()


def _load_base(candidate: Path, quantization: str, device: str, shapes: _adapter.Shapes) -> Any:
    config, replaced = load_config(candidate), _replaced_weights(shapes)
    # peft cannot write a trained head over a quantized one.
    skipped = [*sorted({name.rpartition(".")[0] for name in replaced}), *_HEADS] if replaced else None
    if skipped and (saved := getattr(config, "quantization_config", None)):
        key = "ignore" if saved.get("quant_method") == _quantization.COMPRESSED else "llm_int8_skip_modules"
        saved[key] = [*(saved.get(key) or ()), *skipped]
    text_config = config.get_text_config()
    pad_token = getattr(text_config, "pad_token_id", None)
    if pad_token is not None and pad_token >= text_config.vocab_size:  # the adapter's, which the base has no row for
        text_config.pad_token_id = None
    model, report = AutoModelForSequenceClassification.from_pretrained(
        candidate / "base",
        config=config,
        dtype=torch.bfloat16 if quantization == "16bit" else torch.float32,
        device_map=device,
        ignore_mismatched_sizes=True,  # they count as missing below
        **_quantization.loading_options(candidate, quantization, torch.float32, skipped),
        **weights_options(),
    )
    model.config.get_text_config().pad_token_id = pad_token
    missing = sorted({*report["missing_keys"], *(name for name, *_ in report["mismatched_keys"])} - replaced)
    # A base that an adapter made a classifier of still holds the head of its pretraining.
    unexpected = sorted(key for key in report["unexpected_keys"] if not shapes or ".base_layer." in key)
    if shapes and missing and not unexpected:
        raise AuditError(
            f"The base and the adapter both lack {some(missing)}, which would be random. Train the adapter with "
            '`task_type="SEQ_CLS"` and any other new layer in `modules_to_save`; or, in the program that trains it, '
            "merge it with `merge_and_unload()`, and register the full weights."
        )
    require_whole(missing, unexpected)
    return model


def _attach(model: Any, folder: Path, shapes: _adapter.Shapes) -> None:
    from peft import PeftConfig, PeftModel, PeftModelForSequenceClassification

    config = PeftConfig.from_pretrained(folder)
    config.inference_mode = True
    vocabulary = len(model.get_input_embeddings().weight)
    _adapter.make_room(model, shapes, config)
    has_own_head = config.task_type == "SEQ_CLS"
    wrapper = PeftModelForSequenceClassification(model, config) if has_own_head else PeftModel(model, config)
    _adapter.fill(wrapper, folder, shapes, trainable=False)
    _adapter.require_new_tokens_filled(model, vocabulary)


def _adapter_shapes(candidate: Path) -> _adapter.Shapes:
    return _adapter.read_shapes(candidate / "adapter") if (candidate / "adapter").is_dir() else {}


def _replaced_weights(shapes: _adapter.Shapes) -> set[str]:
    """Names the base's weights of which the adapter holds a whole copy."""
    return {key.removeprefix(_adapter._PREFIX) for key in shapes if "lora_" not in key}
