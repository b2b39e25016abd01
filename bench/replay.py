"""Times `policy replay` on 100 signed audits of the clinical policy's size, in a real MLflow server on loopback.

    python -m bench.replay

One audit of simulated answers is made in full: 18 cells, of 400 cases and 13 groups. Its record is then stored and
signed for each of the other versions, as an audit does it. Exits 1 if a replay with one changed threshold takes over
30 seconds.
"""

import contextlib
import os
import shutil
import statistics
import sys
import tempfile
import time
from dataclasses import replace
from pathlib import Path

from mfarm_gate.gate.candidate.stage import CandidateFacts
from mfarm_gate.gate.config import load_config
from mfarm_gate.gate.policy.judge import Decision
from mfarm_gate.gate.policy.load import load_policy
from mfarm_gate.gate.registry.runs import Recorder
from mfarm_gate.gate.signing.keys import signing_key
from mfarm_gate.gate.signing.statement import Version
from mfarm_gate.pipelines.audit.destination import VersionDestination
from mfarm_gate.pipelines.audit.plan import AuditRequest, make_plan
from mfarm_gate.pipelines.audit.publish import read_terms
from mfarm_gate.pipelines.build.ed_triage import build_ed_triage
from mfarm_gate.pipelines.build.funnel import Sampling
from mfarm_gate.pipelines.build.synthetic import write_ed_tables
from tests.support import command, server
from tests.support.simulated import simulated
from tests.support.site import Site

AUDITS, CASES, LIMIT = 100, 400, 30


def fill(folder, client):
    write_ed_tables(folder / "tables", stays=900, seed=1)
    first, second = folder / "ed-triage", folder / "opioid"
    build_ed_triage([folder / "tables"], first, Sampling(max_cases=CASES, test_fraction=1))
    spec = shutil.copytree(first, second) / "benchmark.yaml"
    spec.write_text(spec.read_text().replace("name: ed-triage", "name: opioid"))
    site = Site(folder, f"{first}, {second}")
    clinical = load_policy("clinical").text.replace("\naudit:", "\naudit:\n  allow_synthetic: true")
    (folder / "quick.yaml").write_text(clinical)
    (folder / "draft.yaml").write_text(clinical.replace("min: 0.55", "min: 0.95"))

    version, key, config = site.register(), signing_key(site.key), load_config(site.config)
    audit = site.audit(version, runner=simulated(first, bias=0.1), key=key)
    assert (audit.verdict, len(audit.cells)) == ("approved", 18), audit.reason
    config = replace(config, settings=config.settings.model_copy(update={"upload_predictions": False}))
    plan = make_plan(AuditRequest(str(version), config=config, key=key))
    facts = CandidateFacts(audit.candidate.digest, audit.candidate.files, audit.candidate.origins)
    evidence = replace(plan.first_evidence(), candidate=facts).recording(cells=audit.cells)
    decision = Decision(audit.verdict, audit.bare_reason, audit.findings, audit.waivers, audit.expires)
    uploaded = client.get_model_version(version.name, "1").run_id
    for _ in range(AUDITS - 1):
        another = Version.of(client.create_model_version(version.name, version.source, uploaded))
        destination = VersionDestination(plan, Recorder.start(another), folder, read_terms(plan, another))
        destination.publish(evidence, decision)


def main():
    with tempfile.TemporaryDirectory() as name, contextlib.chdir(name):
        os.environ["GATE_WORK_DIR"] = f"{name}/work"
        with server.running(Path(name)) as uri, server.using(uri) as client:
            fill(Path(name), client)
            seconds = []
            for _ in range(3):
                started = time.perf_counter()
                result = command("policy", "replay", "draft.yaml")
                seconds.append(time.perf_counter() - started)
                assert f"{AUDITS} would change" in result.stdout, result.stdout + result.stderr
    print(f"{AUDITS} audits: {', '.join(f'{s:.1f}' for s in seconds)} s; load average {os.getloadavg()[0]:.1f}")
    return statistics.median(seconds) > LIMIT


if __name__ == "__main__":
    sys.exit(main())
