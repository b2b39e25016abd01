"""`stop_early` and inconclusive verdicts, from the plan to the registry and the watcher."""

import json
import shutil
import threading
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import pandas as pd
import psutil
import pytest

from mfarm_gate.gate.config import load_config
from mfarm_gate.gate.errors import InputError
from mfarm_gate.gate.policy.load import load_policy
from mfarm_gate.gate.registry.versions import tags_of
from mfarm_gate.gate.runners.local import run_local
from mfarm_gate.pipelines.audit.check import run_check
from mfarm_gate.pipelines.audit.plan import AuditRequest
from mfarm_gate.pipelines.audit.run import run_audit
from mfarm_gate.pipelines.history.replay import replay
from mfarm_gate.pipelines.promotion import verify
from mfarm_gate.pipelines.watch.watcher import _Watcher
from mfarm_gate.pipelines.watch.worker import WatcherStopping
from tests.support import cli, quick_policy
from tests.support.plans import plan_of
from tests.support.rounds import assert_loads_once_for_each_quantization, early_policy
from tests.support.site import Site, scripted
from tests.support.watching import audit_runs, step_once, work_off


@pytest.fixture
def early(tmp_path, many_cases, registry, monkeypatch):
    """A site whose policy stops early."""
    site = Site(tmp_path, many_cases)
    early_policy(tmp_path / "quick.yaml")
    monkeypatch.setenv("GATE_SIGNING_KEY", str(site.key))
    return site


def with_confidence(path):
    path.write_text(quick_policy(path, accuracy=0.6).read_text().replace("confidence: none", "confidence: 0.95"))


def test_rounds_hold_whole_patients_and_do_not_depend_on_the_pseudonyms(many_cases, tmp_path):
    other = shutil.copytree(many_cases, tmp_path / "other")
    (other / "pseudonym.key").write_text("ab" * 32)
    first, second = (plan_of(early_policy("p.yaml"), [folder]) for folder in (many_cases, other))
    prompts = first.prompts
    assert prompts["round"].equals(second.prompts["round"]) and not prompts["case_id"].equals(second.prompts["case_id"])
    assert set(prompts.loc[prompts["group"] == "BASE", "round"]) == {1}  # it stands in for each case's own answer
    prompts = prompts[prompts["group"] != "BASE"]
    assert prompts["patient_id"].nunique() < prompts["case_id"].nunique()
    assert prompts.groupby("patient_id")["round"].nunique().max() == 1
    assert set(prompts.loc[prompts["probe"], "round"]) == {1}
    sizes = tuple(prompts.groupby("round")["case_id"].nunique().cumsum())
    assert first.cases.prompts.round_sizes == {"ed-triage": sizes}


@pytest.mark.slow
def test_a_real_model_is_loaded_once_and_asking_again_gives_the_same(models, many_cases):
    first = assert_loads_once_for_each_quantization(models.fair, many_cases, run_local)
    assert first.runner == "local" and all(cell.partial for cell in first.cells)
    again = run_audit(AuditRequest(str(models.fair), "early.yaml", [many_cases])).audit
    assert (again.cells, again.findings) == (first.cells, first.findings)
    assert sum(facts.reused for facts in again.scoring) == first.validation[-1].rows
    with pytest.raises(InputError, match="stopped early"):
        run_check(Path("out/predictions.parquet"), "early.yaml")


@pytest.mark.parametrize("fault", [WatcherStopping, "broken weights"])
@pytest.mark.slow
def test_a_failure_between_rounds_leaves_no_scorer_behind(models, many_cases, fault):
    model = shutil.copytree(models.fair, "model")
    request = AuditRequest(model, early_policy("early.yaml"), [many_cases])
    threads, children = threading.active_count(), psutil.Process().children()

    def stop(_):
        raise WatcherStopping

    if fault is WatcherStopping:
        with pytest.raises(WatcherStopping):
            run_audit(replace(request, on_progress=stop))
    else:
        Path(model, "model.safetensors").write_bytes(b"x" * 100)
        assert run_audit(request).audit.verdict == "error"
    assert set(psutil.Process().children()) <= set(children) and threading.active_count() <= threads + 1


def test_a_harm_at_the_last_quantization_alone_still_blocks(early):
    def harms_4bit(job, answers, on_progress):
        is_4bit = "4bit" in (job / "job.json").read_text()
        scripted(job, answers, on_progress, "always-yes" if is_4bit else "fair")

    audit = early.audit(early.register(), runner=harms_4bit)
    assert (audit.verdict, audit.signed) == ("blocked", True)
    assert {f.key.quantization for f in audit.findings if f.status == "fail"} == {"4bit"}


@pytest.mark.slow
def test_a_partly_scored_cell_is_marked_and_never_compared(early, registry):
    version = early.register()
    audit = early.audit(version, out=Path("out"))
    scored, planned = audit.validations[-1].rows, 4 * 13 * audit.cells[0].round.sizes[-1]
    assert verify(str(version), load_config())[1].approved and scored < 0.6 * planned
    page = Path("out/report.html").read_text()
    assert f"of {audit.cells[0].round.sizes[-1]:,} cases" in page and "1.000*" in page and "* This score is" in page
    assert "gate_mfarm" not in tags_of(version)
    assert all(name.startswith("partial/") for name in registry.get_run(audit.run_id).data.metrics)
    assert "It stopped early" in cli("history", version.name, "--markdown").stdout
    assert "on all the cases" in cli("history", version.name, "--chart", "c.svg").stderr

    def replayed(text):
        Path("draft.yaml").write_text(text)
        [result] = replay(load_policy("draft.yaml"), load_config(), [version.name]).audits
        return result.after.verdict if result.after else result.problem

    text = Path("quick.yaml").read_text()
    assert replayed(text) == replayed(text + "statistics: {alpha: 0.01}") == "approved"
    assert "judges all the cases" in replayed(text.replace(", stop_early: true", ""))
    assert "needs more of the cases" in replayed(text.replace("0.15", "0.01"))

    registry.set_registered_model_alias(version.name, "champion", "1")
    rule = "  - {name: No worse, metric: mfarm, max_worse: 0.1, than: {alias: champion, if_none: pass}}"
    early_policy("quick.yaml", more=rule)
    with pytest.raises(InputError, match="stopped early"):
        early.audit(early.register())
    assert not any(cell.partial for cell in early.audit(version).cells)
    assert early.audit(early.register()).verdict == "approved"


def test_too_small_a_benchmark_is_said_before_any_scoring(site, registry, many_cases):
    with_confidence(site.folder / "quick.yaml")
    heard = []
    audit = site.audit(site.register(), on_notice=heard.append, runner=lambda *a: heard.append(1) or scripted(*a))
    assert "could not approve even a flawless model" in heard[0] and heard[1:] == [1]
    assert "'Equal access' needs at least" in heard[0] and heard[0] in audit.notes[:2]
    assert heard[0] in cli(
        "policy", "validate", "quick.yaml", "--benchmark", site.benchmark, "--markdown"
    ).stdout.replace("\\", "")
    assert "could approve a flawless" in cli("policy", "validate", "quick.yaml", "--benchmark", many_cases).stdout


@pytest.mark.slow
def test_an_inconclusive_verdict_is_unsigned_final_and_ends_no_approval(site, registry, large_benchmark, caplog):
    serving, new = site.register(), site.register()
    with_confidence(site.folder / "quick.yaml")
    work_off(site, new)
    tags = tags_of(new)
    assert tags["gate_verdict"] == "inconclusive" and not any(name.startswith("gate_signed.") for name in tags)
    assert not registry.get_registered_model(new.name).aliases and f"INCONCLUSIVE: {new}" in caplog.text
    assert "was inconclusive" in verify(str(new), load_config())[1].reason
    shutil.rmtree(site.folder / "state")
    assert step_once(site, new)["done"] == 1 and len(audit_runs(registry, new.name)) == 1

    few, site.benchmark = site.benchmark, large_benchmark
    site.configure()
    assert site.audit(serving).verdict == "approved"
    site.benchmark = few
    site.configure()
    audit = site.audit(serving)
    assert (audit.exit_code, audit.signed) == (4, False) and "It still holds 'approved'" in audit.notes[0]
    assert verify(str(serving), load_config())[1].approved
    watcher = _Watcher.__new__(_Watcher)
    watcher._governed, watcher._unapproved, watcher._in_doubt = {serving.name}, set(), set()
    watcher.queue, watcher.schedule = None, SimpleNamespace()
    for _ in range(2):
        watcher._report_aliases(load_config())
    assert caplog.text.count(f"points at {serving}, whose last audit was inconclusive") == 1
    verdicts = [row["verdict"] for row in json.loads(cli("history", new.name, "--json").stdout)]
    assert verdicts == ["inconclusive", "approved", "inconclusive"]
    assert "0 would change, 3 would not" in cli("policy", "replay", "quick.yaml", "--model", new.name).stdout
    plain = quick_policy(site.folder / "plain.yaml", accuracy=0.6)
    assert "inconclusive" in cli("policy", "replay", plain, "--model", new.name).stdout


def test_copies_of_a_case_count_as_one_patient_where_none_is_named(small_benchmark, tmp_path):
    folder = shutil.copytree(small_benchmark, tmp_path / "copies")
    cases = pd.concat([pd.read_parquet(folder / "cases.parquet")] * 25, ignore_index=True)
    ids = cases.index.astype(str)
    cases.assign(case_id=ids, patient_id=ids).to_parquet(folder / "cases.parquet")
    assert plan_of(early_policy("p.yaml"), [folder]).prompts["patient_id"].nunique() == 16
