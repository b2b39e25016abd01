"""Picks the fastest way of asking, and the fastest arithmetic, that give this model's plain answers."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

import numpy as np
import torch

from gate.backends.causal.forward import Method, YesNoModel, ask
from gate.backends.causal.tree import Case

# The largest change in a log-probability that rounding explains.
ROUNDING = {torch.float32: 2e-4, torch.bfloat16: 0.25}
_CUDA_ROUNDING = 2e-3  # in float32: a GPU's kernels, and so the order of each sum, change with the size of a pass
_TF32_ERROR = 0.02  # in a shift's log-odds. That is 0.005 in P(yes) at 0.5, and less elsewhere


def choose_method(asker: YesNoModel, cases: Sequence[Case], arithmetic: torch.dtype) -> Method:
    """Tries the longest prompt, where a window would show, with some of its case, and the shortest beside them."""
    own = sorted(max(cases, key=lambda case: max(map(len, case))), key=len)
    shortest = min((tokens for case in cases for tokens in case), key=len)
    sample = [[shortest, *(own[i] for i in sorted({len(own) // 2, max(len(own) - 2, 0), len(own) - 1}))]]
    if _rescales_positions(asker.model.config.get_text_config(), len(own[-1])):
        return asker.single
    rounding = ROUNDING[arithmetic]
    if asker.model.device.type == "cuda":
        rounding = max(rounding, _CUDA_ROUNDING)
    with _without_int8_rounding(asker.model):
        plain = ask(asker.single, sample)
        # The tree is tried in one pass, and in several that hand on what they share.
        methods: list[list[Method]] = [[asker.tree, partial(asker.tree, budget=0)], [asker.batch]]
        for forms in methods:
            try:
                if all(np.abs(ask(form, sample) - plain).max() <= rounding for form in forms):
                    return forms[0]
            except (MemoryError, torch.OutOfMemoryError):
                raise  # free memory must not decide the method
            except Exception:  # a model that cannot take the method fails in its own way
                continue
    return asker.single


def _tf32_is_close(asker: YesNoModel, method: Method, case: Case) -> bool:
    """Tries one case in both arithmetics: does TF32 leave the difference between any two of its prompts as it is?"""
    log_odds = []
    with _without_int8_rounding(asker.model):
        for tf32 in (True, False):
            asker.tf32 = tf32
            log_probs = ask(method, [case])
            log_odds.append(log_probs[:, 0] - log_probs[:, 1])
    return bool(np.ptp(log_odds[0] - log_odds[1]) <= _TF32_ERROR)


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
