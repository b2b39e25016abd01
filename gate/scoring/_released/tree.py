"""The released path of `gate.backends.causal.tree`."""

from gate.backends.causal.tree import Block, Bools, Case, Ints, Pass, Tree, build_tree, plan_passes, shuffler

__all__ = ["Block", "Bools", "Case", "Ints", "Pass", "Tree", "build_tree", "plan_passes", "shuffler"]
