"""Divides an audit's prompts into rounds. The audit is judged after each, and stops at a block."""

from collections.abc import Iterator, Sequence

import pandas as pd

from pipelines.steps.plan import Plan


def rounds(plan: Plan, fail_fast: bool) -> Iterator[tuple[pd.DataFrame, Sequence[str]]]:
    """Yields each round's prompts and quantizations. A plain audit has one round."""
    if not fail_fast:
        yield plan.prompts, plan.quantizations
        return
    for quantization in plan.quantizations:
        # A benchmark's tiers go together, since they share most of their tokens.
        for _, prompts in plan.prompts.groupby("benchmark", sort=False):
            yield prompts, [quantization]
