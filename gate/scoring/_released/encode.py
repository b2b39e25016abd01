"""The released path of `gate.backends.causal.encode`."""

from gate.backends.causal.encode import CHAT, FOLDED, PLAIN, Encoder

__all__ = ["CHAT", "FOLDED", "PLAIN", "Encoder"]
