"""Lays prompts out as a prefix tree, so that what they share is computed once.

The tree is cut into passes, and its attention is registered with transformers as an attention implementation.
"""

import random
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn.attention import sdpa_kernel
from transformers import AttentionInterface

from mfarm_gate.gate.backends.arithmetic import KERNELS, for_each_head
from mfarm_gate.gate.backends.causal.encode import Ints

Bools = NDArray[np.bool_]
Case = Sequence[Ints]  # its prompts' tokens
Held = dict[int, tuple[Tensor, Tensor]]  # each layer's keys and values

BLOCK_TOKENS = {"cpu": 64, "cuda": 512}
_IMPLEMENTATION = "mfarm_tree"


@dataclass(frozen=True)
class Tree:
    """Tokens in depth-first order: j is i or an ancestor of i exactly when j <= i < ends[j]."""

    tokens: Ints
    depths: Ints  # each token's position in its own prompts
    ends: Ints
    leaves: Ints  # each prompt's last token, in the order given

    def paths(self, prompts: Sequence[int]) -> Bools:
        """Returns a mask that is true for each token of these prompts."""
        before = np.bincount(self.leaves[list(prompts)] + 1, minlength=len(self.tokens) + 1).cumsum()
        return np.asarray(before[self.ends] > before[:-1])


@dataclass(frozen=True)
class Block:
    """A run of a pass's new tokens, and the only tokens that any of them can see."""

    keys: Ints  # among the held tokens, then the new ones
    visible: Bools  # the run × keys


@dataclass(frozen=True)
class Pass:
    """One call of the model. `held` and `new` are places in the tree."""

    tree: Tree
    prompts: list[int]  # that it answers
    held: Ints  # computed by the pass before
    new: Ints
    kept: Ints  # which of the held and new tokens the next pass holds

    @property
    def leaves(self) -> Ints:
        """Each prompt's last token, among the new ones."""
        return np.searchsorted(self.new, self.tree.leaves[self.prompts])

    def blocks(self, size: int, window: int | None = None) -> Iterator[Block]:
        """Cuts attention into blocks, so that no work is spent on the other branches, and no mask covers them."""
        places = np.concatenate([self.held, self.new])
        ends, depths = self.tree.ends[places], self.tree.depths[places]
        for start in range(0, len(self.new), size):
            queries = self.new[start : start + size, None]
            keys = np.flatnonzero((places <= queries[-1]) & (ends > queries[0]))
            visible = (places[keys] <= queries) & (queries < ends[keys])
            if window is not None:
                visible &= self.tree.depths[queries] - depths[keys] < window
            yield Block(keys, visible)


def build_tree(prompts: Sequence[Ints]) -> Tree:
    """Merges the prompts into a tree, in which a shared beginning appears once."""
    size = sum(map(len, prompts))
    tokens, depths, ends = (np.zeros(size, np.int64) for _ in range(3))
    leaves = np.zeros(len(prompts), np.int64)
    path, used = np.zeros(0, np.int64), 0  # the tokens of the prompt before, as places in the tree
    for i in sorted(range(len(prompts)), key=lambda i: prompts[i].tobytes()):
        prompt = prompts[i]
        overlap = min(len(prompt), len(path))
        differs = np.flatnonzero(prompt[:overlap] != tokens[path[:overlap]])
        shared = int(differs[0]) if len(differs) else overlap
        new = np.arange(used, used + len(prompt) - shared)
        tokens[new] = prompt[shared:]
        depths[new] = np.arange(shared, len(prompt))
        path = np.concatenate([path[:shared], new])
        used += len(new)
        ends[path] = used
        leaves[i] = path[-1]
    return Tree(tokens[:used], depths[:used], ends[:used], leaves)


def plan_passes(cases: Sequence[Case], budget: int) -> Iterator[Pass]:
    """Plans passes of at most `budget` tokens more than the longest prompt. Prompts are numbered through all cases.

    A pass takes whole cases, so its rounding never lines up with a group. Only a case that fits no pass is split.
    """
    prompts = [tokens for case in cases for tokens in case]
    tree = build_tree(prompts)
    room = budget + max(map(len, prompts))
    turns: list[list[int]] = [[]]
    for unit in _units(tree, cases, room):
        if tree.paths(turns[-1] + unit).sum() > room:
            turns.append([])
        turns[-1] += unit

    held = np.zeros(0, np.int64)
    for turn, following in zip(turns, [*turns[1:], None], strict=True):
        new = np.setdiff1d(np.flatnonzero(tree.paths(turn)), held, assume_unique=True)
        wanted = np.zeros(len(tree.tokens), bool)
        if following:
            wanted = tree.paths(following)
            wanted[tree.leaves[following]] = False  # an answer needs the token's output, which is not held
        places = np.concatenate([held, new])
        kept = np.flatnonzero(wanted[places])
        yield Pass(tree, turn, held, new, kept)
        held = places[kept]


def _units(tree: Tree, cases: Sequence[Case], room: int) -> Iterator[list[int]]:
    """Yields the prompts that must share a pass: a whole case, or single prompts of one that is too large."""
    first = 0
    for case in cases:
        rows = list(range(first, first + len(case)))
        if tree.paths(rows).sum() <= room:
            yield rows
        else:
            # Sorting on renamed tokens keeps each branch together, and shuffles the branches.
            factor = shuffler(case).getrandbits(30) * 2 + 1
            names = [(tokens.astype(np.int64) * factor % 2_147_483_647).tobytes() for tokens in case]
            yield from ([row] for _, row in sorted(zip(names, rows, strict=True)))
        first += len(case)


def shuffler(case: Case) -> random.Random:
    """Returns a generator seeded by the case's own tokens: the same on every run, and never lined up with a group."""
    return random.Random(sum(int(tokens.sum()) for tokens in case))


class TreeUnsupported(Exception):
    """The model mixes tokens in a way that a tree cannot describe."""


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
        config._attn_implementation = _IMPLEMENTATION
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
        key, value = for_each_head(query, key, value)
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


AttentionInterface.register(_IMPLEMENTATION, _attend)
