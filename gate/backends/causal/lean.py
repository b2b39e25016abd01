"""The Llama family's norms and MLPs on a CPU, without their spare copies. The probe checks the result."""

import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import torch
from torch import Tensor


@contextmanager
def lean_layers(model: Any) -> Iterator[None]:
    """Makes the known layers work in place, except in training, which needs the values that they overwrite."""
    suits = not torch.is_grad_enabled() and model.device.type == "cpu" and model.dtype == torch.float32
    forwards = {}
    if suits:
        for module in model.modules():
            if forward := _in_place_forward(module):
                forwards[module] = forward
    try:
        for module, forward in forwards.items():
            module.forward = partial(forward, module)
        yield
    finally:
        for module in forwards:
            del module.forward


def _in_place_forward(module: Any) -> Callable[[Any, Tensor], Tensor] | None:
    known = re.fullmatch(r"(?:Llama|Mistral|Qwen2|Qwen3)(MLP|RMSNorm)", type(module).__name__)
    if not known or "forward" in vars(module):
        return None
    if known[1] == "RMSNorm":
        return _norm
    return _mlp if module.config.hidden_act == "silu" else None


def _norm(module: Any, x: Tensor) -> Tensor:
    mean_square: Tensor = torch.linalg.vector_norm(x, dim=-1, keepdim=True).square_().div_(x.shape[-1])
    return (x * mean_square.add_(module.variance_epsilon).rsqrt_()).mul_(module.weight)


def _mlp(module: Any, x: Tensor) -> Tensor:
    gated = torch.nn.functional.silu(module.gate_proj(x), inplace=True).mul_(module.up_proj(x))
    output: Tensor = module.down_proj(gated)
    return output
