"""The released path of `gate.backends.causal.int8`."""

from gate.backends.causal.int8 import hasten_int8

__all__ = ["hasten_int8"]
