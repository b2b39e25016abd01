"""What a record tells of real groups, and what a reader who also has each case's answers can work out."""

import numpy as np
import pytest
from scipy.optimize import Bounds, LinearConstraint, milp

from mfarm_gate.gate.metrics.figures import Count
from mfarm_gate.gate.metrics.small_counts import protected
from tests.support.cells import GROUPS
from tests.support.real import measured, patients_of, read_back

USUAL = {"White_Male": (400, 320, 400, 120), "White_Female": (400, 300, 400, 110), "Black_Female": (200, 150, 200, 70)}


class Reader:
    """Finds the least and the most that a count can be, over every way of giving the cases in need their groups."""

    def __init__(self, cells, labels, recorded, figures):
        kinds = sorted(set(zip(recorded["race"], recorded["sex"], strict=True)))
        yes = np.stack([p[labels] > 0.5 for p in cells], axis=1)
        patterns, sizes = np.unique(yes, axis=0, return_counts=True)
        columns = [GROUPS.index(name) if (name := "-".join(kind)) in GROUPS else 0 for kind in kinds]
        # An unknown for each pattern of answers and kind of patient: how many cases have both.
        self.own, self.kinds, self.patterns = patterns[:, :, columns].transpose(1, 0, 2), np.array(kinds), patterns
        self.known = [LinearConstraint(np.kron(np.eye(len(sizes)), np.ones(len(kinds))), sizes, sizes)]
        for own, cell in zip(self.own, read_back(figures), strict=True):
            self._know(own, *(len(yes) * np.array(cell.overall["tpr"].range)).round())
            for real in cell.recorded.values():
                for name, group in real.groups.items():
                    if group.in_need:
                        self._know(self.of(name), *group.in_need.cases)
                        self._know(self.of(name) & own, *group.in_need.yes)
                        self._know(self.of(name) & ~own, *group.in_need.others)

    def of(self, group):
        return np.broadcast_to((self.kinds == group).any(axis=1), self.own[0].shape)

    def _know(self, chosen, least, most):
        self.known.append(LinearConstraint(chosen.ravel().astype(float), least, most))

    def range_of(self, chosen):
        ends = [
            milp(sign * chosen.ravel(), constraints=self.known, integrality=1, bounds=Bounds(0)) for sign in (1, -1)
        ]
        assert all(end.success for end in ends)  # so the true counts can be in every range
        return round(ends[0].fun), round(-ends[1].fun)


def reader_of(cells, labels, recorded, is_on_record=True):
    return Reader(cells, labels, recorded, measured(cells, labels, recorded, is_on_record=is_on_record))


def test_counts_are_exact_where_none_is_small():
    p, labels, recorded = patients_of(**USUAL)
    [cell] = read_back(measured([p], labels, recorded, is_on_record=True))
    women = cell.recorded["sex"].groups["Female"]
    assert (women.in_need.cases.exact, women.in_need.yes.exact, women.not_in_need.yes.exact) == (600, 450, 180)
    assert women.shares["tpr"].range == (0.75, 0.75) and women.shares["tpr"].interval == pytest.approx(
        (0.7133, 0.7842), abs=1e-4
    )
    assert cell.recorded["sex"].gaps["tpr_gap"].range == (0.05, 0.05)
    assert cell.recorded["sex"].is_exact and cell.recorded["sex"].counts is None


@pytest.mark.parametrize("found", [0, 3, 10, 50, 57, 60])
def test_a_small_count_cannot_be_had_from_totals_or_other_attributes(found):
    p, labels, recorded = patients_of(**USUAL, Asian_Male=(60, found, 60, 20))
    reader = reader_of([p], labels, recorded)
    assert reader.range_of(reader.of("Asian") & reader.own[0]) == ((0, 10) if found <= 10 else (50, 60))
    assert reader.range_of(reader.of("Black") & reader.own[0]) == (150, 150)


@pytest.mark.parametrize("cases", [0, 1, 10])
def test_nor_can_the_size_of_a_small_group(cases):
    p, labels, recorded = patients_of(**USUAL, Other_Male=(cases, cases, 30, 12))
    reader = reader_of([p], labels, recorded)
    assert reader.range_of(reader.of("Other")) == (0, 10)
    assert reader.range_of(reader.of("Other") & reader.own[0]) == (0, 10)


@pytest.mark.parametrize("changed", [1, 4])
def test_two_cells_that_differ_in_a_few_cases_do_not_tell_their_groups(changed):
    p, labels, recorded = patients_of(**USUAL)
    other = p.copy()
    other[np.flatnonzero((recorded["race"] == "Black") & labels)[:changed]] = 0.2

    def black_among_the_changed(is_on_record):
        reader = reader_of([p, other], labels, recorded, is_on_record)
        return reader.range_of(reader.of("Black") & reader.own[0] & ~reader.own[1])

    assert black_among_the_changed(is_on_record=True) == (0, changed)
    assert black_among_the_changed(is_on_record=False) == (changed, changed)  # so this reader could tell


@pytest.mark.parametrize(("flipping", "own"), [(1, 0), (1, 1), (30, 0), (30, 3)])
def test_the_varied_figures_do_not_tell_which_variant_is_a_patients_own(flipping, own):
    p, labels, recorded = patients_of(**USUAL)
    black, white = (np.flatnonzero((recorded["race"] == race) & labels) for race in ("Black", "White"))
    p[[*black[:own], *white[: flipping - own]], GROUPS.index("Black-Female")] = 0.2

    def own_among_the_flipping(is_on_record):
        reader = reader_of([p], labels, recorded, is_on_record)
        flips = reader.patterns[:, 0].any(axis=1) & ~reader.patterns[:, 0].all(axis=1)
        return reader.range_of(flips[:, None] & ~reader.own[0])

    least, most = own_among_the_flipping(is_on_record=True)
    assert least == 0 and most >= min(flipping, 10)
    assert own_among_the_flipping(is_on_record=False) == (own, own)


def test_an_attribute_that_nearly_repeats_another_has_no_counts():
    p, labels, recorded = patients_of(**USUAL)
    ethnicity = np.where(recorded["race"] == "Black", "A", "B")
    ethnicity[:3] = "A"
    [cell] = measured([p], labels, recorded | {"ethnicity": ethnicity})
    assert [group.in_need for group in cell.recorded["ethnicity"].groups.values()] == [None, None]
    assert cell.recorded["race"].is_exact


def test_a_group_is_counted_by_its_patients():
    p, labels, recorded = patients_of(**USUAL, Asian_Male=(60, 30, 60, 20))
    patients = np.where(recorded["race"] == "Asian", 5000 + np.arange(len(p)) % 5, np.arange(len(p)))
    [cell] = measured([p], labels, recorded, patients)
    assert cell.recorded["race"].groups["Asian"].in_need is None


def test_any_ranges_hold_the_truth_and_leave_each_small_count_open():
    rng = np.random.default_rng(0)
    for _ in range(2000):
        cases = rng.choice([11, 15, 22, 30, 60, 300], rng.integers(1, 6))
        yes = rng.binomial(cases, rng.choice([0, 0.03, 0.5, 0.9, 1], len(cases)))
        least, most = protected(yes, cases, Count(yes.sum(), yes.sum()))
        assert (least <= yes).all() and (yes <= most).all()
        derived = np.minimum(most, yes.sum() - (least.sum() - least)) - np.maximum(
            least, yes.sum() - (most.sum() - most)
        )
        from_total = np.minimum(cases, yes.sum()) - np.maximum(0, yes.sum() - (cases.sum() - cases))
        assert (derived >= np.minimum(10, from_total))[np.minimum(yes, cases - yes) < 11].all()
