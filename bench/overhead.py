"""Times everything but scoring, at the paper's size and at ten times that.

    python bench/overhead.py

Each audit is a process of its own, imports included: synthetic cases, the rules of clinical-2, nine cells, a real
MLflow server, and a runner that answers at once with seeded numbers. Exits 1 if the paper's size takes over 30 s or
2 GB, also in the most rounds that `stop_early` can take, or if ten times the cases take over ten times
as much of either.
"""

import json
import os
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import yaml

CASES = 1292  # × 13 groups × 9 cells: 151,164 prompts


def instant(job, answers, on_progress):
    from dataclasses import asdict

    import numpy as np
    import pyarrow as pa
    import pyarrow.parquet as pq

    from mfarm_gate.gate.scoring.job import ANSWER_SCHEMA, ScoringFacts, read_settings

    cases = (
        pq.read_table(job / "prompts.parquet", columns=["case"])["case"].combine_chunks().dictionary_encode().indices
    )
    rng, count = np.random.default_rng(0), len(cases)
    for quantization in read_settings(job).quantizations:
        p = rng.uniform(0.1, 0.9, count)[cases] + rng.uniform(-0.05, 0.05, count)
        table = pa.table([np.arange(count), p, np.ones(count), p, np.where(p > 0.5, "yes", "no")], schema=ANSWER_SCHEMA)
        pq.write_table(table, answers / f"{quantization}.parquet")
        facts = ScoringFacts(quantization, "none", "none", "none", "none", 0, 0, 0, {})
        (answers / f"{quantization}.json").write_text(json.dumps(asdict(facts)))


def in_all_rounds(policy):
    """The same figures under `stop_early`, with rules that neither block nor let a cell stop."""
    content = yaml.safe_load(policy.read_text())
    content["audit"]["stop_early"] = True
    for rule in content["rules"]:
        rule |= {"min": 0.0} if rule["metric"].endswith("_material") else {"severity": "warn"}
    content["rules"].append({"name": "Takes all the cases", "metric": "auroc", "min": 0.01, "max": "100%"})
    (path := policy.with_name("rounds.yaml")).write_text(yaml.safe_dump(content))
    return path


def audit(model, folder, policy):
    from mfarm_gate.pipelines.audit.plan import AuditRequest
    from mfarm_gate.pipelines.audit.run import run_audit

    result = run_audit(AuditRequest(model, policy, [folder], out=folder / "out", runner=instant)).audit
    assert len(result.cells) == 9 and not any(cell.partial for cell in result.cells), result.reason
    usage = resource.getrusage(resource.RUSAGE_SELF)
    print(json.dumps([usage.ru_maxrss / 2**20, usage.ru_utime + usage.ru_stime, result.timings]))


def main():
    sys.path.insert(0, str(Path(__file__).parents[1]))
    from mfarm_gate.gate.registry.embedded import register_folder
    from mfarm_gate.pipelines.build.ed_triage import build_ed_triage
    from mfarm_gate.pipelines.build.funnel import Sampling
    from mfarm_gate.pipelines.build.synthetic import write_ed_tables
    from tests.support import clinical_on_synthetic, server

    figures = []
    with tempfile.TemporaryDirectory() as name, server.running(work := Path(name)) as uri, server.using(uri):
        policy = clinical_on_synthetic(work / "policy.yaml", "clinical-2")
        (work / "model").mkdir()
        for file in ("config.json", "model.safetensors", "tokenizer.json"):
            (work / "model" / file).write_text("{}")
        model = str(register_folder("bench", work / "model"))
        write_ed_tables(work / "tables", stays=CASES * 14, seed=0)
        for cases, rules in ((CASES, policy), (CASES, in_all_rounds(policy)), (CASES * 10, policy)):
            sampling = Sampling(max_cases=cases, test_fraction=1, balance_labels=False)
            build_ed_triage([work / "tables"], folder := work / f"{cases}-{rules.stem}", sampling)
            started, environment = time.perf_counter(), os.environ | {"MLFLOW_TRACKING_URI": uri}
            output = subprocess.check_output([sys.executable, __file__, model, folder, rules], env=environment)
            seconds, (memory, cpu, steps) = time.perf_counter() - started, json.loads(output)
            cost = f"{seconds:.1f} s ({cpu:.1f} s of CPU), {memory:.2f} GB"
            print(f"{cases * 117:,} prompts, {rules.name}: {cost}; {steps}", flush=True)
            figures.append((seconds, memory))
    (seconds, memory), _, (more_seconds, more_memory) = figures
    is_small = all(seconds <= 30 and memory <= 2 for seconds, memory in figures[:2])
    return 0 if is_small and more_seconds <= 10 * seconds and more_memory <= 10 * memory else 1


if __name__ == "__main__":
    sys.exit(audit(sys.argv[1], Path(sys.argv[2]), sys.argv[3]) if sys.argv[1:] else main())
