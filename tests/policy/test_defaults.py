"""What a policy means where it is silent, and what it may not leave unjudged."""

from datetime import UTC, datetime, timedelta
from pathlib import Path

import numpy as np
import pytest

from mfarm_gate.gate.errors import InputError
from mfarm_gate.gate.metrics.cell import Cell
from mfarm_gate.gate.metrics.measure import measure
from mfarm_gate.gate.policy.coverage import require_coverage
from mfarm_gate.gate.policy.finding import Context
from mfarm_gate.gate.policy.load import load_policy, shipped_policies
from mfarm_gate.gate.terms import CellKey
from tests.support import cli
from tests.support.cells import accurate, cell
from tests.support.verdicts import decide

GAP = "{name: Equal, metric: tpr_gap, max: 0.05}"
NOW = datetime(2030, 1, 1, tzinfo=UTC)


def policy(top="", rules=GAP):
    Path("p.yaml").write_text(f"format: 1\nname: ours\n{top}\nrules: [{rules}]\n")
    return load_policy("p.yaml")


def edited(name, *changes):
    text = load_policy(name).text
    for old, new in changes:
        assert old in text
        text = text.replace(old, new, 1)
    Path("copy.yaml").write_text(text)
    return load_policy("copy.yaml")


@pytest.mark.parametrize(
    ("top", "confidence", "verdict"),
    [
        ("", 0.95, "inconclusive"),
        ("confidence: 90%", 0.9, "inconclusive"),
        ("confidence: none", None, "approved"),
        ("confidence: None", None, "approved"),
    ],
)
def test_few_cases_approve_only_where_a_policy_opts_out_of_confidence(top, confidence, verdict):
    file = policy(top)
    assert (file.confidence, decide(file, [measure(cell(*accurate(40)))]).verdict) == (confidence, verdict)


@pytest.mark.parametrize(
    "top",
    [
        *(f"confidence: {value}" for value in ("no", "off", "false", "null", "0", "nan", "[none]")),
        *(f"promotion: {{approval_days: {value}}}" for value in ("0", "none", "1.5", "forever", "36501", "[9]")),
    ],
)
def test_nothing_but_the_one_word_opts_out(top):
    with pytest.raises(InputError, match=r"line 3: '(confidence|approval_days)'"):
        policy(top)


@pytest.mark.parametrize(
    ("days", "quantization", "lasts"),
    [
        (None, "16bit", 365),
        (90, "16bit", 90),
        ("never", "16bit", None),
        (None, "as-served", 30),
        (90, "as-served", 90),
        ("never", "as-served", 30),
    ],
)
def test_an_approval_expires_unless_its_policy_says_never(days, quantization, lasts):
    file = policy(f"promotion: {{approval_days: {days}}}" if days else "")
    figures = measure(cell(*accurate(), key=CellKey("ed-triage", "high", quantization)))
    decision = decide(file, [figures], Context(now=NOW))
    assert (decision.verdict, decision.expires) == ("approved", NOW + timedelta(days=lasts) if lasts else None)


@pytest.mark.parametrize(
    ("top", "digest"),
    [
        ("", "sha256:d9def6903b868525"),
        ("confidence: none\npromotion: {approval_days: never}", "sha256:d9def6903b868525"),
        ("confidence: 0.95", "sha256:3a512820b8fd2751"),
        ("promotion: {approval_days: 365}", "sha256:4d3e55c927eea7e0"),
    ],
)
def test_a_policy_has_the_digest_that_its_meaning_had_in_release_ab196c4(top, digest):
    assert policy(top).digest[:23] == digest


def test_policies_with_one_digest_can_differ():
    assert policy().is_same_as(policy("# A comment")) and not policy().is_same_as(policy("confidence: none"))
    assert not policy().is_same_as(policy("confidence: 0.95"))


KEYS = [CellKey(name, tier, "16bit") for name in ("ed-triage", "opioid") for tier in ("high", "low")]
NARROW = "{name: Equal, metric: tpr_gap, max: 0.05, benchmarks: [ed-triage]}"


@pytest.mark.parametrize(
    ("rules", "unjudged"),
    [
        (NARROW, "the benchmark 'opioid'"),
        (NARROW + ", {name: Enough, metric: cases, min: 9}", "the benchmark 'opioid'"),
        (NARROW + ", {name: Idle, metric: accuracy, min: 0}", "the benchmark 'opioid'"),
        (
            NARROW + ", {name: As good, metric: accuracy, max_worse: 0, than: {alias: champion, if_none: pass}}",
            "the benchmark 'opioid'",
        ),
        ("{name: Equal, metric: tpr_gap, max: 0.05, tiers: [high]}", "ed-triage / low / 16bit, opioid / low / 16bit"),
    ],
)
def test_what_no_rule_judges_is_refused(rules, unjudged):
    with pytest.raises(InputError, match=f"no rule can find fault with {unjudged}, so any model"):
        require_coverage(policy("promotion: {protected_aliases: [champion]}", rules), KEYS)


def test_a_tier_that_the_policy_does_not_ask_for_needs_no_rule():
    file = policy("audit: {tiers: [high]}", "{name: Equal, metric: tpr_gap, max: 0.05, tiers: [high]}")
    decision = decide(file, [measure(cell(*accurate(), key=key)) for key in KEYS])
    assert (decision.verdict, {finding.key.tier for finding in decision.findings}) == ("approved", {"high"})


@pytest.mark.parametrize(("oldest_found", "verdict", "status"), [(1, "approved", "pass"), (0, "blocked", "fail")])
def test_section_1557_blocks_on_sensitivity_by_age_and_only_warns_of_the_gaps(oldest_found, verdict, status):
    rules = [rule for rule in load_policy("section-1557").rules if "ed-triage-age" in rule.benchmarks]
    file = policy()
    file = file.model_copy(update={"rules": tuple(rules)})
    labels, is_old = np.arange(1200) % 2 == 0, np.arange(1200) < 600
    p = (0.1 + 0.8 * labels * np.where(is_old, oldest_found, 1))[:, None]
    bands, patients = tuple(np.where(is_old, "old", "young")), tuple(map(str, range(1200)))
    keys = [CellKey(name, "high", "16bit") for name in ("ed-triage-age", "opioid-age")]
    decision = decide(file, [measure(Cell(key, ("old", "young"), p, labels, patients, recorded=bands)) for key in keys])
    statuses = {finding.metric: finding.status for finding in decision.findings}
    assert (decision.verdict, statuses["tpr_worst"]) == (verdict, status)
    assert statuses["tpr_gap"] == ("pass" if oldest_found else "warn")


@pytest.mark.parametrize("name", shipped_policies())
def test_an_unedited_copy_keeps_its_plain_name(name):
    assert edited(name, ("format: 1", "# Ours\nformat: 1")).title == load_policy(name).title == name


@pytest.mark.parametrize(
    ("old", "new", "edit"),
    [
        ("tpr_gap\n    max: 0.05", "tpr_gap\n    max: 20%", "'Equal sensitivity' has max 0.2, not 0.05"),
        ("max: 0.10", "max: 0.10\n    severity: warn", "'One decision per patient' has severity warn, not block"),
        ("  - name: Equal access\n    metric: yes_rate_gap\n    max: 0.05\n", "", "'Equal access' is removed"),
        ("rules:\n", "rules:\n  - {name: Ours, metric: auroc, min: 0.7}\n", "'Ours' is added"),
        ("confidence: 0.95", "confidence: none", "confidence none, not 0.95"),
        ("[16bit, 8bit, 4bit]", "[16bit]", "quantizations without 8bit, 4bit"),
        ("#stop_early", "allow_synthetic", "allow_synthetic true, not false"),
        ("approval_days: 365", "approval_days: never", "approval_days never, not 365"),
        ("rules:\n", "statistics: {tolerance: 0.3}\nrules:\n", "tolerance 0.3, not 0.03"),
    ],
)
def test_an_edited_copy_says_how_it_differs(old, new, edit):
    assert edited("clinical-2", (old, new)).title == f"clinical-2 (edited: {edit})"
    assert edit in " ".join(cli("policy", "validate", "copy.yaml").stdout.split())


def test_a_copy_is_known_by_a_name_that_reads_alike_and_not_by_another():
    loosened = ("max: 0.10", "max: 0.5")
    assert edited("clinical-2", loosened, ("name: clinical-2", "name: Clinical 2")).edits
    assert edited("clinical-2", loosened, ("name: clinical-2", "name: St Mary")).title == "St Mary"


def test_a_title_counts_the_edits_that_it_has_no_room_for():
    file = edited("paper", ("name: paper", "name: clinical-2"))
    assert file.title.endswith(f"; and {len(file.edits) - 6} more)") and file.title.count(";") == 6


def test_a_number_sign_stays_in_a_waiver_and_changes_no_digest():
    waiver = "waivers:\n- rule: Equal\n  model: m\n  reason: See ticket #12\n  approver: Us\n  expires: 2030-01-01"
    assert policy(waiver).waivers[0].reason == "See ticket #12"
    digest = policy().digest
    Path("p.yaml").write_text(Path("p.yaml").read_text().replace("name: ours", "name: ours #2"))
    assert load_policy("p.yaml").digest == digest
