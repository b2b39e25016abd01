"""The released path of `gate.backends.causal.engine`, and of what has moved out of it."""

from gate.backends import score_job
from gate.backends.causal._device import choose_arithmetic, choose_device, free_memory
from gate.backends.causal.engine import LIBRARIES
from gate.backends.causal.engine import CausalScorer as Scorer
from gate.backends.causal.forward import p_yes
from gate.backends.causal.load import silence_libraries as quieten

__all__ = ["LIBRARIES", "Scorer", "choose_arithmetic", "choose_device", "free_memory", "p_yes", "quieten", "score_job"]
