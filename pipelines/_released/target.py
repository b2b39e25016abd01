"""The released path of `pipelines.steps.target`."""

from pipelines.steps.target import Target, find_target, present_files

__all__ = ["Target", "find_target", "present_files"]
