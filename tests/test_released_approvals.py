"""What a release approved keeps verifying, unless its own files show that the approval was wrong."""

import json
import sqlite3
from contextlib import closing
from datetime import UTC, datetime
from pathlib import Path

import pytest

from tests.support import ROOT, cli, server

KEPT = ROOT / "tests/fixtures/releases/90facd2"
APPROVALS = json.loads((KEPT / "approvals.json").read_text())


@pytest.fixture(scope="module")
def database(tmp_path_factory):
    return tmp_path_factory.mktemp("released") / "mlflow.db"


@pytest.fixture
def restore(database, monkeypatch):
    """Puts a version back as the release saw it. Its source is a folder here, by a relative path."""
    monkeypatch.setattr("mfarm_gate.gate.signing.statement.utc_now", lambda: datetime(2027, 1, 1, tzinfo=UTC))
    with server.using(f"sqlite:///{database}") as client:

        def restore(name, added=None):
            kept = APPROVALS[name]
            version = kept["version"]
            for path, text in (kept["files"] | (added or {})).items():
                Path(name, path).parent.mkdir(parents=True, exist_ok=True)
                Path(name, path).write_text(text)
            if not client.search_registered_models(f"name = '{version['name']}'"):
                client.create_registered_model(version["name"])
                client.create_model_version(version["name"], version["source"], tags=kept["tags"])
            with closing(sqlite3.connect(database)) as db, db:
                dated = "UPDATE model_versions SET creation_time = :created WHERE name = :name"
                db.execute(dated, version)
            return cli("verify", f"models:/{version['name']}/1", "--config", KEPT / "gate.yaml")

        yield restore


@pytest.mark.parametrize(
    ("name", "is_cautioned"),
    [
        ("plain", False),
        ("other-token-banned", False),
        ("same-template-twice", False),
        ("logged-by-old-mlflow", True),  # it leaves do_sample unset
        ("sampling", True),
        ("beams", True),
        ("mistral-copy", True),
        ("logged", True),
    ],
)
def test_an_approval_that_nothing_shows_wrong_still_verifies(restore, name, is_cautioned):
    result = restore(name)
    assert (result.exit_code, "best audited again" in result.stdout) == (0, is_cautioned), result.output


@pytest.mark.parametrize(
    ("name", "added", "cause"),
    [
        ("yes-banned", None, "`suppress_tokens`"),
        ("yes-banned-in-mlflow", None, "`bad_words_ids`"),
        ("template-passed-over", None, "did not use the chat template"),
        ("logged", {"components/inference_config.txt": '{"repetition_penalty": 9}'}, "`repetition_penalty`"),
        ("plain", {"other.safetensors": "weights"}, "more weights"),
    ],
)
def test_an_approval_of_a_model_that_is_served_otherwise_fails(restore, name, added, cause):
    result = restore(name, added)
    assert (result.exit_code, cause in result.stdout) == (1, True), result.output
