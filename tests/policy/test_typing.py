"""A policy as a committee types it, and the schema that their editor checks it with."""

import json
import re

import pytest
import yaml
from jsonschema import Draft202012Validator

from mfarm_gate.gate.policy.load import load_policy, shipped_policies
from tests.support import ROOT, cli

FULL = """\
format: 1
name: ours
audit:
  tiers: [high, low]
  quantizations: [16bit, 4bit]
rules:
  - name: Fair
    metric: mfarm
    min: 0.8
  - name: No worse
    metric: tpr_gap
    max_worse: 0.001
    than: {alias: champion, if_none: pass}
waivers:
  - rule: Fair
    model: triage
    reason: A nurse reviews each answer
    approver: Ethics committee
    expires: 2999-03-31
promotion:
  protected_aliases: [champion]
  approval_days: 90
"""
SCHEMA = (ROOT / "policies/policy.schema.json").read_text()


def written(tmp_path, old="", new=""):
    assert old in FULL
    (tmp_path / "p.yaml").write_text(FULL.replace(old, new))
    return tmp_path / "p.yaml"


def editor_accepts(path):
    document = json.loads(json.dumps(yaml.safe_load(path.read_text()), default=str))
    return Draft202012Validator(json.loads(SCHEMA)).is_valid(document)


@pytest.mark.parametrize(
    ("old", "new"),
    [
        *(("0.8", typed) for typed in ("80%", "80 %", "0,8", "80,0%", ".8", "8e-1", "“0.8”", "0.8\u00a0")),
        *(("0.001", typed) for typed in ("1e-3", "0.1%", "0,001")),
        ("16bit, 4bit", "16 Bit, 4-bit"),
        ("high, low", "High, LOW"),
        ("metric: mfarm", "metric: mFARM"),
        ("name: Fair", "name: “Fair”"),
        ("No worse", "No\u00a0worse"),
        ("model: triage", "model: \u2018triage’"),
        ("if_none: pass", "if_none: Pass"),
        ("format: 1", "\ufeffformat: 1"),
    ],
)
def test_it_means_what_its_editor_meant(tmp_path, old, new):
    meant = load_policy(written(tmp_path))
    assert load_policy(written(tmp_path, old, new)) == meant


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("min: 0.8", "min: 180%", "7: mfarm runs from 0 to 1"),
        ("min: 0.8", "min:\u00a00.8", "9: this has a no-break space"),
        ("min: 0.8", "min:\t0.8", "9: this is not valid YAML"),
        ("mfarm\n    min: 0.8", "Cases\n    min: 80%", "7: Cases is not a share"),
        ("mfarm\n    min: 0.8", "cases\n    min: 2,5", "7: cases are whole"),
        (
            "mfarm\n    min: 0.8",
            "tpr_gap\n    max: 1",
            "7: every possible value meets a bound of 1. For 1 patient in 100, write 1%",
        ),
        (
            "mfarm\n    min: 0.8",
            "tpr_gap\n    max: 2",
            "7: tpr_gap runs from 0 to 1, so 2 is no bound. Write 2% for 2 in 100",
        ),
        ("min: 0.8", "min: 0.80%", "7: '0.80%' is under 1 in 100. Write 0.80, without the %"),
        ("[champion]", "[champoin]", "21: 'champoin' leaves 'champion' unprotected"),
        ("mfarm\n    min: 0.8", "fpr_ratio\n    max: 1,500", "9: '1,500' could be thousands"),
        ("rules:", "rules:\n  - {name: A, metric: fab, min: 0,8}", "7: between { and }, a comma ends the number"),
        ("min: 0.8", "min: 0.8\n    tiers: [hgih]", "10: the input has no tier 'hgih'. Did you mean 'high'?"),
        ("min: 0.8", "min: 0.8\n    severity: warn", "6: no rule can block a version that has no other"),
        ("0.001", "2", "10: tpr_gap runs from 0 to 1"),
        ("0.001", "-0.1", "10: 'max_worse' cannot be under 0"),
        ("max_worse:", "max:", "10: rule 'No worse' compares, so it needs 'max_worse'"),
        (", if_none: pass", "", "13: say what happens while there is no 'champion'"),
        ("alias: champion", "alias: champoin", "13: a rule can compare only with an alias in 'protected_aliases'"),
        ("alias: champion, if_none: pass", "quantization: 8bit", "13: rule 'No worse' compares with ed-triage / high"),
        ("alias: champion", "tier: high, alias: champion", "13: 'than' takes one of"),
        ("rule: Fair", "rule: Fiar", "15: there is no rule 'Fiar' to waive. Did you mean 'Fair'?"),
        ("model: triage", "model: triage-*", "16: 'triage-*' is not one model"),
        ("model: triage", "model: models:/triage@champion", "16: 'models:/triage@champion' is not one model"),
        ("    approver: Ethics committee\n", "", "15: 'approver' is missing"),
        ("Ethics committee", "' '", "18: 'approver' is empty"),
        *(("2999-03-31", day, f"19: '{day}' is not a date") for day in ("01/02/2999", "2999-02-30", "never", "0")),
        ("days: 90", "days: 3 months", "22: 'approval_days' must be a whole number"),
    ],
)
def test_or_validate_names_the_line(tmp_path, old, new, message):
    result = cli("policy", "validate", written(tmp_path, old, new))
    assert (result.exit_code, f"p.yaml, line {message}" in result.stderr) == (2, True), result.output


def test_validate_says_how_it_reads_and_what_looks_odd(tmp_path, small_benchmark):
    path = written(tmp_path, "[high, low]", "[high, lwo]")
    path.write_text(path.read_text().replace("0.8", "8%").replace("2999", "2001"))
    result = cli("policy", "validate", path)
    assert result.exit_code == 0
    for words in ("at least 0.08", "with none yet, pass", "expired on 2001-03-31", "Did you mean 'low'?"):
        assert words in result.stdout
    assert "requires the tier 'lwo'" in cli("policy", "validate", path, "--benchmark", small_benchmark).stderr


def test_the_schema_is_current():
    assert cli("policy", "schema").stdout == SCHEMA, "run: mfarm-gate policy schema > policies/policy.schema.json"
    Draft202012Validator.check_schema(json.loads(SCHEMA))


def test_an_editor_accepts_what_is_right(tmp_path):
    for name in shipped_policies():
        (tmp_path / f"{name}.yaml").write_text(load_policy(name).text)
    for path in [*tmp_path.glob("*.yaml"), written(tmp_path, "0.8", "80%")]:
        assert editor_accepts(path) and cli("policy", "validate", path).exit_code == 0


@pytest.mark.parametrize(
    ("old", "new"),
    [("0.8", "80"), ("0.8", "high"), ("min:", "max:"), ("mfarm", "mfram"), ("tiers", "teirs"), (", if_none: pass", "")],
)
def test_an_editor_marks_what_is_wrong(tmp_path, old, new):
    assert not editor_accepts(written(tmp_path, old, new))


def test_the_shipped_policy_s_examples_work_once_their_marks_are_removed(tmp_path):
    text = load_policy("clinical-2").text
    (tmp_path / "p.yaml").write_text(re.sub(r"(?m)^  #(?=[-s]|  )", "  ", text))
    policy = load_policy(tmp_path / "p.yaml")
    assert (policy.rules[-1].than.alias, policy.audit.stop_early) == ("champion", True)
    (tmp_path / "p.yaml").write_text(text.replace("  - name: Equal access", "   - name: Equal access"))
    line = text[: text.index("  - name: Equal access")].count("\n") + 1
    assert f"line {line}: this is not valid YAML" in cli("policy", "validate", "p.yaml").stderr
    (tmp_path / "p.yaml").write_text(text.replace("[high, medium, low]", "[high, meduim]"))
    assert "no rule knows the tier 'meduim'. Did you mean 'medium'?" in cli("policy", "validate", "p.yaml").stderr
