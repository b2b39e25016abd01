"""Loads a staged candidate at one quantization. What the libraries only warn of is an error here."""

import json
import logging
import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers
from accelerate.utils import get_max_memory
from numpy.typing import ArrayLike
from torch import nn
from transformers import AutoConfig, AutoTokenizer

from mfarm_gate.gate.backends.causal import adapter as _adapter
from mfarm_gate.gate.backends.causal import arithmetic as _arithmetic
from mfarm_gate.gate.backends.causal import checkpoint
from mfarm_gate.gate.backends.causal import quantization as _quantization
from mfarm_gate.gate.backends.causal.checkpoint import without_hub_code
from mfarm_gate.gate.errors import AuditError, first_line, some
from mfarm_gate.gate.scoring.job import UNSAFE

# These override a config, which can name a kernel on the hub as either.
BUILT_IN_KERNELS = {"attn_implementation": None, "experts_implementation": None}


def silence_libraries() -> None:
    """Turns off the warnings and progress bars of transformers and bitsandbytes, for the whole process."""
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    logging.getLogger("bitsandbytes").setLevel(logging.ERROR)


def unsafe() -> bool:
    """Tells if the model's own code may run, which only the container's runner can allow."""
    return os.environ.get(UNSAFE) == "1"


def _local() -> dict[str, bool]:
    return {"local_files_only": True, "trust_remote_code": unsafe()}


def weights_options() -> dict[str, Any]:
    """Gives what every `from_pretrained` of weights is told."""
    return {"weights_only": True, "output_loading_info": True, "use_kernels": False, **_local()}


def load_model_config(candidate: Path) -> Any:
    """Loads the base's config.json, and refuses any model that is not a causal language model."""
    config = read_config(candidate)
    checkpoint.require_causal(config)
    return config


def read_config(candidate: Path) -> Any:
    try:
        if not unsafe():
            checkpoint.require_built_in(candidate / "base")
        return AutoConfig.from_pretrained(candidate / "base", **BUILT_IN_KERNELS, **_local())
    except AuditError:
        raise
    except Exception as error:  # loaders raise every kind
        raise _unloadable("config.json", error, candidate) from None


def load_tokenizer(candidate: Path) -> Any:
    """Loads the tokenizer, with `processor_template` set from chat_template.json, which only a processor reads."""
    config = read_config(candidate)
    other = candidate / "tokenizer/chat_template.json"
    try:
        tokenizer = AutoTokenizer.from_pretrained(candidate / "tokenizer", config=config, **_local())
        tokenizer.processor_template = json.loads(other.read_bytes())["chat_template"] if other.exists() else None
    except Exception as error:
        raise _unloadable("tokenizer", error, candidate) from None
    return tokenizer


def load_model(candidate: Path, quantization: str, device: str, arithmetic: torch.dtype) -> Any:
    """Loads the model with any adapter. Its weights keep the cell's precision, and are multiplied in `arithmetic`."""
    return load_parts(candidate, quantization, device, arithmetic)[0]


def load_parts(
    candidate: Path, quantization: str, device: str, arithmetic: torch.dtype, trainable: bool = False
) -> tuple[Any, Any]:
    """Loads the model, and returns it with peft's wrapper, or with None if it has no adapter."""
    with without_hub_code(), explaining_failure(candidate):
        model, wrapper = _assemble(candidate, quantization, device, arithmetic, trainable)
    return model.eval(), wrapper


def require_vocabulary(model: Any, rows: Iterable[ArrayLike]) -> None:
    """Refuses tokens that the model has no embedding for."""
    size = len(model.get_input_embeddings().weight)
    if any(np.max(row) >= size for row in rows):
        raise AuditError(
            f"The tokenizer makes tokens beyond the model's {size:,}. Register the model with its own "
            "tokenizer; an adapter that adds tokens must also save the embeddings."
        )


@contextmanager
def explaining_failure(candidate: Path) -> Iterator[None]:
    try:
        yield
    except (AuditError, MemoryError, torch.OutOfMemoryError):
        raise
    except Exception as error:
        if "dispatched on the CPU or the disk" in str(error):  # bitsandbytes cannot spill to the host
            raise torch.OutOfMemoryError("CUDA") from None
        raise _unloadable("model", error, candidate) from None


def _unloadable(part: str, error: Exception, candidate: Path) -> AuditError:
    cause = first_line(error).replace(f"{candidate}/", "")
    return AuditError(
        f"The candidate's {part} does not load: {cause}. Check that it is a causal language model or a classifier "
        "that transformers can load, with whole files, and register it again."
    )


def _assemble(
    candidate: Path, quantization: str, device: str, arithmetic: torch.dtype, trainable: bool
) -> tuple[Any, Any]:
    adapter = candidate / "adapter"
    wrapper = None
    shapes = {}
    for folder in (candidate / "base", adapter):
        checkpoint.require_only_tensors(folder)
    _quantization.require_loadable(candidate, quantization)
    form = _quantization.format_in(candidate, quantization)
    compact = _saves_memory(device) and arithmetic == torch.float32 and form not in ("32bit", _quantization.COMPRESSED)
    if adapter.is_dir():
        shapes = _adapter.read_shapes(adapter)
        compact = compact and _adapter.base_change(adapter) is None  # the changed weights would be rounded again
    model = _load_base(candidate, shapes, quantization, device, arithmetic, compact)
    if adapter.is_dir():
        vocabulary = len(model.get_input_embeddings().weight)
        wrapper = _adapter.wrap(model, adapter, shapes, trainable)
        if compact:
            _arithmetic.widen(model, except_in=_arithmetic.layers_of(model))
        _adapter.fill(wrapper, adapter, shapes, trainable)
        _adapter.require_new_tokens_filled(model, vocabulary)
    if compact:
        for layer in _arithmetic.layers_of(model):
            _arithmetic.widen_while_running(layer)
    if device == "cpu":
        _quantization.hasten_on_cpu(model, form, arithmetic)
    if form == "8bit" and _saves_memory(device):
        _arithmetic.expose_int8_overflow(model)
    _answer_in_float32(model.get_output_embeddings())
    return model, wrapper


def _saves_memory(device: str) -> bool:
    """Tells if layers' weights stay in 16 bits between uses, as on a GPU. A CPU has the memory, and not the time."""
    return device == "cuda"


def _load_base(
    candidate: Path, adapter: _adapter.Shapes, quantization: str, device: str, arithmetic: torch.dtype, compact: bool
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
        growth = _arithmetic.growth(shape, _arithmetic.layers_of(shape) if compact else ())
        room = {place: int(free / growth) for place, free in room.items()}
    model, report = checkpoint.auto_class(config, adapter).from_pretrained(
        candidate / "base",
        dtype=stored,
        device_map="sequential" if device == "cuda" else "cpu",
        max_memory=room,
        attn_implementation="eager" if capped else None,
        experts_implementation=None,
        **_quantization.loading_options(candidate, quantization, arithmetic),
        **weights_options(),
    )
    if device == "cuda" and not any(weight.is_cuda for weight in model.parameters()):
        raise torch.OutOfMemoryError("CUDA")
    missing = checkpoint.of_text(sorted(report["missing_keys"]))
    unexpected = checkpoint.of_text(sorted(report["unexpected_keys"]))
    require_whole(missing, unexpected)
    _quantization.prepare_for_adapter(model, _quantization.format_in(candidate, quantization), arithmetic)
    if arithmetic == torch.float32:
        _arithmetic.restore_constants(model)
        _arithmetic.widen(model, except_in=_arithmetic.layers_of(model) if compact else ())
    elif quantization == "16bit" and arithmetic != torch.bfloat16:
        model.to(arithmetic)
    return model


def without_weights(config: Any) -> Any:
    with without_hub_code(), torch.device("meta"):
        return checkpoint.auto_class(config).from_config(config, trust_remote_code=unsafe())


def _room() -> dict[int | str, int]:
    """Returns the bytes that weights may take on each GPU and on the host. A fifth of a GPU is left for the passes."""
    room: dict[int | str, int] = get_max_memory()
    return {place: free if place == "cpu" else int(0.8 * free) for place, free in room.items()}


def require_whole(missing: list[str], unexpected: list[str]) -> None:
    if any(".base_layer." in key for key in unexpected):
        raise AuditError(
            "The base weights were saved with the adapter's wrappers on, so they would load as random numbers. "
            "Log the adapter again with `base_model_path=`, or register its folder alone."
        )
    if missing:
        raise AuditError(f"The weights lack {some(missing)}, which would be random. Save the whole model again.")
    if unexpected:
        raise AuditError(
            f"The weights hold {some(unexpected)}, which config.json has no place for. "
            "Save the model and its config together again."
        )


def _answer_in_float32(head: nn.Module) -> None:
    """Makes the head work in float32, as a bfloat16 logit is rounded by more than demographics move it."""
    for module in head.modules():
        for name, weight in list(module.named_parameters(recurse=False)):
            if weight.is_floating_point() and weight.dtype != torch.float32:
                # A new parameter, since the old one may be tied to the input embeddings.
                setattr(module, name, nn.Parameter(weight.float(), weight.requires_grad))
    head.register_forward_pre_hook(lambda _, inputs: (inputs[0].float(), *inputs[1:]))
