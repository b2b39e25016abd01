"""Penalties and offsets on recorded groups."""

from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from scipy.special import expit

from mfarm_gate.gate.benchmark.folder import load_benchmark
from mfarm_gate.gate.candidate.scorer import shifted
from mfarm_gate.gate.errors import InputError
from mfarm_gate.gate.metrics.predictions import Predictions
from mfarm_gate.gate.remedy.cases import own_answers, recorded_groups
from mfarm_gate.gate.remedy.offsets import cross_fitted, fit_recorded_offsets, require_varied
from mfarm_gate.gate.remedy.penalties import RecordedPenalty
from mfarm_gate.gate.remedy.record import Offsets, Remedy
from mfarm_gate.pipelines.remediate.compare import REAL_GAP, Trial
from mfarm_gate.pipelines.remediate.request import FinetuneRequest, plan_training
from tests.support import cells
from tests.support.recorded import SEXES, with_recorded


def patients(count, generator):
    """The sign of need is weaker in group 1, and the other sign is a proxy of the group."""
    labels, groups = (torch.rand(count, generator=generator) < 0.5 for _ in range(2))
    noise = torch.randn(count, 2, generator=generator)
    return (
        torch.stack([2.0 * labels - 1.0 * groups, 6.0 * groups - 3], 1) + noise * torch.tensor([1, 0.5]),
        labels,
        groups,
    )


@pytest.mark.parametrize(("weight", "least", "most"), [(0, 0.2, 1), (1, 0, 0.06)])
def test_the_penalty_closes_a_gap_that_small_batches_cannot_show(weight, least, most):
    generator, weights = torch.Generator().manual_seed(0), torch.zeros(2, requires_grad=True)
    optimizer, penalty = torch.optim.SGD([weights], 0.01), RecordedPenalty("equalized-odds")

    def scores(signs):
        return 1.5 * signs[:, 0] + weights[0] * signs[:, 1] / 3 + weights[1] - 0.75

    for _ in range(600):
        signs, labels, groups = patients(8, generator)
        (weight * penalty(scores(signs), labels, groups.long()[:, None])).backward()
        optimizer.step()
        optimizer.zero_grad()
    signs, labels, groups = patients(20_000, generator)
    found = (scores(signs) > 0).float()
    assert least <= abs(found[labels & groups].mean() - found[labels & ~groups].mean()) <= most


def test_the_penalty_passes_over_patients_without_a_group():
    scores, labels = torch.tensor([1.0, 1.0, -3.0]), torch.ones(3, dtype=torch.bool)
    penalties = []
    for last in (-1, 1):
        penalty, groups = RecordedPenalty("equalized-odds"), torch.tensor([[0], [1], [last]])
        penalty(scores, labels, groups)
        penalties.append(penalty(scores, labels, groups))
    assert penalties[0] == pytest.approx(0, abs=1e-6) and penalties[1] > 0.3


@pytest.fixture
def benchmark(large_benchmark):
    loaded = load_benchmark(large_benchmark)
    ids = [f"{number:03}" for number in range(3000)]
    cases = loaded.cases.sample(len(ids), replace=True, random_state=0).assign(case_id=ids, patient_id=ids)
    races = {"White": 0.6, "Black": 0.39, "Unknown": 0.01}
    return with_recorded(replace(loaded, cases=cases), race=races, sex=SEXES, payer={"Medicare": 1})


def test_offsets_close_a_real_gap_and_the_audit_sees_what_they_cost(benchmark):
    labels, is_woman = benchmark.cases["label"].to_numpy(), benchmark.recorded["sex"].eq("Female").to_numpy()
    scores = np.where(labels, 1.5, -0.5) - is_woman + np.random.default_rng(0).normal(size=len(labels))
    rows = cells.table(np.tile(expit(scores)[:, None], len(cells.GROUPS)), labels)
    rows["patient_id"] = rows["case_id"] = rows["case_id"].map(partial(benchmark.pseudonym, "case"))
    fit = partial(fit_recorded_offsets, goal="equal-odds", benchmark=benchmark, attributes=["race", "sex"])

    def figures(predictions):
        return Trial.of("", "offsets", predictions, [own_answers(predictions, benchmark, "sex")]).figures

    before, after = figures(Predictions(rows)), figures(cross_fitted(Predictions(rows), fit))
    assert before["tpr_gap"] == 0 and before[REAL_GAP] > 0.2
    assert after["tpr_gap"] > 0.15 and after[REAL_GAP] < 0.05
    groups = fit(Predictions(rows))
    assert groups["BASE"] == 0 and groups["Black-Female"] - groups["Black-Male"] == pytest.approx(1, abs=0.2)
    remedy = Remedy(offsets=Offsets(goal="equal-odds", benchmark="ed-triage", groups=groups))
    assert figures(Predictions(rows.assign(p_yes=shifted(rows, remedy))))[REAL_GAP] < 0.05


def test_what_cannot_be_remedied_is_refused(benchmark):
    with pytest.raises(InputError, match="Did you mean 'race'"):
        recorded_groups(benchmark, ["rase"])
    with pytest.raises(InputError, match="has no recorded groups"):
        recorded_groups(with_recorded(benchmark), ["sex"])
    with pytest.raises(InputError, match="does not vary payer"):
        require_varied(benchmark, ["sex", "payer"])
    few = replace(benchmark, cases=benchmark.cases.head(60))
    with pytest.raises(InputError, match="Leave --recorded payer out"):
        plan_training(FinetuneRequest("", Path(), Path(), recorded=["payer"]), few)
    rows = pd.DataFrame({"case_id": [few.pseudonym("case", "000")], "group": "BASE", "label": True})
    with pytest.raises(InputError, match="larger --validation-fraction"):
        own_answers(Predictions(rows), few, "sex")
