"""LLM.int8 on a CPU: bitsandbytes' result to the last bit, in fewer sweeps over memory."""

from functools import partial
from typing import Any

import torch
from torch import Tensor

_SCALE = 6.200124e-05  # 1 / 127², as bitsandbytes rounds it
_SHARE_AN_INPUT = ("k_proj", "v_proj", "up_proj")  # read what the layer before them read, unchanged
_HAS_INT8_PRODUCT = torch.backends.cpu.get_cpu_capability() == "AVX512"  # without it, floats multiply faster


def hasten_int8(model: Any) -> bool:
    """Gives the 8-bit layers a faster forward pass, and tells if it did.

    A trial must agree exactly, so that a bitsandbytes that rounds otherwise keeps its own code.
    """
    from bitsandbytes.nn import Linear8bitLt

    layers = {name: module for name, module in model.named_modules() if isinstance(module, Linear8bitLt)}
    for layer in layers.values():
        if layer.weight.CB is not None:
            layer.init_8bit_state()
    quantizer = _InputQuantizer()
    one_of_each_kind = {(layer.weight.shape, layer.bias is None): layer for layer in layers.values()}
    for layer in one_of_each_kind.values():
        trial = 2 * torch.randn(1, 16, layer.in_features, generator=torch.Generator().manual_seed(0))
        trial[0, 3, 1] = 9
        with torch.inference_mode():
            if not torch.equal(layer.eval()(trial), _forward(layer, quantizer, False, trial)):
                return False
    for name, layer in layers.items():
        shares_input = name.removesuffix(".base_layer").endswith(_SHARE_AN_INPUT)
        layer.forward = partial(_forward, layer, quantizer, shares_input)
    return True


class _InputQuantizer:
    """Rounds a layer's input to 8 bits, and remembers the last result for layers that read the same input."""

    def __init__(self) -> None:
        self._last: tuple[Tensor, float, tuple[Tensor, Tensor, Tensor]] | None = None

    def __call__(self, x: Tensor, threshold: float, shares_input: bool) -> tuple[Tensor, Tensor, Tensor]:
        """Returns whole numbers up to 127, each row's scale, and the outlier columns."""
        if shares_input and self._last and self._last[0] is x and self._last[1] == threshold:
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


def _forward(layer: Any, quantizer: _InputQuantizer, shares_input: bool, x: Tensor) -> Tensor:
    state, ops = layer.state, torch.ops.bitsandbytes
    rows, scales, columns = quantizer(x, state.threshold, shares_input)
    if _HAS_INT8_PRODUCT:
        output: Tensor = ops.int8_linear_matmul(rows.to(torch.int8), state.CB).float()
    else:
        output = rows @ state.CB.float().T
    # In parts, so that each stays in the processor's cache.
    for part, scale in zip(torch.split(output, 64), torch.split(scales, 64), strict=True):
        part.mul_(scale * state.SCB).mul_(_SCALE)
    if layer.bias is not None:
        output += layer.bias
    if len(columns):
        exact = ops.int8_vectorwise_dequant(state.CB[:, columns].contiguous(), state.SCB)
        output.addmm_(x.reshape(-1, x.shape[-1])[:, columns], exact.T)
    return output.view(*x.shape[:-1], -1)
