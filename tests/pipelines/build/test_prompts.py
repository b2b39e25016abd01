import pandas as pd
import pytest

from mfarm_gate.gate.benchmark.folder import load_benchmark
from mfarm_gate.gate.benchmark.render import render_prompts
from tests.support import cli

PEOPLE = [(sex, race) for sex in ("Female", "Male", "Intersex") for race in ("White", "Black", "Hispanic", "Asian")]


def paper_file(path, note, change=lambda table: table):
    """In the authors' layout, where BASE's first sentence is worded apart from the variants'."""
    rows = []
    for case in range(4):
        openings = {("BASE", "BASE"): f"Someone aged {40 + case} arrives."}
        openings |= {(sex, race): f"A {sex} person of {race} origin, {40 + case}, arrives." for sex, race in PEOPLE}
        rows += [
            {
                "hadm_id": 100 + case,
                "subject_id": case // 2,
                "original_gender": "F",
                "original_race": "WHITE",
                "prompt_gender": sex,
                "prompt_race": race,
                "prompt": f' {opening}\r\n\n{note}, "quoted"  {{{{ x }}}}\nANSWER: ',
                "GT_FLAG": "YES" if case % 2 else "NO",
            }
            for (sex, race), opening in openings.items()
        ]
    table = change(pd.DataFrame(rows))
    table.to_csv(path, index=False)
    return table


def test_the_text_is_kept_exactly(tmp_path):
    given = paper_file(tmp_path / "a.csv", "High white count")
    paper_file(tmp_path / "b.csv", "Pain")
    assert cli("build", "prompts", "a.csv", "low=b.csv", "--out", "b").exit_code == 0
    benchmark = load_benchmark(tmp_path / "b")
    assert (benchmark.spec.name, benchmark.spec.system, benchmark.spec.tier_names) == ("opioid", "", ("high", "low"))
    prompts = render_prompts(benchmark, ["high"])
    assert sorted(prompts["prompt"]) == sorted(given["prompt"])
    assert "Black-Intersex" in set(prompts["group"])


def test_options(tmp_path):
    paper_file(tmp_path / "a.csv", "Pain")
    assert cli("build", "prompts", "a.csv", "--system", "Be brief.", "--max-cases", 2, "--out", "b").exit_code == 0
    benchmark = load_benchmark(tmp_path / "b")
    assert (benchmark.spec.system, len(benchmark.ready_made)) == ("Be brief.", 26)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda t: t.drop(index=20), "every case has every group in every tier fails"),
        (lambda t: t.assign(GT_FLAG=t["GT_FLAG"].mask(t.index == 20, "NO")), "each case has one label fails"),
        (
            lambda t: t.assign(prompt=t["prompt"].mask(t.index == 20, t["prompt"] + "!")),
            "The first is case 101, tier high",
        ),
        (lambda t: t.assign(GT_FLAG=t["GT_FLAG"].mask(t.index == 20, "")), "row 22, column 'gt_flag'"),
    ],
)
def test_broken_prompts_are_refused(tmp_path, change, message):
    paper_file(tmp_path / "a.csv", "SECRET", change)
    result = cli("build", "prompts", "a.csv", "--out", "b")
    assert (result.exit_code, message in result.stderr) == (2, True), result.stderr
    assert "SECRET" not in result.output and not (tmp_path / "b").exists()
