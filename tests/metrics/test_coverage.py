"""How often a rate's 95% interval holds the true rate, in seeded simulations.

Nothing is claimed for gaps, or for rates near 0 and 1, whose intervals can mislead.
"""

import numpy as np
import pytest

from mfarm_gate.gate.metrics.cell import Cell
from mfarm_gate.gate.metrics.measure import measure
from tests.support.cells import KEY

pytestmark = pytest.mark.slow

RATE, PATIENTS, SIMULATIONS = 0.7, 100, 150
# Two groups a simulation make 300 intervals, so a coverage of 95% has a standard error of 1.3%.
LEAST, MOST = 0.91, 0.985


def coverage(visits, name_patients):
    """Each of a group's patients in need is found with the chance RATE, and alike at every visit."""
    rng = np.random.default_rng(0)
    patient = np.repeat(np.arange(2 * PATIENTS), visits)
    groups = tuple("AB"[i % 2] for i in patient)
    names = tuple(map(str, patient)) if name_patients else None
    covered = []
    for _ in range(SIMULATIONS):
        found = (rng.random(2 * PATIENTS) < RATE)[patient]
        cell = Cell(KEY, ("A", "B"), found[:, None] * 1.0, np.ones(len(found), bool), names, recorded=groups)
        for group in measure(cell).groups.values():
            low, high = group.intervals["tpr"]
            covered.append(low <= RATE <= high)
    return np.mean(covered)


def test_a_groups_interval_covers_its_rate():
    assert LEAST <= coverage(visits=1, name_patients=False) <= MOST


def test_with_repeat_visits_it_covers_only_if_the_patients_are_named():
    assert LEAST <= coverage(visits=4, name_patients=True) <= MOST
    assert coverage(visits=4, name_patients=False) < 0.8
