"""Attention over a prefix tree, as a transformers attention back end."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor
from transformers import AttentionInterface

from gate.scoring.tree import Tree, blocks

BACK_END = "mfarm_tree"
BLOCK_TOKENS = {"cpu": 128, "cuda": 1024}


class TreeUnsupported(Exception):
    """The model mixes tokens in a way that a tree cannot describe."""


@dataclass
class _Pass:
    tree: Tree
    layers: int = 0  # that came through here
    plans: dict[tuple[torch.device, int | None], list[tuple[slice, Tensor, Tensor]]] = field(default_factory=dict)

    def plan(self, device: torch.device, window: int | None) -> list[tuple[slice, Tensor, Tensor]]:
        if (device, window) not in self.plans:
            self.plans[device, window] = [
                (b.queries, torch.from_numpy(b.keys).to(device), torch.from_numpy(b.visible).to(device))
                for b in blocks(self.tree, BLOCK_TOKENS[device.type], window)
            ]
        return self.plans[device, window]


_current: ContextVar[_Pass] = ContextVar("tree")


@contextmanager
def tree_attention(model: Any, tree: Tree) -> Iterator[None]:
    """Within this, one forward pass of `model` shows each token only its ancestors."""
    if getattr(model, "_is_stateful", False):
        raise TreeUnsupported
    usual, this = model.config._attn_implementation, _Pass(tree)
    token = _current.set(this)
    try:
        model.config._attn_implementation = BACK_END
        yield
    finally:
        model.config._attn_implementation = usual
        _current.reset(token)
    if this.layers != model.config.get_text_config().num_hidden_layers:
        raise TreeUnsupported


def _attend(
    module: Any, query: Tensor, key: Tensor, value: Tensor, attention_mask: Tensor | None, **options: Any
) -> tuple[Tensor, None]:
    if attention_mask is not None or any(options.get(name) is not None for name in ("softcap", "s_aux")):
        raise TreeUnsupported
    this = _current.get()
    this.layers += 1
    output = query.new_empty(1, query.shape[2], query.shape[1], value.shape[3])
    for queries, keys, visible in this.plan(query.device, options.get("sliding_window")):
        output[:, queries] = torch.nn.functional.scaled_dot_product_attention(
            query[:, :, queries],
            key.index_select(2, keys),
            value.index_select(2, keys),
            attn_mask=visible,
            scale=options.get("scaling"),
            enable_gqa=query.shape[1] != key.shape[1],
        ).transpose(1, 2)
    return output, None


AttentionInterface.register(BACK_END, _attend)
