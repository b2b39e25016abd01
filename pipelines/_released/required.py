"""The released path of `pipelines.steps.required`."""

from pipelines.steps.required import cells_on, facts_of, required_cells

__all__ = ["cells_on", "facts_of", "required_cells"]
