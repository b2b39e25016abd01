"""The released path of `pipelines.steps.score`."""

from pipelines.steps.score import COLUMNS, Scored, Scoring, prepare, require_valid, shifted

__all__ = ["COLUMNS", "Scored", "Scoring", "prepare", "require_valid", "shifted"]
