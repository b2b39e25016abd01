"""What scoring would cost, from the model's shape and a short trial of the device. No weights are read."""

import time
from collections.abc import Callable, Sequence
from typing import Any

import torch

from gate.backends.causal._arithmetic import multiply_in
from gate.backends.causal.budget import CPU_TOKENS, CUDA_TOKENS, INT8_TOKENS, bytes_per_token
from gate.backends.causal.forward import packs
from gate.backends.causal.load import _without_weights
from gate.backends.causal.tree import Case, plan_passes
from gate.scoring.job import Estimate

# The share of a plain matmul's rate that scoring reaches on a CPU; bench/scoring.py measures it.
EFFICIENCY, INT8_EFFICIENCY = 0.82, 0.68
_CUDA_BYTES = {"16bit": 2.0, "8bit": 1.0, "4bit": 0.5625, "4bit-nf4": 0.5625}  # a weight; with its share of the scales


def estimate_cost(
    config: Any, quantization: str, device: str, name: str, arithmetic: torch.dtype, shards: Sequence[Sequence[Case]]
) -> Estimate:
    model = _without_weights(config)
    int8, width = quantization == "8bit", arithmetic.itemsize
    budget = INT8_TOKENS if int8 else CUDA_TOKENS if device == "cuda" else CPU_TOKENS
    prompts = [len(tokens) for shard in shards for case in shard for tokens in case]
    passes = prompts  # a model with a state takes no tree
    if not getattr(model, "_is_stateful", False):
        passes = [len(p.new) for shard in shards for pack in packs(shard, int8) for p in plan_passes(pack, budget)]

    body, table = layer_weights(model), model.get_output_embeddings().weight.numel()
    stored = _CUDA_BYTES.get(quantization, width) if device == "cuda" or int8 else width
    memory = body * stored + table * (4 + width) + max(passes, default=0) * bytes_per_token(config, width)
    work = 2 * (body * _active_share(model) * sum(passes) + table * len(prompts))
    multiply_in("ieee" if quantization == "32bit" else "tf32")
    rate = matmul_rate(config.get_text_config().hidden_size, device, arithmetic)
    multiply_in("ieee")
    seconds = work / rate / (INT8_EFFICIENCY if int8 else EFFICIENCY)
    return Estimate(quantization, name, 1, 0, sum(prompts), sum(passes), int(memory) * bool(prompts), seconds)


def layer_weights(model: Any) -> int:
    """Those that multiply every token: the matrices, without the embeddings and the head."""
    tables = {id(module.weight) for module in model.modules() if isinstance(module, torch.nn.Embedding)}
    return sum(w.numel() for w in model.get_decoder().parameters() if w.ndim > 1 and id(w) not in tables)


def matmul_rate(
    width: int, device: str, arithmetic: torch.dtype, now: Callable[[], float] = time.perf_counter
) -> float:
    """Operations a second, in plain products of a layer's shape."""
    rows = 8192 if device == "cuda" else 1024
    x, weight = (torch.randn(n, width, device=device, dtype=arithmetic) for n in (rows, 3 * width))
    (x @ weight.T)[0, 0].item()
    started, count = now(), 0
    while (elapsed := now() - started) < 0.3:
        (x @ weight.T)[0, 0].item()  # reading waits for a GPU
        count += 1
    return 2 * rows * weight.numel() * count / elapsed


def _active_share(model: Any) -> float:
    """In a mixture of experts, a token meets only some."""
    chosen = getattr(model.config.get_text_config(), "num_experts_per_tok", None) or 0
    idle = sum(
        w.numel() * (1 - chosen / len(w)) for name, w in model.named_parameters() if "experts" in name and w.ndim == 3
    )
    return float(1 - idle / layer_weights(model))
