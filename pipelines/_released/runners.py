"""The released path of `pipelines.steps.runners`."""

from pipelines.steps.runners import choose_runner

__all__ = ["choose_runner"]
