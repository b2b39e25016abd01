"""MLflow fails at a write of a sign-off, of a try, or of a change of key. No model is run, so the answers are scripted.

Once a write is stored and the server is gone, the registry is as a kill at that moment would leave it.
"""

import random
import shutil

import mlflow
import pytest

import mfarm_gate
from mfarm_gate.gate.errors import InputError
from mfarm_gate.gate.registry.ledger import read_tries
from mfarm_gate.gate.registry.versions import aliases_of, entity_of
from mfarm_gate.gate.signing.keys import signing_key
from mfarm_gate.gate.signing.tries import Try
from tests.support import cli
from tests.support.drill import FULL, SEED
from tests.support.tries import ask_for_proof, guess

pytestmark = pytest.mark.usefixtures("registry")
FAULTS = ("down", "stored, then down", "refused", "reply lost")


@pytest.fixture
def broken(proxy, mlflow_server, monkeypatch):
    """Runs a command with a fault at its `number`th write whose name has `word`. Returns its result and the writes."""

    def run(command, fault=None, number=-1, word=""):
        writes, is_down = [], False

        def handle(exchange):
            nonlocal is_down
            is_counted = bool(exchange.write) and word in f"{exchange.write} {exchange.body[:400]}"
            writes.extend([exchange.write] * is_counted)
            if is_down:
                return
            if not (is_counted and len(writes) == number + 1):
                exchange.forward()
            elif fault == "refused":
                exchange.answer(403, b'{"error_code": "PERMISSION_DENIED", "message": "No."}', "application/json")
            else:
                is_down = fault != "reply lost"
                if fault != "down":
                    exchange.ask()

        proxy.fault = handle
        with monkeypatch.context() as patch:
            patch.setenv("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "1")
            patch.setenv("MLFLOW_HTTP_REQUEST_BACKOFF_FACTOR", "0")
            mlflow.set_tracking_uri(proxy.uri)
            try:
                return command(), writes
            finally:
                mlflow.set_tracking_uri(mlflow_server)
                proxy.heal()

    return run


def moments(writes, name):
    """Each fault at each write; or in the quick form, a seeded one."""
    every = [(fault, number) for fault in FAULTS for number in range(len(writes))]
    assert every
    return every if FULL else random.Random(f"{SEED} {name}").sample(every, 1)


def test_at_a_write_of_a_sign_off(site, broken):
    key = site.require_sign_off("clinician")["clinician"]

    def waiting(name):
        version = site.register(name=name)
        site.audit(version)
        return version, lambda: cli("sign-off", version, "--key", key, "--reason", "Read.")

    for fault, number in moments(broken(waiting("")[1])[1], "sign-off"):
        print(fault, number)
        version, sign = waiting(f"-{FAULTS.index(fault)}-{number}")
        result, _ = broken(sign, fault, number)
        assert result.exit_code in (0, 3) and "Unexpected" not in result.output, result.output
        entity = entity_of(version)
        is_signed = any(name.endswith(".signed-off") for name in entity.tags)
        assert mfarm_gate.verify(str(version)).approved == is_signed
        assert is_signed or not (result.exit_code == 0 or entity.aliases or "was signed off by" in entity.description)

        assert sign().exit_code == 0
        entity = entity_of(version)
        assert sum(name.endswith(".signed-off") for name in entity.tags) == 1
        assert "signed off by Dr Clinician" in entity.description and aliases_of(version.name) == {"approved": 1}


def test_at_a_write_of_a_try(site, broken, registry):
    ask_for_proof(site)
    _, writes = broken(lambda: guess(site, site.register(), 1), word="gate_tried")
    for fault, number in moments(writes, "try"):
        print(fault, number)
        name = f"-{FAULTS.index(fault)}-{number}"
        version = site.register(name=name)
        result, _ = broken(lambda version=version: guess(site, version, 1), fault, number, "gate_tried")
        counted = len(Try.among(read_tries(version.name), [signing_key().public_key()]))
        # Nobody learns a verdict or a figure of a try that did not count.
        assert (result.verdict, bool(result.cells)) in [("error", False), *[("inconclusive", True)] * counted]
        assert counted or fault == "down"
        assert registry.get_run(result.run_id).data.metrics == {} or counted

        assert guess(site, version, 1).attempt.number == 1
        assert guess(site, site.register(name=name), 2).attempt.number == 2


def test_at_a_write_of_a_change_of_key(site, broken, monkeypatch):
    """The worst case: the old key is no longer listed, though its statements are not all carried over."""
    listing_old = site.config.read_text()

    def before_rotating(name):
        for folder in ("keys", "new"):
            shutil.rmtree(site.folder / folder, ignore_errors=True)
        cli("keygen", "--out", "keys")
        site.config.write_text(listing_old)
        monkeypatch.setenv("GATE_SIGNING_KEY", str(site.key))
        good, approved, twin = (site.register(name=name, weights=one) for one in ("good", "same", "same"))
        site.audit(good)
        site.audit(approved)
        mfarm_gate.revoke(str(twin), "Recalled.")
        site.change_key(monkeypatch)
        return good, approved

    def rotate():
        return cli("rotate", "keys/gate.pub")

    before_rotating("")
    for fault, number in moments(broken(rotate)[1], "key"):
        print(fault, number)
        good, revoked = before_rotating(f"-{FAULTS.index(fault)}-{number}")
        result, _ = broken(rotate, fault, number)
        assert result.exit_code == (0 if fault == "reply lost" else 3), result.output
        assert not mfarm_gate.verify(str(revoked)).approved
        with pytest.raises(InputError, match="revoked"):
            site.audit(revoked)

        assert rotate().exit_code == 0
        assert [mfarm_gate.verify(str(one)).verdict for one in (good, revoked)] == ["approved", "revoked"]
