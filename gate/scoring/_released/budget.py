"""The released path of `gate.backends.causal.budget`."""

from gate.backends.causal.budget import (
    CPU_TOKENS,
    CUDA_TOKENS,
    INT8_TOKENS,
    LEAST_TOKENS,
    budget_for,
    bytes_per_token,
    token_budget,
)

__all__ = ["CPU_TOKENS", "CUDA_TOKENS", "INT8_TOKENS", "LEAST_TOKENS", "budget_for", "bytes_per_token", "token_budget"]
