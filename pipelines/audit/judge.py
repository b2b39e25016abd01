"""Validates the scorer's answers, which are not trusted, measures them and decides, for `audit` and `check` alike."""

from collections.abc import Sequence
from dataclasses import replace

from mfarm_gate.gate.explain.decision import decision_of
from mfarm_gate.gate.metrics.cell import Cell
from mfarm_gate.gate.metrics.predictions import Predictions
from mfarm_gate.gate.metrics.real_groups import with_real_groups
from mfarm_gate.gate.policy.finding import Context
from mfarm_gate.gate.policy.judge import Decision, block_early
from mfarm_gate.gate.policy.judge import judge as judge_cells
from mfarm_gate.gate.policy.rounds import measure_under
from mfarm_gate.gate.record import UNFINISHED
from mfarm_gate.gate.tables.checksum import with_checksum
from mfarm_gate.gate.terms import CellKey
from mfarm_gate.gate.validation.predictions import validate_predictions
from mfarm_gate.pipelines.audit.evidence import Evidence


def validated(evidence: Evidence, new: Predictions, answers: Predictions) -> Evidence:
    """Validates the `new` answers, and adds all `answers` so far. It does not raise, so a failure is recorded."""
    validation = validate_predictions(new.rows, new.asked)
    others = [other for other in evidence.validations if other.name != validation.name]  # not an earlier round's
    answers = answers.without_observed_groups()
    if validation.success and answers.facts:  # a table's rows, which nothing scored, are never written out
        answers = answers.with_rows(with_checksum(answers.rows))
    return replace(
        evidence.recording(scoring=tuple(answers.facts), runner=answers.runner),
        validations=(*others, validation),
        predictions=answers if validation.success else None,
    )


def valid_cells(evidence: Evidence, last: Predictions) -> list[Cell]:
    """Gives the cells that the last round added to, or raises if it failed its validation."""
    predictions = evidence.valid_predictions()
    added_to = last.rows[list(CellKey._fields)].drop_duplicates()
    return predictions.with_rows(predictions.rows.merge(added_to)).cells()


def with_figures(evidence: Evidence, cells: Sequence[Cell], context: Context) -> Evidence:
    """Adds or renews these cells' figures, and the `context` that relative rules and waivers need."""
    figures = {cell.key: cell for cell in evidence.audit.cells}
    for cell in cells:
        figures[cell.key] = measure_under(evidence.policy, cell, evidence.round_sizes.get(cell.key.benchmark))
    in_order = sorted(figures.values(), key=lambda cell: cell.key.order())
    measured = with_real_groups(in_order, {cell.key: cell.own for cell in cells if cell.own})
    return replace(evidence.recording(cells=tuple(measured)), context=context)


def judge(evidence: Evidence) -> Decision:
    """Decides on the figures. While a required cell lacks them, it can block, but never approve."""
    policy, cells = evidence.policy, evidence.audit.cells
    if not evidence.unscored:
        return decision_of(policy, judge_cells(policy, cells, evidence.context))
    block = block_early(policy, cells, evidence.context, evidence.required)
    return decision_of(policy, block) if block else Decision("error", UNFINISHED)
