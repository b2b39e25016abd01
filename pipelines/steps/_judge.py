"""Measures validated predictions and decides on them, for `audit` and `check` alike."""

from collections.abc import Sequence
from dataclasses import replace

from gate.metrics.cell import Cell
from gate.metrics.measure import measure
from gate.policy.context import Context
from gate.policy.decide import Decision, block_early, decide
from pipelines.steps._evidence import Evidence

_UNFINISHED = Decision("error", "The audit did not finish.")


def with_figures(evidence: Evidence, cells: Sequence[Cell], context: Context) -> Evidence:
    """Adds each cell's figures, and the `context` that relative rules and waivers need."""
    statistics = evidence.policy.policy.statistics
    figures = tuple(measure(cell, statistics.significance, statistics.tolerance) for cell in cells)
    return replace(evidence, cells=figures, context=context)


def judge(evidence: Evidence) -> Decision:
    """Decides on the figures so far. While a required cell lacks them, it can block, but never approve."""
    if evidence.unscored:
        return block_early(evidence.policy, evidence.cells, evidence.context) or _UNFINISHED
    return decide(evidence.policy, evidence.cells, evidence.context)
