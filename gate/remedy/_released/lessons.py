"""The released path of `gate.remedy._training_set`."""

from gate.remedy._training_set import TrainingSet as Lessons

__all__ = ["Lessons"]
