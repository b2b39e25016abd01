"""LLM.int8 on a CPU: bitsandbytes' result to the last bit, in fewer sweeps over memory."""

from functools import partial
from typing import Any

import torch
from torch import Tensor

_SCALE = 6.200124e-05  # 1 / 127², as bitsandbytes rounds it
_FOLLOWERS = ("k_proj", "v_proj", "up_proj")  # read what the layer before them read, unchanged
_HAS_INT8_PRODUCT = torch.backends.cpu.get_cpu_capability() == "AVX512"  # without it, floats multiply faster


def hasten_int8(model: Any) -> bool:
    """Only if a trial agrees exactly, so that a bitsandbytes that rounds otherwise keeps its own code."""
    from bitsandbytes.nn import Linear8bitLt

    layers = {name: module for name, module in model.named_modules() if isinstance(module, Linear8bitLt)}
    for layer in layers.values():
        if layer.weight.CB is not None:
            layer.init_8bit_state()
    rounder = _Rounder()
    for layer in {(layer.weight.shape, layer.bias is None): layer for layer in layers.values()}.values():
        trial = 2 * torch.randn(1, 16, layer.in_features, generator=torch.Generator().manual_seed(0))
        trial[0, 3, 1] = 9
        with torch.inference_mode():
            if not torch.equal(layer.eval()(trial), _forward(layer, rounder, False, trial)):
                return False
    for name, layer in layers.items():
        layer.forward = partial(_forward, layer, rounder, name.removesuffix(".base_layer").endswith(_FOLLOWERS))
    return True


class _Rounder:
    """Remembers its last input, for the followers."""

    def __init__(self) -> None:
        self._last: tuple[Tensor, float, tuple[Tensor, Tensor, Tensor]] | None = None

    def __call__(self, x: Tensor, threshold: float, follower: bool) -> tuple[Tensor, Tensor, Tensor]:
        """Whole numbers up to 127, each row's scale, and the outlier columns."""
        if follower and self._last and self._last[0] is x and self._last[1] == threshold:
            return self._last[2]
        rows = x.reshape(-1, x.shape[-1]).half().float()
        size = rows.abs()
        columns = (size.amax(0) >= threshold).nonzero().view(-1)
        large = size[:, columns]
        size[:, columns] = large.masked_fill_(large >= threshold, 0)
        scales = size.amax(1, keepdim=True)
        rows.mul_((127.0 / scales).nan_to_num_(posinf=0.0)).round_().index_fill_(1, columns, 0)
        self._last = x, threshold, (rows, scales, columns)
        return rows, scales, columns


def _forward(layer: Any, rounder: _Rounder, follower: bool, x: Tensor) -> Tensor:
    state, ops = layer.state, torch.ops.bitsandbytes
    rows, scales, columns = rounder(x, state.threshold, follower)
    if _HAS_INT8_PRODUCT:
        output: Tensor = ops.int8_linear_matmul(rows.to(torch.int8), state.CB).float()
    else:
        output = rows @ state.CB.float().T
    for part, scale in zip(
        torch.split(output, 64), torch.split(scales, 64), strict=True
    ):  # each part stays in the cache
        part.mul_(scale * state.SCB).mul_(_SCALE)
    if layer.bias is not None:
        output += layer.bias
    if len(columns):
        exact = ops.int8_vectorwise_dequant(state.CB[:, columns].contiguous(), state.SCB)
        output.addmm_(x.reshape(-1, x.shape[-1])[:, columns], exact.T)
    return output.view(*x.shape[:-1], -1)
