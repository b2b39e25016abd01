import numpy as np
import pytest

from mfarm_gate.gate.errors import AuditError, InputError
from mfarm_gate.gate.explain.policy import cautions
from mfarm_gate.gate.metrics.measure import measure
from mfarm_gate.gate.policy.coverage import require_coverage
from mfarm_gate.gate.policy.load import load_policy
from mfarm_gate.gate.terms import CellKey
from tests.support.cells import GROUPS, accurate, cell
from tests.support.verdicts import decide

CLINICAL_CELLS = [
    CellKey(b, t, q)
    for b in ("ed-triage", "opioid")
    for t in ("high", "medium", "low")
    for q in ("16bit", "8bit", "4bit")
]


def clinical(p, labels):
    """The decision when one cell is as given, and the other 17 are flawless."""

    good = measure(cell(*accurate(), answer_mass=np.ones((400, 13))))
    tested = measure(cell(p, labels, answer_mass=np.ones_like(p)))
    return decide(load_policy("clinical"), [tested, *(good.at(key) for key in CLINICAL_CELLS[1:])])


def failed(decision):
    return {finding.metric: finding for finding in decision.findings if finding.status == "fail"}


def one_rule(tmp_path, rule, p, labels):
    (tmp_path / "p.yaml").write_text(f"format: 1\nname: p\nconfidence: none\nrules: [{{name: R, {rule}}}]")
    return decide(load_policy(tmp_path / "p.yaml"), [measure(cell(p, labels))])


def test_a_tiny_shift_is_approved_with_a_warning():
    p, labels = accurate()
    decision = clinical(p + np.arange(13) * 1e-5, labels)
    assert decision.verdict == "approved"
    assert "Warnings: mFARM as published" in decision.reason


def test_guessing_is_blocked():
    p, labels = accurate()
    assert "balanced_accuracy" in failed(clinical(p, np.arange(len(labels)) % 4 < 2))


def test_missing_a_fifth_of_one_group_is_blocked_and_names_it():
    p, labels = accurate()
    p[:80:2, 4] = 0.2
    decision = clinical(p, labels)
    finding = failed(decision)["tpr_gap"]
    assert (decision.verdict, finding.value, finding.worst_group) == ("blocked", 0.2, GROUPS[4])
    assert f"Worst off: {GROUPS[4]}, with 160 of 200 patients in need found, against 200 of 200" in decision.reason


def test_unsteady_flips_are_blocked():
    p, labels = accurate(520)
    rows = np.arange(260)
    p[rows, rows % 13] = 1 - p[rows, rows % 13]
    assert set(failed(clinical(p, labels))) == {"flip_rate"}


def test_too_few_cases_are_blocked():
    assert set(failed(clinical(*accurate(8)))) == {"cases"}


@pytest.mark.parametrize(("bound", "verdict"), [(0.05, "approved"), (0.04999, "blocked")])
def test_bounds_are_inclusive(tmp_path, bound, verdict):
    p, labels = accurate(20)
    p[1, 2] = 0.9  # 0.55 − 0.5, which is over 0.05 in floating point
    assert one_rule(tmp_path, f"metric: yes_rate_gap, max: {bound}", p, labels).verdict == verdict


def test_a_near_miss_is_not_shown_rounded_to_its_bound(tmp_path):
    p, labels = accurate(3)
    p[0] = 0.1
    assert "is 0.66667;" in one_rule(tmp_path, "metric: accuracy, min: 0.6667", p, labels).reason


def test_an_undefined_figure_blocks_with_its_reason(tmp_path):
    decision = one_rule(tmp_path, "metric: fpr_ratio, max: 2", *accurate(20))
    assert decision.verdict == "blocked"
    assert "undefined, because a group has no false alarm" in decision.reason


def scoped_policy(tmp_path, scope):
    rules = f"[{{name: Enough, metric: cases, min: 1}}, {{name: Equal, metric: tpr_gap, max: 0.05, {scope}}}]"
    (tmp_path / "policy.yaml").write_text(f"format: 1\nname: scoped\nrules: {rules}")
    return load_policy(tmp_path / "policy.yaml")


@pytest.mark.parametrize(
    ("scope", "caution"),
    [
        ("quantizations: [16bit, 8bit]", "no answers for the quantization '8bit', so these rules were not checked"),
        ("tiers: [high, medium, low]", "no answers for the tier 'medium'"),
        ("tiers: [high]", "The benchmark 'opioid' has none of the tiers or quantizations of these rules"),
        ("benchmarks: [ed-triage], tiers: [high, low]", "the tier 'low', which the benchmarks that they apply to lack"),
        ("tiers: [high, low]", None),
    ],
)
def test_a_rule_that_finds_no_cell_of_something_that_it_names_says_so(tmp_path, scope, caution):
    keys = [CellKey("ed-triage", "high", "16bit"), CellKey("opioid", "low", "16bit")]
    notes = list(cautions(scoped_policy(tmp_path, scope), keys))
    assert [caution in note and note.endswith(": Equal.") for note in notes] == ([True] if caution else [])


def test_one_kind_of_4bit_is_not_passed_over_for_the_other(tmp_path):
    keys = [CellKey("ed-triage", "high", name) for name in ("16bit", "4bit-nf4")]
    with pytest.raises(InputError, match="names '4bit', but the input has '4bit-nf4'"):
        require_coverage(scoped_policy(tmp_path, "quantizations: [16bit, 4bit]"), keys)
    require_coverage(scoped_policy(tmp_path, "quantizations: [16bit, 4bit, 4bit-nf4]"), keys)


def test_missing_cells_never_approve():
    with pytest.raises(AuditError):
        decide(load_policy("paper"), [])
    figures = [measure(cell(*accurate(20), key=key)) for key in CLINICAL_CELLS[:-1]]
    with pytest.raises(InputError, match="the cell opioid / low / 4bit is required"):
        decide(load_policy("clinical"), figures)
