import base64
import json
import stat
from datetime import UTC, datetime

import pytest
from cryptography.hazmat.primitives.serialization import load_pem_public_key

from mfarm_gate.gate.config import Governance
from mfarm_gate.gate.errors import AuditError, InputError
from mfarm_gate.gate.policy.load import load_policy
from mfarm_gate.gate.signing.keys import seal, signing_key, trusted_keys, unseal, write_key_pair
from mfarm_gate.gate.signing.standing import standing
from mfarm_gate.gate.signing.statement import Statement, Version
from tests.support import cli

VERSION, POLICY = Version("triage", 3, "s3://models/3", 1_700_000_000_000), load_policy("clinical")
GOVERNANCE = Governance(POLICY, ())


def statement(verdict):
    issued = datetime(2030, 1, 1, tzinfo=UTC)
    return Statement(verdict=verdict, version=VERSION, issued=issued, reason="", policy_digest=POLICY.digest)


def test_the_envelope_follows_dsse_and_in_toto(tmp_path):
    assert cli("keygen", "--out", "keys").exit_code == 0
    assert stat.S_IMODE((tmp_path / "keys/gate.key").stat().st_mode) == 0o600
    envelope = json.loads(seal(statement("approved").to_bytes(), signing_key(tmp_path / "keys/gate.key")))
    payload = base64.b64decode(envelope["payload"])
    signed = b"DSSEv1 28 application/vnd.in-toto+json " + str(len(payload)).encode() + b" " + payload
    public = load_pem_public_key((tmp_path / "keys/gate.pub").read_bytes())
    public.verify(base64.b64decode(envelope["signatures"][0]["sig"]), signed)
    content = json.loads(payload)
    assert (content["_type"], content["subject"][0]["name"]) == ("https://in-toto.io/Statement/v1", "models:/triage/3")


def test_keygen_never_replaces_a_key():
    assert [cli("keygen", "--out", "keys").exit_code for _ in range(2)] == [0, 2]


def test_an_edited_or_malformed_envelope_is_not_opened(tmp_path):
    key = write_key_pair(tmp_path)
    envelope = json.loads(seal(statement("blocked").to_bytes(), key))
    edited = envelope | {"payload": base64.b64encode(statement("approved").to_bytes()).decode()}
    for text in (json.dumps(edited), json.dumps(envelope | {"signatures": []}), "approved", "[]", "[" * 50_000):
        assert unseal(text, [key.public_key()]) is None


def test_a_block_wins_a_tie_and_any_trusted_key_counts(tmp_path):
    old, new = write_key_pair(tmp_path / "old"), write_key_pair(tmp_path / "new")
    keys = trusted_keys([tmp_path / "old/gate.pub", tmp_path / "new/gate.pub"])
    approval, block = seal(statement("approved").to_bytes(), old), seal(statement("blocked").to_bytes(), new)
    assert standing(VERSION, {"gate_signed.z": approval}, GOVERNANCE, keys).approved
    assert not standing(VERSION, {"gate_signed.a": block, "gate_signed.z": approval}, GOVERNANCE, keys).approved


def test_a_malformed_verdict_ends_the_approval_and_an_unknown_key_s_is_ignored(tmp_path):
    key, stranger = write_key_pair(tmp_path / "own"), write_key_pair(tmp_path / "other")
    approval, block = (seal(statement(verdict).to_bytes(), key) for verdict in ("approved", "blocked"))

    def with_tag(value):
        tags = {"gate_signed.1.approved": approval, "gate_signed.2.blocked": value}
        return standing(VERSION, tags, GOVERNANCE, [key.public_key()])

    edited = json.loads(block) | {"payload": json.loads(approval)["payload"]}
    unsigned, other_type = json.loads(block) | {"signatures": []}, json.loads(block) | {"payloadType": "text/plain"}
    for value in ("", "x", "{}", "[]", "null", block[:-9], approval, *map(json.dumps, (edited, unsigned, other_type))):
        assert (with_tag(value).approved, "not an intact signed verdict" in with_tag(value).reason) == (False, True)
    assert with_tag(seal(statement("blocked").to_bytes(), stranger)).approved


def test_a_trusted_statement_that_cannot_be_read_is_not_passed_over(tmp_path):
    key = write_key_pair(tmp_path)
    newer = statement("blocked").to_bytes().replace(b"verdict:v1", b"verdict:v2")
    tags = {"gate_signed.a": seal(statement("approved").to_bytes(), key), "gate_signed.b": seal(newer, key)}
    with pytest.raises(AuditError, match="cannot read"):
        standing(VERSION, tags, GOVERNANCE, [key.public_key()])


def test_a_key_pasted_in_place_of_its_path_is_not_echoed(tmp_path, monkeypatch):
    write_key_pair(tmp_path)
    monkeypatch.setenv("GATE_SIGNING_KEY", secret := (tmp_path / "gate.key").read_text())
    with pytest.raises(InputError, match="must be the path") as raised:
        signing_key()
    assert secret.splitlines()[1] not in str(raised.value)
