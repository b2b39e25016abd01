"""Faster ways to multiply the matrices of a model's layers. Sums, and all that is between the products, stay float32.

TF32 and float16 both round a product's inputs to 11 bits, and float16 runs at twice the rate. Its range is narrow, so
an overflow raises `Float16Overflow`. What underflows is under 3e-8, far less than the rounding of ordinary values.
oneDNN rounds nothing: it is another library than torch's usual one, and twice as fast on some processors.
"""

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from enum import StrEnum
from functools import cache, partial
from typing import Any

import torch
from torch import Tensor, nn

NARROW = (torch.bfloat16, torch.float16)
_SHARE_AN_INPUT = ("k_proj", "v_proj", "up_proj")  # read what the layer before them read, unchanged
_CLEARLY_FASTER = 1.25  # so that a busy machine does not make two runs choose differently
_LEAST_FOR_ONEDNN = 2**16  # weights; it takes a millisecond to prepare for each new shape
_TRIAL_WIDTH = {"cpu": 512, "cuda": 4096}
_TRIAL_ROWS = {"cpu": 512, "cuda": 8192}


class Products(StrEnum):
    """How the layers multiply, in the words of `audit.json`."""

    PLAIN = "float32"
    ONEDNN = "float32 with oneDNN products"
    TF32 = "float32 with TF32 products"
    FLOAT16 = "float32 with float16 products"


class Float16Overflow(Exception):
    """A product's input was too large for float16, so the pass must be made again in another way."""


@contextmanager
def multiplying(layers: Sequence[nn.Module], products: Products) -> Iterator[None]:
    """Multiplies so in these layers, and in plain float32 elsewhere: positions and the answer logits need every bit."""
    float16 = _Float16Inputs()
    forwards: dict[nn.Module, Callable[[Tensor], Tensor]] = {}
    if products is Products.ONEDNN:
        forwards = {linear: partial(_onednn_linear, linear) for linear in _suit_onednn(layers)}
    if products is Products.FLOAT16:
        forwards = {linear: _Float16Linear(linear, name, float16) for name, linear in _suit_float16(layers)}
    with ExitStack() as undo:
        undo.callback(_multiply_in, torch.backends.cuda.matmul.fp32_precision)
        _multiply_in("ieee")
        if products in (Products.TF32, Products.FLOAT16):  # an adapter's matrices are float32, and take TF32
            for layer in layers:
                undo.enter_context(layer.register_forward_pre_hook(lambda *_: _multiply_in("tf32")))
                undo.enter_context(layer.register_forward_hook(lambda *_: _multiply_in("ieee")))
        undo.enter_context(replacing_forward(forwards))
        yield
    if float16.sums and not torch.stack(float16.sums).isfinite().all():
        raise Float16Overflow


def _multiply_in(precision: str) -> None:
    torch.backends.cuda.matmul.fp32_precision = precision


@contextmanager
def replacing_forward(forwards: dict[nn.Module, Callable[[Tensor], Tensor]]) -> Iterator[None]:
    """Gives modules other forward passes for a while."""
    try:
        for module, forward in forwards.items():
            module.forward = forward
        yield
    finally:
        for module in forwards:
            del module.forward


def _free_modules(layers: Sequence[nn.Module]) -> Iterator[tuple[str, Any]]:
    """Leaves out each module whose forward pass is replaced already, as accelerate does to move its weights."""
    return ((name, one) for layer in layers for name, one in layer.named_modules() if "forward" not in vars(one))


def _suit_onednn(layers: Sequence[nn.Module]) -> list[nn.Linear]:
    linears = [module for _, module in _free_modules(layers) if type(module) is nn.Linear]
    return [one for one in linears if one.weight.dtype == torch.float32 and one.weight.numel() >= _LEAST_FOR_ONEDNN]


def _onednn_linear(linear: nn.Linear, x: Tensor) -> Tensor:
    output: Tensor = torch.ops.mkldnn._linear_pointwise(x, linear.weight, linear.bias, "none", [], "")
    return output


def _suit_float16(layers: Sequence[nn.Module]) -> Iterator[tuple[str, nn.Linear]]:
    for name, module in _free_modules(layers):
        is_4bit = isinstance(module, nn.Linear) and hasattr(module.weight, "quant_state")
        if is_4bit or (type(module) is nn.Linear and module.weight.dtype in NARROW):
            yield name, module


def arithmetic_used(products: Products, layers: Sequence[nn.Module]) -> str:
    """Names the arithmetic for the record. 8-bit layers, and those that accelerate moves, take no float16 products."""
    if products is Products.FLOAT16 and not any(_suit_float16(layers)):
        return f"{Products.TF32} and float16 attention"
    return products


def shares_input(name: str) -> bool:
    """Tells if the linear layer of this name reads the very values that the one before it read."""
    return name.removesuffix(".base_layer").endswith(_SHARE_AN_INPUT)


class _Float16Inputs:
    """What the float16 layers share in a pass."""

    def __init__(self) -> None:
        self.last: tuple[Tensor, Tensor] | None = None  # an input, and its rows in float16
        self.sums: list[Tensor] = []  # each is finite unless an input overflowed


class _Float16Linear:
    """A linear layer's forward pass that multiplies float16 inputs into a float32 sum."""

    def __init__(self, linear: Any, name: str, inputs: _Float16Inputs) -> None:
        self._linear, self._shares_input, self._inputs = linear, shares_input(name), inputs

    def __call__(self, x: Tensor) -> Tensor:
        last, weight = self._inputs.last, self._linear.weight
        rows = last[1] if self._shares_input and last and last[0] is x else x.reshape(-1, x.shape[-1]).half()
        self._inputs.last = x, rows
        if packing := getattr(weight, "quant_state", None):
            from bitsandbytes.functional import dequantize_4bit

            weight = dequantize_4bit(weight.data, packing)
        output = torch.mm(rows, weight.half().T, out_dtype=torch.float32)
        # One infinity spoils its whole row, so a column shows it, before a clamp or a ReLU can hide it.
        self._inputs.sums.append(output[:, 0].sum())
        if self._linear.bias is not None:
            output += self._linear.bias
        return output.view(*x.shape[:-1], -1)


def takes_float16(module: nn.Module) -> bool:
    """Tells if a module multiplies in float16 just now, so that neither its weights nor its input need be wide."""
    return isinstance(module.forward, _Float16Linear)


def fastest_on_cpu(layers: Sequence[nn.Module]) -> Products:
    """Chooses oneDNN if it is clearly faster here, and gives the plain products in a layer of each shape."""
    one_of_each_kind = {(one.weight.shape, one.bias is None): one for one in _suit_onednn(layers)}
    if not one_of_each_kind or not is_faster(Products.ONEDNN, Products.PLAIN, "cpu"):
        return Products.PLAIN
    with torch.inference_mode():
        for linear in one_of_each_kind.values():
            trial = torch.randn(2, 8, linear.in_features, generator=torch.Generator().manual_seed(0))
            plain = nn.functional.linear(trial, linear.weight, linear.bias)
            if not (_onednn_linear(linear, trial) - plain).norm() <= 1e-5 * plain.norm():
                return Products.PLAIN
    return Products.ONEDNN


@cache
def is_faster(products: Products, than: Products, device: str) -> bool:
    """Times both on this device. One that cannot run here is not faster."""
    width = _TRIAL_WIDTH[device]
    now = time.thread_time if device == "cpu" else time.perf_counter  # other jobs must not count
    try:
        turns = [[product_rate(width, device, one, 0, now) for one in (products, than)] for _ in range(3)]
    except torch.OutOfMemoryError:
        raise  # free memory must not decide the arithmetic
    except (AttributeError, RuntimeError):
        return False
    rate, other = map(max, zip(*turns, strict=True))
    return bool(rate >= _CLEARLY_FASTER * other)


@torch.inference_mode()
def product_rate(
    width: int, device: str, products: Products, seconds: float = 0.3, now: Callable[[], float] = time.perf_counter
) -> float:
    """Measures operations a second, in products of a layer's shape and nothing else."""
    dtype = torch.float16 if products is Products.FLOAT16 else torch.float32
    random = partial(torch.randn, generator=torch.Generator(device).manual_seed(0), device=device, dtype=dtype)
    linear = nn.Linear(width, 3 * width, bias=False, device="meta")
    linear.weight = nn.Parameter(random(3 * width, width))
    x = random(_TRIAL_ROWS[device], width)
    with multiplying([linear], products):
        linear(x)[0, 0].item()  # reading waits for a GPU
        started = now()
        count, elapsed = 0, 0.0
        while elapsed <= seconds:
            linear(x)[0, 0].item()
            count += 1
            elapsed = now() - started
    return 2 * len(x) * linear.weight.numel() * count / elapsed
