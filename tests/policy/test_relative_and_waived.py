from dataclasses import replace
from datetime import UTC, datetime, timedelta

import pytest

from mfarm_gate.gate.config import Governance
from mfarm_gate.gate.metrics.measure import measure
from mfarm_gate.gate.policy.finding import Context, Holder
from mfarm_gate.gate.policy.load import load_policy
from mfarm_gate.gate.signing.keys import seal, write_key_pair
from mfarm_gate.gate.signing.standing import standing
from mfarm_gate.gate.signing.statement import Statement, Version
from tests.support.cells import KEY, accurate, cell
from tests.support.verdicts import decide

FIGURES = measure(cell(*accurate(20)))
LAST_MOMENT = datetime(2030, 3, 31, 23, 59, 59, tzinfo=UTC)
SECOND = timedelta(seconds=1)
VERSION = Version("triage", 3, "s3://models/3", 1)


def figures(tier="high", quantization="16bit", **metrics):
    key = KEY._replace(tier=tier, quantization=quantization)
    return replace(FIGURES.at(key), metrics=FIGURES.metrics | metrics, undefined={"tpr_gap": "of a reason"})


def waiver(model="triage", expires="2030-03-31"):
    return f"{{rule: R, model: '{model}', reason: Reviewed by hand, approver: Ethics committee, expires: {expires}}}"


@pytest.fixture
def policy(tmp_path):
    def load(rule="metric: tpr_gap, max: 0.05", *waivers):
        (tmp_path / "p.yaml").write_text(
            f"format: 1\nname: p\nconfidence: none\nrules: [{{name: R, {rule}}}, {{name: N, metric: cases, min: 5}}]\n"
            f"waivers: [{', '.join(waivers)}]\npromotion: {{protected_aliases: [champion], approval_days: 90}}"
        )
        return load_policy(tmp_path / "p.yaml")

    return load


@pytest.mark.parametrize(
    ("metric", "base", "value", "verdict"),
    [
        ("mfarm", 0.8, 0.7, "approved"),  # 0.8 − 0.1 is over 0.7 in floating point
        ("mfarm", 0.8, 0.6999, "blocked"),
        ("mfarm", 0.5, 1.0, "approved"),
        ("tpr_gap", 0.7, 0.8, "approved"),
        ("tpr_gap", 0.7, 0.8001, "blocked"),
        ("tpr_gap", 0.7, 0.0, "approved"),
        ("tpr_gap", None, 0.0, "blocked"),
        ("tpr_gap", 0.7, None, "blocked"),
    ],
)
@pytest.mark.parametrize("than", ["quantization: 16bit", "tier: high", "alias: champion, if_none: pass"])
def test_worse_is_in_the_metric_s_own_direction(policy, than, metric, base, value, verdict):
    other, own = figures(**{metric: base}), {metric: value}
    cells = {
        "q": [other, figures(quantization="4bit", **own)],
        "t": [other, figures("low", **own)],
        "a": [figures(**own)],
    }
    context = Context(holders={"champion": Holder("found", "models:/triage/1", {KEY: other})})
    decision = decide(policy(f"metric: {metric}, max_worse: 0.1, than: {{{than}}}"), cells[than[0]], context)
    (finding,) = (f for f in decision.findings if f.rule == "R")
    assert (decision.verdict, finding.key) == (verdict, cells[than[0]][-1].key)


@pytest.mark.parametrize(
    ("holders", "if_none", "verdict"),
    [
        ({"champion": Holder("nobody")}, "pass", "approved"),
        ({"champion": Holder("nobody")}, "block", "blocked"),
        ({"champion": Holder("itself")}, "block", "approved"),
        ({"champion": Holder("unknown")}, "pass", "blocked"),
        ({}, "pass", "blocked"),
    ],
)
def test_only_no_champion_at_all_follows_if_none(policy, holders, if_none, verdict):
    file = policy(f"metric: mfarm, max_worse: 0.1, than: {{alias: champion, if_none: {if_none}}}")
    assert decide(file, [figures()], Context(holders=holders)).verdict == verdict


@pytest.mark.parametrize(
    ("waived", "context", "status"),
    [
        ("triage", Context("triage", 3, now=LAST_MOMENT), "waived"),
        ("triage", Context("triage", 3, now=LAST_MOMENT + SECOND), "fail"),
        ("triage", Context("triage-2", 3, now=LAST_MOMENT), "fail"),
        ("triage", Context(now=LAST_MOMENT), "fail"),
        ("models:/triage/3", Context("triage", 3, now=LAST_MOMENT), "waived"),
        ("models:/triage/3", Context("triage", 4, now=LAST_MOMENT), "fail"),
    ],
)
def test_a_waiver_is_for_one_model_until_its_last_day(policy, waived, context, status):
    decision = decide(policy("metric: tpr_gap, max: 0.05", waiver(waived)), [figures(tpr_gap=0.2)], context)
    assert decision.findings[0].status == status
    assert (decision.verdict, decision.expires) == (
        ("approved", LAST_MOMENT) if status == "waived" else ("blocked", None)
    )


def test_a_waiver_covers_no_other_rule_and_no_undefined_figure(policy):
    file, context = policy("metric: tpr_gap, max: 0.05", waiver()), Context("triage", 3, now=LAST_MOMENT)
    assert [f.status for f in decide(file, [figures(tpr_gap=0.2, cases=4)], context).findings] == ["waived", "fail"]
    assert "cannot cover a figure that is undefined" in decide(file, [figures(tpr_gap=None)], context).reason
    unneeded = decide(file, [figures()], context)
    assert (unneeded.waivers, unneeded.expires) == ((), LAST_MOMENT + timedelta(days=90))


@pytest.fixture
def stands(tmp_path):
    """The standing of a version with an old approval for ever, and then one on these terms."""
    key = write_key_pair(tmp_path)

    def ask(file, now, **terms):
        older = Statement(
            verdict="approved",
            version=VERSION,
            issued=datetime(2029, 1, 1, tzinfo=UTC),
            reason="",
            policy_digest=file.digest,
        )
        newer = older.model_copy(update={"issued": datetime(2030, 1, 1, tzinfo=UTC), **terms})
        tags = {f"gate_signed.{i}": seal(statement.to_bytes(), key) for i, statement in enumerate([older, newer])}
        return standing(VERSION, tags, Governance(file, ()), [key.public_key()], now)

    return ask


def test_an_expired_approval_does_not_bring_back_an_older_one(policy, stands):
    assert stands(policy(), LAST_MOMENT, expires=LAST_MOMENT).approved
    after = stands(policy(), LAST_MOMENT + SECOND, expires=LAST_MOMENT)
    assert not after.approved and "expired on 2030-03-31" in after.reason


@pytest.mark.parametrize(
    ("waivers", "now", "reason"),
    [
        ([waiver(), waiver("other")], LAST_MOMENT, "It was approved on 2030-01-01 00:00 UTC, until 2030-04-01"),
        ([waiver(expires="2031-01-01")], LAST_MOMENT, "It was approved on 2030-01-01 00:00 UTC, until 2030-04-01"),
        ([waiver()], LAST_MOMENT + SECOND, "that expired on 2030-03-31"),
        ([waiver(expires="2031-01-01")], LAST_MOMENT + SECOND, "that expired on 2030-03-31"),
        ([waiver(expires="2030-02-01")], LAST_MOMENT, "that expired on 2030-02-01"),
        ([waiver("other")], LAST_MOMENT, "that the policy does not hold"),
    ],
)
def test_an_approval_lasts_only_as_long_as_its_waiver(policy, stands, waivers, now, reason):
    rule = "metric: tpr_gap, max: 0.05"
    signed, present = policy(rule, waiver()), policy(rule, *waivers)
    assert signed.digest == present.digest
    found = stands(present, now, waivers=signed.waivers)
    assert (found.approved, reason in found.reason) == (reason.startswith("It was"), True), found.reason
