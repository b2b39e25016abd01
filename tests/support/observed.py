"""Simulated models on observed groups, whose true rates are known, taken to their verdicts."""

from dataclasses import dataclass

import numpy as np
from scipy import stats

from mfarm_gate.gate.metrics.cell import Cell
from mfarm_gate.gate.metrics.measure import measure_some
from mfarm_gate.gate.policy.finding import Context
from mfarm_gate.gate.policy.judge import assess, verdict_of
from mfarm_gate.gate.policy.schema import Policy
from tests.support.cells import KEY


@dataclass(frozen=True)
class Kind:
    """A rule, and a model. Each pair of rates is the small group's and the large one's."""

    rule: dict
    tpr: tuple[float, float] = (0.85, 0.85)
    fpr: tuple[float, float] = (0.2, 0.2)


# Each model is at its rule's limit, where either error is likeliest.
AT_THE_LIMIT = {
    "tpr_gap": Kind({"metric": "tpr_gap", "max": 0.1}, tpr=(0.75, 0.85)),
    "tpr_gap, near 1": Kind({"metric": "tpr_gap", "max": 0.1}, tpr=(0.89, 0.99)),
    "fpr_gap": Kind({"metric": "fpr_gap", "max": 0.1}, fpr=(0.3, 0.2)),
    "yes_rate_gap": Kind({"metric": "yes_rate_gap", "max": 0.1}, tpr=(0.75, 0.85), fpr=(0.1, 0.2)),
    "tpr_worst": Kind({"metric": "tpr_worst", "min": 0.7}, tpr=(0.7, 0.85)),
    "fpr_ratio": Kind({"metric": "fpr_ratio", "max": 1.5}, fpr=(0.3, 0.2)),
    "accuracy": Kind({"metric": "accuracy", "min": 0.825}),
    "balanced_accuracy": Kind({"metric": "balanced_accuracy", "min": 0.825}),
}
FAIR = Kind({"metric": "tpr_gap", "max": 0.1})


def draw(kind, cases, seed, visits=1.0, small=0.15):
    """Half of the patients need a yes. A patient has `visits` cases on average, and one answer at all of them."""
    rng = np.random.default_rng(seed)
    patient = np.repeat(np.arange(cases), rng.geometric(1 / visits, cases))[:cases]
    group, labels = (rng.random(cases) >= small).astype(int)[patient], (rng.random(cases) < 0.5)[patient]
    yes = rng.random(cases)[patient] < np.array([kind.fpr, kind.tpr])[labels.astype(int), group]
    recorded = tuple(np.array(["A", "B"])[group].tolist())
    return Cell(KEY, ("A", "B"), yes[:, None] * 1.0, labels, tuple(patient.tolist()), recorded=recorded)


def most_by_chance(samples):
    """Gives the most wrong verdicts that a true error rate of 5% makes, in all but 1 of 100 simulations."""
    return stats.binom.ppf(0.99, samples, 0.05)


def verdicts(kind, cells, confidences=(0.95, "none")):
    """Gives, for each confidence, the verdict on each cell."""
    figures = [measure_some(cell, [kind.rule["metric"]]) for cell in cells]
    found = []
    for confidence in confidences:
        content = {"format": 1, "name": "p", "confidence": confidence, "rules": [{"name": "Rule", **kind.rule}]}
        policy = Policy.model_validate(content)
        found.append([verdict_of(assess(policy, [one], Context(), [KEY])) for one in figures])
    return found
