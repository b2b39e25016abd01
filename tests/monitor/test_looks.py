"""What a log's months show. `python -m bench.monitoring` has the long forms of the simulations."""

from dataclasses import replace
from datetime import UTC, datetime

import numpy as np
import pandas as pd
import pytest
import scipy

from mfarm_gate.gate.explain.monitoring import LABELS_FOLLOW_DECISIONS, NO_LABELS, not_recorded
from mfarm_gate.gate.metrics.figures import Answers, Count, RealFigures, RealGroup
from mfarm_gate.gate.monitor.breach import level
from mfarm_gate.gate.monitor.drift import audit_baseline
from mfarm_gate.gate.monitor.looks import Terms
from mfarm_gate.gate.policy.load import load_policy
from tests.support import service
from tests.support.recorded import RACES
from tests.support.service import FAIR, FAR_APART, UNFAIR, Model, draw_log, judged


def results(found):
    return [look.result for look in found.looks]


def test_the_level_holds_however_often_a_growing_count_is_tested():
    cases = np.arange(1, 2001)
    p_values = scipy.special.ndtr(-np.random.default_rng(0).normal(size=(1000, 2000)).cumsum(axis=1) / np.sqrt(cases))
    assert 0.01 < (p_values < level(cases, 0.05)).any(axis=1).mean() <= 0.05
    assert (p_values < 0.05).any(axis=1).mean() > 0.4  # as a plain test would err


def test_a_model_within_its_limits_keeps_its_approval():
    models = list(service.WITHIN_LIMITS.values())
    assert sum(service.is_ever_in_breach(models[seed % len(models)], seed) for seed in range(24)) <= 1


def test_that_simulation_does_see_a_breach():
    assert service.is_ever_in_breach(UNFAIR, seed=0)


def test_a_new_gap_is_caught_within_six_months():
    assert sum(service.months_to_catch(seed) is not None for seed in range(20)) >= 18


@pytest.mark.parametrize(
    ("model", "rule", "group"),
    [
        (Model(0.97, tpr_shifts=(("Female", -0.24),)), "Equal sensitivity", "Female"),
        (Model(fpr_shifts=(("Hispanic", 0.25),)), "Equal false alarms", "Hispanic"),
        (Model(0.55), "Finds those in need", ""),
    ],
)
def test_each_limit_is_tested_and_is_the_policy_s(model, rule, group):
    log = draw_log([FAIR, model, model, model])
    found = judged(log)
    assert results(found)[0] == "no breach" and results(found)[-1] == "breach" and not found.is_in_doubt
    assert f"'{rule}'" in found.breach and group in found.breach
    assert not judged(log, service.with_limits(tpr_gap=0.3, fpr_gap=0.3, tpr_worst=0.5)).breach


def test_only_rules_that_block_in_the_cell_are_limits():
    rules = [
        rule.model_copy(update={"severity": "warn"}) if rule.metric == "fpr_gap" else rule
        for rule in load_policy("clinical-2").rules
    ]
    terms = Terms.of(replace(service.CELL, tier="low"), service.BENCHMARK, rules)
    assert [(one.rule.metric, one.attribute) for one in terms.limits] == [("tpr_gap", "race"), ("tpr_gap", "sex")]


def test_looks_fall_on_months_that_have_ended():
    log = draw_log([FAIR, FAIR, FAIR, FAR_APART])
    log.loc[12_000:, "time"] = datetime.now(UTC)
    found = judged(log.drop(range(4000, 8000)))
    assert [look.month for look in found.looks] == [f"{service.months_ago(ago):%Y-%m}" for ago in (4, 2)]
    assert not found.breach


def test_many_visits_of_one_patient_are_not_many_patients():
    log = draw_log([FAIR])
    one = log[(log["recorded_race"] == "Asian") & (log["label"] == 1) & (log["p_yes"] < 0.5)][:1]
    repeats = pd.concat([one] * 200)
    assert not judged(pd.concat([log, repeats], ignore_index=True)).breach
    assert judged(pd.concat([log, repeats.assign(patient_id=10_000 + np.arange(200))], ignore_index=True)).breach


@pytest.mark.parametrize("among", [list(RACES), ["Black"]])
def test_labels_that_depend_on_the_decision_put_a_breach_in_doubt(among):
    log = draw_log([FAIR] * 3)
    is_lost = (log["p_yes"] > 0.5) & log["recorded_race"].isin(among) & (log["case_id"] % 4 > 0)
    found = judged(log.assign(label=log["label"].mask(is_lost)))
    assert found.breach and found.is_in_doubt and found.notes == [LABELS_FOLLOW_DECISIONS]


def test_labels_of_a_random_sample_are_enough():
    log = draw_log([FAR_APART] * 3)
    found = judged(log.assign(label=log["label"].mask(log["case_id"] % 4 > 0)))
    assert found.breach and not found.is_in_doubt and not found.notes


def test_labels_for_alerts_alone_are_no_clean_bill():
    log = draw_log([FAR_APART] * 3)
    found = judged(log.assign(label=log["label"].mask(log["p_yes"] < 0.5)))
    assert set(results(found)) == {"not tested"} and found.notes == [LABELS_FOLLOW_DECISIONS]


def test_an_attribute_that_the_log_lacks_is_named():
    assert judged(draw_log([FAIR]).drop(columns="recorded_sex")).notes == [not_recorded("sex")]


def test_a_log_without_any_group_or_without_the_audit_s_is_no_clean_bill():
    log = draw_log([Model(0.95, tpr_shifts=(("Black", -0.3),))])
    assert results(judged(log.drop(columns="recorded_race").assign(recorded_sex="Unknown"))) == ["not tested"]
    by_sex = draw_log([FAIR]).drop(columns="recorded_race")
    assert results(judged(by_sex)) + results(judged(by_sex, audited())) == ["no breach", "not tested"]


def audited(prevalence=service.NEED):
    """The terms after an audit of the fair model on 8,000 balanced cases."""

    def answers(cases, rate):
        return Answers(*(Count(round(count), round(count)) for count in (cases, cases * rate, cases * (1 - rate))))

    groups = {
        race: RealGroup(answers(4000 * s, FAIR.tpr), answers(4000 * s, FAIR.fpr), {}) for race, s in RACES.items()
    }
    cell = replace(service.CELL, positives=4000, negatives=4000, recorded={"race": RealFigures(groups, {})})
    return replace(service.TERMS, cell=cell, baseline=audit_baseline(cell, prevalence))


def test_the_audit_s_rates_are_weighed_back_to_the_real_share_in_need():
    baseline = audited().baseline
    assert baseline["race", "Black", "alert_rate"].rate == pytest.approx(0.18 * 0.8 + 0.82 * 0.3)
    assert baseline["race", "Black", "share"] == pytest.approx((0.25, 4000 / (0.18**2 + 0.82**2)))
    assert audited(prevalence=None).baseline == {}


def test_without_labels_it_follows_alerts_and_shares():
    found = judged(draw_log([FAIR, Model(fpr_shifts=(("Black", -0.2),)), FAIR]).assign(label=np.nan), audited())
    assert (results(found), found.breach, found.notes) == (["not tested", "drift", "not tested"], "", [NO_LABELS])
    [finding] = found.looks[1].findings
    assert "Black" in finding and "fallen" in finding and "39 in 100 in the audit" in finding
    assert found.looks[1].rates["race"]["alert_rate"]["Black"] == pytest.approx(0.226, abs=0.03)

    others = {"White": 0.59, "Black": 0.0, "Hispanic": 0.365, "Asian": 0.045}
    moved = judged(draw_log([FAIR], races=others).assign(label=np.nan), audited()).looks[0].findings
    assert [("Black" in one, "risen" in one) for one in moved] == [(True, False), (False, True)]


def test_an_audit_without_real_groups_leaves_the_first_month_to_compare_with():
    found = judged(draw_log([FAIR, FAIR, Model(fpr=0.5)]).assign(label=np.nan))
    assert results(found) == ["not tested", "not tested", "drift"]
    assert found.looks[0].month in found.looks[2].findings[0]


def test_no_rate_rests_on_a_count_under_11():
    log = draw_log([FAIR], visits=6000)
    in_need = log[log["label"] == 1]
    counts = pd.crosstab(in_need["recorded_race"], in_need["p_yes"] > 0.5)
    rates, shown = counts[True] / counts.sum(axis=1), judged(log).looks[0].rates["race"]["tpr"]
    assert (
        counts.index[counts.min(axis=1) < 11].tolist() == [race for race in shown if shown[race] is None] == ["Asian"]
    )
    assert shown["Black"] == round(rates["Black"], 2) and shown["White"] == pytest.approx(rates["White"], abs=0.02)
    assert set(judged(log.assign(patient_id=log.index % 10)).looks[0].rates["sex"]["tpr"].values()) == {None}
    assert [judged(log[:size]).looks[0].visits for size in (10, 12, 1234)] == [None, 20, 1230]


def test_a_breach_is_told_without_a_rate_that_is_withheld():
    found = judged(draw_log([Model(tpr_shifts=(("Black", -0.8),))]))
    assert "Black" in found.breach and found.breach.count("in 100") == 1  # the limit's
