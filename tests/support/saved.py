"""Saves a model with its weights already quantized, as the libraries that make such files do."""

import torch
from compressed_tensors import ModelCompressor
from compressed_tensors.quantization import (
    QuantizationConfig,
    QuantizationStatus,
    apply_quantization_config,
    preset_name_to_scheme,
)
from compressed_tensors.quantization.utils import calculate_qparams
from transformers import AutoModelForCausalLM, AutoTokenizer, BitsAndBytesConfig

from tests.support import tiny

BITSANDBYTES = {
    "nf4": {"load_in_4bit": True, "bnb_4bit_quant_type": "nf4", "bnb_4bit_use_double_quant": True},
    "int8": {"load_in_8bit": True},
}


def quantized(source, folder, scheme, kind=AutoModelForCausalLM):
    """`scheme` is one of BITSANDBYTES, or a preset of compressed-tensors."""
    tokenizer = AutoTokenizer.from_pretrained(source)
    if scheme in BITSANDBYTES:
        config = BitsAndBytesConfig(**BITSANDBYTES[scheme], bnb_4bit_compute_dtype=torch.bfloat16)
        model = kind.from_pretrained(source, dtype=torch.bfloat16, device_map="cpu", quantization_config=config)
        return tiny.save(folder, model, tokenizer)
    model, preset = kind.from_pretrained(source), preset_name_to_scheme(scheme, ["Linear"])
    if preset.weights.group_size:
        preset.weights.group_size = 32  # to fit a tiny layer
    apply_quantization_config(model, QuantizationConfig(config_groups={"all": preset}, ignore=["lm_head"]))
    for module in model.modules():
        if hasattr(module, "weight_scale"):
            _calibrate(module, preset.weights)
    compressor = ModelCompressor.from_pretrained_model(model)
    compressor.compress_model(model)
    tiny.save(folder, model, tokenizer)
    compressor.update_config(str(folder))
    return folder


def _calibrate(module, arguments):
    groups = module.weight.data.reshape(*module.weight_scale.shape, -1)
    module.weight_scale.data, _ = calculate_qparams(groups.amin(-1), groups.amax(-1), arguments)
    if hasattr(module, "input_scale"):
        module.input_scale.data.fill_(0.02)
    module.quantization_status = QuantizationStatus.FROZEN
