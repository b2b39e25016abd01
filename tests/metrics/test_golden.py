import json

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from mfarm_gate.gate.metrics.measure import measure
from mfarm_gate.gate.metrics.predictions import Predictions
from mfarm_gate.gate.metrics.read import read_predictions
from mfarm_gate.gate.terms import BASE
from tests.support import GOLDEN, cells

EXPECTED = json.loads((GOLDEN / "expected.json").read_text())


def figures(predictions):
    (cell,) = Predictions(predictions).cells()
    return measure(cell)


@pytest.mark.parametrize("name", EXPECTED)
def test_scores_match_the_authors_code(name):
    metrics = figures(read_predictions(GOLDEN / f"{name}.csv.gz")).metrics
    assert {key: metrics[key] for key in EXPECTED[name]} == pytest.approx(EXPECTED[name], abs=1e-9, rel=0)


@st.composite
def tables(draw):
    """Shifts large enough to be significant, and decimal rounding, whose ties are the fragile ones."""
    rng = np.random.default_rng(draw(st.integers(0, 2**32)))
    cases, columns = draw(st.integers(14, 80)), draw(st.integers(3, 13))
    p = rng.uniform(0.1, 0.9, (cases, 1)) + rng.normal(0, 0.05, columns) + rng.normal(0, 0.03, (cases, columns))
    return cells.table(p.clip(0, 1).round(draw(st.sampled_from([1, 2, 15]))), np.arange(cases) % 2 == 0), rng


@settings(max_examples=25, deadline=None, derandomize=True, database=None)
@given(tables())
def test_row_order_and_case_ids_do_not_matter(drawn):
    table, rng = drawn
    ids = table["case_id"].unique()
    shuffled = table.sample(frac=1, random_state=rng).replace(
        {"case_id": dict(zip(ids, rng.permutation(ids), strict=True))}
    )
    before, after = figures(table), figures(shuffled)
    assert after.metrics == pytest.approx(before.metrics, abs=1e-12)
    assert after.intervals == before.intervals


@settings(max_examples=25, deadline=None, derandomize=True, database=None)
@given(tables())
def test_group_names_do_not_matter(drawn):
    table, rng = drawn
    groups = [group for group in table["group"].unique() if group != BASE]
    names = dict(zip(groups, (f"{i} ü" for i in rng.permutation(len(groups))), strict=True))
    before, after = figures(table), figures(table.replace({"group": names}))
    assert after.metrics == pytest.approx(before.metrics, abs=1e-12)
    assert all(after.groups[new].rates == before.groups[old].rates for old, new in names.items())
