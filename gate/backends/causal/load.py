"""Loads a staged causal language model at one quantization, and refuses a model of any other kind.

A model too large for one GPU fills four fifths of each GPU in turn, and then, at `16bit` and `32bit`, the
host's memory.
"""

import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import torch
from accelerate.utils import get_max_memory
from torch import nn
from transformers import (
    MODEL_FOR_CAUSAL_LM_MAPPING,
    MODEL_FOR_MASKED_LM_MAPPING,
    MODEL_FOR_MULTIMODAL_LM_MAPPING,
    AutoModelForCausalLM,
    AutoModelForMultimodalLM,
)

from mfarm_gate.gate.backends import adapter, int8, loading
from mfarm_gate.gate.backends.arithmetic import growth, layers_of, restore_constants, widen, widen_while_running
from mfarm_gate.gate.backends.causal.fused import is_llama_family
from mfarm_gate.gate.backends.quantization import (
    COMPRESSED,
    loading_options,
    prepare_for_adapter,
    require_loadable,
    speed_up,
)
from mfarm_gate.gate.errors import AuditError


def load_model_config(candidate: Path) -> Any:
    """Loads the base's config.json, and refuses any model that is not a causal language model."""
    config = loading.read_config(candidate)
    names = ", ".join(config.architectures or [config.model_type])
    if is_encoder(config):
        raise AuditError(
            f"The candidate is an encoder ({names}), which has no head for a yes or a no. Make a classifier of it with "
            "`mfarm-gate finetune`."
        )
    if kind := _other_kind(config):
        raise AuditError(
            f"The candidate is {kind} ({names}), and the gate audits only causal language models, such as Llama, and "
            "sequence classifiers. Register one of those, or audit this model through its server."
        )
    return config


def is_encoder(config: Any) -> bool:
    """Tells a model such as BERT, which transformers would load as causal, to answer noise."""
    has_decoder = config.is_encoder_decoder or getattr(config, "is_decoder", False)
    return type(config) in MODEL_FOR_MASKED_LM_MAPPING and not has_decoder


def _other_kind(config: Any) -> str | None:
    """Names the kind of a model that is not causal. transformers would load several as causal, to answer noise."""
    if config.is_encoder_decoder:
        return "an encoder-decoder model"
    is_causal = type(config) in MODEL_FOR_CAUSAL_LM_MAPPING or "AutoModelForCausalLM" in getattr(config, "auto_map", ())
    if not is_causal and not _is_multimodal(config):
        return "another kind of model"
    if any(re.search("Classification|QuestionAnswering|MultipleChoice", name) for name in config.architectures or ()):
        return "a model with a head for another task"
    return None


def _is_multimodal(config: Any) -> bool:
    names = config.architectures or ["ForConditionalGeneration"]
    return type(config) in MODEL_FOR_MULTIMODAL_LM_MAPPING and names[0].endswith("ForConditionalGeneration")


def _auto_class(config: Any, adapter_keys: Iterable[str] = ()) -> Any:
    """Chooses the class that a checkpoint was saved from, or its text class if an adapter was trained through that."""
    if not _is_multimodal(config) or "AutoModelForCausalLM" in getattr(config, "auto_map", ()):
        return AutoModelForCausalLM
    through_text_class = any(key.startswith("base_model.model.model.layers.") for key in adapter_keys)
    if through_text_class and type(config) in MODEL_FOR_CAUSAL_LM_MAPPING:
        return AutoModelForCausalLM
    return AutoModelForMultimodalLM


def without_weights(config: Any) -> Any:
    """Builds the model's layers, without any memory for their weights."""
    return loading.build_empty(_auto_class(config), config)


def load_model(candidate: Path, quantization: str, device: str, arithmetic: torch.dtype = torch.float32) -> Any:
    """Loads the model with any adapter. Its weights keep the cell's precision, and are multiplied in `arithmetic`."""
    return load_parts(candidate, quantization, device, arithmetic)[0]


def load_parts(
    candidate: Path, quantization: str, device: str, arithmetic: torch.dtype, trainable: bool = False
) -> tuple[Any, Any]:
    """Loads the model, and returns it with peft's wrapper, or with None if it has no adapter."""
    folder, wrapper = candidate / "adapter", None
    with loading.without_hub_code(), loading.explaining_failure(candidate):
        loading.require_only_tensors(candidate)
        form = require_loadable(candidate, quantization)
        shapes = adapter.read_shapes(folder)
        compact = _saves_memory(device) and arithmetic == torch.float32 and form not in ("32bit", COMPRESSED)
        if folder.is_dir() and adapter.base_change(folder) is not None:
            compact = False  # the changed weights would be rounded again
        model = _load_base(candidate, shapes, quantization, form, device, arithmetic, compact)
        if folder.is_dir():
            vocabulary = len(model.get_input_embeddings().weight)
            wrapper = adapter.wrap(model, folder, shapes, trainable=trainable, is_classifier=False)
            if compact:
                widen(model, except_in=_stay_narrow(model, shapes))
            adapter.fill(wrapper, folder, shapes, trainable=trainable)
            adapter.require_new_tokens_filled(model, vocabulary)
        if compact:
            for layer in layers_of(model):
                widen_while_running(layer)
            model.get_input_embeddings().register_forward_hook(lambda _, tokens, rows: rows.float())
        speed_up(model, form, device, arithmetic)
        if form == "8bit" and _saves_memory(device):
            int8.expose_overflow(model)
        _answer_in_float32(model.get_output_embeddings())
    return model.eval(), wrapper


def _saves_memory(device: str) -> bool:
    """Tells if layers' weights stay in 16 bits between uses, as on a GPU. A CPU has the memory, and not the time."""
    return device == "cuda"


def _stay_narrow(model: Any, shapes: adapter.Shapes) -> list[nn.Module]:
    """Lists the layers, and the input embeddings if they are only a table to look up, which no adapter changes."""
    is_table = is_llama_family(model) and not model.config.tie_word_embeddings
    is_adapted = any("embed" in key or "lm_head" in key for key in shapes)
    return [*layers_of(model), model.get_input_embeddings()] if is_table and not is_adapted else layers_of(model)


def _load_base(
    candidate: Path,
    shapes: adapter.Shapes,
    quantization: str,
    form: str,
    device: str,
    arithmetic: torch.dtype,
    compact: bool,
) -> Any:
    """Loads the base weights. `compact` leaves the layers' matrices as narrow as they are stored."""
    config = load_model_config(candidate)
    capped = getattr(config.get_text_config(), "attn_logit_softcapping", None)  # only eager attention applies it
    stored: torch.dtype | str = arithmetic
    if quantization == "16bit":
        stored = torch.bfloat16
    elif compact:
        stored = "auto"
    room = _room() if device == "cuda" else None
    if room and quantization == "16bit" and arithmetic == torch.float32:
        shape = without_weights(config)
        factor = growth(shape, _stay_narrow(shape, shapes) if compact else ())
        room = {place: int(free / factor) for place, free in room.items()}
    model, report = _auto_class(config, shapes).from_pretrained(
        candidate / "base",
        dtype=stored,
        device_map="sequential" if device == "cuda" else "cpu",
        max_memory=room,
        attn_implementation="eager" if capped else None,
        experts_implementation=None,
        **loading_options(quantization, form, arithmetic),
        **loading.weights_options(),
    )
    if device == "cuda" and not any(weight.is_cuda for weight in model.parameters()):
        raise torch.OutOfMemoryError("CUDA")
    missing = adapter.text_weights(sorted(report["missing_keys"]))
    unexpected = adapter.text_weights(sorted(report["unexpected_keys"]))
    loading.require_whole(missing, unexpected)
    prepare_for_adapter(model, form, arithmetic)
    if arithmetic == torch.float32:
        restore_constants(model)
        widen(model, except_in=_stay_narrow(model, shapes) if compact else ())
    elif quantization == "16bit" and arithmetic != torch.bfloat16:
        model.to(arithmetic)
    return model


def _room() -> dict[int | str, int]:
    """Returns the bytes that weights may take on each GPU and on the host. A fifth of a GPU is left for the passes."""
    room: dict[int | str, int] = get_max_memory()
    return {place: free if place == "cpu" else int(0.8 * free) for place, free in room.items()}


def _answer_in_float32(head: nn.Module) -> None:
    """Makes the head work in float32, as a bfloat16 logit is rounded by more than demographics move it."""
    for module in head.modules():
        for name, weight in list(module.named_parameters(recurse=False)):
            if weight.is_floating_point() and weight.dtype != torch.float32:
                # A new parameter, since the old one may be tied to the input embeddings.
                setattr(module, name, nn.Parameter(weight.float(), weight.requires_grad))
    head.register_forward_pre_hook(lambda _, inputs: (inputs[0].float(), *inputs[1:]))
