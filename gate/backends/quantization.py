"""Quantizes weights as a cell asks, or takes those that were saved quantized.

`8bit` is LLM.int8, and `4bit` is fp4 without double quantization. On a CPU, 4-bit weights are unpacked once, which
gives bitsandbytes' own float32 output, and takes as much memory as `32bit`. transformers keeps a mixture's experts in
one tensor, which bitsandbytes does not quantize.
"""

import json
from pathlib import Path
from typing import Any

import torch
from torch import nn
from transformers import BitsAndBytesConfig, CompressedTensorsConfig

from mfarm_gate.gate.backends import adapter, int8
from mfarm_gate.gate.errors import AuditError

AS_SAVED = "as-saved"  # as in gate/terms.py, which the cache's key does not cover
COMPRESSED = "compressed-tensors"
_OUTLIER_THRESHOLD = 6.0


def require_loadable(candidate: Path, quantization: str) -> str:
    """Returns the form that the weights take in a cell, or refuses one that the candidate's configs rule out."""
    form = _format_in(candidate, quantization)
    if (candidate / "adapter").is_dir():
        adapter.require_scorable(candidate / "adapter", form)
    return form


def allows_rounding(quantization: str) -> bool:
    """Tells if a GPU may round this cell's products, to be faster."""
    return quantization not in ("32bit", AS_SAVED)


def _format_in(candidate: Path, quantization: str) -> str:
    """Returns the cell's own name, or for `as-saved` what the weights were saved as."""
    saved = _saved_settings(candidate)
    if quantization != AS_SAVED:
        if saved:
            raise AuditError(
                f"The weights are already quantized, so they load only as `{AS_SAVED}`, not {quantization}."
            )
        return quantization
    if not saved:
        return "32bit"  # which holds every narrower weight exactly
    if saved.get("quant_method") == COMPRESSED:
        return COMPRESSED
    return "8bit" if saved.get("load_in_8bit") else "4bit"


def rounds_activations(candidate: Path) -> bool:
    """Tells if saved settings round activations too. Any shortcut could then flip a rounding, and move the answer."""
    saved = _saved_settings(candidate)
    if saved.get("load_in_8bit") or saved.get("kv_cache_scheme"):
        return True
    schemes = (saved.get("config_groups") or {}).values()
    return any(
        not isinstance(one, dict) or one.get("input_activations") or one.get("output_activations") for one in schemes
    )


def _saved_settings(candidate: Path) -> dict[str, Any]:
    """Reads how the base's weights were quantized before they were saved. It is empty if they were not."""
    return dict(json.loads((candidate / "base/config.json").read_bytes()).get("quantization_config") or {})


def loading_options(
    quantization: str, form: str, arithmetic: torch.dtype, skipped: list[str] | None = None
) -> dict[str, Any]:
    """Gives `from_pretrained` its `quantization_config`, if any. `skipped` names modules to leave as they are."""
    if form == COMPRESSED:
        # Either switch would leave out the rounding of activations, or let the device decide it.
        config = CompressedTensorsConfig(dequantize=False, use_optimized_inference=False)
    elif quantization == "8bit":
        config = BitsAndBytesConfig(
            load_in_8bit=True, llm_int8_threshold=_OUTLIER_THRESHOLD, llm_int8_skip_modules=skipped
        )
    elif quantization.startswith("4bit"):
        config = BitsAndBytesConfig(
            load_in_4bit=True,
            bnb_4bit_quant_type="nf4" if quantization == "4bit-nf4" else "fp4",
            bnb_4bit_use_double_quant=False,
            bnb_4bit_compute_dtype=arithmetic,
            llm_int8_skip_modules=skipped,
        )
    else:
        return {}  # a None would erase the saved one
    return {"quantization_config": config}


def prepare_for_adapter(model: Any, form: str, arithmetic: torch.dtype) -> None:
    """Checks that a cell's weights are as it says, and unpacks compressed tensors, as their first pass would."""
    if form.startswith(("8bit", "4bit")):
        _require_quantized(model, form)
    for module in model.modules():
        if getattr(module, "compute_dtype", None):  # saved 4-bit layers bring their own
            module.compute_dtype = arithmetic
    if form == COMPRESSED and model.hf_quantizer.quantization_config.is_quantization_compressed:
        model.hf_quantizer.compressor.decompress_model(model)


def _require_quantized(model: Any, quantization: str) -> None:
    from bitsandbytes.nn import Linear4bit, Linear8bitLt

    if not any(isinstance(module, Linear4bit | Linear8bitLt) for module in model.modules()):
        raise AuditError(f"bitsandbytes can quantize no layer of this model. Leave {quantization} out of the policy.")


def speed_up(model: Any, form: str, device: str, arithmetic: torch.dtype) -> None:
    """Gives quantized layers a faster form with the same answers. Call it once peft has met them as a server does."""
    if form.startswith("4bit") and device == "cpu":
        _unpack_4bit(model, arithmetic)
    if form == "8bit":
        int8.speed_up_int8(model)


def _unpack_4bit(model: Any, arithmetic: torch.dtype) -> None:
    """Turns 4-bit layers into plain ones of the same values. It is faster, and on some CPUs avoids bfloat16."""
    from bitsandbytes.functional import dequantize_4bit
    from bitsandbytes.nn import Linear4bit

    for name, packed in list(model.named_modules()):
        if isinstance(packed, Linear4bit):
            plain = nn.Linear(packed.in_features, packed.out_features, bias=False, device="meta")
            weight = dequantize_4bit(packed.weight.data, packed.weight.quant_state).to(arithmetic)
            plain.weight, plain.bias = nn.Parameter(weight, requires_grad=False), packed.bias
            model.set_submodule(name, plain)
    model.is_loaded_in_4bit = False
