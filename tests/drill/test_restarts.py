"""The watcher, stopped, killed and restarted while versions arrive. Only the scoring is replaced."""

import random
import signal
import time
from collections import Counter

from mfarm_gate.gate.registry.versions import tags_of
from tests.support import server
from tests.support.watching import audit_runs, watcher


def test_fifty_versions_each_end_with_exactly_one_verdict(registry, site):
    rng, expected = random.Random(0), {}

    def register(count):
        for _ in range(count):
            verdict = rng.choice(["approved", "blocked"])
            expected[site.register("fair" if verdict == "approved" else "always-yes")] = verdict

    for stop in (signal.SIGTERM, signal.SIGKILL, signal.SIGKILL, signal.SIGTERM, signal.SIGKILL):
        with watcher(site, "--gpu", 0, "--gpu", 1) as process:
            before = process.health()["done"]
            register(5)
            server.wait_for(lambda: process.health()["done"] > before, 120, "progress")  # noqa: B023
            time.sleep(rng.uniform(0, 3))
            process.send_signal(stop)
            process.wait(60)
        register(5)
    with watcher(site, "--attempts", 4) as process:  # all three kills may have hit one version
        server.wait_for(lambda: process.health()["done"] == 50, 600, "all 50")

    assert len(expected) == 50
    for version, verdict in expected.items():
        tags = tags_of(version)
        signed = [name.rsplit(".", 1)[1] for name in tags if name.startswith("gate_signed.")]
        assert (tags["gate_verdict"], signed) == (verdict, [verdict])
    statuses = Counter(run.info.status for run in audit_runs(registry, site.prefix))
    assert statuses.keys() == {"FINISHED", "KILLED"} and statuses["FINISHED"] == 50
    newest = max(version.number for version, verdict in expected.items() if verdict == "approved")
    assert registry.get_registered_model(site.prefix).aliases == {"approved": str(newest)}


def test_a_version_that_kills_the_watcher_is_given_up(registry, site):
    deadly, after = site.register("deadly"), site.register()
    with watcher(site, "--attempts", 1, "--since", "2020-01-01") as process:
        assert process.wait(120) == -signal.SIGKILL
    with watcher(site, "--attempts", 1) as process:
        server.wait_for(lambda: process.health()["done"] == 2, 120, "both")
    assert [tags_of(version)["gate_verdict"] for version in (deadly, after)] == ["error", "approved"]
