"""The released path of `gate.backends.causal.attention`."""

from gate.backends.causal.attention import BACK_END, BLOCK_TOKENS, KERNELS, Held, TreeUnsupported, tree_attention

__all__ = ["BACK_END", "BLOCK_TOKENS", "KERNELS", "Held", "TreeUnsupported", "tree_attention"]
