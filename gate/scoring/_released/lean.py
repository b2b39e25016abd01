"""The released path of `gate.backends.causal.lean`."""

from gate.backends.causal.lean import lean_layers

__all__ = ["lean_layers"]
