"""The released path of `gate.backends.causal.engine`."""

from gate.backends.causal.engine import (
    LIBRARIES,
    Scorer,
    choose_arithmetic,
    choose_device,
    free_memory,
    p_yes,
    quieten,
    score_job,
)

__all__ = ["LIBRARIES", "Scorer", "choose_arithmetic", "choose_device", "free_memory", "p_yes", "quieten", "score_job"]
