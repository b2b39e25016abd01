"""The released path of `pipelines.steps.judge`."""

from pipelines.steps.judge import judge

__all__ = ["judge"]
