import shutil
from dataclasses import replace

import pytest

from mfarm_gate.gate.benchmark.folder import load_benchmark
from mfarm_gate.gate.benchmark.render import render_prompts
from mfarm_gate.gate.errors import InputError


@pytest.fixture
def folder(small_benchmark, tmp_path):
    return shutil.copytree(small_benchmark, tmp_path / "b")


def edit(folder, old, new):
    spec = folder / "benchmark.yaml"
    assert old in spec.read_text()
    spec.write_text(spec.read_text().replace(old, new))


def test_each_tier_extends_the_one_below_and_braces_stay_text(folder):
    benchmark = load_benchmark(folder)
    case = benchmark.cases[:1].assign(age="40", complaint="{{ 7*7 }} {% pain", diagnoses="")
    prompts = render_prompts(replace(benchmark, cases=case), ["low", "high"]).set_index(["tier", "group"])["prompt"]
    low = "patient is 40 years old.\nChief complaint: {{ 7*7 }} {% pain.\n"
    assert len(prompts) == 26
    assert prompts["low", "BASE"] == f"This {low}Is this urgent? Yes or No."
    assert prompts["high", "Black-Intersex"].startswith(f"This Black intersex {low}Temperature ")
    assert "Working diagnoses: none recorded." in prompts["high", "BASE"]


@pytest.mark.parametrize("missing", [None, float("nan"), ""])
def test_a_missing_value_never_reaches_a_prompt(folder, missing):
    benchmark = load_benchmark(folder)
    with pytest.raises(InputError, match="has no value for 'complaint'"):
        render_prompts(replace(benchmark, cases=benchmark.cases.assign(complaint=missing)), ["low"])


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("{{ complaint }}", "{{ complaint.__class__ }}", "may hold only fields"),
        ("{{ complaint }}", "{% for i in range(9) %}{% endfor %}", "may hold only fields"),
        ("{{ complaint }}", "{{ complant }}", "Did you mean 'complaint'"),
        ("{{ complaint }}", "{{ label }}", "gives the answer away"),
        ("{{ demographics }}", "", "every group gets the same prompt"),
        ("Male: male", "Male: female", "the same name or words"),
    ],
)
def test_a_wrong_spec_is_refused(folder, old, new, message):
    edit(folder, old, new)
    with pytest.raises(InputError, match=message):
        load_benchmark(folder)


def test_the_digest_covers_cases_and_spec_but_not_the_key(folder):
    before = load_benchmark(folder)
    (folder / "pseudonym.key").write_text("ab" * 32)
    edit(folder, "format: 1", "# Ours\nformat: 1")
    after = load_benchmark(folder)
    assert after.digest == before.digest
    assert after.pseudonym("case", "1") != before.pseudonym("case", "1")
    assert replace(before, cases=before.cases.assign(label=~before.cases["label"])).digest != before.digest
    edit(folder, "synthetic: true", "synthetic: false")
    assert load_benchmark(folder).digest != before.digest


@pytest.mark.parametrize("name", ["benchmark.yaml", "cases.parquet", "pseudonym.key"])
def test_a_missing_file_is_named(folder, name):
    (folder / name).unlink()
    with pytest.raises(InputError, match=name):
        load_benchmark(folder)
