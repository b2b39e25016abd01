"""Attention over a prefix tree, registered with transformers as an attention implementation."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.overrides import TorchFunctionMode
from transformers import AttentionInterface

from mfarm_gate.gate.backends.causal.tree import Pass

BACK_END = "mfarm_tree"
BLOCK_TOKENS = {"cpu": 64, "cuda": 512}
# Each is exact under a mask; torch takes the first that can run. cuDNN's would compile anew for every shape.
KERNELS = [SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION, SDPBackend.MATH]

Held = dict[int, tuple[Tensor, Tensor]]  # each layer's keys and values


class TreeUnsupported(Exception):
    """The model mixes tokens in a way that a tree cannot describe."""


class RepeatedHeads(TorchFunctionMode):
    """Gives each query head its own keys in a plain pass, for a GPU.

    In float32, only the kernel whose memory grows with the square of a prompt takes shared heads.
    """

    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = dict(kwargs or {})
        if function is torch.nn.functional.scaled_dot_product_attention and kwargs.pop("enable_gqa", False):
            args = (args[0], *_for_each_head(*args[:3]), *args[3:])
        return function(*args, **kwargs)


def repeated_heads(model: Any) -> AbstractContextManager[object]:
    """Makes plain passes of a model on a GPU take memory in proportion to a prompt's length."""
    return nullcontext() if model.device.type == "cpu" else RepeatedHeads()


@dataclass
class _PassState:
    """What the layers share during one pass."""

    this: Pass
    held: Held
    layers: int = 0  # that came through here
    plans: dict[tuple[torch.device, int | None], list[tuple[Tensor, Tensor]]] = field(default_factory=dict)
    kept: dict[torch.device, Tensor] = field(default_factory=dict)

    def plan(self, like: Tensor, window: int | None) -> list[tuple[Tensor, Tensor]]:
        """Returns each block's keys, and the mask to add to its scores."""
        where = like.device, window
        if where not in self.plans:
            self.plans[where] = [
                (
                    torch.from_numpy(block.keys).to(like.device),
                    torch.where(torch.from_numpy(block.visible).to(like.device), 0.0, -torch.inf).to(like.dtype),
                )
                for block in self.this.blocks(BLOCK_TOKENS[like.device.type], window)
            ]
        return self.plans[where]

    def with_held(self, key: Tensor, value: Tensor) -> tuple[Tensor, Tensor]:
        """Puts this layer's held tokens before the new ones, and holds what the next pass needs."""
        if len(self.this.held):
            held_key, held_value = self.held.pop(self.layers)
            key = torch.cat((held_key, key), 2)
            value = torch.cat((held_value, value), 2)
            del held_key, held_value  # frees them before the next pass's are made
        if len(self.this.kept):
            if key.device not in self.kept:
                self.kept[key.device] = torch.from_numpy(self.this.kept).to(key.device)
            kept = self.kept[key.device]
            self.held[self.layers] = key.index_select(2, kept), value.index_select(2, kept)
        self.layers += 1
        return key, value


_current: ContextVar[_PassState] = ContextVar("tree")


@contextmanager
def tree_attention(model: Any, this: Pass, held: Held) -> Iterator[None]:
    """Makes one forward pass of `model` show each token only its ancestors. `held` goes from pass to pass."""
    if getattr(model, "_is_stateful", False):
        raise TreeUnsupported
    config = model.config.get_text_config()
    usual = config._attn_implementation
    running = _PassState(this, held)
    token = _current.set(running)
    try:
        config._attn_implementation = BACK_END
        with sdpa_kernel(KERNELS):
            yield
    finally:
        config._attn_implementation = usual
        _current.reset(token)
    # Some models put their window only in a mask, which never gets here; in bfloat16 the probe could miss that.
    told = {window for _, window in running.plans}
    windows = {getattr(config, name, None) for name in ("sliding_window", "attention_chunk_size")} - told
    misses_a_window = any(window and window <= this.tree.depths.max() for window in windows)
    if running.layers != config.num_hidden_layers or misses_a_window:
        raise TreeUnsupported


def _attend(
    module: Any, query: Tensor, key: Tensor, value: Tensor, attention_mask: Tensor | None, **options: Any
) -> tuple[Tensor, None]:
    if attention_mask is not None or options.get("s_aux") is not None:
        raise TreeUnsupported
    running, cap = _current.get(), options.get("softcap")
    key, value = running.with_held(key, value)
    scale = options.get("scaling") or query.shape[3] ** -0.5
    if cap or query.is_cuda:  # CUDA's masked kernel takes no shared heads, and torch would fall back to a slow one
        key, value = _for_each_head(query, key, value)
    parts = []
    plan = running.plan(query, options.get("sliding_window"))
    for q, (keys, mask) in zip(torch.split(query, [len(mask) for _, mask in plan], 2), plan, strict=True):
        k, v = key.index_select(2, keys), value.index_select(2, keys)
        if cap:
            scores = torch.tanh(q @ k.mT * scale / cap) * cap + mask
            part = scores.softmax(-1, dtype=torch.float32).to(v.dtype) @ v
        else:
            shared = q.shape[1] != k.shape[1]
            part = torch.nn.functional.scaled_dot_product_attention(q, k, v, mask, scale=scale, enable_gqa=shared)
        parts.append(part.transpose(1, 2))
    return torch.cat(parts, 1), None


def _for_each_head(query: Tensor, key: Tensor, value: Tensor) -> tuple[Tensor, Tensor]:
    repeats = query.shape[1] // key.shape[1]
    return key.repeat_interleave(repeats, 1), value.repeat_interleave(repeats, 1)


AttentionInterface.register(BACK_END, _attend)
