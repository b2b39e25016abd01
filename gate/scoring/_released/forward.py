"""The released path of `gate.backends.causal.forward`."""

from gate.backends.causal.forward import Asker, LogProbs, Method, Step, ask, batches, packs

__all__ = ["Asker", "LogProbs", "Method", "Step", "ask", "batches", "packs"]
