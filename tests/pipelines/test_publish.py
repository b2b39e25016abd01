"""What each failure in the publishing of a verdict leaves behind, against a registry in memory."""

import json
from types import SimpleNamespace

import pytest

from mfarm_gate.gate.config import load_config
from mfarm_gate.gate.errors import AuditError, Unreachable
from mfarm_gate.gate.files import text_digest
from mfarm_gate.gate.policy.judge import Decision
from mfarm_gate.gate.registry import ledger
from mfarm_gate.gate.registry.ledger import Ledger
from mfarm_gate.gate.signing.keys import write_key_pair
from mfarm_gate.gate.signing.statement import Version
from mfarm_gate.pipelines.audit import publish
from mfarm_gate.pipelines.audit.destination import VersionDestination
from mfarm_gate.pipelines.audit.plan import AuditRequest, make_plan
from tests.support.site import Flattened


class Registry:
    """Stands in for the run and the version. `failures` maps a write to what it raises, the first time."""

    run_id, experiment = "run", "1"

    def __init__(self, version):
        self.version, self.tags, self.writes, self.failures, self.uploaded, self.shown = version, {}, [], {}, None, None

    def write(self, name):
        if name in self.failures:
            raise self.failures.pop(name)
        self.writes.append(name)

    def log_evidence(self, audit, files):
        self.write("evidence")
        self.uploaded = (files / "audit.json").read_text()

    def tag_version(self, version, tags):
        self.write("signature")
        self.tags |= tags

    def settle_aliases(self, *_):
        self.write("alias")
        return []

    def finish(self, audit, summary, headline):
        self.write("page")
        self.shown = audit.verdict


@pytest.fixture
def audit(site, monkeypatch, tmp_path):
    version, config = Version(site.prefix, 1, "s3://models/1", 0), load_config(site.config)
    registry, out = Registry(version), tmp_path / "out"
    monkeypatch.setattr(ledger, "tags_of", lambda _: dict(registry.tags))
    monkeypatch.setattr(ledger, "read_envelopes", lambda _: [])
    monkeypatch.setattr(ledger, "_read_archive", lambda _: {})
    monkeypatch.setattr(publish, "store_copies", lambda *_: None)
    monkeypatch.setattr(publish, "show_on_same_model", lambda *_: [])
    monkeypatch.setattr(ledger, "tag_version", registry.tag_version)
    monkeypatch.setattr(publish, "settle_aliases", registry.settle_aliases)
    request = AuditRequest(str(version), config=config, out=out)
    monkeypatch.setattr("mfarm_gate.gate.candidate.target.find_version", lambda _: version)
    plan = make_plan(request)
    destination = VersionDestination(plan, registry, tmp_path, publish.read_terms(plan, version))
    return SimpleNamespace(
        registry=registry,
        plan=plan,
        publish=lambda verdict: Flattened(destination.publish(plan.first_evidence(), Decision(verdict, "Because."))),
        ledger=lambda: Ledger.read(version, request.keys),
        copied=lambda: (out / "audit.json").read_text() if (out / "audit.json").exists() else None,
    )


def test_the_same_bytes_are_uploaded_signed_and_copied(audit):
    result = audit.publish("approved")
    assert audit.registry.writes == ["evidence", "signature", "alias", "page"]
    assert result.signed
    assert audit.registry.uploaded == audit.copied() == result.to_json()
    assert audit.ledger().newest.audit_digest == text_digest(audit.copied())


@pytest.mark.parametrize(
    ("write", "error", "verdict", "writes", "copied"),
    [
        ("evidence", AuditError, "error", ["evidence", "page"], "error"),
        ("evidence", KeyboardInterrupt, "error", ["evidence", "page"], "error"),
        ("evidence", Unreachable, "error", [], "error"),
        ("signature", AuditError, "error", ["evidence", "page"], None),
        ("signature", Unreachable, "error", ["evidence"], None),
        ("alias", Unreachable, "approved", ["evidence", "signature"], "approved"),
        ("alias", KeyboardInterrupt, "approved", ["evidence", "signature"], "approved"),
        ("page", KeyboardInterrupt, "approved", ["evidence", "signature", "alias"], "approved"),
        ("page", AuditError, "approved", ["evidence", "signature", "alias"], "approved"),
    ],
)
def test_only_a_failure_before_the_signature_is_an_error(audit, write, error, verdict, writes, copied):
    audit.registry.failures[write] = error("It failed.")
    result = audit.publish("approved")
    assert (result.verdict, audit.registry.writes) == (verdict, writes)
    assert result.signed == (audit.ledger().newest is not None) == (verdict == "approved")
    assert audit.registry.shown == (verdict if "page" in writes else None)
    assert (audit.copied() and json.loads(audit.copied())["verdict"]) == copied
    assert audit.copied() is None or audit.registry.uploaded in (None, audit.copied())
    assert verdict == "error" or "may not show this verdict" in result.actions[0]
    assert any("--alias approved" in action for action in result.actions) == (write == "alias")


def test_a_block_is_signed_though_its_evidence_is_refused_and_says_so_if_mlflow_is_down(audit, monkeypatch):
    audit.registry.failures["evidence"] = Unreachable("It is down.")
    lost = audit.publish("blocked")
    assert lost.verdict == "error" and "may not be on record" in lost.notes[0]

    monkeypatch.setattr("mfarm_gate.pipelines.audit.earlier_verdicts.protected_aliases", lambda *_: [])
    audit.registry.failures["evidence"] = AuditError("It failed.")
    assert audit.publish("blocked").signed
    assert audit.registry.writes == ["signature", "alias", "page"]
    assert audit.ledger().newest.verdict == "blocked"


def test_a_block_that_could_not_be_signed_is_not_said_to_hold(audit):
    audit.registry.failures |= {"evidence": AuditError("It failed."), "signature": AuditError("So did this.")}
    result = audit.publish("blocked")
    assert (result.verdict, result.signed, audit.ledger().newest) == ("error", False, None)
    assert not any("block holds" in action for action in result.actions)


def test_the_notes_share_one_reading_and_the_signature_has_its_own(audit, monkeypatch):
    readings = []
    monkeypatch.setattr(ledger, "tags_of", lambda _: readings.append(list(audit.registry.writes)) or {})
    audit.publish("blocked")
    assert readings == [[], ["evidence"]]


def test_an_approval_reads_the_ledger_before_the_signature_and_the_alias_and_after_the_page(audit, monkeypatch):
    last_writes = []
    monkeypatch.setattr(ledger, "tags_of", lambda _: last_writes.append(audit.registry.writes[-1]) or {})
    audit.publish("approved")
    assert last_writes == ["evidence", "signature", "page"]


def test_a_key_that_is_distrusted_during_the_audit_moves_no_alias(audit, site):
    write_key_pair(site.folder / "other")
    (site.folder / "other/gate.pub").replace(site.folder / "keys/gate.pub")
    audit.publish("approved")
    assert audit.registry.writes == ["evidence", "signature", "page"]
