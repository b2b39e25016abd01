import base64
import hmac
import sqlite3
import time
from contextlib import closing

import pytest

from mfarm_gate.gate.errors import InputError
from mfarm_gate.gate.registry.page import show_running
from mfarm_gate.gate.registry.runs import Recorder
from mfarm_gate.gate.registry.versions import tags_of
from mfarm_gate.gate.signing.statement import Version
from mfarm_gate.gate.workfolder import lease, work_folder
from mfarm_gate.pipelines.watch.outbound import Workflow
from mfarm_gate.pipelines.watch.queue import Queue
from mfarm_gate.pipelines.watch.watcher import WatchRequest, _Watcher
from mfarm_gate.pipelines.watch.worker import WatcherStopping
from tests.support import cli, server
from tests.support.site import scripted
from tests.support.watching import audit_runs, inbox, request, step_once, watcher, work_off

pytestmark = [pytest.mark.usefixtures("registry"), pytest.mark.slow]


def signed_headers(secret, body, age=0):
    timestamp = str(int(time.time() - age))
    signature = base64.b64encode(hmac.digest(secret.encode(), f"id.{timestamp}.".encode() + body, "sha256")).decode()
    return {"X-MLflow-Delivery-Id": "id", "X-MLflow-Timestamp": timestamp, "X-MLflow-Signature": f"v1,{signature}"}


def test_it_starts_from_now_and_only_a_sound_webhook_starts_anything(site):
    old, killed = site.register(), site.register()
    with work_folder() as work:
        show_running(killed, Recorder.start(killed, lease(work)).run_id, "quick")
    with watcher(site, "--interval", 3600, env={"GATE_WEBHOOK_SECRET": "s3cret"}) as process:
        new, url, large = site.register(), f"{process.url}/webhook", b" " * 1_000_001
        assert request(url, b"{}", signed_headers("guess", b"{}"))[0] == 401
        assert request(url, b"{}")[0] == 401
        assert request(url, b"{ }", signed_headers("s3cret", b"{}"))[0] == 401
        assert request(url, b"{}", signed_headers("s3cret", b"{}", age=301))[0] == 401
        assert request(url, large, signed_headers("s3cret", large))[0] == 413
        # A webhook is counted before it is answered, and within the hour nothing else wakes the poll.
        assert (tags_of(new), process.health()["waiting"], process.health()["webhooks"]) == ({}, 0, 0)

        assert request(url, b"{}", signed_headers("s3cret", b"{}"))[0] == 202
        server.wait_for(lambda: tags_of(new).get("gate_verdict") == "approved", 60, "the verdict")
        assert process.health()["webhooks"] == 1
        assert (tags_of(old), tags_of(killed)["gate_verdict"]) == ({}, "error")
        assert "Another watcher" in cli("watch", "--runner", "local").stderr


def test_a_worker_has_nothing_to_take_until_a_poll_finds_a_new_version(site):
    old = site.register()
    with closing(Queue(site.folder / "state")) as queue:
        polling = _Watcher(WatchRequest([], site.folder / "state"), queue)
        worker = polling._worker(lambda _: scripted)
        polling._set_start()
        polling._poll()
        new = site.register()
        assert not worker._step() and tags_of(new) == {}
        polling._poll()
        assert worker._step()
    assert (tags_of(old), tags_of(new)["gate_verdict"]) == ({}, "approved")


def test_a_worker_that_starts_in_the_middle_of_a_poll_takes_the_oldest_version(site, monkeypatch):
    versions, taken = [site.register(), site.register()], []
    with closing(Queue(site.folder / "state")) as queue:
        clearing = "mfarm_gate.pipelines.watch.watcher.clear_copied_verdict"
        monkeypatch.setattr(clearing, lambda _: taken.append(queue.take()[0]))
        _Watcher(WatchRequest([], site.folder / "state"), queue)._poll()
    assert taken == versions


def test_it_goes_back_reports_aliases_posts_to_chat_and_stops_cleanly(site, registry, tmp_path):
    blocked, slow = site.register("always-yes", name=" <!channel>"), site.register("slow")
    registry.set_registered_model_alias(blocked.name, "Champion", "1")
    with inbox() as (chat, posts), watcher(site, "--since", "2020-01-01", env={"GATE_CHAT_WEBHOOK": chat}) as process:
        server.wait_for(lambda: len(posts) == 2 and list(tmp_path.glob("work/*/answers-*")), 60, "two posts")
        assert process.health()["unapproved_aliases"] == 1
        process.terminate()
        assert process.wait(30) == 0
    verdict, warning = sorted(body["text"] for *_, body in posts)
    assert verdict.startswith("BLOCKED") and "&lt;!channel&gt;" in verdict
    assert "The alias 'Champion' points at" in warning
    assert tags_of(slow)["gate_verdict"] == "running" and not list((tmp_path / "work").iterdir())
    with closing(Queue(tmp_path / "gate-state")) as queue:
        assert queue.take() == (slow, 0)


def test_a_copy_loses_the_verdict_that_it_came_with_before_its_turn(site, registry):
    original = site.register()
    site.audit(original)
    copy = Version.of(registry.copy_model_version(str(original), f"{original.name}-prod"))
    with closing(Queue(site.folder / "state")) as queue:
        polling = _Watcher(WatchRequest([], site.folder / "state"), queue)  # with no worker, so no audit
        polling._poll()
    shown = registry.get_model_version(copy.name, "1")
    assert not shown.description and all(name.startswith("gate_signed.") for name in shown.tags)
    assert tags_of(original)["gate_verdict"] == "approved"


def test_duplicates_are_dropped_and_tags_do_not_excuse_a_version(site, registry):
    version, deleted = site.register("always-yes"), site.register()
    registry.set_model_version_tag(version.name, "1", "gate_verdict", "approved")
    registry.delete_model_version(deleted.name, "2")
    work_off(site, version, version, deleted)
    assert (tags_of(version)["gate_verdict"], len(audit_runs(registry, version.name))) == ("blocked", 1)


def test_a_version_that_always_fails_is_not_retried_for_ever(site, registry):
    version = site.register("broken")
    work_off(site, version)
    assert (tags_of(version)["gate_verdict"], len(audit_runs(registry, version.name))) == ("error", 2)


def test_a_missing_engine_costs_no_attempt_and_is_told_once(site, monkeypatch):
    told = []
    monkeypatch.setattr("mfarm_gate.pipelines.watch.worker.announce", lambda text, *_: told.append(text))
    version, calls = site.register(), []

    def method(_):
        calls.append(1)
        if len(calls) < 5:
            raise InputError("The Docker engine does not answer.")
        return scripted

    work_off(site, version, method=method)
    assert [text.split()[0] for text in told] == [str(version), "APPROVED:"]
    assert tags_of(version)["gate_verdict"] == "approved"


def test_a_kill_between_the_signature_and_the_tags_is_finished_not_repeated(site, registry, monkeypatch):
    version = site.register()

    def die(*_):
        raise WatcherStopping

    with monkeypatch.context() as patch, pytest.raises(WatcherStopping):
        patch.setattr("mfarm_gate.pipelines.audit.publish.settle_aliases", die)
        site.audit(version)
    work_off(site, version)
    assert tags_of(version)["gate_verdict"] == "approved"
    assert [run.info.status for run in audit_runs(registry, version.name)] == ["FINISHED"]
    assert registry.get_registered_model(version.name).aliases == {"approved": "1"}


def test_a_dispatch_is_sent_again_until_a_verdict_comes_or_attempts_run_out(site, monkeypatch):
    dropped, audited = site.register(), site.register()
    with inbox() as (api, posts):
        monkeypatch.setenv("GITHUB_API_URL", api)
        monkeypatch.setenv("GITHUB_TOKEN", "t0ken")
        work_off(site, dropped, method=Workflow("org/gate"))
        assert [body for *_, body in posts] == [{"ref": "main", "inputs": {"model": str(dropped)}}] * 2
        assert posts[0][0] == "/repos/org/gate/actions/workflows/audit.yml/dispatches"
        assert posts[0][1]["Authorization"] == "Bearer t0ken"
        assert tags_of(dropped)["gate_verdict"] == "error"

        show_running(audited, Recorder.start(audited).run_id, "quick")  # GitHub is at it
        assert step_once(site, audited, Workflow("org/gate")) == {"waiting": 1, "taken": 0, "done": 1}
        assert (len(posts), tags_of(audited)["gate_verdict"]) == (2, "running")
        site.audit(audited)
        work_off(site, dropped, audited, method=Workflow("org/gate"))
    assert (len(posts), tags_of(audited)["gate_verdict"]) == (2, "approved")


@pytest.mark.filterwarnings("ignore::pytest.PytestUnhandledThreadExceptionWarning")
def test_a_watcher_that_cannot_write_its_state_stops_and_says_so(site, monkeypatch):
    def full(_):
        raise sqlite3.OperationalError("database or disk is full")

    monkeypatch.setattr(Queue, "take", full)
    result = cli("watch", "--runner", "local", "--interval", 0.1, "--port", server.free_port())
    assert (result.exit_code, "cannot write its state" in result.stderr) == (3, True)


def test_it_does_not_start_without_a_key(site, monkeypatch):
    monkeypatch.delenv("GATE_SIGNING_KEY")
    result = cli("watch", "--runner", "local")
    assert (result.exit_code, "Set GATE_SIGNING_KEY" in result.stderr) == (2, True)
