"""`status`, and what the watcher does by the calendar, against a real MLflow server."""

import json
from contextlib import closing
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest

from mfarm_gate.gate.config import load_config
from mfarm_gate.gate.registry.ledger import Ledger
from mfarm_gate.pipelines.watch.queue import Queue
from mfarm_gate.pipelines.watch.watcher import WatchRequest, _Watcher
from tests.support import cli
from tests.support.service import FAIR, FAR_APART, draw_log, in_service, months_ago, saved
from tests.support.site import scripted
from tests.support.watching import audit_runs, inbox

pytestmark = pytest.mark.usefixtures("registry")


def status(*more):
    result = cli("status", "--json", *more)
    assert result.stdout, result.stderr
    return result.exit_code, {row["model"].split("-")[-1]: row for row in json.loads(result.stdout)}


def waits(row):
    return [(wait["who"], wait["what"].split()[0]) for wait in row["waits"]]


def after(monkeypatch, days):
    """Moves the clock of the calendar's readers, and not that of an audit."""
    later = datetime.now(UTC) + timedelta(days=days)
    for module in ("gate.signing.statement", "pipelines.monitor.status", "pipelines.watch.watcher"):
        monkeypatch.setattr(f"mfarm_gate.{module}.utc_now", lambda: later)


def test_each_governed_model_has_a_row_and_only_an_unapproved_alias_fails(site, registry, monkeypatch):
    watched, marked = in_service(site, "-watched"), in_service(site, "-<b>")
    site.audit(site.register("always-yes", name="-watched"))
    site.register(name="-new")
    registry.create_registered_model(f"free-{site.prefix}")
    cli("monitor", watched, saved(draw_log([FAIR])))
    code, rows = status()
    assert (code, list(rows)) == (0, ["<b>", "new", "watched"])
    row = rows["watched"]
    assert (row["champion"], row["standing"], row["days_left"]) == (1, "approved", 364)
    assert row["last_look"] == {"month": f"{months_ago(1):%Y-%m}", "source": "signed log", "result": "no breach"}
    assert (rows["new"]["champion"], rows["<b>"]["last_look"]) == (None, None)
    assert [waits(row) for row in rows.values()] == [
        [("the operator", "monitor")], [("the operator", "audit")], [("the owner", "replace")]
    ]  # fmt: skip

    cli("revoke", marked, "--reason", "Recalled")
    registry.set_model_version_tag(marked.name, "1", "gate_verdict", "approved")
    code, rows = status("--html", "status.html")
    assert (code, rows["<b>"]["standing"], rows["<b>"]["days_left"]) == (1, "revoked", None)
    page, table = Path("status.html").read_text(), cli("status")
    assert f"{site.prefix}-&lt;b&gt;" in page and "Recalled" in page
    assert table.exit_code == 1 and marked.name in table.stdout and "Recalled" in table.stdout

    after(monkeypatch, days=340)
    assert waits(status()[1]["watched"])[:2] == [("the operator", "audit"), ("the operator", "monitor")]
    after(monkeypatch, days=366)
    assert status()[1]["watched"]["standing"] == "expired"


def test_a_champion_that_mlflow_s_search_hides_counts_as_unapproved(site, registry):
    version, model = in_service(site, "-version"), in_service(site, "-model")
    registry._get_registry_client().set_model_version_tag(version.name, "1", "mlflow.prompt.is_prompt", "true")
    registry._get_registry_client().set_registered_model_tag(model.name, "mlflow.prompt.is_prompt", "true")
    prompt = registry.register_prompt(f"{site.prefix}-prompt", "Is it urgent?")
    registry.set_prompt_alias(prompt.name, "champion", 1)
    code, rows = status()
    assert (code, {name: row["standing"] for name, row in rows.items()}) == (
        1,
        {"model": "unapproved", "version": "unapproved"},
    )


@pytest.fixture
def watching(site, monkeypatch):
    """A watcher that starts now, with no thread, and the first word of what it posts."""
    with closing(Queue(site.folder / "state")) as queue, inbox() as (chat, posts):
        monkeypatch.setenv("GATE_CHAT_WEBHOOK", chat)
        yield _Watcher(WatchRequest([], site.folder / "state"), queue), lambda: [body["text"] for *_, body in posts]


def work(watcher):
    watcher._poll()
    worker = watcher._worker(lambda _: scripted)
    while worker._step():
        pass


def test_the_watcher_warns_before_an_approval_expires_and_audits_once_again(site, registry, watching, monkeypatch):
    (watcher, posts), serving, spare = watching, in_service(site), site.register(name="-spare")
    site.audit(spare)
    watcher._set_start()
    after(monkeypatch, days=334)
    work(watcher)
    assert posts() == []

    after(monkeypatch, days=336)
    watcher._poll()
    after(monkeypatch, days=0)  # so that the new approval has a whole year left
    work(watcher)
    work(watcher)
    ledger = Ledger.read(serving, load_config().trusted_keys())
    assert [statement.verdict for statement in ledger.statements] == ["approved"] * 2
    assert f"expires on {ledger.statements[0].expires:%Y-%m-%d}" in posts()[0]
    assert [text.split(":")[0] for text in posts()[1:]] == ["APPROVED"] and len(audit_runs(registry, spare.name)) == 1


def test_a_renewal_that_fails_is_not_asked_for_again(site, registry, watching, monkeypatch):
    (watcher, posts), serving = watching, in_service(site)
    watcher._set_start()
    after(monkeypatch, days=360)
    watcher._poll()
    worker = watcher._worker(lambda _: lambda *arguments: scripted(*arguments, "broken"))
    object.__setattr__(worker, "retry_after", 0)
    for _ in range(2):
        while worker._step():
            watcher._poll()
    assert len(audit_runs(registry, serving.name)) == 1 + 3 and len(posts()) == 2
    assert cli("verify", serving).exit_code == 0


def test_the_watcher_reads_each_log_once_a_day_and_tells_only_news(site, watching):
    (watcher, posts), version = watching, in_service(site)
    site.configure(f"logs: {{{version.name}: 'log-{{version}}.csv'}}")
    watcher._set_start()
    watcher._poll()

    def next_day(log):
        saved(log, "log-1.csv")
        watcher.queue.remember(f"look {version}", 0)
        watcher.schedule.step()

    next_day(draw_log([FAIR]).assign(label="Okafor"))
    assert len(posts()) == 1 and "cannot be monitored" in posts()[0] and "Okafor" not in posts()[0]
    next_day(draw_log([FAIR]))
    saved(draw_log([FAR_APART]), "log-1.csv")
    watcher.schedule.step()
    assert len(posts()) == 1 and cli("verify", version).exit_code == 0
    for seed in (0, 1):
        next_day(draw_log([FAR_APART], seed=seed))
    assert [text.split(":")[0] for text in posts()[1:]] == ["BREACH"] and cli("verify", version).exit_code == 1
