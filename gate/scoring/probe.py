"""Picks the fastest way of asking that gives this model's plain answers."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

import numpy as np
import torch

from gate.scoring.forward import Asker, Method, ask
from gate.scoring.tree import Case

# The largest change in a log-probability that rounding explains.
ROUNDING = {torch.float32: 2e-4, torch.bfloat16: 0.25}


def choose_method(asker: Asker, cases: Sequence[Case], arithmetic: torch.dtype) -> Method:
    """Tries the longest prompt, where a window would show, with some of its case, and the shortest beside them."""
    own = sorted(max(cases, key=lambda case: max(map(len, case))), key=len)
    shortest = min((tokens for case in cases for tokens in case), key=len)
    sample = [[shortest, *(own[i] for i in sorted({len(own) // 2, max(len(own) - 2, 0), len(own) - 1}))]]
    if _rescales_positions(asker.model.config.get_text_config(), len(own[-1])):
        return asker.single
    with _without_int8_rounding(asker.model):
        plain = ask(asker.single, sample)
        # The tree is tried in one pass, and in several that hand on what they share.
        methods: list[list[Method]] = [[asker.tree, partial(asker.tree, budget=0)], [asker.batch]]
        for forms in methods:
            try:
                if all(np.abs(ask(form, sample) - plain).max() <= ROUNDING[arithmetic] for form in forms):
                    return forms[0]
            except (MemoryError, torch.OutOfMemoryError):
                raise  # free memory must not decide the method
            except Exception:  # a model that cannot take the method fails in its own way
                continue
    return asker.single


def _rescales_positions(config: Any, longest: int) -> bool:
    """LongRoPE changes every position in a pass once one is past its limit, which a sample can miss."""
    rope = getattr(config, "rope_parameters", None) or {}
    return rope.get("rope_type") == "longrope" and longest > rope.get("original_max_position_embeddings", 0)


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
