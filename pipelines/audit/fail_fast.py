"""Scores a benchmark at a quantization at a time, and stops at the first that blocks."""

from collections.abc import Callable
from itertools import product

import pandas as pd

from gate.metrics.measure import CellFigures, measure
from gate.policy.context import Context
from gate.policy.decide import block_early
from gate.predictions import to_cells
from pipelines.steps.plan import Plan
from pipelines.steps.score import Scored, Scoring, require_valid


def until_blocked(scoring: Scoring, plan: Plan, context: Callable[[], Context]) -> Scored:
    """A benchmark's tiers go together, since they share most of their tokens."""
    statistics, parts = plan.policy.policy.statistics, []
    cells: list[CellFigures] = []
    for quantization, (_, prompts) in product(plan.quantizations, plan.prompts.groupby("benchmark", sort=False)):
        parts.append(part := scoring.score(prompts, [quantization]))
        require_valid(part, [])
        cells += [
            measure(c, statistics.significance, statistics.tolerance) for c in to_cells(part.predictions, part.noise)
        ]
        if block_early(plan.policy, cells, context()):
            break
    return Scored(
        pd.concat([part.asked for part in parts]),
        pd.concat([part.predictions for part in parts], ignore_index=True),
        {key: noise for part in parts for key, noise in part.noise.items()},
        [facts for part in parts for facts in part.facts],
        parts[0].runner,
    )
