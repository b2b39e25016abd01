"""Sorts unmet rules into kinds of problem: the test is too small, the model is not useful, or it is unfair."""

from collections.abc import Iterable
from typing import Literal

from mfarm_gate.gate.metrics.catalog import METRICS
from mfarm_gate.gate.metrics.figures import CellFigures
from mfarm_gate.gate.metrics.undefined import is_for_lack_of_cases
from mfarm_gate.gate.metrics.worst_off import FEWEST_RIGHT, constant_answer
from mfarm_gate.gate.policy.cautions import GUESSING
from mfarm_gate.gate.policy.finding import Finding, figures_of
from mfarm_gate.gate.record import Audit
from mfarm_gate.gate.terms import CellKey

Kind = Literal["small", "useless", "unfair", "unchecked"]


def kind_of(finding: Finding, cell: CellFigures) -> Kind:
    """Says what kind of problem an unmet rule shows."""
    metric, figures = METRICS[finding.metric], figures_of(cell, finding.attribute)
    if finding.value is None:
        return "small" if is_for_lack_of_cases(figures.undefined[finding.metric]) else "unchecked"
    if not finding.measured or (finding.min, finding.max) == (None, None) or finding.metric == "noise":
        return "unchecked"
    if metric.whole or finding.status == "inconclusive":
        return "small"
    if finding.metric == "tpr_worst":  # unfair only if another group is served well enough, and not by luck
        best = max(group.rates["tpr"] or 0.0 for group in figures.groups.values())
        return "unfair" if finding.stands_out and best >= (finding.min or 0.0) else "useless"
    if finding.metric.startswith("fab"):  # the lower of its two parts pulls it down
        fairness = figures.metrics["mfarm_material" if "material" in finding.metric else "mfarm"] or 0.0
        return "unfair" if fairness < (cell.metrics["accuracy"] or 0.0) else "useless"
    return "unfair" if metric.compares_groups else "useless"


def names_a_group(finding: Finding, cell: CellFigures) -> bool:
    """Tells if a finding may single out its worst-off group."""
    explanation = METRICS[finding.metric].explanation
    return finding.stands_out and explanation.is_the_odd_one(figures_of(cell, finding.attribute))


def is_about_fairness(metric: str) -> bool:
    """Tells if a model that treats everyone alike does well on this metric, however little it helps them."""
    return METRICS[metric].compares_groups and metric != "tpr_worst"


def guesses(cell: CellFigures) -> bool:
    """Tells if the model does no better than guessing there."""
    accuracy = cell.metrics["balanced_accuracy"]
    if accuracy is None or (accuracy >= GUESSING and constant_answer(cell) is None):
        return False
    # One that serves a single group well has a low average too, but does not guess.
    best = max(((group.rates["tpr"] or 0.0) + (group.rates["tnr"] or 0.0)) / 2 for group in cell.groups.values())
    return best < GUESSING or not FEWEST_RIGHT.stands_out(cell)


def useless_cells(audit: Audit) -> set[CellKey]:
    """Finds the cells in which fairness is no merit: the model guesses there, or fails a rule on being useful."""
    cells = {cell.key: cell for cell in audit.cells}
    failed = (f for f in audit.decision.findings if f.status == "fail" and kind_of(f, cells[f.key]) == "useless")
    return {key for key, cell in cells.items() if guesses(cell)} | {finding.key for finding in failed}


def is_no_merit(findings: Iterable[Finding], useless: set[CellKey]) -> bool:
    """Tells if these findings of one rule are on fairness, and any is of a cell where the model is not useful."""
    return any(is_about_fairness(finding.metric) and finding.key in useless for finding in findings)
