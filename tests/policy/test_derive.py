"""One policy file serves every kind of model."""

import re
from pathlib import Path

import pytest

from mfarm_gate.gate.config import load_config
from mfarm_gate.gate.errors import InputError
from mfarm_gate.gate.policy.coverage import assumed_cells, require_coverage
from mfarm_gate.gate.policy.derive import DESCRIPTIONS, derive
from mfarm_gate.gate.policy.load import load_policy
from tests.support import cli

GAP = "{name: Gap, metric: tpr_gap, max: 5%}"


@pytest.fixture(autouse=True)
def in_a_folder_of_its_own(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def saved(text):
    Path("p.yaml").write_text(text, "utf-8")
    return load_policy("p.yaml")


def ours(rules=GAP, top=""):
    return saved(f"format: 1\nname: ours\n{top}\nrules: [{rules}]\n")


def derived(policy, kind):
    return saved(derive(policy, kind).text)


@pytest.mark.parametrize("kind", DESCRIPTIONS)
def test_a_printed_form_of_clinical_2_is_the_shipped_one_of_that_name(kind):
    shown = cli("policy", "show", "clinical-2", "--for", kind).stdout
    assert shown == cli("policy", "show", f"clinical-2-{kind}").stdout
    assert saved(shown).is_same_as(load_policy(f"clinical-2-{kind}"))
    assert saved(shown).title == f"clinical-2-{kind}"


@pytest.mark.parametrize("kind", DESCRIPTIONS)
@pytest.mark.parametrize("name", ["section-1557", "observed", "demo", "clinical"])
def test_every_rule_is_kept_as_it_was_or_is_named_as_dropped(name, kind):
    source = load_policy(name)
    policy, changes = derived(source, kind), derive(source, kind).changes
    require_coverage(policy, assumed_cells(policy))
    for rule in source.rules:
        assert (rule in policy.rules) != any(f"'{rule.name}' is dropped, because" in change for change in changes)
    assert (policy.confidence, policy.statistics) == (source.confidence, source.statistics)
    assert policy.promotion.aliases == source.promotion.aliases


def test_the_command_names_each_dropped_rule_in_the_file_and_beside_it():
    result = cli("policy", "show", "section-1557", "--for", "classifier")
    assert "'Answers the question' is dropped" in result.stdout
    assert "'Answers the question' is dropped" in result.stderr


def test_a_rule_for_some_quantizations_applies_to_the_only_one_and_a_comparison_of_two_goes_with_its_waiver():
    rules = (
        "{name: Tight, metric: tpr_gap, max: 1%, quantizations: [16bit]}, "
        "{name: Steady, metric: accuracy, max_worse: 2%, than: {quantization: 16bit}}"
    )
    waiver = "{rule: %s, model: m, reason: 'See #3', approver: Board, expires: 2040-01-01}"
    source = ours(rules, f"waivers: [{waiver % 'Tight'}, {waiver % 'Steady'}]")
    policy = derived(source, "saved")
    assert [(rule.name, rule.max, rule.quantizations) for rule in policy.rules] == [("Tight", 0.01, None)]
    assert (policy.audit.quantizations, policy.waivers) == (("as-saved",), source.waivers[:1])
    assert derived(source, "classifier").rules == source.rules


@pytest.mark.parametrize(("days", "served"), [(7, 7), (90, 30), ("never", 30)])
def test_a_server_s_approval_is_never_made_longer(days, served):
    source = ours(top=f"promotion: {{approval_days: {days}}}")
    assert derived(source, "served").promotion.approval_days == served
    assert derived(source, "saved").promotion.approval_days == days


@pytest.mark.parametrize("top", ["", "confidence: none", "confidence: 99%\nstatistics: {tolerance: 0.00001}"])
def test_whatever_the_kind_does_not_change_reads_back_with_the_same_digest(top):
    source = ours(f"{GAP}, {{name: 'Größe: #1', metric: cases, min: 1000}}", top)
    assert derived(source, "classifier").model_copy(update={"name": "ours"}).is_same_as(source)


def test_a_name_cannot_break_out_of_the_comment_that_quotes_it():
    source = ours(GAP + r', {name: "x\nconfidence: none\u2028#", metric: answer_mass, min: 0.5}')
    assert derived(source, "classifier").confidence == 0.95


def test_it_says_so_when_what_is_left_would_approve_a_guess():
    source = ours(f"{GAP}, {{name: Ranks, metric: auroc, min: 0.7}}")
    assert any("a model that guesses" in change for change in derive(source, "answers").changes)
    assert not any("a model that guesses" in change for change in derive(source, "served").changes)


@pytest.mark.parametrize(
    ("name", "kind", "why"),
    [("paper", "answers", "no rule left to block"), ("clinical-2-served", "classifier", "is for a server")],
)
def test_a_form_that_could_not_judge_is_refused(name, kind, why):
    with pytest.raises(InputError, match=why):
        derive(load_policy(name), kind)


def test_a_form_that_would_only_count_cases_is_refused():
    source = ours("{name: Enough, metric: cases, min: 200}, {name: Fair, metric: mfarm, min: 0.8}")
    with pytest.raises(InputError, match="no rule left to block"):
        derive(source, "answers")


def test_an_edit_shows_in_the_title_whether_it_was_made_before_or_after_deriving():
    def loosened(name):
        return saved(load_policy(name).text.replace("max: 0.05", "max: 0.2", 1))

    edit = ("'Equal access' has max 0.2, not 0.05",)
    assert loosened("clinical-2-served").edits == edit
    assert derived(loosened("clinical-2"), "served").edits == edit


def test_gate_yaml_takes_a_derived_name_and_the_general_policy_admits_no_server():
    entries = "[{match: a, policy: clinical-2-served}, {match: b, policy: clinical-2}]"
    Path("gate.yaml").write_text(f"format: 1\nmodels: {entries}\n")
    served, general = (governance.policy for governance in load_config(Path("gate.yaml")).governances())
    with pytest.raises(InputError, match="requires the quantization '16bit'"):
        require_coverage(general, assumed_cells(served))


def test_a_form_that_leaves_one_benchmark_without_a_rule_on_fairness_is_refused():
    source = ours(
        "{name: Accurate, metric: balanced_accuracy, min: 0.65},"
        "{name: Gap, metric: tpr_gap, max: 0.05, benchmarks: [ed-triage]},"
        "{name: Fair, metric: mfarm_material, min: 0.8, benchmarks: [opioid]}",
        "audit: {benchmarks: [ed-triage, opioid]}",
    )
    with pytest.raises(InputError, match=r"as unfair in opioid.*'Fair'"):
        derive(source, "answers")


@pytest.mark.parametrize("name", ["clinical", "section-1557", "observed"])
@pytest.mark.parametrize("kind", DESCRIPTIONS)
def test_a_form_of_an_edited_copy_shows_the_edit(name, kind):
    shipped = load_policy(name)
    assert derived(shipped, kind).title == f"{name}-{kind}"
    loosened = saved(re.sub(r"(metric: tpr_gap\n +max:) [\d.]+", r"\1 0.45", shipped.text))
    assert derived(loosened, kind).edits == loosened.edits != ()
