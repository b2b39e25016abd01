"""A faster forward pass for LLM.int8, which gives bitsandbytes' own bits.

LLM.int8 keeps in floating point each column in which any token of a pass is large, so a token's rounding depends on the
others. Here a pass can hold several packs of tokens, each of which is rounded as if it were alone.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor

from mfarm_gate.gate.backends.products import shares_input

_SCALE = 6.200124e-05  # 1 / 127², as bitsandbytes rounds it
_HAS_INT8_PRODUCT = torch.backends.cpu.get_cpu_capability() == "AVX512"  # without it, floats multiply faster


class PacksUnknown(Exception):
    """A layer's input is laid out in a way that does not show which pack each row is of."""


class _Packs(NamedTuple):
    number: int
    of_token: Tensor | None  # None if each sequence of a batch is a pack

    def of_rows(self, x: Tensor) -> Tensor:
        rows = x.numel() // x.shape[-1]
        if self.of_token is None and len(x) == self.number:
            return torch.arange(rows, device=x.device) // (rows // self.number)
        if self.of_token is not None and len(self.of_token) == rows:
            return self.of_token.to(x.device)
        raise PacksUnknown


_packs: ContextVar[_Packs | None] = ContextVar("packs", default=None)


@contextmanager
def in_packs(number: int, of_token: Tensor | None = None) -> Iterator[None]:
    """Rounds each pack of a pass alone: each sequence of a batch, or else the tokens with one number in `of_token`."""
    token = _packs.set(_Packs(number, of_token) if number > 1 else None)
    try:
        yield
    finally:
        _packs.reset(token)


def speed_up_int8(model: Any) -> None:
    """Gives the 8-bit layers the faster pass, if a trial agrees exactly. If not, bitsandbytes keeps its own code."""
    layers = _int8_layers(model)
    for layer in layers.values():
        if layer.weight.CB is not None:
            layer.init_8bit_state()
    if any("forward" in vars(layer) for layer in layers.values()):  # accelerate moves their inputs between GPUs
        return
    one_of_each_kind = {(layer.weight.shape, layer.bias is None): layer for layer in layers.values()}
    if all(map(_agrees, one_of_each_kind.values())):
        quantizer = _InputQuantizer()
        for name, layer in layers.items():
            layer.forward = partial(_int8_forward, layer, quantizer, shares_input(name))


@torch.inference_mode()
def _agrees(layer: Any) -> bool:
    """Tells if a pack alone gets bitsandbytes' bits, and two packs together each get its answer."""
    trial = 2 * torch.randn(2, 16, layer.in_features, generator=torch.Generator().manual_seed(0))
    trial[0, 3, 1] = 9
    trial = trial.to(layer.weight.device)
    try:
        ours = _int8_forward(layer, _InputQuantizer(), False, trial[:1])
        with in_packs(2):
            together = _int8_forward(layer, _InputQuantizer(), False, trial)
    except torch.OutOfMemoryError:
        raise
    except (AttributeError, RuntimeError, ValueError):  # this bitsandbytes has other operations
        return False
    theirs = torch.cat([layer.eval()(pack) for pack in torch.split(trial, 1)])
    return torch.equal(ours, theirs[:1]) and bool((together - theirs).norm() <= 1e-5 * theirs.norm())


def takes_packs(model: Any) -> bool:
    """Tells if the model has 8-bit layers, and all of them obey `in_packs`."""
    forwards = {getattr(layer.forward, "func", None) for layer in _int8_layers(model).values()}
    return forwards == {_int8_forward}


def expose_overflow(model: Any) -> None:
    """Turns an infinity from LLM.int8, whose CUDA kernel answers in float16, into NaN.

    A soft cap, a clamp or a ReLU would make an infinity finite again, and wrong. NaN reaches the answer.
    """
    for layer in _int8_layers(model).values():
        layer.register_forward_hook(lambda _, inputs, output: output.nan_to_num(torch.nan, torch.nan, torch.nan))


def _int8_layers(model: Any) -> dict[str, Any]:
    """Goes by the class's name, as bitsandbytes is slow to import. peft's wrapper has that name too."""
    linears = {name: module for name, module in model.named_modules() if isinstance(module, torch.nn.Linear)}
    return {name: linear for name, linear in linears.items() if type(linear).__name__ == "Linear8bitLt"}


class _Rounded(NamedTuple):
    """A layer's input, as LLM.int8 splits it."""

    whole_numbers: Tensor  # up to 127, and 0 in a pack's outlier columns
    scales: Tensor  # of each row
    columns: Tensor  # that hold an outlier, in any pack
    outliers: Tensor  # those columns' exact values, and 0 where a pack has none in them


class _InputQuantizer:
    """Rounds a layer's input to 8 bits, and remembers the last result for layers that read the same input."""

    def __init__(self) -> None:
        self._last: tuple[Tensor, float, _Rounded] | None = None

    def __call__(self, x: Tensor, threshold: float, is_shared: bool) -> _Rounded:
        if not (is_shared and self._last and self._last[0] is x and self._last[1] == threshold):
            self._last = x, threshold, _round(x, threshold)
        return self._last[2]


def _round(x: Tensor, threshold: float) -> _Rounded:
    exact = x.reshape(-1, x.shape[-1])
    rows = exact.half() if x.is_cuda else exact.half().float()
    largest = torch.linalg.vector_norm(rows, torch.inf, 0) if x.is_cuda else rows.abs().amax(0)
    columns = (largest >= threshold).nonzero().view(-1)
    values = rows[:, columns]
    is_large = values.abs() >= threshold
    rows[:, columns] = values.masked_fill_(is_large, 0)
    whole_numbers, scales = _to_whole_numbers(rows)
    packs = _packs.get()
    if packs is None:
        return _Rounded(whole_numbers.index_fill_(1, columns, 0), scales, columns, exact[:, columns])
    pack_of_row = packs.of_rows(x)
    counts = exact.new_zeros(packs.number, len(columns)).index_add_(0, pack_of_row, is_large.float())
    stays_exact = (counts > 0)[pack_of_row]
    whole_numbers[:, columns] = whole_numbers[:, columns].masked_fill_(stays_exact, 0)
    return _Rounded(whole_numbers, scales, columns, exact[:, columns] * stays_exact)


def _to_whole_numbers(rows: Tensor) -> tuple[Tensor, Tensor]:
    if rows.is_cuda:
        whole_numbers, scales, _ = torch.ops.bitsandbytes.int8_vectorwise_quant(rows)
        return whole_numbers, scales
    scales = rows.abs().amax(1)
    rows.mul_((127.0 / scales[:, None]).nan_to_num_(posinf=0.0)).round_()
    return rows.to(torch.int8) if _HAS_INT8_PRODUCT else rows, scales


def _int8_forward(layer: Any, quantizer: _InputQuantizer, is_shared: bool, x: Tensor) -> Tensor:
    state, ops = layer.state, torch.ops.bitsandbytes
    whole_numbers, scales, columns, outliers = quantizer(x, state.threshold, is_shared)
    if x.is_cuda:
        sums = ops.int8_linear_matmul(whole_numbers, state.CB)
        output: Tensor = ops.int8_mm_dequant(sums, scales, state.SCB, torch.float32, layer.bias)
    else:
        output = _product_on_cpu(whole_numbers, scales, layer)
    if len(columns):
        weights = ops.int8_vectorwise_dequant(state.CB[:, columns].contiguous(), state.SCB)
        output.addmm_(outliers, weights.T)
    return output.view(*x.shape[:-1], -1)


def _product_on_cpu(whole_numbers: Tensor, scales: Tensor, layer: Any) -> Tensor:
    if _HAS_INT8_PRODUCT:
        output: Tensor = torch.ops.bitsandbytes.int8_linear_matmul(whole_numbers, layer.state.CB).float()
    else:
        output = whole_numbers @ layer.state.CB.float().T
    # In parts, so that each stays in the processor's cache.
    for part, scale in zip(torch.split(output, 64), torch.split(scales[:, None], 64), strict=True):
        part.mul_(scale * layer.state.SCB).mul_(_SCALE)
    return output if layer.bias is None else output.add_(layer.bias)
