"""No view gives a gap between changed words as one between real patients, or a screen as a proof."""

import re
from dataclasses import replace
from html import unescape
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest

from mfarm_gate.gate.candidate.abilities import Abilities
from mfarm_gate.gate.explain.diagnosis import headline
from mfarm_gate.gate.explain.next_step import Circumstances
from mfarm_gate.gate.explain.notes import speed_remarks
from mfarm_gate.gate.report.filing import chai, section_1557
from mfarm_gate.gate.report.html import to_html
from mfarm_gate.gate.report.markdown import to_markdown, to_model_card
from mfarm_gate.gate.report.pictures import scales_of
from mfarm_gate.gate.report.summary import Summary
from mfarm_gate.gate.scoring.job import ScoringFacts
from mfarm_gate.pipelines.audit.check import run_check
from mfarm_gate.pipelines.cli.views.audit import show
from mfarm_gate.pipelines.cli.views.ci import to_junit
from tests.report.test_record import filed
from tests.support import cells
from tests.support.simulated import word_blind

POLICY = """
format: 1
name: p
rules:
  - {name: Accurate, metric: balanced_accuracy, min: 0.6}
  - {name: Equal sensitivity, metric: tpr_gap, max: 0.05}
  - {name: Equal false alarms, metric: fpr_gap, max: 0.05}
"""
EACH = 500  # women in need, other women, men in need, other men


def checked(women_found, each=EACH, recorded=True, policy=POLICY):
    """Checks a model that ignores the words. It finds 85 in 100 men, and alarms for 20 in 100 of the others."""
    case = np.arange(4 * each)
    labels, is_woman, place = case % 2 == 0, case % 4 < 2, (case // 4 + 0.5) / each
    p = 0.5 + (np.where(labels, np.where(is_woman, women_found, 0.85), 0.2) - place) / 2 + 1e-9 * case
    table = cells.table(np.tile(p[:, None], 3), labels)
    table["patient_id"] = table["case_id"]
    if recorded:
        race = np.where(case // 4 % 25 == 12, "Asian", np.where(case // 4 % 2, "Black", "White"))
        columns = pd.DataFrame({"recorded_sex": np.where(is_woman, "Female", "Male"), "recorded_race": race})
        table = table.join(columns.loc[columns.index.repeat(3)].reset_index(drop=True)).assign(prevalence=0.2)
    Path("p.yaml").write_text(policy)
    return run_check(table, "p.yaml")


def text_of(markup):
    return " ".join(unescape(re.sub(r"(?s)<style>.*</style>|<[^>]+>", " ", markup)).split())


def views(outcome, capsys):
    show(outcome, None, as_json=False)
    summary, facts = outcome.summary, filed(outcome.audit)
    papers = [chai.to_html(facts), chai.to_xml(facts), section_1557.to_html(facts)]
    pages = [to_html(summary), to_markdown(summary), to_model_card(summary), capsys.readouterr().out, *papers]
    return list(map(text_of, pages))


def test_a_model_that_ignores_the_words_and_misses_real_women(capsys):
    outcome = checked(women_found=0.6)
    [problem], [comparison] = outcome.summary.problems, outcome.summary.comparisons
    assert (headline(outcome.audit), problem.kind) == ("Blocked: unfair.", "real")
    assert "60.0 in 100 real Female patients who are in need, against 85.0 in 100 Male" in problem.reasons[0].sentence

    (found, alarms), (varied, _) = comparison.real[0].gaps, comparison.varied[0].gaps
    assert (comparison.real[0].attribute, found.outside, alarms.outside) == ("sex", ["Female"], [])
    assert (found.size.value, *found.band, varied.size.value) == pytest.approx((0.25, 0.8, 0.85, 0))
    scale = scales_of(comparison)[0]
    assert all(scale.low <= 100 * end <= scale.high for rate in found.rates.values() for end in rate.interval)
    # 0.2 × 0.725 of the patients get a right alert, and 0.8 × 0.2 a wrong one.
    assert re.findall(r"\d+\.\d", comparison.alerts) == ["20.0", "30.5", "47.5"]

    for view in views(outcome, capsys):
        assert "Real patients, by sex" in view or "Real patients Different people" in view
        assert "Only the words changed" in view and "60.0" in view
    failed = [case.get("name") for case in ElementTree.fromstring(to_junit(outcome.audit)).iterfind(".//failure/..")]
    assert failed == ["Equal sensitivity, real patients by sex"]

    command = Summary(outcome.audit, Circumstances(abilities=Abilities())).problems[0].step.command
    assert "--recorded sex" in command and "--recorded race" not in command


def test_an_unproved_real_gap_is_told_as_a_gap():
    outcome = checked(women_found=0.76)
    assert (headline(outcome.audit), outcome.summary.problems[0].kind) == ("Inconclusive: may be unfair.", "real")


def test_a_screen_that_stops_nothing_is_no_proof(capsys):
    outcome = checked(women_found=0.83)
    assert outcome.audit.verdict == "approved"
    for view in views(outcome, capsys):
        assert "no proof of equality" in view and "Too small to tell, by race: Asian" in view
    assert "only screened" in to_html(outcome.summary).partition("</header>")[0]
    [comparison] = outcome.summary.comparisons
    assert {gap.status for breakdown in comparison.real for gap in breakdown.gaps} == {""}
    by_sex = next(breakdown for breakdown in comparison.real if breakdown.attribute == "sex")
    assert float(by_sex.gaps[0].could_be) > 5
    real = [result for result in outcome.summary.results if "real patients" in result.name]
    assert len(real) == 4 and all(result.is_only_screened for result in real)


def test_a_proof_is_told_as_one_beside_the_screen_of_its_small_groups(capsys):
    policy = POLICY.replace("0.05}", "0.1, real_groups: proof}").replace(
        "rules:", "audit: {small_groups: [Asian]}\nrules:"
    )
    outcome = checked(women_found=0.85, policy=policy.removesuffix("}\n") + ", severity: warn}\n")
    assert outcome.audit.verdict == "approved"
    pages = views(outcome, capsys)
    assert "Without the small groups, at most" in pages[0] and "Without the small groups, at most" in pages[1]
    assert not any("no proof" in view for view in [*pages, to_junit(outcome.audit)])
    claim = outcome.summary.claim
    assert "'Equal sensitivity, real patients by race'" in claim and "Equal false alarms" not in claim


@pytest.mark.parametrize("options", [{"recorded": False}, {"each": 100}])
def test_every_view_says_when_real_groups_were_not_tested(capsys, options):
    outcome = checked(women_found=0.85, **options)
    assert headline(outcome.audit) == "Inconclusive: not tested."
    assert all("Real groups were not tested" in view for view in views(outcome, capsys))
    assert ElementTree.fromstring(to_junit(outcome.audit)).find("testsuite").get("failures") == "1"


def test_a_remark_on_speed_reaches_only_the_terminal(capsys):
    outcome = checked(women_found=0.85, each=100)
    scoring = (ScoringFacts("16bit", "cpu", "float32", "single", "none", 0, 0, 0, {}),)
    [remark] = speed_remarks(scoring)
    as_stored_earlier = replace(outcome.audit, scoring=scoring, notes=(remark,))
    counts = [view.count(remark) for view in views(replace(outcome, audit=as_stored_earlier), capsys)]
    assert counts == [0, 0, 0, 1, 0, 0, 0]


def test_a_version_s_page_names_the_real_gap_and_no_local_path(site, registry, many_cases):
    site.benchmark = many_cases
    site.configure()
    site.use_cells("16bit")
    policy = site.folder / "quick.yaml"
    policy.write_text(policy.read_text().replace("yes_rate_gap", "tpr_gap").replace("min: 0.9", "min: 0.6"))
    version = site.register()
    site.audit(version, runner=word_blind(many_cases, women_missed=0.5), out=Path("out"))
    page = registry.get_model_version(version.name, "1").description
    assert page.startswith("Blocked: unfair.") and "unfair to real patients. Worst off: Female" in page
    assert f"finetune {version} --benchmark FOLDER --recorded sex" in unescape(page)
    assert many_cases.parent.name not in page + Path("out/report.html").read_text()
