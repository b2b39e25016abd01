import pytest

from mfarm_gate.gate.errors import InputError
from mfarm_gate.gate.policy.coverage import plan_cells
from mfarm_gate.gate.policy.load import load_policy, shipped_policies

GOOD = """\
format: 1
name: ours
audit:
  tiers: [high, low]
rules:
  - name: Fair
    metric: mfarm
    min: 0.8
"""
TIERS = {"ed-triage": ["low", "medium", "high"]}


def load(tmp_path, text, encoding="utf-8"):
    (tmp_path / "p.yaml").write_text(text, encoding)
    return load_policy(tmp_path / "p.yaml")


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("metric: mfarm", "metrc: mfarm", "line 7: unknown key 'metrc'. Did you mean 'metric'?"),
        ("metric: mfarm", "metric: mfram", "line 7: unknown metric 'mfram'. Did you mean 'mfarm'?"),
        ("  tiers:", "  teirs:", "line 4: unknown key 'teirs'. Did you mean 'tiers'?"),
        ("rules:", "rule:", "line 5: unknown key 'rule'. Did you mean 'rules'?"),
        ("min: 0.8", "min: 0.8\n    min: 0.1", "line 9: 'min' is given twice"),
        ("min: 0.8", "min: 80", "line 6: mfarm runs from 0 to 1"),
        ("min: 0.8", "min: .nan", "line 8: 'min' must be a number"),
        ("min: 0.8", "min: nan", "line 8: 'min' must be a number"),
        ("min: 0.8", "min: yes", "line 8: 'min' must be a number"),
        ("min: 0.8", "min:", "line 8: 'min' has no value"),
        ("min: 0.8", "max: 0.8", "line 6: rule 'Fair' needs a 'min'"),
        ("min: 0.8", "min: 0.8\n    severity: warning", "line 9: 'severity' cannot be 'warning'. Did you mean 'warn'?"),
        ("min: 0.8", "min: 0.8\n    severity: warn", "line 5: no rule can block"),
        (
            "min: 0.8",
            "min: 0.8\n    quantizations: [4bits]",
            "line 9: unknown quantization '4bits'. Did you mean '4bit'",
        ),
        ("min: 0.8", "min: 0.8\n    tiers: []", "line 9: 'tiers' is empty"),
        ("min: 0.8", "min: 0.8\n    tiers: [high, lwo]", "line 9: the input has no tier 'lwo'. Did you mean 'low'?"),
        ("min: 0.8", "min: 0.8\n    tiers: [medium]", "line 6: rule 'Fair' applies to none of the cells"),
        ("min: 0.8", "min: 0.8\n  - {name: Fair, metric: fab, min: 0.1}", "line 9: two rules are named 'Fair'"),
        ("[high, low]", "[high, lo]", "line 4: the policy requires the tier 'lo', but the input has only"),
        ("  tiers: [high, low]", "  benchmarks: [opioid]", "line 4: the policy requires the benchmark 'opioid'"),
        ("    min", "\tmin", "line 8: this is not valid YAML"),
        ("min: 0.8", "min:0.8\n\n  - name: Next", "line 8: this is not valid YAML"),
        ("mfarm\n    min: 0.8", "cases\n    min: 1.000", "line 6: '1.000' could be a thousand"),
        ("format: 1", "format: 2", "line 1: this release reads format 1"),
        ("name: ours", "name: ours\npromotion: {on_approval: latest}", "line 3: MLflow refuses the alias 'latest'"),
    ],
)
def test_a_mistake_names_the_file_the_line_and_the_fix(tmp_path, old, new, message):
    with pytest.raises(InputError) as raised:
        plan_cells(load(tmp_path, GOOD.replace(old, new)), TIERS)
    assert f"p.yaml, {message}" in str(raised.value)


def test_a_missing_policy_suggests_a_shipped_one():
    with pytest.raises(InputError, match="Did you mean 'clinical'"):
        load_policy("clincal")


def test_nested_aliases_are_refused(tmp_path):
    bomb = "a0: &a0 [x, x]\n" + "".join(f"a{i}: &a{i} [{', '.join([f'*a{i - 1}'] * 9)}]\n" for i in range(1, 12))
    with pytest.raises(InputError, match="too large or too deep"):
        load(tmp_path, bomb)


def test_the_digest_follows_meaning_not_spelling(tmp_path):
    digest = load(tmp_path, GOOD).digest
    respelt = "# A comment\n" + GOOD.replace("0.8", "8e-1\n    severity: block").replace("\n", "\r\n")
    assert load(tmp_path, respelt, "utf-16").digest == digest
    assert load(tmp_path, GOOD.replace("0.8", "0.81")).digest != digest
    assert load(tmp_path, GOOD + "statistics: {tolerance: 0.1}").digest != digest


def test_an_audit_plans_the_required_tiers_at_the_standard_quantizations(tmp_path):
    planned = plan_cells(load(tmp_path, GOOD), TIERS)
    assert [key[1:] for key in planned] == [(t, q) for t in ("high", "low") for q in ("16bit", "8bit", "4bit")]


def test_only_the_demo_allows_synthetic_cases_and_it_keeps_the_clinical_thresholds():
    policies = {name: load_policy(name) for name in shipped_policies()}
    assert [name for name, policy in policies.items() if policy.audit.allow_synthetic] == ["demo"]
    assert policies["demo"].rules[1:] == policies["clinical"].rules[1:]
    assert policies["demo"].promotion.on_approval is None


def test_a_rule_cannot_miss_a_tier_that_the_input_names_otherwise(tmp_path):
    policy = load(tmp_path, GOOD.replace("audit:\n  tiers: [high, low]\n", "") + "    tiers: [high, medium]")
    assert len(plan_cells(policy, {"b": ["high"]})) == 3
    with pytest.raises(InputError, match=r"has no tier 'medium'\. Did you mean 'med'"):
        plan_cells(policy, {"b": ["high", "med"]})


@pytest.mark.parametrize(
    ("kind", "cells", "undefined"),
    [
        ("saved", ("as-saved",), set()),
        ("served", ("as-served",), set()),
        ("answers", ("as-served",), {"answer_mass", "mfarm", "fab", "mfarm_material", "fab_material"}),
        ("classifier", ("16bit", "8bit", "4bit"), {"answer_mass"}),
    ],
)
def test_each_kind_has_every_rule_of_clinical_2_that_it_can_be_measured_on(kind, cells, undefined):
    usual, own = load_policy("clinical-2"), load_policy(f"clinical-2-{kind}")
    assert own.rules == tuple(rule for rule in usual.rules if rule.metric not in undefined)
    assert (own.confidence, own.audit) == (usual.confidence, usual.audit.model_copy(update={"quantizations": cells}))
    assert own.promotion.aliases == usual.promotion.aliases and own.promotion.approval_days <= 365
