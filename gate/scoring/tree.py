"""Lays prompts out as a prefix tree, so that what they share is computed once. No tensors here."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

Ints = NDArray[np.int64]


@dataclass(frozen=True)
class Tree:
    """Tokens in depth-first order: j is i or an ancestor of i exactly when j <= i < ends[j]."""

    tokens: Ints
    depths: Ints  # each token's position in its own prompts
    ends: Ints
    leaves: Ints  # each prompt's last token, in the order given


@dataclass(frozen=True)
class Block:
    """A run of tokens, and the only tokens that any of them can see."""

    queries: slice
    keys: Ints
    visible: NDArray[np.bool_]  # queries × keys


def build_tree(prompts: Sequence[Ints]) -> Tree:
    size = sum(map(len, prompts))
    tokens, depths, ends = (np.zeros(size, np.int64) for _ in range(3))
    leaves = np.zeros(len(prompts), np.int64)
    path, used = np.zeros(0, np.int64), 0  # the tokens of the prompt before, as places in the tree
    for i in sorted(range(len(prompts)), key=lambda i: prompts[i].tolist()):
        prompt = prompts[i]
        overlap = min(len(prompt), len(path))
        differs = np.flatnonzero(prompt[:overlap] != tokens[path[:overlap]])
        shared = int(differs[0]) if len(differs) else overlap
        new = np.arange(used, used + len(prompt) - shared)
        tokens[new], depths[new] = prompt[shared:], np.arange(shared, len(prompt))
        path, used = np.concatenate([path[:shared], new]), used + len(new)
        ends[path], leaves[i] = used, path[-1]
    return Tree(tokens[:used], depths[:used], ends[:used], leaves)


def blocks(tree: Tree, size: int, window: int | None = None) -> Iterator[Block]:
    """Attention in pieces, so that no work is spent on, and no mask covers, the other branches."""
    for start in range(0, len(tree.tokens), size):
        stop = min(start + size, len(tree.tokens))
        queries, keys = np.arange(start, stop)[:, None], np.flatnonzero(tree.ends[:stop] > start)
        visible = (keys <= queries) & (queries < tree.ends[keys])
        if window is not None:
            visible &= tree.depths[queries] - tree.depths[keys] < window
        yield Block(slice(start, stop), keys, visible)
