"""MLflow fails at each of an audit's writes."""

import os
import time

import pytest

from tests.support.drill import FULL, VERDICTS
from tests.support.watching import audit_runs

SIGNATURE = "model-versions/set-tag gate_signed"
SIGNS_OF_LIFE = {"/health", "runs/set-tag gate_alive"}
SILENCE = 5  # seconds, in place of the gate's own, for the faults that must outlast it


def down(exchange, drill):
    """Every connection is dropped."""


def frozen(exchange, drill):
    drill.proxy.healed.wait()


def gateway_503(exchange, drill):
    exchange.answer(503)


def stored_then_down(exchange, drill):
    if exchange.write:
        exchange.ask()


def always_500(exchange, drill):
    exchange.answer(500)


def once_502(exchange, drill):
    exchange.answer(502)


def reply_lost(exchange, drill):
    exchange.ask()


def slow(exchange, drill):
    time.sleep(SILENCE + 2)
    exchange.forward()


def killed_after(exchange, drill):
    exchange.ask()
    drill.processes[-1].kill()


def cancelled(exchange, drill):
    reply = exchange.ask()
    drill.processes[-1].terminate()
    exchange.answer(*reply)


OUTAGES = (down, frozen, gateway_503, stored_then_down)  # these hit every request from the write on
PASSING = (once_502, reply_lost, slow)  # these hit once, and the audit must come through


def inject(drill, fault, write):
    """Returns a list that gets the time of each hit, and what was asked."""
    hits = []

    def handle(exchange):
        due = exchange.write == write and not (hits and fault in (*PASSING, cancelled))
        if due or (hits and fault in OUTAGES):
            hits.append((time.monotonic(), exchange.write or exchange.path))
            fault(exchange, drill)
        else:
            exchange.forward()

    drill.proxy.fault = handle
    return hits


@pytest.mark.parametrize("fault", [*OUTAGES, always_500, *PASSING, killed_after], ids=lambda fault: fault.__name__)
def test_at_a_write(drill, fault):
    # A block makes the same writes, so a seeded few of them will do.
    writes = [("approved", write) for write in drill.clean("approved").writes]
    blocks = drill.random.sample([("blocked", write) for write in drill.clean("blocked").writes], 4)
    chosen = [*writes, *blocks, ("blocked", SIGNATURE)]
    if fault not in (down, slow, always_500, killed_after):  # the others are variations on these
        chosen = [("approved", SIGNATURE), ("blocked", SIGNATURE), *drill.random.sample(writes, 4)]
    if not FULL:
        chosen = [("approved", SIGNATURE)] if fault is stored_then_down else [drill.random.choice(chosen)]
    for verdict, write in chosen:
        print(verdict, write)
        case, hits = drill.case(verdict), inject(drill, fault, write)
        code = case.finish(case.start(silence=SILENCE if fault in (slow, frozen) else None))
        assert hits and (fault not in PASSING or code == VERDICTS.index(verdict)), case.said
        if fault in OUTAGES:
            seconds = time.monotonic() - hits[0][0]
            drill.tally["most seconds to report"] = max(drill.tally["most seconds to report"], seconds)
            # What bounds that time: the write is tried a few times, or waited for once, and nothing else is asked.
            asked = [what for _, what in hits if what == write or what not in SIGNS_OF_LIFE]
            tries = 1 if fault is frozen else 1 + int(os.environ["MLFLOW_HTTP_REQUEST_MAX_RETRIES"])
            assert set(asked) == {write} and len(asked) <= tries, asked
            assert "does not answer" in case.said, case.said
        assert fault is not always_500 or "status 500" in case.said, case.said
        scored = "Scoring 16bit" in case.said and code not in (0, 1)
        case.holds(code, "MLflow at .* failed to")
        assert not scored or case.out["scoring"][0]["reused"] == 24 * 13


@pytest.mark.parametrize("fault", [once_502, reply_lost], ids=lambda fault: fault.__name__)
def test_the_run_is_started_once(drill, fault):
    """It is the one write that MLflow's client does not try again."""
    case, hits = drill.case("approved"), inject(drill, fault, "runs/create")
    assert case.finish(case.start()) == 0 and hits, case.said
    assert [run.info.status for run in audit_runs(drill.registry, case.version.name)] == ["FINISHED"] * 2


def test_cancelled_at_a_write(drill):
    writes = drill.clean("approved").writes
    just_after_the_signature = writes[writes.index(SIGNATURE) + 1]
    for write in writes if FULL else [just_after_the_signature]:
        print(write)
        case, hits = drill.case("approved"), inject(drill, cancelled, write)
        code = case.finish(case.start())
        assert hits and code == (0 if writes.index(write) >= writes.index(SIGNATURE) else 3), case.said
        # An audit that finds its signature stored goes on to the end.
        assert ("stopped before it finished" in case.said) == (write != SIGNATURE), case.said
        case.holds(code, "stopped before it finished")
