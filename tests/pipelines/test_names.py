"""Any name that MLflow takes works in every command."""

import csv
import html
import io
import json
from pathlib import Path
from xml.etree import ElementTree

import pytest

from mfarm_gate.gate.config import load_config, matches
from mfarm_gate.gate.registry.page import show_running
from mfarm_gate.gate.registry.runs import Recorder
from mfarm_gate.gate.registry.versions import tags_of
from mfarm_gate.gate.workfolder import lease
from tests.support import cli
from tests.support.site import scripted
from tests.support.watching import work_off

NAMES = ["-rf --help", 'it\'s "v2" [new] <b>&`$(x)`', "分诊 тріаж می\u200cرود", "a@b #1? 100%25 \\ _"]


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.slow
def test_from_the_watcher_to_a_revocation(registry, site, monkeypatch, tmp_path, name):
    monkeypatch.setattr("mfarm_gate.gate.runners.choose.choose_runner", lambda *_, **__: scripted)
    monkeypatch.setenv("GITHUB_STEP_SUMMARY", "summary.md")
    site.prefix = name = f"{name}{site.prefix}"
    site.configure()
    waiver = {"rule": "Accurate", "model": f"models:/{name}/2", "reason": "x", "approver": "y", "expires": "2999-01-01"}
    rule = "  - {name: Holds up, metric: yes_rate_gap, max_worse: 0, than: {alias: champion, if_none: pass}}\npromotion"
    policy = Path("quick.yaml").read_text().replace("promotion", rule)
    Path("quick.yaml").write_text(f"{policy}waivers: [{json.dumps(waiver, ensure_ascii=False)}]\n")

    first, second = site.register(), site.register("always-yes")
    (tmp_path / "work").mkdir()
    show_running(first, Recorder.start(first, lease(tmp_path / "audit-dead")).run_id, "quick")
    work_off(site, first)
    assert cli("promote", first, "--alias", "champion").exit_code == 0
    assert f"APPROVED: {first}." in cli("verify", f"models:/{name}@champion").stdout

    result = cli("audit", second, "--out", "out", "--json", "--github", "--junit", "junit.xml")
    record = json.loads(result.stdout)
    assert (result.exit_code, record["subject"], len(record["waivers"])) == (0, str(second), 1)
    assert record["compared_with"]["champion"]["version"] == str(first)
    assert ElementTree.parse("junit.xml").find("testsuite").get("name") == str(second)
    for page in (Path("out/report.html").read_text(), Path("summary.md").read_text()):
        assert name in html.unescape(page) and "<b>&" not in page

    assert cli("revoke", second, "--reason", "Recalled.").exit_code == 0
    assert (cli("verify", second).exit_code, tags_of(second)["gate_verdict"]) == (1, "revoked")
    rows = list(csv.DictReader(io.StringIO(cli("history", "--csv", "--chart", "c.svg", "--", name).stdout)))
    assert [row["verdict"] for row in rows] == ["unfinished", "approved", "approved", "revoked"]
    assert {row["model"].removeprefix("'") for row in rows} == {name}
    assert name in "".join(ElementTree.parse("c.svg").getroot().itertext())
    assert "2 would not" in cli("policy", "replay", "quick.yaml", "--model", name).stdout
    assert cli("policy", "compare", "quick.yaml", first).exit_code == 0


@pytest.mark.parametrize(
    ("name", "pattern", "governed"),
    [
        ("triage [v2]", "triage [v2]", True),
        ("triage [v2] lora", "triage [v2]*", True),
        ("triage-2", "triage-[12]", True),
        ("tria\u0301ge", "tri\u00e1ge", True),
        ("\uff54riage", "triage", True),
        ("triage", "triage [v2]", False),
    ],
)
def test_a_name_cannot_slip_past_its_pattern(name, pattern, governed):
    assert matches(name, pattern) == governed


def test_a_pattern_in_curly_quotes_still_governs():
    Path("gate.yaml").write_text("format: 1\nmodels:\n  - match: “triage-*”\n    policy: clinical\n")
    assert load_config().governs("triage-lora")
