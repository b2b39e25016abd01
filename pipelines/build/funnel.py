"""The cases on their way to a benchmark, with a count of what each step removed."""

from dataclasses import dataclass, field

import pandas as pd

from gate.benchmark.spec import Step
from gate.errors import InputError


@dataclass
class Funnel:
    """The cases that a build still has, with the steps and notes for its provenance."""

    cases: pd.DataFrame
    steps: list[Step] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    removed: dict[str, pd.Index] = field(default_factory=dict, repr=False)  # the rows of `cases`, by step
    first: pd.DataFrame = field(init=False, repr=False)  # the cases before any step
    usable: pd.Index | None = field(default=None, repr=False)  # the rows that were left before sampling

    def __post_init__(self) -> None:
        self.first = self.cases

    def join(self, columns: pd.DataFrame) -> None:
        """Adds what is known of each case, from a table with one row a `case_id`."""
        joined = self.cases.merge(columns, how="left", on="case_id", validate="one_to_one")
        self.cases = joined.set_axis(self.cases.index)

    def drop(self, reason: str, unwanted: pd.Series) -> None:
        """Removes the unwanted cases, and records the step. Raises if no case is left."""
        before = self.cases.index
        self.cases = self.cases[~unwanted]
        self.removed[reason] = before.difference(self.cases.index)
        self.steps.append(Step(step=reason, removed=int(unwanted.sum()), left=len(self.cases)))
        if self.cases.empty:
            removed = "; ".join(f"{step.step}: {step.removed:,}" for step in self.steps if step.removed)
            raise InputError(f"No case is left. Removed were: {removed}. Check that these are the right files.")
