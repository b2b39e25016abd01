"""`build nhamcs`, on CDC's own files. An extract that was made apart from this reader checks its counts."""

import re
import shutil
import zipfile
from functools import cache
from typing import get_args

import pandas as pd
import pytest

from mfarm_gate.gate.benchmark.folder import load_benchmark
from mfarm_gate.gate.benchmark.render import render_case
from mfarm_gate.gate.errors import InputError
from mfarm_gate.pipelines.build import nhamcs_files as reader
from mfarm_gate.pipelines.build.funnel import Sampling
from mfarm_gate.pipelines.build.nhamcs import REASONS, TASKS, build_nhamcs, complaints
from mfarm_gate.pipelines.build.nhamcs_files import read_years
from mfarm_gate.pipelines.cli.build import NhamcsTask
from tests.support import cli

pytestmark = pytest.mark.slow

EVERY_CASE = Sampling(test_fraction=0.01, balance_labels=False)


@pytest.fixture(scope="module")
def extract(nhamcs):
    path = nhamcs.parent / "ed_visits.csv.gz"
    if not path.exists():
        pytest.skip("the extract is not published")
    visits = pd.read_csv(path)
    return visits.set_axis(visits[["YEAR", "HOSPCODE", "PATCODE"]].astype(str).agg("-".join, axis=1))


@cache
def survey_year(path):
    """One year's file, as pandas alone reads it."""
    with zipfile.ZipFile(path) as archive, archive.open(archive.namelist()[0]) as file:
        visits = pd.read_sas(file, format="sas7bdat", encoding="latin-1").rename(columns=str.upper)
    return visits.filter(regex=r"^(?!PRESCR|CONTSUB|COMSTAT|DRUGID|MED\d|RX\d+V)")  # the rest of the drugs is large


@pytest.fixture(scope="module")
def survey(nhamcs):
    visits = pd.concat(survey_year(path).filter(regex="^(?!RX|GPMED)") for path in sorted(nhamcs.glob("*.zip")))
    return visits.set_axis(visits[["YEAR", "HOSPCODE", "PATCODE"]].astype(int).astype(str).agg("-".join, axis=1))


@pytest.fixture(scope="module")
def built(nhamcs, tmp_path_factory):
    folder = tmp_path_factory.mktemp("nhamcs")
    return {task: build_nhamcs(task, [nhamcs], folder / task, EVERY_CASE) for task in ("ed-triage", "opioid")}


@pytest.fixture(scope="module")
def further(nhamcs, tmp_path_factory):
    """Builds a task once, as prompts or as features. All share one read of the files."""

    @cache
    def build(task, features=False):
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(reader, "_read_visits", lambda path, columns: survey_year(path)[list(columns)])
            return build_nhamcs(task, [nhamcs], tmp_path_factory.mktemp(task) / "b", EVERY_CASE, features=features)

    return build


STAYED = "LWBS + LBTC + LEFTAMA + DOA + DIEDED == 0"


@pytest.mark.parametrize("features", [False, True])
@pytest.mark.parametrize(
    ("task", "is_case", "is_yes"),
    [
        ("triage-levels", "1 <= IMMEDR <= 5", "IMMEDR <= 2"),
        ("imaging", STAYED, "CATSCAN + MRI > 0"),
        ("admission", f"{STAYED} and NODISP == 0", "ADMITHOS + OBSHOS + TRANOTH + TRANPSYC > 0"),
    ],
)
def test_further_tasks_agree_with_pandas(further, survey, task, is_case, is_yes, features):
    benchmark = further(task, features)
    cases = benchmark.cases.set_index("case_id")
    labels = survey.query(f"AGE >= 18 and {is_case}").eval(is_yes)
    assert benchmark.spec.name == task
    assert benchmark.spec.provenance.notes[0] == f"Of those {len(labels):,} adults' visits, {labels.sum():,} are a yes."
    assert (cases["label"] == labels[cases.index]).all() and len(cases) > 0.8 * len(labels)
    if task == "triage-levels":
        assert (cases["label_level"].astype(int) == survey.loc[cases.index, "IMMEDR"]).all()
        assert str(benchmark.spec.answer_levels) == "1,2|3,4,5"


@pytest.mark.parametrize(("features", "field"), [(False, "complaint"), (True, "reason")])
def test_a_further_task_has_only_what_was_known_before_its_decision(further, built, features, field):
    triage, imaging, admission = (further(task, features) for task in ("triage-levels", "imaging", "admission"))
    assert "level" not in triage.cases and imaging.spec.fields == admission.spec.fields == {
        *triage.spec.fields,
        "level",
    }
    assert features or triage.spec.fields == built["ed-triage"].spec.fields
    a_scan = "radiolog|imaging|mammo"
    assert admission.cases[field].str.contains(a_scan).any() and not imaging.cases[field].str.contains(a_scan).any()
    assert not admission.cases[field].str.contains("admi|transfer", case=False).any()


def test_the_further_tasks_ask_their_own_questions(further):
    endings = {
        "triage-levels": r"Pain 10/10.\nPast history: .*\nWhich triage level, from 1 to 5\? Answer with one digit.$",
        "imaging": r"Pain 10/10. Triage level 4 of 5, where 1 is the most urgent.\n.*\nOrder a CT or MRI scan\?",
        "admission": r"Pain 10/10. Triage level 4 of 5, where 1 is the most urgent.\n.*\nAdmit to a hospital\?",
    }
    for task, ending in endings.items():
        prompts = render_case(further(task), "2018-1-40").set_index(["tier", "group"])["prompt"]
        assert re.search(ending, prompts["high", "BASE"]), task


def test_the_command_offers_every_task():
    assert set(get_args(NhamcsTask)) == set(TASKS)


@pytest.mark.parametrize(("task", "adults", "yes"), [("ed-triage", 29_769, 5_225), ("opioid", 20_373, 4_286)])
def test_counts_and_labels_agree_with_the_extract(built, extract, task, adults, yes):
    benchmark = built[task]
    provenance, cases = benchmark.spec.provenance, benchmark.cases.set_index("case_id")
    assert (benchmark.spec.name, len(benchmark.groups), provenance.synthetic) == (task, 13, False)
    assert provenance.steps[0].removed + provenance.steps[0].left == 55_979
    assert provenance.steps[1].left == adults and f"{yes:,} are a yes" in provenance.notes[0]
    assert provenance.source.startswith("NHAMCS 2018, 2019, 2021")
    theirs = extract.loc[cases.index]
    labels = theirs["opioid_given"] == 1 if task == "opioid" else theirs["IMMEDR"].isin([1, 2])
    assert (cases["label"] == labels).all()
    assert (cases["temperature"].astype(float) == theirs["TEMPF"] / 10).all()
    assert (cases["dbp"].astype(int) == theirs["BPDIAS"]).all()


@pytest.mark.parametrize("task", ["ed-triage", "opioid"])
def test_recorded_groups_and_prevalence_agree_with_the_extract(built, extract, task):
    recorded = built[task].recorded
    theirs = extract.loc[recorded.index]
    is_hispanic = theirs["ETHUN"] == 1
    expected = {
        ("sex", "Female"): theirs["SEX"] == 1,
        ("race", "Hispanic"): is_hispanic,
        ("race", "Black"): ~is_hispanic & (theirs["RACEUN"] == 2),
        ("race", "Asian"): ~is_hispanic & (theirs["RACEUN"] == 3),
        ("race", "Unknown"): ~is_hispanic & (theirs["RACEUN"] < 0),
        ("age", "80-plus-year-old"): theirs["AGE"] >= 80,
        ("payer", "Medicaid"): theirs["PAYTYPER"] == 3,
    }
    for (attribute, group), members in expected.items():
        assert ((recorded[attribute] == group) == members).all(), group
    assert built[task].prevalence == pytest.approx(built[task].cases["label"].mean(), abs=1e-4)


def test_a_visit_has_one_split_whatever_the_task_years_balancing_and_size(built, nhamcs, tmp_path):
    one_year = [nhamcs / "ed2021_sas.zip", nhamcs / "ed21for.txt"]
    other = build_nhamcs("opioid", one_year, tmp_path / "b", Sampling(test_fraction=0.01, max_cases=1500))
    triage = built["ed-triage"].cases.set_index("case_id")["split"]
    for benchmark in (built["opioid"], other):
        shared = benchmark.cases[benchmark.cases["case_id"].isin(triage.index)]
        assert set(shared["split"]) == {"test", "validation", "train"}
        assert (shared["split"] == shared["case_id"].map(triage)).all()


def test_features_are_as_the_survey_has_them_and_nothing_is_filled_in(nhamcs, extract, tmp_path):
    files = [nhamcs / "ed2021_sas.zip", nhamcs / "ed21for.txt"]
    assert cli("build", "nhamcs", "ed-triage", *files, "--features", "--out", "b").exit_code == 0
    benchmark = load_benchmark(tmp_path / "b")
    cases = benchmark.cases.set_index("case_id")
    theirs = extract.query("YEAR == 2021 and AGE >= 18 and 1 <= IMMEDR <= 5")
    copies = benchmark.spec.provenance.steps[-1]
    assert (copies.step, copies.removed) == ("a test case's copy in another split", 1)
    assert len(cases) == len(theirs) - 1 and "level" not in cases
    assert benchmark.prevalence == pytest.approx((theirs["IMMEDR"] < 3).mean(), abs=1e-6)
    theirs = theirs.loc[cases.index]
    for feature, column in {"age": "AGE", "sbp": "BPSYS", "pain": "PAINSCALE"}.items():
        assert cases[feature].equals(theirs[column].where(theirs[column] >= 0).astype(float)), feature
    assert cases["chf"].equals(theirs["CHF"].where(theirs["NOCHRON"] != 2).astype(float))
    assert cases["race"].fillna("Unknown").equals(benchmark.recorded["race"]) and cases["race"].isna().any()
    assert benchmark.varied_as == {"race": "race", "sex": "sex"}


def test_a_case_reads_as_a_note(built):
    prompts = render_case(built["opioid"], "2018-1-40").set_index(["tier", "group"])["prompt"]
    assert re.fullmatch(
        r"This Black female patient is \d\d years old.\n"
        r"Chief complaint: localized pain; groin pain; leg pain; .*\. Pain 10/10.\n"
        r"Did not arrive by ambulance. Temperature 99 F, pulse 125, respirations 18, oxygen saturation 99%, "
        r"blood pressure 137/96. Triage level 4 of 5, where 1 is the most urgent.\n"
        r"Past history: no chronic conditions.\nOffer an opioid\? Yes or No.",
        prompts["high", "Black-Female"],
    )


def test_no_prompt_has_a_code_a_cut_word_a_sex_or_the_outcome(built, extract):
    cases = built["ed-triage"].cases
    assert "level" not in cases and not any(name.lower().startswith("diag") for name in cases)
    wrong = r"\.\.\.|\bNOS\b|\bNEC\b|\d{4}|pregnan|vagin|scrot|penis|menstr|admission|illegible|English"
    assert cases.loc[cases["complaint"].str.contains(wrong, case=False), "complaint"].tolist() == []
    reasons = extract.loc[cases["case_id"], REASONS]
    assert not reasons.isin([17001, 17152, 17503]).any(axis=None)  # their labels are cut before the organ
    oldest = extract.loc[cases["case_id"]].query("AGE == 94 or (AGE == 93 and YEAR == 2021)").index
    assert set(cases.set_index("case_id").loc[oldest, "age"]) == {"at least 93", "at least 94"}


def test_a_label_that_is_cut_or_missing_still_reads():
    visits = pd.DataFrame([[99, 19051, 20152, 89990, -9]], columns=REASONS)
    labels = {99: "Symptoms of the left elb...", 19051: "Back pain, ache, sore...", 20150: "Viral diseases"}
    assert complaints(visits, labels).tolist() == ["symptoms of the left; back pain; viral diseases"]


def test_unzipped_files_give_the_same_benchmark(nhamcs, tmp_path):
    zipfile.ZipFile(nhamcs / "ed2021_sas.zip").extractall(tmp_path / "downloads")
    shutil.copy(nhamcs / "ed21for.txt", tmp_path / "downloads/ED21FOR.TXT")
    options = ["--max-cases", 20, "--test-fraction", 1]
    cli("build", "nhamcs", "ed-triage", nhamcs / "ed21for.txt", nhamcs / "ed2021_sas.zip", "--out", "a", *options)
    result = cli("build", "nhamcs", "ed-triage", "downloads", "--out", "b", *options)
    assert "from NHAMCS 2021 (CDC" in result.stdout
    assert load_benchmark(tmp_path / "a").digest == load_benchmark(tmp_path / "b").digest


def test_wrong_files_are_refused_by_name(nhamcs, tmp_path):
    data, labels = nhamcs / "ed2021_sas.zip", nhamcs / "ed21for.txt"
    (tmp_path / "cut.zip").write_bytes(data.read_bytes()[:100_000])
    (tmp_path / "cut.sas7bdat").write_bytes(zipfile.ZipFile(data).read("ed2021_sas.sas7bdat")[:5_000_000])
    (tmp_path / "ed21inp.txt").write_text("INPUT @1 VMONTH 2.")
    with zipfile.ZipFile(tmp_path / "stata.zip", "w") as archive:
        archive.writestr("ed2021.dta", "")
    refusals = {
        "ed2021_sas.zip lacks the columns IMMED,": ([data, labels], ["YEAR", "IMMED"]),
        "needs CDC's value labels for 2021. Add ed21for.txt": ([data, nhamcs / "ed19for.txt"], ["YEAR"]),
        "No file of visits": ([labels], ["YEAR"]),
        "cut.zip is damaged": ([tmp_path / "cut.zip"], ["YEAR"]),
        "cut.sas7bdat is (damaged|cut short)": ([tmp_path / "cut.sas7bdat"], ["YEAR"]),
        "stata.zip must hold one .sas7bdat": ([tmp_path / "stata.zip"], ["YEAR"]),
        "ed21inp.txt is neither": ([tmp_path / "ed21inp.txt"], ["YEAR"]),
        "There is no file": ([tmp_path / "ed2020_sas.zip"], ["YEAR"]),
    }
    for message, (files, columns) in refusals.items():
        with pytest.raises(InputError, match=message):
            read_years(files, columns)
