"""Two audits of one version reach MLflow together, and their writes are shuffled."""

import random
import threading
import time

import pytest

from mfarm_gate.gate.registry.versions import entity_of
from mfarm_gate.pipelines.promotion import verify
from tests.support.watching import audit_runs


def shuffle(drill):
    together, delays = threading.Barrier(2), random.Random(drill.random.random())

    def handle(exchange):
        if exchange.write == "runs/update":
            together.wait(60)
        time.sleep(delays.uniform(0, 0.06) * bool(exchange.write))
        exchange.forward()

    drill.proxy.fault = handle


@pytest.mark.parametrize("policies", ["same", "different"])
def test_two_audits_race(drill, tmp_path, policies):
    for verdict in drill.rounds(6, 1):
        drill.clean(verdict)
        case, other = drill.case(verdict), tmp_path / "other.yaml"
        text = (tmp_path / "quick.yaml").read_text()
        if policies == "different":  # one that gives the opposite verdict
            rule = "cases, min: 1000" if verdict == "approved" else "cases, min: 10"
            text = text.replace("name: quick", "name: other").replace("balanced_accuracy, min: 0.9", rule)
        other.write_text(text)
        shuffle(drill)
        options = ["--policy", other, *["--overrule", "A drill."] * (policies == "same")]  # a trial cannot overrule
        first, second = case.start(), drill.launch(["audit", case.version, *options], tmp_path / "other.log")
        codes = case.finish(first), case.finish(second)
        drill.proxy.heal()
        assert codes[0] == (verdict == "blocked") and (codes[0] == codes[1]) == (policies == "same")

        entity, runs = entity_of(case.version), audit_runs(drill.registry, case.version.name)
        [shown] = [run for run in runs if run.info.run_id == entity.tags["gate_run_id"]]
        for tag in ("gate_verdict", "gate_reason", "gate_mfarm", "gate_fab"):
            assert entity.tags[tag] == shown.data.tags[tag]
        assert entity.tags["gate_policy"] == shown.data.params["policy"] and shown.info.run_id in entity.description
        assert [run.info.status for run in runs] == ["FINISHED"] * 3
        assert verify(str(case.version), drill.config)[1].approved == (verdict == "approved")

        own = drill.config.governance(case.version.name).policy.digest
        assert len(case.statements()) == (2 if (policies, verdict) == ("different", "blocked") else 3)
        case.earlier = [*(s for s in case.statements() if s.policy_digest != own), *case.earlier]
        assert case.finish(case.start()) == codes[0]
        case.is_whole()
        drill.tally["races"] += 1
