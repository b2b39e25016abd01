"""--fail-fast and --dry-run."""

import json
from pathlib import Path

import pytest

from mfarm_gate.gate.registry.embedded import register_folder
from mfarm_gate.gate.runners import choose
from mfarm_gate.gate.scoring.job import read_settings
from tests.support import cli, jobs
from tests.support.site import scripted


@pytest.fixture
def three_quantizations(site):
    path = site.folder / "quick.yaml"
    path.write_text(path.read_text().replace("[16bit]", "[16bit, 8bit, 4bit]"))
    return path


def failing_at(quantization, asked):
    def runner(job, answers, on_progress):
        asked.extend(own := read_settings(job).quantizations)
        scripted(job, answers, on_progress, "always-yes" if own == (quantization,) else "fair")

    return runner


def test_fail_fast_stops_at_the_first_block_and_signs_it(registry, site, three_quantizations):
    version, asked = site.register(), []
    audit = site.audit(version, runner=failing_at("8bit", asked), fail_fast=True, out=Path("out"))
    assert (audit.verdict, audit.signed, asked) == ("blocked", True, ["16bit", "8bit"])
    assert {finding.key.quantization for finding in audit.findings if finding.status == "fail"} == {"8bit"}
    report = Path("out/report.html").read_text()
    assert "did not score ed-triage / high / 4bit" in report and "left 3 more cells unscored" in report
    assert cli("verify", version).exit_code == 1


@pytest.mark.slow
def test_fail_fast_approves_only_on_every_cell_and_stops_for_no_warning(registry, site, three_quantizations):
    rule = "  - {name: Many, metric: cases, min: 999, severity: warn}\npromotion"
    rule = "  - {name: As good, metric: accuracy, max_worse: 0, than: {quantization: 4bit}}\n" + rule
    three_quantizations.write_text(three_quantizations.read_text().replace("promotion", rule))
    fast, whole = site.audit(site.register(), fail_fast=True), site.audit(site.register())
    assert (fast.verdict, len(fast.cells)) == ("approved", 9)
    assert (fast.findings, fast.reason, fast.cells) == (whole.findings, whole.reason, whole.cells)


@pytest.mark.slow
def test_a_dry_run_counts_what_an_audit_then_reads_and_records_nothing(
    registry, site, three_quantizations, models, monkeypatch
):
    monkeypatch.setattr(choose, "run_local", lambda *arguments, gpu: jobs.in_process(*arguments))
    version = register_folder(site.prefix, models.fair)
    shown, before = cli("audit", version, "--dry-run"), json.loads(cli("audit", version, "--dry-run", "--json").stdout)
    assert shown.exit_code == 0 and all(words in shown.stdout for words in ("9 cells", " GB", "would take about 0:00"))
    assert registry.get_model_version(version.name, "1").tags == {} and not list(Path("work").iterdir())
    assert [(cell["cases"], cell["prompts"]) for cell in before["cells"]] == [(16, 16 * 13)] * 9

    audit = json.loads(cli("audit", version, "--json").stdout)
    assert [e["prompt_tokens"] for e in before["estimates"]] == [facts["prompt_tokens"] for facts in audit["scoring"]]
    shared, whole_cases, _ = (estimate["computed_tokens"] for estimate in before["estimates"])
    assert 0 < shared < whole_cases < audit["scoring"][0]["prompt_tokens"] / 2
    after = json.loads(cli("audit", version, "--dry-run", "--json").stdout)["estimates"]
    assert [(estimate["reused"], estimate["seconds"]) for estimate in after] == [(16 * 39, 0)] * 3
    assert cli("audit", version, "--dry-run", "--github").exit_code == 2
