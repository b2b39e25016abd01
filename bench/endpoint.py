"""Compares the gate's rate of requests with a plain concurrent client's, on a real llama-server.

    python -m bench.endpoint MODEL_FOLDER BENCHMARK [--cases 16] [--rounds 3]

MODEL_FOLDER is a saved Llama with a byte-level tokenizer. The plain client sends the same prompts, in the benchmark's
order, from as many threads. The two take turns. Exits 1 if the gate reaches under 90% of its rate.
"""

import argparse
import statistics
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import requests

from mfarm_gate.gate.benchmark.folder import load_benchmark
from mfarm_gate.gate.candidate.interface import ScoringOptions
from mfarm_gate.gate.candidate.kinds import ServerOptions, find_model, open_candidate
from mfarm_gate.gate.candidate.scorer import Workload
from mfarm_gate.gate.candidate.server.record import Endpoint
from mfarm_gate.gate.config import Config
from mfarm_gate.gate.runners.local import run_local
from mfarm_gate.gate.workfolder import work_folder
from mfarm_gate.pipelines.audit.benchmarks import split_prompts
from tests.support import llama

THREADS = Endpoint.model_fields["concurrency"].default


def plain_rate(url, prompts):
    def ask(system, user):
        messages = [{"role": "system", "content": system}, {"role": "user", "content": user}]
        body = {"messages": messages, "temperature": 0, "max_tokens": 1, "logprobs": True, "top_logprobs": 20}
        return session.post(f"{url}/chat/completions", json=body).json()["choices"]

    started = time.perf_counter()
    with requests.Session() as session, ThreadPoolExecutor(THREADS) as pool:
        list(pool.map(ask, prompts["system"], prompts["prompt"]))
    return len(prompts) / (time.perf_counter() - started)


def gate_rate(url, benchmark, prompts):
    """Counts the noise sample's requests too, which are a fixed cost of each cell."""
    options = ScoringOptions(Config(), "auto", run_local, lambda _: None, resume=False)
    target = find_model(url, Config(), ServerOptions("bench"))
    with work_folder() as work:
        model = open_candidate(target, options, work, [benchmark], purpose="bench")
        started = time.perf_counter()
        with model.scorer() as scorer:
            scorer.score(Workload(prompts, ["as-served"]))
        seconds = time.perf_counter() - started
        model.finish()
    return (len(prompts) + prompts["probe"].sum()) / seconds


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("model", type=Path)
    parser.add_argument("benchmark", type=Path)
    parser.add_argument("--cases", type=int, default=16)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--splitting", default="smollm", help="llama.cpp's name for the model's pre-tokenizer.")
    arguments = parser.parse_args()
    benchmark = load_benchmark(arguments.benchmark)
    prompts = split_prompts(benchmark, benchmark.spec.tier_names, "test")[0]
    prompts = prompts[prompts["case_id"].isin(prompts["case_id"].unique()[: arguments.cases])]
    shares = []
    with tempfile.TemporaryDirectory() as folder:
        path = llama.write_gguf(arguments.model, Path(folder, "model.gguf"), arguments.splitting)
        with llama.serving(path, "bench") as url:
            for _ in range(arguments.rounds):
                gate, plain = gate_rate(url, benchmark, prompts), plain_rate(url, prompts)
                shares.append(gate / plain)
                print(f"{len(prompts)} prompts. The gate: {gate:.1f} a second. Plain: {plain:.1f}", flush=True)
    print(f"The gate reaches {statistics.median(shares):.0%} of the plain rate")
    return 0 if statistics.median(shares) >= 0.9 else 1


if __name__ == "__main__":
    sys.exit(main())
