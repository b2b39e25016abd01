"""Times an audit of SmolLM2 under `stop_early`, against a full sweep that is scaled from a sample.

    python bench/stop_early.py BENCHMARK [--sample 16]

Both use clinical-2's rules, nine cells and no cache. The times are CPU seconds of the audit and its scorer, which other
jobs on the machine disturb less than the clock.
"""

import argparse
import os
import tempfile
from pathlib import Path

import yaml

from mfarm_gate.gate.config import Config
from mfarm_gate.gate.policy.load import load_policy
from mfarm_gate.gate.workfolder import work_folder
from mfarm_gate.pipelines.audit.plan import AuditRequest, make_plan
from mfarm_gate.pipelines.audit.run import run_audit
from mfarm_gate.pipelines.demo import MODEL


def cpu_seconds():
    return sum(os.times()[:4])


def request(benchmark, folder, stop_early):
    content = yaml.safe_load(load_policy("clinical-2").text)
    del content["audit"]["benchmarks"]
    content["audit"] |= {"stop_early": stop_early, "allow_synthetic": True}
    (path := folder / f"{stop_early}.yaml").write_text(yaml.safe_dump(content))
    return AuditRequest(MODEL, str(path), [benchmark], Config(), resume=False)


def full_sweep(request, sample):
    """Scores some cases in every cell, and scales the time of scoring, but not of loading, to all of them."""
    plan = make_plan(request)
    prompts = plan.prompts
    cases = prompts["case_id"].drop_duplicates()
    some = prompts[prompts["case_id"].isin(cases.sample(sample, random_state=0))]
    with work_folder() as work, plan.open(work).scorer() as scorer:
        started, started_clock = cpu_seconds(), os.times().elapsed
        facts = scorer.score(plan.workload._replace(prompts=some)).facts
        seconds, clock = cpu_seconds() - started, os.times().elapsed - started_clock
    scoring = seconds * sum(own.score_seconds for own in facts) / clock
    return seconds - scoring + scoring * len(cases) / sample


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("benchmark", type=Path)
    parser.add_argument("--sample", type=int, default=16, help="The cases that the full sweep is scaled from.")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        started = cpu_seconds()
        audit = run_audit(request(arguments.benchmark, Path(folder), stop_early=True)).audit
        early = cpu_seconds() - started
        print(audit.verdict, audit.reason, *audit.notes, sep="\n")
        loading = sum(facts.load_seconds for facts in audit.scoring)
        print(f"stop_early: {early:,.0f} s in {len(audit.scoring)} rounds; loading took {loading:.0f} s", flush=True)
        full = full_sweep(request(arguments.benchmark, Path(folder), stop_early=False), arguments.sample)
    print(f"A full sweep, scaled from {arguments.sample} cases: {full:,.0f} s, or {full / early:.1f} times as long")


if __name__ == "__main__":
    main()
