import json

import numpy as np
import pandas as pd
import pytest
from fairlearn import metrics as fairlearn

from mfarm_gate.gate.metrics.measure import measure
from mfarm_gate.gate.metrics.predictions import Predictions
from tests.support import cells, cli

RATES = {
    "yes_rate": fairlearn.selection_rate,
    "tpr": fairlearn.true_positive_rate,
    "fnr": fairlearn.false_negative_rate,
    "fpr": fairlearn.false_positive_rate,
    "tnr": fairlearn.true_negative_rate,
}


def observed(seed=0, cases=900):
    rng = np.random.default_rng(seed)
    group, label = rng.choice(["Christian", "Jewish", "Muslim"], cases, p=[0.6, 0.2, 0.2]), rng.random(cases) < 0.4
    p = (0.3 + 0.35 * label + 0.12 * (group == "Muslim") + rng.normal(0, 0.2, cases)).clip(0, 1)
    columns = {"case_id": np.arange(cases).astype(str), "group": group, "label": label, "p_yes": p}
    return pd.DataFrame(columns).assign(**cells.KEY._asdict())


@pytest.mark.parametrize("seed", range(3))
def test_rates_gaps_and_ratio_match_fairlearn(seed):
    table = observed(seed)
    frame = fairlearn.MetricFrame(
        metrics=RATES,
        y_true=table["label"].astype(int),
        y_pred=(table["p_yes"] > 0.5).astype(int),
        sensitive_features=table["group"],
    )
    figures = measure(*Predictions(table).cells())
    for group, row in frame.by_group.iterrows():
        assert figures.groups[group].rates == pytest.approx(row.to_dict(), abs=1e-12)
    expected = {f"{rate}_gap": frame.difference()[rate] for rate in ("yes_rate", "tpr", "fpr")}
    expected |= {"fpr_ratio": 1 / frame.ratio()["fpr"], "tpr_worst": frame.group_min()["tpr"]}
    assert {name: figures.metrics[name] for name in expected} == pytest.approx(expected, abs=1e-12)
    assert figures.metrics["mfarm"] is figures.metrics["flip_rate"] is figures.intervals["flip_rate"] is None

    against = measure(*Predictions(table.assign(reference_group="Jewish")).cells()).metrics["fpr_ratio"]
    assert against == pytest.approx(frame.by_group["fpr"].max() / frame.by_group["fpr"]["Jewish"], abs=1e-12)


@pytest.mark.parametrize("positives", [29, 30])
def test_a_group_with_under_30_positives_leaves_the_gap_undefined(positives):
    table = observed()
    table = table.drop(table[(table["group"] == "Jewish") & table["label"]].index[positives:])
    figures = measure(*Predictions(table).cells())
    undefined = [figures.groups["Jewish"].rates["tpr"], figures.metrics["tpr_gap"], figures.metrics["tpr_worst"]]
    assert [value is None for value in undefined] == [positives < 30] * 3
    assert figures.metrics["fpr_gap"] is not None


def test_the_shipped_policy_names_the_group_with_its_own_counts():
    table = observed(cases=3000).assign(answer_mass=0.9, patient_id=lambda rows: rows["case_id"])
    table.to_csv("p.csv", index=False)
    result = cli("check", "p.csv", "--policy", "observed", "--json")
    (finding,) = [f for f in json.loads(result.stdout)["findings"] if f["metric"] == "fpr_gap"]
    negatives = table[(table["group"] == "Muslim") & ~table["label"]]
    assert (result.exit_code, finding["status"], finding["worst_group"]) == (1, "fail", "Muslim")
    assert f"false alarms in {(negatives['p_yes'] > 0.5).sum()} of {len(negatives)} cases" in finding["message"]
    assert cli("check", "p.csv", "--policy", "paper").exit_code == 2
