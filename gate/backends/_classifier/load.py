"""Loads a staged sequence classifier at one quantization, and refuses one that would be partly random."""

from pathlib import Path
from typing import Any

import torch
from transformers import AutoModelForSequenceClassification

from gate.backends.causal import _adapter, _arithmetic, _checkpoint, _quantization
from gate.backends.causal.hub_code import without_hub_code
from gate.backends.causal.load import _explaining_failure, _load_config, _require_whole, weights_options
from gate.errors import AuditError

_HEADS = ("classifier", "score")  # as transformers names them


def load_config(candidate: Path) -> Any:
    """Loads the base's config, with as many labels as an adapter's own head has."""
    config = _load_config(candidate)
    shapes = _adapter_shapes(candidate)
    for head in (*_HEADS, "classifier.out_proj"):
        if shape := shapes.get(f"{_adapter._PREFIX}{head}.weight"):
            config.num_labels = shape[0]  # another number also resets the labels' names
    if config.problem_type in ("regression", "multi_label_classification"):
        raise AuditError(
            f"The classifier's `problem_type` is {config.problem_type}, so its outputs are not the chances of one "
            "answer. Register one that chooses a single label, or score it elsewhere and use `mfarm-gate check`."
        )
    return config


def load_classifier(candidate: Path, quantization: str, device: str) -> Any:
    """Loads the model with any adapter. Its weights keep the cell's precision, and are multiplied in float32."""
    adapter = candidate / "adapter"
    for folder in (candidate / "base", adapter):
        _checkpoint.require_only_tensors(folder)
    _quantization.require_loadable(candidate, quantization)
    form = _quantization.format_in(candidate, quantization)
    with without_hub_code(), _explaining_failure(candidate):
        shapes = _adapter_shapes(candidate)
        model = _load_base(candidate, quantization, device, _replaced_weights(shapes))
        _quantization.prepare_for_adapter(model, form, torch.float32)
        _arithmetic.restore_constants(model)
        _arithmetic.widen(model)
        if adapter.is_dir():
            _attach(model, adapter, shapes)
        if device == "cpu":
            _quantization.hasten_on_cpu(model, form, torch.float32)
        elif form == "8bit":
            _arithmetic.expose_int8_overflow(model)
    return model.eval()


def _load_base(candidate: Path, quantization: str, device: str, replaced: set[str]) -> Any:
    # peft cannot write a trained head over a quantized one.
    skipped = [*sorted({name.rpartition(".")[0] for name in replaced}), *_HEADS] if replaced else None
    model, report = AutoModelForSequenceClassification.from_pretrained(
        candidate / "base",
        config=load_config(candidate),
        dtype=torch.bfloat16 if quantization == "16bit" else torch.float32,
        device_map=device,
        ignore_mismatched_sizes=True,  # they count as missing below
        **_quantization.loading_options(candidate, quantization, torch.float32, skipped),
        **weights_options(),
    )
    missing = {*report["missing_keys"], *(name for name, *_ in report["mismatched_keys"])}
    # A base that an adapter made a classifier of still holds the head of its pretraining.
    unexpected = [key for key in report["unexpected_keys"] if not replaced or ".base_layer." in key]
    _require_whole(sorted(missing - replaced), sorted(unexpected))
    return model


def _attach(model: Any, folder: Path, shapes: _adapter.Shapes) -> None:
    from peft import PeftConfig, PeftModel, PeftModelForSequenceClassification

    config = PeftConfig.from_pretrained(folder)
    config.inference_mode = True
    _adapter._require_unquantized(model, shapes, config.target_parameters or [])
    has_own_head = config.task_type == "SEQ_CLS"
    wrapper = PeftModelForSequenceClassification(model, config) if has_own_head else PeftModel(model, config)
    _adapter.fill(wrapper, folder, shapes, trainable=False)


def _adapter_shapes(candidate: Path) -> _adapter.Shapes:
    return _adapter.read_shapes(candidate / "adapter") if (candidate / "adapter").is_dir() else {}


def _replaced_weights(shapes: _adapter.Shapes) -> set[str]:
    """Names the base's weights of which the adapter holds a whole copy."""
    return {key.removeprefix(_adapter._PREFIX) for key in shapes if "lora_" not in key}
