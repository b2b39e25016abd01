"""The released path of `gate.backends.causal.estimate`."""

from gate.backends.causal.estimate import EFFICIENCY, INT8_EFFICIENCY, estimate_cost, layer_weights, matmul_rate

__all__ = ["EFFICIENCY", "INT8_EFFICIENCY", "estimate_cost", "layer_weights", "matmul_rate"]
