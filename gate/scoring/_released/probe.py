"""The released path of `gate.backends.causal.probe`."""

from gate.backends.causal.probe import ROUNDING, choose_method

__all__ = ["ROUNDING", "choose_method"]
