"""Whether more cases could give a metric a value is worked out from the figures, and not from the reason's words."""

from dataclasses import replace

import numpy as np
import pytest

from mfarm_gate.gate.explain.undefined import Undefined, why_undefined
from mfarm_gate.gate.metrics.cell import Cell
from mfarm_gate.gate.metrics.measure import measure_some
from mfarm_gate.gate.metrics.threshold import Doubt
from mfarm_gate.gate.policy.finding import figures_of
from mfarm_gate.gate.terms import BASE, Variant, attributes_of
from tests.support import cells

P, LABELS = cells.accurate(40)
VARIED = cells.cell(P[:, :3], LABELS)
ONLY_YES = replace(VARIED, labels=np.ones(40, bool))
SMALL_GROUPS = Cell(cells.KEY, ("A", "B"), P[:, :1], LABELS, recorded=tuple("AABB" * 10))
IN_DOUBT = Doubt(np.array([[0.1, 0.3]]), width=0.2)


@pytest.mark.parametrize(
    ("cell", "metric", "needs_more_cases"),
    [
        (ONLY_YES, "auroc", True),
        (ONLY_YES, "fpr_gap", True),
        (VARIED, "fpr_ratio", True),
        (SMALL_GROUPS, "tpr_gap", True),
        (SMALL_GROUPS, "flip_rate", False),
        (VARIED, "noise", False),
        (VARIED, "answer_mass", False),
        (replace(VARIED, doubt=IN_DOUBT), "auroc", False),
        (replace(ONLY_YES, decisions_only=True), "auroc", False),
    ],
)
def test_the_flag_does_not_depend_on_the_words(cell, metric, needs_more_cases):
    figures = measure_some(cell, [metric])
    assert why_undefined(metric, figures).needs_more_cases is needs_more_cases
    reworded = replace(figures, undefined={metric: "of other words"})
    assert why_undefined(metric, reworded) == Undefined("of other words", needs_more_cases)


def test_more_cases_do_not_give_an_older_audit_a_newer_metric():
    older = measure_some(ONLY_YES, ["accuracy"]).with_metrics(["accuracy", "auroc"])
    assert older.metrics == {"accuracy": 0.5, "auroc": None}
    assert not why_undefined("auroc", older).needs_more_cases


def test_a_metric_that_a_pooled_attribute_lacks_is_undefined_for_a_rule():
    variants = {race + sex: Variant("crossed", {"race": race, "sex": sex}) for race in "AB" for sex in "FM"}
    cell = Cell(cells.KEY, (BASE, *variants), P[:, :5], LABELS, attributes=attributes_of(variants))
    by_race = figures_of(measure_some(cell, ["tpr_gap", "balanced_accuracy"]), "race")
    assert (by_race.metrics["tpr_gap"], by_race.metrics["balanced_accuracy"]) == (0, None)
