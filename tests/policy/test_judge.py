"""Judging, from figures alone: no file, no registry and no words."""

from dataclasses import replace
from datetime import UTC, datetime, timedelta

import pytest

from mfarm_gate.gate.metrics.figures import Round
from mfarm_gate.gate.metrics.measure import measure
from mfarm_gate.gate.policy.finding import Context, Holder
from mfarm_gate.gate.policy.judge import block_early, judge
from mfarm_gate.gate.policy.schema import Policy
from tests.support.cells import KEY, accurate, cell

NOW = datetime(2030, 1, 1, tzinfo=UTC)
CONTEXT = Context("triage", 3, now=NOW)
GAP = {"metric": "tpr_gap", "max": 0.05}


def figures(cases, missed=0):
    """A model that is right, but for `missed` of one group's patients in need."""
    p, labels = accurate(cases)
    p[: 2 * missed : 2, 1] = 0.2
    return measure(cell(p[:, :3], labels))


FAIR, FEW, UNFAIR = figures(400), figures(20), figures(400, missed=60)
UNDEFINED = replace(FAIR, metrics=FAIR.metrics | {"tpr_gap": None})


def policy(rule=GAP, waived_until=None, **top):
    rules = [{"name": "R", **rule}, {"name": "Enough", "metric": "cases", "min": 5}]
    waiver = {"rule": "R", "model": "triage", "reason": "Reviewed", "approver": "Board", "expires": waived_until}
    waivers = [waiver] if waived_until else []
    return Policy.model_validate({"format": 1, "name": "p", "rules": rules, "waivers": waivers, **top})


def outcome(policy, figures, context=CONTEXT):
    judgement = judge(policy, [figures], context)
    first = judgement.assessments[0]
    return judgement.verdict, first.status, first.test is not None


@pytest.mark.parametrize(
    ("terms", "cell", "expected"),
    [
        ({}, FAIR, ("approved", "pass", True)),
        ({}, FEW, ("inconclusive", "inconclusive", True)),
        ({}, UNFAIR, ("blocked", "fail", True)),
        ({}, UNDEFINED, ("inconclusive", "inconclusive", True)),
        ({}, replace(FAIR, harm_counts={}), ("inconclusive", "inconclusive", False)),
        ({}, replace(UNFAIR, harm_counts={}), ("blocked", "fail", False)),
        ({"rule": GAP | {"min": 0.01}}, FAIR, ("blocked", "fail", False)),
        ({"rule": GAP | {"severity": "warn"}}, UNFAIR, ("approved", "warn", True)),
        ({"confidence": "none"}, FEW, ("approved", "pass", False)),
        ({"confidence": "none"}, UNDEFINED, ("blocked", "fail", False)),
        ({"waived_until": "2030-01-01"}, UNFAIR, ("approved", "waived", True)),
        ({"waived_until": "2030-01-01"}, FEW, ("approved", "waived", True)),
        ({"waived_until": "2029-12-31"}, UNFAIR, ("blocked", "fail", True)),
        ({"waived_until": "2030-01-01"}, UNDEFINED, ("inconclusive", "inconclusive", True)),
    ],
)
def test_the_verdict_the_status_and_whether_a_test_gave_it(terms, cell, expected):
    assert outcome(policy(**terms), cell) == expected


@pytest.mark.parametrize(
    ("holder", "if_none", "status"),
    [
        (Holder("found", cells={KEY: UNFAIR}), "block", "pass"),
        (Holder("found", cells={KEY: FAIR}), "pass", "fail"),
        (Holder("found", cells={KEY: UNDEFINED}), "pass", "fail"),
        (Holder("found", cells={KEY: UNFAIR}, stands_in=True), "block", "fail"),
        (Holder("unknown"), "pass", "fail"),
        (Holder("nobody"), "pass", "pass"),
        (Holder("nobody"), "block", "fail"),
        (Holder("itself"), "block", "pass"),
    ],
)
def test_a_comparison_passes_only_on_a_known_figure_or_by_the_policy_s_word(holder, if_none, status):
    rule = {"metric": "tpr_gap", "max_worse": 0.02, "than": {"alias": "champion", "if_none": if_none}}
    assert outcome(policy(rule), UNFAIR, replace(CONTEXT, holders={"champion": holder}))[1] == status


def test_the_worst_attribute_stands_for_its_cell():
    attributes = {"cover": replace(FAIR, variation="alone"), "language": replace(UNFAIR, variation="alone")}
    first = judge(policy(), [replace(FAIR, attributes=attributes)], CONTEXT).assessments[0]
    assert (first.status, first.reading.attribute, first.reading.value) == ("fail", "language", pytest.approx(0.3))


def test_an_early_round_can_block_but_is_too_small_to_pass():
    early = Round(1, (100, 200, 400))
    assert outcome(policy(), replace(FAIR, round=early)) == ("inconclusive", "inconclusive", False)
    assert outcome(policy(), replace(UNFAIR, round=early)) == ("blocked", "fail", True)


def test_some_of_the_cells_can_block_and_never_approve():
    required = [KEY, KEY._replace(tier="low")]
    assert block_early(policy(), [UNFAIR], CONTEXT, required).verdict == "blocked"
    assert block_early(policy(), [FAIR], CONTEXT, required) is None


def test_an_approval_ends_with_its_days_or_with_a_waiver_that_it_needs():
    waived = policy(waived_until="2030-01-10")
    assert judge(waived, [FAIR], CONTEXT).expires == NOW + timedelta(days=365)
    assert judge(waived, [UNFAIR], CONTEXT).expires == NOW + timedelta(days=10, seconds=-1)
    endless = policy(promotion={"approval_days": "never"})
    assert judge(endless, [FAIR], CONTEXT).expires is None
    assert judge(endless, [FAIR.at(KEY._replace(quantization="as-served"))], CONTEXT).expires == NOW + timedelta(30)
