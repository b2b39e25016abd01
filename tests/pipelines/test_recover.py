"""What is left `running`, and what happens to a verdict while another is being made. tests/drill has the rest."""

import json
import time
from pathlib import Path

import pytest

from mfarm_gate.gate.config import Config, load_config
from mfarm_gate.gate.registry import liveness
from mfarm_gate.gate.registry import runs as record
from mfarm_gate.gate.registry.client import artifact_store
from mfarm_gate.gate.registry.ledger import Ledger
from mfarm_gate.gate.registry.page import show_running
from mfarm_gate.gate.registry.runs import Recorder
from mfarm_gate.gate.registry.versions import tags_of
from mfarm_gate.gate.signing.keys import signing_key, write_key_pair
from mfarm_gate.gate.workfolder import lease, work_folder
from mfarm_gate.pipelines.audit import cases, publish
from mfarm_gate.pipelines.promotion import approvals as promotion
from mfarm_gate.pipelines.promotion.recover import recover
from mfarm_gate.pipelines.watch.worker import WatcherStopping
from tests.support import cli, quick_policy, server
from tests.support.site import scripted
from tests.support.watching import audit_runs, step_once, work_off

pytestmark = [pytest.mark.usefixtures("registry"), pytest.mark.slow]


def begin(version, held=""):
    show_running(version, run_id := Recorder.start(version, held).run_id, "quick")
    return run_id


def still_running(site):
    config = load_config(site.config)
    return recover(config.governs, config, config.trusted_keys())


def test_an_audit_clears_up_after_dead_ones_and_leaves_live_and_ungoverned_ones(site, registry):
    dead, live, other = site.register(), site.register(), site.register(name="-other")
    site.prefix += "-governed"
    site.configure()
    governed = site.register()
    with work_folder() as work:
        ended = lease(work)
    with work_folder() as work:
        runs = [begin(dead, ended), begin(governed, ended), begin(live, lease(work)), begin(other, ended)]
        site.prefix = dead.name
        site.audit(site.register(), policy="quick.yaml", benchmarks=[site.benchmark])
    assert [tags_of(v)["gate_verdict"] for v in (dead, governed, live, other)] == ["error"] * 2 + ["running"] * 2
    assert [registry.get_run(run).info.status for run in runs] == ["KILLED"] * 2 + ["RUNNING"] * 2
    assert "was killed" in registry.get_model_version(dead.name, "1").description


def test_a_dead_audit_s_prompts_go_though_no_new_audit_is_needed(site, tmp_path):
    (tmp_path / "work/audit-dead/job").mkdir(parents=True)
    for name in ("in-use", "job/prompts.parquet"):
        (tmp_path / "work/audit-dead" / name).touch()
    with work_folder() as live:
        (tmp_path / "work/audit-later/job").mkdir(parents=True)
        (tmp_path / "work/audit-later/in-use").touch()
        still_running(site)
        assert list((tmp_path / "work").iterdir()) == [live]


def test_an_audit_on_another_machine_lives_by_its_heartbeat(site, monkeypatch):
    monkeypatch.setattr(liveness, "BEAT", 0.1)
    version = site.register()
    run_id, now = begin(version, "elsewhere/audit-1"), time.time()
    assert still_running(site) == {version}
    monkeypatch.setattr(liveness.time, "time", lambda: now + liveness.LAPSE + 5)
    with liveness.heartbeat(run_id):
        server.wait_for(lambda: "gate_alive" in liveness.find_run(run_id).tags, 60, "a beat")
    assert still_running(site) == {version}
    monkeypatch.setattr(liveness, "LAPSE", 0)
    assert (still_running(site), tags_of(version)["gate_verdict"]) == (set(), "error")


def test_the_watcher_waits_for_an_audit_that_a_person_started(site, registry):
    version = site.register()

    def runner(*args):
        assert step_once(site, version) == {"waiting": 1, "taken": 0, "done": 0}
        scripted(*args)

    site.audit(version, runner=runner)
    work_off(site, version)
    assert [run.info.status for run in audit_runs(registry, version.name)] == ["FINISHED"]


def test_forged_tags_do_not_bring_a_withdrawn_approval_back(site, registry):
    version = site.register()
    approval = site.audit(version)
    cli("revoke", version, "--reason", "Recalled.")
    registry.delete_registered_model_alias(version.name, "approved")
    show_running(version, approval.run_id, "quick")
    assert (still_running(site), tags_of(version)["gate_verdict"]) == (set(), "error")
    assert not registry.get_registered_model(version.name).aliases


def test_a_block_that_lands_during_an_audit_is_not_overruled(site):
    version = site.register()

    def runner(*args):
        site.audit(version, "always-yes")
        scripted(*args)

    assert "It meets the policy, but was blocked" in site.audit(version, runner=runner).reason
    assert cli("verify", version).exit_code == 1


@pytest.mark.parametrize(
    ("owner", "step", "aliases", "in_out"),
    [
        (cases, "prompts_for", {}, "error"),
        (publish.Publication, "_sign", {}, "error"),
        (Ledger, "append", {}, None),
        (publish, "settle_aliases", {"approved": "1"}, None),
        (Recorder, "finish", {"approved": "1"}, None),
    ],
)
def test_a_revocation_wins_at_any_step_of_an_audit(site, registry, monkeypatch, owner, step, aliases, in_out):
    version, real, out = site.register(), getattr(owner, step), site.folder / "out"

    def revoke_first(*args, **options):
        patch.undo()
        assert cli("revoke", version, "--reason", "Recalled.").exit_code == 0
        return real(*args, **options)

    with monkeypatch.context() as patch:
        patch.setattr(owner, step, revoke_first)
        result = site.audit(version, out=out)
    assert (result.exit_code, result.signed, "Recalled." in cli("verify", version).stdout) == (3, False, True)
    assert tags_of(version)["gate_verdict"] == "error"
    assert registry.get_registered_model(version.name).aliases == aliases
    assert any("'approved' still points" in action for action in result.actions) == bool(aliases)
    if in_out:
        stored = Path(registry.download_artifacts(result.run_id, "audit.json", ".")).read_bytes()
        assert (out / "audit.json").read_bytes() == stored and json.loads(stored)["verdict"] == in_out
    else:  # the run's record says `approved`, and is signed; a copy would mislead
        assert [path.name for path in out.iterdir()] == ["predictions.parquet"]


def test_a_policy_that_is_tightened_during_an_audit(site, registry):
    def runner(*args):
        quick_policy(site.folder / "quick.yaml", accuracy=0.95)
        scripted(*args)

    result = site.audit(version := site.register(), runner=runner)
    assert (result.signed, "policy was changed during the audit" in result.reason) == (False, True)
    assert not registry.get_registered_model(version.name).aliases


def killed_before(monkeypatch, owner, step, audit):
    def die(*_, **__):
        raise WatcherStopping

    with monkeypatch.context() as patch, pytest.raises(WatcherStopping):
        patch.setattr(owner, step, die)
        audit()


@pytest.mark.parametrize("flaw", ["untrusted key", "changed files", "rolled back"])
def test_clearing_up_moves_no_alias_that_an_audit_would_not(site, registry, monkeypatch, flaw):
    version, key = site.register(), write_key_pair(site.folder / "other") if flaw == "untrusted key" else signing_key()
    if flaw == "rolled back":
        site.audit(version)
        registry.delete_registered_model_alias(version.name, "approved")
        registry.set_model_version_tag(version.name, "1", "gate_verdict", "running")
    else:
        terms = {"policy": "quick.yaml", "benchmarks": [site.benchmark], "config": Config(), "key": key}
        killed_before(monkeypatch, publish.Publication, "_settle_and_show", lambda: site.audit(version, **terms))
    if flaw == "changed files":
        (site.folder / "model.safetensors").write_text("other weights")
        artifact_store(version.source).log_artifact(site.folder / "model.safetensors")
    config = load_config(site.config)
    assert not recover(config.governs, config, config.trusted_keys(key))
    assert not registry.get_registered_model(version.name).aliases


def test_clearing_up_says_how_to_move_an_alias_that_it_could_not(site, registry, proxy, monkeypatch, caplog):
    monkeypatch.setenv("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "0")
    version = site.register()
    killed_before(monkeypatch, publish.Publication, "_settle_and_show", lambda: site.audit(version))
    proxy.fault = lambda exchange: exchange.answer(500) if "download-uri" in exchange.path else exchange.forward()
    with server.using(proxy.uri):
        assert (still_running(site), tags_of(version)["gate_verdict"]) == (set(), "approved")
    assert not registry.get_registered_model(version.name).aliases
    assert "Its files cannot be checked" in caplog.text
    assert f"mfarm-gate promote {version} --alias approved" in caplog.text


def test_with_no_keys_the_run_s_own_verdict_is_shown(site, monkeypatch):
    version, terms = site.register(), {"policy": "quick.yaml", "benchmarks": [site.benchmark], "config": Config()}
    killed_before(monkeypatch, record, "show_verdict", lambda: site.audit(version, key=None, **terms))
    assert (recover(version.name.__eq__, Config(), []), tags_of(version)["gate_verdict"]) == (set(), "approved")


def test_a_failed_read_after_the_signature_leaves_the_approval_to_be_finished(site, registry, proxy, monkeypatch):
    monkeypatch.setenv("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "0")
    version, signed = site.register(), []

    def fault(exchange):
        exchange.answer(500) if signed and "model-versions/get" in exchange.path else exchange.forward()
        signed.extend([1] * exchange.write.endswith("gate_signed"))

    proxy.fault = fault
    with server.using(proxy.uri):
        result = site.audit(version)
        assert (result.exit_code, "may not show this verdict" in result.actions[0]) == (0, True)
        proxy.heal()
        assert (still_running(site), tags_of(version)["gate_verdict"]) == (set(), "approved")
    assert registry.get_registered_model(version.name).aliases == {"approved": "1"}


def test_a_revocation_while_verify_fetches_the_files(site, monkeypatch):
    site.audit(version := site.register())
    real = promotion.inspect_approved
    monkeypatch.setattr(
        promotion, "inspect_approved", lambda *args: cli("revoke", version, "--reason", "x") and real(*args)
    )
    assert cli("promote", version, "--alias", "champion").exit_code == 1


def test_an_owner_cannot_keep_an_approval_by_deleting_the_run_of_its_block(site, registry):
    site.audit(version := site.register())

    def runner(*args):
        registry.delete_run(tags_of(version)["gate_run_id"])
        scripted(*args, "always-yes")

    result = site.audit(version, runner=runner)
    assert (result.exit_code, "The block holds" in result.actions[0]) == (1, True)
    assert (cli("verify", version).exit_code, tags_of(version)["gate_verdict"]) == (1, "blocked")
