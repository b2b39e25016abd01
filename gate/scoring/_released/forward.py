"""The released path of `gate.backends.causal.forward`."""

from gate.backends.causal.forward import LogProbs, Method, Step, ask, batches, packs
from gate.backends.causal.forward import YesNoModel as Asker

__all__ = ["Asker", "LogProbs", "Method", "Step", "ask", "batches", "packs"]
