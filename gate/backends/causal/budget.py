"""How many tokens go through the model at once."""

from typing import Any

import torch

CPU_TOKENS = 4096  # more would only leave the processor's cache
CUDA_TOKENS = 32_768  # enough to fill any GPU
INT8_TOKENS = 32_768  # part of what `8bit` means, so never fitted to memory
LEAST_TOKENS = 256


def bytes_per_token(config: Any, width: int) -> int:
    """Returns a generous bound on the memory that a pass needs for each token, with numbers of `width` bytes."""
    config = config.get_text_config()
    hidden = config.hidden_size
    heads = getattr(config, "num_attention_heads", None) or 1
    key_heads = getattr(config, "num_key_value_heads", None) or heads
    inner = getattr(config, "intermediate_size", None)
    if not isinstance(inner, int):
        inner = 4 * hidden
    inner *= getattr(config, "num_experts_per_tok", None) or 1
    held = 2 * config.num_hidden_layers * hidden * key_heads // heads
    logits = config.vocab_size  # in float64, a few times over, for one token in some tens
    return int((12 * hidden + 4 * inner + held) * width + logits)


def budget_for(free_bytes: int, per_token: int) -> int:
    """Returns how many tokens fit, as a power of two, so that a little more or less free memory changes no pass."""
    fitting = min(max(int(0.8 * free_bytes) // per_token, LEAST_TOKENS), CUDA_TOKENS)
    return 1 << (fitting.bit_length() - 1)


def token_budget(model: Any, arithmetic: torch.dtype) -> int:
    """Returns how many tokens a pass of this model may hold, by the GPU with the least free memory."""
    gpus = {weight.device for weight in model.parameters() if weight.is_cuda}
    if not gpus:
        return CPU_TOKENS
    torch.cuda.empty_cache()
    free = min(torch.cuda.mem_get_info(gpu)[0] for gpu in gpus)
    return budget_for(free, bytes_per_token(model.config, arithmetic.itemsize))
