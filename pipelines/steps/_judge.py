"""Measures validated predictions and decides on them, for `audit` and `check` alike."""

from collections.abc import Sequence
from dataclasses import replace

from gate.metrics.cell import Cell
from gate.policy._stopping import measure_under
from gate.policy.context import Context
from gate.policy.decide import Decision, block_early, decide
from pipelines.steps._evidence import Evidence


def with_figures(evidence: Evidence, cells: Sequence[Cell], context: Context) -> Evidence:
    """Adds or renews these cells' figures, and the `context` that relative rules and waivers need."""
    figures = {cell.key: cell for cell in evidence.cells}
    for cell in cells:
        figures[cell.key] = measure_under(evidence.policy.policy, cell, evidence.round_sizes.get(cell.key.benchmark))
    in_order = sorted(figures.values(), key=lambda cell: cell.key.order())
    return replace(evidence, cells=tuple(in_order), context=context)


def judge(evidence: Evidence) -> Decision:
    """Decides on the figures. While a required cell lacks them, it can block, but never approve."""
    if not evidence.unscored:
        return decide(evidence.policy, evidence.cells, evidence.context)
    block = block_early(evidence.policy, evidence.cells, evidence.context, evidence.required)
    return block or Decision("error", "The audit did not finish.")
