"""The released path of `pipelines.steps.holders`."""

from pipelines.steps.holders import Holders, rehearsed

__all__ = ["Holders", "rehearsed"]
