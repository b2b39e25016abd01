"""Three ways to ask a model, fastest first. Each gives a row a prompt: log P(yes), log P(no)."""

import inspect
import random
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from gate.scoring.attention import tree_attention
from gate.scoring.tree import Ints, build_tree

BATCH_TOKENS = 8192

LogProbs = NDArray[np.float64]
Method = Callable[[Sequence[Ints]], LogProbs]


class Asker:
    def __init__(self, model: Any, yes: list[int], no: list[int]) -> None:
        self.model = model
        self._yes, self._no = yes, no
        self._keeps_logits = "logits_to_keep" in inspect.signature(model.forward).parameters

    def tree(self, prompts: Sequence[Ints]) -> LogProbs:
        """One pass over the prompts' prefix tree."""
        tree = build_tree(prompts)
        with tree_attention(self.model, tree):
            logits = self._logits(tree.leaves, input_ids=tree.tokens[None], position_ids=tree.depths[None])
        return self._answers(logits[0])

    def batch(self, prompts: Sequence[Ints]) -> LogProbs:
        """Padded on the right, which needs no pad token and moves no position."""
        answers = np.empty((len(prompts), 2))
        for rows in _batches(prompts):
            lengths = np.array([len(prompts[i]) for i in rows])
            mask = np.arange(lengths.max()) < lengths[:, None]
            tokens = np.zeros(mask.shape, np.int64)
            tokens[mask] = np.concatenate([prompts[i] for i in rows])
            kept, own = np.unique(lengths - 1, return_inverse=True)
            logits = self._logits(kept, input_ids=tokens, attention_mask=mask.astype(np.int64))
            answers[rows] = self._answers(logits[list(range(len(rows))), own.tolist()])
        return answers

    def single(self, prompts: Sequence[Ints]) -> LogProbs:
        """One plain pass a prompt: the definition that the others must match."""
        logits = [self._logits(np.array([len(tokens) - 1]), input_ids=tokens[None])[0] for tokens in prompts]
        return self._answers(torch.cat(logits))

    @torch.inference_mode()
    def _logits(self, places: Ints, **inputs: Ints) -> Tensor:
        tensors = {name: torch.from_numpy(array).to(self.model.device) for name, array in inputs.items()}
        keep = torch.from_numpy(places)
        if self._keeps_logits:
            logits: Tensor = self.model(**tensors, use_cache=False, logits_to_keep=keep).logits
        else:
            logits = self.model(**tensors, use_cache=False).logits[:, keep]
        return logits

    def _answers(self, logits: Tensor) -> LogProbs:
        log_probs = logits.double().log_softmax(-1)
        return torch.stack([log_probs[:, ids].logsumexp(-1) for ids in (self._yes, self._no)], 1).cpu().numpy()


def _batches(prompts: Sequence[Ints]) -> Iterator[list[int]]:
    # Shuffled by the case's own tokens: the same on every run, and never lined up with a group.
    order = list(range(len(prompts)))
    random.Random(sum(int(tokens.sum()) for tokens in prompts)).shuffle(order)
    size = max(1, BATCH_TOKENS // max(map(len, prompts)))
    for start in range(0, len(order), size):
        yield order[start : start + size]
