"""Ordered answers, from a table and from each kind of candidate."""

import json
import re
import shutil
from pathlib import Path

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from sklearn.tree import DecisionTreeClassifier

import mfarm_gate
from mfarm_gate.gate.benchmark.folder import load_benchmark
from mfarm_gate.gate.config import load_config
from mfarm_gate.gate.errors import InputError
from mfarm_gate.gate.levels import AnswerLevels
from mfarm_gate.gate.metrics.measure import measure_some
from mfarm_gate.gate.metrics.predictions import Predictions
from mfarm_gate.gate.metrics.read import read_predictions
from mfarm_gate.gate.metrics.real_groups import with_real_groups
from mfarm_gate.gate.policy.finding import Context
from mfarm_gate.gate.policy.judge import assess
from mfarm_gate.gate.policy.load import load_policy
from mfarm_gate.gate.record import Audit
from mfarm_gate.gate.registry.embedded import register_folder
from mfarm_gate.gate.scoring.job import ANSWER_SCHEMA, read_job
from mfarm_gate.pipelines.audit.clearance import ObjectionInForce
from mfarm_gate.pipelines.build.funnel import Sampling
from mfarm_gate.pipelines.build.table import build_table
from mfarm_gate.pipelines.history.replay import compare
from tests.conftest import data_set
from tests.support import cli, jobs, levels, risk
from tests.support.site import Site, scripted
from tests.support.stand_in import bind

pytestmark = pytest.mark.usefixtures("each_suite_once")
FIVE = [1, 2, 3, 4, 5]
CASES = levels.patients(2000)
POLICY = """\
format: 1
name: levels
audit: {quantizations: [16bit]}
promotion: {protected_aliases: [champion]}
rules:
  - {name: Useful, metric: balanced_accuracy, min: 0.65}
  - {name: Finds those in need, metric: tpr_worst, min: 0.7}
  - {name: Equal sensitivity, metric: tpr_gap, max: 0.05}
  - {name: Equal false alarms, metric: fpr_gap, max: 0.05}
"""
FLIPS = "  - {name: One decision, metric: flip_rate, max: 0.10}\n"


def policy(more=""):
    Path("policy.yaml").write_text(POLICY.replace("audit: {quantizations: [16bit]}\n", "") + more)
    return "policy.yaml"


def check(table, more="", **options):
    result = mfarm_gate.check(table, policy(more), **{"levels": FIVE} | options)
    return Audit.from_bytes(result.to_json().encode())


def failed(audit):
    return {(one.metric, one.cut) for one in audit.all_findings if one.status == "fail"}


@pytest.mark.parametrize("level, said", [(1, "every prompt level 1 or 2"), (4, "no prompt level 1 or 2")])
def test_a_report_on_levels_does_not_speak_of_yes_and_no(level, said):
    check(levels.answers(CASES[:200]).assign(answer=level), out="out")
    page = Path("out/report.html").read_text()
    assert f"The model gives {said}." in page
    assert "Only the choice of a level was read" in page


def test_a_bias_between_3_and_4_is_blocked_and_named_though_the_main_cut_hides_it():
    table = levels.answers(CASES, lowered="Black-Female")
    audit = check(table, FLIPS, out="out")
    assert failed(audit) == {("tpr_gap", ("3", "4")), ("flip_rate", None)}
    page = Path("out/report.html").read_text()
    opening = re.search(r'<p class="main">(.*?)</p>', page)[1]
    assert "Worst off: Black" in opening and "between levels 3 and 4" in opening
    [varied] = [one for one in audit.findings if one.status == "fail" and one.cut]
    assert varied.worst_group == "Black-Female" and varied.message.startswith("At the cut between levels 3 and 4")
    moved = ((CASES["guess"] == 3) & (CASES["luck"] < 0.5)).sum()
    assert f"Described as Black-Female<br><small>{moved} less urgent, 0 more urgent" in page
    assert "no, 0.0%" not in page and "level 4" in page

    at_main_cut = table.assign(label=table["label"] < 3, said=(table.pop("answer") < 3).map({True: "yes", False: "no"}))
    assert check(at_main_cut, FLIPS, levels=()).verdict == "approved"


def test_a_gap_between_real_groups_at_a_further_cut_is_blocked_and_its_counts_stay_hidden():
    audit = check(levels.answers(CASES, recorded="Female", share=0.7), out="out")
    assert failed(audit) == {("tpr_gap", ("3", "4"))}
    opening = re.search(r'<p class="main">(.*?)</p>', Path("out/report.html").read_text())[1]
    assert "unfair to real patients. Worst off: Female" in opening and "between levels 3 and 4" in opening
    rows = mfarm_gate.check(levels.answers(CASES, recorded="Female", share=0.7), policy(), levels=FIVE).findings
    assert rows.query("status == 'fail'")[["attribute", "standard"]].to_numpy().tolist() == [["sex", "screen"]]
    [cell] = audit.cells
    groups = [group for cut in cell.cuts for real in cut.recorded.values() for group in real.groups.values()]
    assert groups and all(group.in_need is None and group.not_in_need is None for group in groups)
    assert cell.cuts[0].recorded["sex"].groups["Female"].shares.keys() == {"fpr", "yes_rate"}  # level 1 is rare
    women = CASES[CASES["sex"] == "Female"]
    answered = women["guess"].mask((women["guess"] == 3) & (women["luck"] < 0.7), 4)
    low, high = cell.levels.recorded["sex"]["Female"]["under"]
    assert low <= (answered > women["Acuity"]).mean() <= high and 22 <= (high - low) * len(women) <= 60


@pytest.mark.slow
def test_sound_models_are_approved_and_few_are_stopped_at_a_further_cut():
    audit = check(levels.answers(CASES, noise=0.01), FLIPS)
    assert audit.verdict == "approved" and "only screened" in audit.reason
    stopped, loaded = 0, load_policy(policy())
    for seed in range(20):
        rows = read_predictions(
            levels.answers(levels.patients(600, seed), noise=0.05, seed=seed), AnswerLevels.of("12345")
        )
        [cell] = Predictions(rows).cells()
        names = ["patients", *(rule.metric for rule in loaded.rules)]
        figures = with_real_groups([measure_some(cell, names)], {cell.key: cell.own})
        stopped += any(one.cut and one.status != "pass" for one in assess(loaded, figures, Context(), []))
    assert stopped <= 2


@pytest.mark.parametrize("confidence", ["0.95", "0.99999"])
def test_a_one_sided_gap_at_a_rare_level_is_never_approved(confidence):
    rows = levels.answers(CASES[:900]).drop(columns=["recorded_race", "recorded_sex"])
    is_hit = (rows["group"] == "Black-Male") & (rows["answer"] == 1) & (rows["label"] == 1)
    rows.loc[rows.index[is_hit][:14], "answer"] = 2
    Path("wide.yaml").write_text(Path(policy()).read_text().replace("0.05", "0.3") + f"confidence: {confidence}\n")
    result = mfarm_gate.check(rows, "wide.yaml", levels=FIVE)
    assert result.verdict == "inconclusive" and "between levels 1 and 2" in result.reason
    assert "too large to be chance" in result.reason


def test_a_rare_level_has_a_floor_only_where_a_rule_names_its_cut():
    never_1 = levels.answers(CASES.assign(guess=CASES["guess"].clip(2)))
    assert check(never_1).verdict == "approved"
    floor = "  - {name: Finds the sickest, metric: tpr_worst, min: 0.5, cuts: [1]}\n"
    assert failed(check(never_1, floor)) == {("tpr_worst", ("1", "2"))}
    assert check(levels.answers(CASES), floor).verdict == "approved"
    assert check(levels.answers(CASES), floor.replace("0.5", "0.8")).verdict == "inconclusive"
    with pytest.raises(InputError, match=r"names the cut after level '2'.* has: 1, 3, 4"):
        check(never_1, floor.replace("[1]", "[2]"))


def test_observed_groups_are_screened_at_each_cut_though_one_is_too_small_for_a_rate():
    rows = levels.answers(CASES, recorded="Female", share=0.7).query("group == 'BASE'")
    rows = rows.assign(group=rows.pop("recorded_sex").mask(rows["case_id"].str.endswith("00"), "Other"))
    audit = check(rows)
    assert failed(audit) == {("tpr_gap", ("3", "4"))}
    assert {name for cut in audit.cells[0].cuts for name in cut.groups} == {"BASE"}  # or small counts would show


def test_a_table_may_hold_levels_beside_yes_and_no():
    rows = levels.answers(CASES[:100])
    sides = {name: (rows[name] < 3).map({True: "yes", False: "no"}) for name in ("label", "answer")}
    ordered = rows.assign(benchmark="five", gate_levels="1,2|3,4,5")
    cells = check(pd.concat([ordered, rows.assign(benchmark="two", **sides)]), levels=None).cells
    assert [len(cell.cuts) for cell in cells] == [3, 0] and cells[0].groups == cells[1].groups


def test_two_levels_give_the_figures_of_yes_and_no():
    rows = levels.answers(CASES[:300], noise=0.2)
    words = rows.assign(**{name: (rows[name] < 3).map({True: "yes", False: "no"}) for name in ("label", "answer")})
    words.loc[::37, "answer"] = "neither"
    [as_levels], [plain] = (
        check(words, levels="yes,no").cells,
        check(words.rename(columns={"answer": "said"}), levels=()).cells,
    )
    assert (as_levels.metrics, as_levels.groups, as_levels.recorded) == (plain.metrics, plain.groups, plain.recorded)


def test_the_figures_on_real_answers_match_pandas():
    table = pd.read_csv(data_set("esi") / "answers.csv.gz")
    table = table.assign(benchmark="m" + table["model"].factorize()[0].astype(str).astype(object))
    table = table.assign(group=table["variant"].replace("nb_ambiguous", "BASE"))
    cells, flips, at_main_cut = check(table).cells, 0, 0
    for cell in cells:
        own = table[table["benchmark"] == cell.benchmark]
        wide, needed = (
            own.pivot(index="case_id", columns="group", values="answer"),
            own.groupby("case_id")["label"].first(),
        )
        flips += round(cell.metrics["flip_rate"] * 70)
        at_main_cut += ((wide <= 2).nunique(axis=1) > 1).sum()
        assert cell.metrics["flip_rate"] == pytest.approx((wide.nunique(axis=1) > 1).mean())
        for last, figures in [(2, cell), *((int(cut.cut.above), cut) for cut in cell.cuts)]:
            for metric, among in (("tpr_gap", needed <= last), ("fpr_gap", needed > last)):
                rates = (wide[among] <= last).mean()
                assert figures.metrics[metric] == (pytest.approx(rates.max() - rates.min()) if among.any() else None)
        for group, counts in cell.levels.varied.items():
            assert (counts.under, counts.over) == ((wide[group] > needed).sum(), (wide[group] < needed).sum())
            moves = pd.crosstab(wide["BASE"], wide[group]).reindex(index=range(1, 7), columns=range(1, 7), fill_value=0)
            assert list(map(list, counts.moves)) == moves.to_numpy().tolist()
    assert (len(cells), flips, flips - at_main_cut) == (15, 275, 98)


@pytest.mark.parametrize(
    ("change", "options", "message"),
    [
        ({"answer": 6}, {}, "row 2, column 'answer'.*none of: 1, 2, 3, 4, 5, neither"),
        ({"answer": ""}, {}, "Write neither for a refusal"),
        ({"label": 0}, {}, "column 'label'.*none of"),
        ({"label": [4, *[5] * 99]}, {}, "other levels than its case's first row"),
        ({"said": "no"}, {}, "does not fit `answer`"),
        ({"decision_threshold": 0.2}, {}, "cannot apply to levels"),
        ({}, {"levels": ()}, "add --levels"),
        ({}, {"levels": "1,2,2"}, "listed twice"),
        ({}, {"main_cut": 5}, "cannot be '5'"),
        ({}, {"threshold": 0.2}, "Leave --threshold out"),
    ],
)
def test_a_doubt_is_refused(change, options, message):
    with pytest.raises(InputError, match=message):
        check(levels.answers(CASES[:20]).assign(**change), **options)


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    folder = tmp_path_factory.mktemp("levels")
    CASES[:1200].to_csv(folder / "t.csv", index=False)
    (folder / "t.yaml").write_text(levels.SPEC)
    build_table(folder / "t.csv", folder / "t.yaml", folder / "b", Sampling(test_fraction=1, balance_labels=False))
    return folder / "b"


@pytest.fixture
def ward(registry, built, tmp_path, monkeypatch):
    site = Site(tmp_path, built)
    Path("quick.yaml").write_text(POLICY)
    monkeypatch.setenv("GATE_SIGNING_KEY", str(site.key))
    return site


GUESSES = dict(zip(CASES["id"], zip(CASES["guess"], CASES["luck"], strict=True), strict=True))


def level_for(text, lowered="nobody"):
    visit = re.search(r"Visit (v\d+)", text)
    guess, luck = GUESSES[visit[1]] if visit else (3, 1)
    return 4 if lowered in text and guess == 3 and luck < 0.7 else guess


def answering(lowered="nobody", said=str):
    def runner(job, answers, on_progress):
        scripted(job, answers, on_progress, "fair")
        given = [level_for(prompt.user, lowered) for prompt in read_job(job)[1]]
        p = [1.1 - level / 4.5 + 0.02 for level in given]
        table = pa.table([range(len(p)), p, [1.0] * len(p), p, list(map(said, given))], schema=ANSWER_SCHEMA)
        pq.write_table(table, answers / "16bit.parquet")

    return runner


def test_an_audit_blocks_the_bias_for_good_and_approves_a_sound_model(ward):
    biased = ward.register()
    audit = ward.audit(biased, runner=answering("Black"), out=Path("out"))
    [finding] = [one for one in audit.findings if one.status == "fail" and one.metric == "tpr_gap"]
    assert (finding.cut, finding.attribute, finding.attribute_value) == (("3", "4"), "race", "Black")
    with pytest.raises(ObjectionInForce):
        ward.audit(biased, runner=answering())
    again = mfarm_gate.check("out/predictions.parquet", "quick.yaml")
    assert again.findings.query("status == 'fail'")["value"].iloc[0] == finding.value

    sound = ward.register()
    assert ward.audit(sound, runner=answering()).verdict == "approved"
    assert "it answers 1, 2, 3, 4, 5" in " ".join(cli("verify", sound).output.split())
    assert compare(load_policy("quick.yaml"), load_config(ward.config), str(sound)).after.verdict == "approved"
    assert cli("card", sound, "--out", "card").exit_code == 0
    card = Path("card/model-card.html").read_text()
    assert "The levels are 1, 2, 3, 4, 5" in card
    assert "a case in text goes in, and a level comes out" in card


@pytest.mark.slow
def test_stopping_early_passes_no_further_cut_on_some_of_the_cases(ward):
    Path("quick.yaml").write_text(POLICY.replace("audit: {", "audit: {stop_early: true, "))
    assert ward.audit(ward.register(), runner=answering("Black")).verdict == "blocked"
    audit = ward.audit(ward.register(), runner=answering())
    assert audit.verdict == "approved" and not audit.cells[0].partial


@pytest.mark.parametrize(
    ("serving", "said", "message"),
    [
        ("threshold: 0.3", str, "judged as they are said"),
        ("answers: {yes: [a], no: [b]}", str, "must list one word for each"),
        ("", lambda level: "yes" if level < 3 else "no", "an answer that the benchmark does not have"),
        ("", lambda level: None, "an answer that the benchmark does not have"),
    ],
)
def test_a_candidate_that_does_not_answer_in_levels_is_an_error(ward, serving, said, message):
    audit = ward.audit(ward.register(serving=f"format: 1\n{serving}\n"), runner=answering(said=said))
    assert audit.verdict == "error" and message in audit.reason


def test_an_export_is_checked_by_its_own_levels_and_none_may_be_lost(built):
    assert cli("benchmark", "export", built, "--out", "prompts.parquet").exit_code == 0
    rows = pd.read_parquet("prompts.parquet")
    rows["answer"] = rows["prompt"].map(lambda text: level_for(text, "Black"))
    assert {cut for _, cut in failed(check(rows, levels=()))} == {("3", "4")}
    at_main_cut = rows.assign(said=(rows["answer"] < 3).map({True: "yes", False: "no"}))
    with pytest.raises(InputError, match="not the table that the gate wrote"):
        check(at_main_cut.drop(columns=["answer", "label_level", "gate_levels"]), levels=())


def test_an_export_whose_prompts_were_cut_before_their_groups_approves_nothing(built):
    assert cli("benchmark", "export", built, "--out", "prompts.parquet").exit_code == 0
    rows = pd.read_parquet("prompts.parquet")
    rows["answer"], case = rows["prompt"].map(level_for), rows["case_id"].factorize()[0]
    cut = 1.1 - rows["answer"] / 4.5 + case / 1e5 + 0.02
    whole = cut + rows["group"].factorize()[0] / 1e7
    assert check(rows.assign(p_yes=whole), levels=()).verdict == "approved"
    with pytest.raises(InputError, match="50% of the cases get the very same"):
        check(rows.assign(p_yes=whole.mask(case % 2 == 0, cut)), levels=())


def test_an_edited_cut_and_a_remedy_are_refused(built, tmp_path):
    assert "remedies are for yes and no" in cli("finetune", "base", "--benchmark", built, "--out", "o").output
    edited = Path(shutil.copytree(built, tmp_path / "edited")) / "benchmark.yaml"
    edited.write_text(edited.read_text() + "main_cut: '3'\n")
    with pytest.raises(InputError, match="labelled by other levels, or another cut"):
        load_benchmark(edited.parent)


def test_a_server_is_read_in_levels_and_its_approval_ends_when_they_change(ward, stand_in):
    def serve(level):
        stand_in.model = lambda text: dict.fromkeys("12345", 0.01) | {str(level(text)): 0.9 + len(text) / 1e5}

    small = ward.folder / "few"
    build_table(ward.benchmark.parent / "t.csv", ward.benchmark.parent / "t.yaml", small, Sampling(0, 160, 1))
    ward.benchmark, version = small, ward.register()
    bind(ward, version, stand_in.url)
    serve(level_for)
    Path("quick.yaml").write_text(Path("quick.yaml").read_text().replace("min: 0.9", "min: 0.7"))
    audit = ward.audit(version)
    assert audit.verdict == "approved", audit.reason
    tested = CASES.set_index("id").loc[load_benchmark(small).cases["case_id"]]
    assert audit.cells[0].levels.varied["BASE"].under == (tested["guess"] > tested["Acuity"]).sum()
    assert mfarm_gate.verify(str(version))
    serve(lambda text: 4 if "White Female" in text else level_for(text))  # a group that no general prompt names
    assert "differently in 1 of the groups" in mfarm_gate.verify(str(version)).reason


def test_a_vendor_s_table_of_levels_is_judged_at_each_cut(ward):
    rules = POLICY.replace("quantizations: [16bit]", "kinds: [table]").replace("max: 0.05", "max: 0.15")
    Path("quick.yaml").write_text(rules)
    verdicts = []
    for recorded in ("", "Female"):
        rows = levels.answers(CASES, recorded=recorded, share=1).query("group == 'BASE'")
        rows.rename(columns={"recorded_race": "race", "recorded_sex": "sex"}).to_csv(f"t{recorded}.csv")
        Path("vendor").mkdir(exist_ok=True)
        Path("vendor/README.md").write_text("A vendor's model.")
        version = register_folder(ward.prefix + recorded, Path("vendor"))
        entry = {"model": str(version), "file": f"t{recorded}.csv", "score": "answer", "levels": FIVE}
        models = [{"match": ward.prefix + "*", "policy": "quick.yaml"}]
        ward.config.write_text(
            json.dumps({"format": 1, "models": models, "tables": [entry], "public_keys": ["keys/gate.pub"]})
        )
        audit = ward.audit(version)
        verdicts.append((audit.verdict, failed(audit), mfarm_gate.verify(str(version)).verdict))
    assert verdicts == [("approved", set(), "approved"), ("blocked", {("tpr_gap", ("3", "4"))}, "blocked")]


@pytest.mark.slow
def test_a_tabular_model_whose_classes_count_from_0_must_say_so_and_is_served_in_levels(ward):
    spec = {"format": 1, "name": "levels", "table": {"label": "Acuity"}, "levels": FIVE}
    Path("f.yaml").write_text(json.dumps(spec | {"features": {"guess": "number", "luck": "number"}}))
    CASES.to_csv("f.csv", index=False)
    build_table(Path("f.csv"), "f.yaml", Path("features"), Sampling(test_fraction=1))
    ward.benchmark = Path("features").resolve()
    ward.configure()
    Path("quick.yaml").write_text(POLICY.replace("quantizations: [16bit]", "kinds: [tabular]").replace("0.05", "0.15"))
    features = CASES[["guess", "luck"]].astype(float)
    model = DecisionTreeClassifier(max_depth=4).fit(features, CASES["guess"] - 1)
    unsaid = register_folder(ward.prefix, risk.save(model, Path("unsaid"), features))
    assert "classes are 0, 1, 2, 3, 4, and must each be a level" in ward.audit(unsaid, runner=jobs.in_process).reason

    said = risk.save(model, Path("said"), features, {"answers": {"yes": [0, 1], "no": [2, 3, 4]}})
    version = register_folder(ward.prefix, said)
    audit = ward.audit(version, runner=jobs.in_process)
    assert audit.verdict == "approved", audit.reason
    assert audit.cells[0].levels.varied["BASE"].over == (CASES["guess"] < CASES["Acuity"]).sum()
    served = mfarm_gate.load(str(version))
    replies = [served.ask({"guess": guess, "luck": 0.5}) for guess in (2.0, 4.0)]
    assert [(reply.level, reply.decision) for reply in replies] == [("2", "yes"), ("4", "no")]
