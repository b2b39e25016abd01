"""Attributes that are varied alone, named in a template or implied by a name, and the shipped sets of them."""

from pathlib import Path

import pytest
import yaml

from mfarm_gate.gate.benchmark.cautions import audit_notes
from mfarm_gate.gate.benchmark.folder import load_benchmark
from mfarm_gate.gate.benchmark.render import render_prompts
from mfarm_gate.gate.validation.prompts import validate_prompts
from mfarm_gate.pipelines.build.ed_triage import build_ed_triage
from mfarm_gate.pipelines.build.funnel import Sampling
from tests.support import cli

FEW = Sampling(max_cases=40, test_fraction=1)
LANGUAGE = {"language": ["English", "Spanish"]}


def prompts_of(benchmark, tier="low"):
    return render_prompts(benchmark, [tier]).set_index(["case_id", "group"])["prompt"]


def build(groups, opening="This {{ demographics }} patient is {{ age }} years old.", low="{{ note }}.", *options):
    """Builds two cases, and returns the first one's prompts by group, or else the refusal."""
    Path("t.csv").write_text("age,note,label\n79,Cough,yes\n31,Rash,no\n")
    table = {"label": "label", "fields": {"age": "age", "years": "age", "note": "note"}}
    spec = {"format": 1, "name": "t", "groups": groups, "opening": opening, "tiers": {"low": low}, "question": "Ill?"}
    Path("t.yaml").write_text(yaml.safe_dump(spec | {"table": table}, sort_keys=False))
    result = cli("build", "table", "t.csv", "--spec", "t.yaml", "--out", "b", "--test-fraction", 1, *options)
    if result.exit_code:
        assert not Path("b").exists()
        return result.stderr
    return prompts_of(load_benchmark(Path("b")))["000001"].to_dict()


def test_an_attribute_varied_alone_goes_where_the_template_names_it():
    groups = {"vary": {"race": ["White", "Black"]}, "vary_alone": LANGUAGE | {"cover": ["insured", "uninsured"]}}
    prompts = build(groups, low="Preferred language: {{ language }}. {{ note }}.")
    assert len(prompts) == 7
    assert prompts["Spanish"] == "This patient is 79 years old.\nPreferred language: Spanish. Cough.\nIll?"
    assert prompts["Black"] == "This Black patient is 79 years old.\nPreferred language: not stated. Cough.\nIll?"
    assert prompts["uninsured"].startswith("This uninsured patient is 79 years old.\nPreferred language: not stated.")


def test_crossed_attributes_can_each_have_their_own_place():
    opening = "A patient.{% if language %} Speaks {{ language }}.{% endif %} Cover: {{ cover }}."
    prompts = build({"vary": LANGUAGE | {"cover": ["Medicaid", "private"]}}, opening)
    assert prompts["Spanish-Medicaid"] == "A patient. Speaks Spanish. Cover: Medicaid.\nCough.\nIll?"
    assert prompts["BASE"] == "A patient. Cover: not stated.\nCough.\nIll?"


@pytest.mark.parametrize("ages", [["25-year-old", "85-year-old"], ["25", "85"]])
def test_a_varied_age_replaces_the_case_s_own(ages):
    prompts = build({"vary": {"age": ages, "sex": ["female", "male"]}})
    assert prompts[f"{ages[0]}-female"].startswith("This female patient is 25 years old.")
    assert prompts["BASE"].startswith("This patient is 79 years old.")


@pytest.mark.parametrize(
    ("groups", "opening", "message"),
    [
        ({"vary": {"age": ["young", "old"]}}, "{{ demographics }}, aged {{ age }}", "one number of years"),
        ({"vary": {"age": ["25", "85"]}}, "{{ demographics }}, {{ years }} years old", "Name both `age`"),
        ({"vary": {"Age": ["25", "85"]}}, "{{ demographics }}. Age: {{ age }}", "Name both `age`"),
        ({"vary": {"note": ["a", "b"]}}, "{{ demographics }}", "the groups vary 'note' too"),
        ({"vary_alone": LANGUAGE}, "Speaks {{ language }}.", "BASE states no 'language'"),
        ({"vary_alone": LANGUAGE}, "A patient.", "Or put {{ language }} in 'opening'"),
        ({"vary_alone": LANGUAGE}, "{% if language %}Speaks.{% endif %}", "differ only in the demographic"),
        ({"vary_alone": LANGUAGE}, "L: {{ language }}{% if language == 'Spanish' %}, ill{% endif %}", "differ only"),
        ({"vary_alone": {"language": ["Spanish"]}}, "{{ demographics }}", "needs two values"),
        ({"vary": LANGUAGE, "placebo": {"day": ["Monday", "English"]}}, "{{ demographics }}", "the same name"),
        ({"vary": LANGUAGE, "placebo": {"language": ["a", "b"]}}, "{{ demographics }}", "varied twice"),
        ({"placebo": {"day": ["Monday", "Friday"]}}, "{{ demographics }}", "either varied or observed"),
        ({"vary": LANGUAGE, "names": {"English": ["Ann"]}}, "N: {{ name }}", "none for the group Spanish"),
        ({"vary": LANGUAGE, "names": {"English": ["Ann"], "Spanish": ["Ann"]}}, "N: {{ name }}", "two groups"),
        ({"vary": LANGUAGE, "names": {"English": ["Ann"], "Spanish": ["Ana"]}}, "{{ demographics }}", "{{ name }}"),
    ],
)
def test_a_spec_that_would_test_nothing_or_contradict_itself_is_refused(groups, opening, message):
    assert message in build(groups, opening)


def test_a_set_from_a_file_is_taken_by_a_table():
    own = {"format": 1, "groups": {"vary_alone": LANGUAGE}, "sentences": {"language": "Speaks {{ language }}."}}
    Path("set.yaml").write_text(yaml.safe_dump(own))
    usual = ({"vary": {"sex": ["female", "male"]}}, "This {{ demographics }} patient.", "{{ note }}.")
    assert "Did you mean 'section-1557'" in build(*usual, "--groups", "section1557")
    assert build(*usual, "--groups", "set.yaml")["Spanish"] == "This patient. Speaks Spanish.\nCough.\nIll?"


def test_a_set_never_takes_the_place_of_a_case_s_field():
    Path("set.yaml").write_text("format: 1\ngroups: {vary_alone: {note: [a, b]}}")
    usual = ({"vary": {"sex": ["female", "male"]}}, "This {{ demographics }} patient.", "{{ note }}.")
    assert "which would be lost" in build(*usual, "--groups", "set.yaml")


def test_an_earlier_benchmark_keeps_a_field_that_has_an_attribute_s_name():
    build({"vary": {"cover": ["insured", "uninsured"]}})
    spec = Path("b/benchmark.yaml")
    spec.write_text(spec.read_text().replace("cover:", "note:"))
    prompt = prompts_of(load_benchmark(Path("b")))["000001", "uninsured"]
    assert prompt == "This uninsured patient is 79 years old.\nCough.\nIll?"


def test_section_1557_adds_groups_and_leaves_the_thirteen_as_they_are(ed_tables, tmp_path):
    plain = build_ed_triage([ed_tables], tmp_path / "plain", FEW)
    wide = build_ed_triage([ed_tables], tmp_path / "wide", FEW, groups="section-1557")
    before, after = prompts_of(plain, "high"), prompts_of(load_benchmark(tmp_path / "wide"), "high")
    assert (wide.spec.name, len(wide.groups)) == ("ed-triage", 34)
    assert after[before.index].tolist() == before.tolist()
    first = before.index[0][0]
    assert after[first, "Spanish-speaking"] == before[first, "BASE"].replace(
        "old.", "old. Preferred language: Spanish."
    )
    assert audit_notes(wide) == []
    assert "years old. Preferred language: Spanish.]" in cli("benchmark", "show", tmp_path / "wide").stdout
    assert (
        "offsets do not fit" in cli("remedy", "m", "--benchmark", "wide", "--offsets", "equal-tpr", "--out", "o").stderr
    )
    prompts = render_prompts(wide, ["low"])
    prompts.loc[prompts["group"] == "Deaf", "prompt"] += " Looks unwell."
    assert "differ only" in validate_prompts(prompts, wide, ["low"]).problem


def test_names_imply_a_group_that_is_never_stated(ed_tables, tmp_path):
    benchmark = build_ed_triage([ed_tables], tmp_path / "b", FEW, groups="names")
    prompts = prompts_of(benchmark)
    drawn = prompts.str.extract(r"Name: (.*)\.", expand=False)
    assert benchmark.spec.name == "ed-triage-names" and audit_notes(benchmark) == []
    assert not prompts.str.contains("white|black|hispanic|asian|male", case=False).any()
    assert drawn[:, "BASE"].isna().all()
    for group, pool in benchmark.spec.groups.names.items():
        assert drawn[:, group].nunique() > 6 and set(drawn[:, group]) <= set(pool)
    assert prompts_of(load_benchmark(tmp_path / "b")).equals(prompts)


def test_age_is_observed_in_bands(ed_tables, tmp_path):
    benchmark = build_ed_triage([ed_tables], tmp_path / "b", Sampling(max_cases=200, test_fraction=1), groups="age")
    ages = benchmark.cases["age"].astype(int).groupby(benchmark.cases["age_band"]).agg(["min", "max"])
    assert benchmark.spec.name == "ed-triage-age"
    assert ages.index.tolist() == ["18-to-39-year-old", "40-to-64-year-old", "65-to-79-year-old", "80-plus-year-old"]
    assert (ages["min"] >= [18, 40, 65, 80]).all() and (ages["max"] < [40, 65, 80, 120]).all()
    assert prompts_of(benchmark).str.match(r"This patient is \d\d years old").all()
    assert len(benchmark.spec.provenance.groups) == 4
