"""`init` writes a repository that governs as it was asked to, and loses nothing."""

from pathlib import Path

import pytest

from mfarm_gate.gate.config import load_config
from mfarm_gate.gate.policy.load import load_policy
from mfarm_gate.gate.signing.keys import write_key_pair
from tests.support import cli
from tests.support.actions import SOURCE

OPTIONS = {"--source": SOURCE, "--benchmark": "/data/no: #1", "--public-key": "keys/gate.pub", "--match": "*triage"}


def init(folder="ours", **changes):
    if not Path("keys").exists():
        write_key_pair(Path("keys"))
    return cli("init", folder, *(word for option in (OPTIONS | changes).items() for word in option))


def test_it_governs_and_overwrites_nothing():
    Path("ours").mkdir()
    Path("ours/README.md").write_text("Ours")
    Path("ours/.gitignore").write_text("mine")
    write_key_pair(Path("keys"))
    Path("keys/gate.pub").write_text(Path("keys/gate.pub").read_text() + Path("keys/gate.key").read_text())
    assert init().exit_code == init().exit_code == 0 and Path("ours/README.md").read_text() == "Ours"
    ignored = Path("ours/.gitignore").read_text().splitlines()
    assert ignored.count("mine") == ignored.count("*.key") == 1
    assert "PRIVATE" not in Path("ours/keys/gate.pub").read_text()
    assert Path("ours/policies/policy.schema.json").read_text() == cli("policy", "schema").stdout
    config = load_config(Path("ours/gate.yaml"))
    governance = config.governance("ed-triage")
    assert governance.policy.digest == load_policy("clinical-2").digest and not config.governs("other")
    assert governance.benchmarks == (Path("/data/no: #1"),) and len(config.trusted_keys()) == 1
    result = init(**{"--match": "*"})
    assert result.exit_code == 2 and "already has gate.yaml" in result.stderr
    assert load_config(Path("ours/gate.yaml")) == config


@pytest.mark.parametrize(
    ("folder", "changes", "message"),
    [
        ("ours", {"--source": "hospital/mfarm-gate@main"}, "all 40 characters"),
        ("ours", {"--public-key": "keys/gate.key"}, "not a readable public key"),
        ("ours", {"--benchmark": "ed-triage"}, "full path"),
        ("ours", {"--policy": "clinicl"}, "clinical"),
        ("ours", {"--match": " "}, "govern no model"),
        (".", {}, "must never be committed"),
    ],
)
def test_a_wrong_call_writes_nothing(folder, changes, message):
    result = init(folder, **changes)
    assert result.exit_code == 2 and message in result.stderr and not Path(folder, "gate.yaml").exists()
