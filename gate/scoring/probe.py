"""Picks the fastest way of asking that gives this model's plain answers."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch

from gate.scoring.forward import Asker, Method
from gate.scoring.tree import Ints

# The largest change in a log-probability that rounding explains.
ROUNDING = {torch.float32: 2e-4, torch.bfloat16: 0.25}


def choose_method(asker: Asker, case: Sequence[Ints], arithmetic: torch.dtype) -> Method:
    """`case` is the one with the longest prompt, where a window or a position limit would show."""
    by_length = sorted(case, key=len)
    sample = [by_length[i] for i in sorted({0, len(case) // 2, max(len(case) - 2, 0), len(case) - 1})]
    with _without_int8_rounding(asker.model):
        plain = asker.single(sample)
        for method in (asker.tree, asker.batch):
            try:
                if np.abs(method(sample) - plain).max() <= ROUNDING[arithmetic]:
                    return method
            except (MemoryError, torch.OutOfMemoryError):
                raise  # free memory must not decide the method
            except Exception:  # a model that cannot take the method fails in its own way
                continue
    return asker.single


@contextmanager
def _without_int8_rounding(model: Any) -> Iterator[None]:
    """LLM.int8's answer depends on the whole pack, and that must not be taken for a wrong mask.

    A threshold of next to nothing sends every column down its exact, floating-point path.
    """
    states = [module.state for module in model.modules() if hasattr(getattr(module, "state", None), "threshold")]
    thresholds = [state.threshold for state in states]
    try:
        for state in states:
            state.threshold = 1e-7
        yield
    finally:
        for state, threshold in zip(states, thresholds, strict=True):
            state.threshold = threshold
