"""What the scoring benchmarks share."""

import os
import sys
import time
from collections import Counter
from contextlib import contextmanager
from pathlib import Path

import torch

from mfarm_gate.gate.benchmark.folder import load_benchmark
from mfarm_gate.gate.benchmark.render import render_prompts
from mfarm_gate.gate.candidate.target import find_target
from mfarm_gate.gate.config import Config
from mfarm_gate.gate.runners.local import SCORER_ENVIRONMENT
from mfarm_gate.gate.scoring.job import Prompt
from mfarm_gate.gate.workfolder import work_folder

# On one thread, CPU time is the same figure, and other jobs on the machine disturb it less.
now = time.process_time if torch.get_num_threads() == 1 and not torch.cuda.is_available() else time.perf_counter


def as_the_scorer_runs():
    """Starts again with the scorer's settings of the allocator, which then hold for the baselines too."""
    settings = {name: value for name, value in SCORER_ENVIRONMENT.items() if not name.startswith("HF_")}
    if not settings.items() <= os.environ.items():
        os.execve(sys.executable, sys.orig_argv, os.environ | settings)


class Clock(Counter):
    @contextmanager
    def __call__(self, name):
        started = now()
        yield
        self[name] += now() - started


def prompts_of(folder, cases=None):
    """All the benchmark's prompts, or those of its first cases by id."""
    benchmark = load_benchmark(Path(folder))
    rows = render_prompts(benchmark, benchmark.spec.tier_names)
    rows = rows[rows["case_id"].isin(sorted(set(rows["case_id"]))[:cases])]
    return [
        Prompt(case, benchmark.spec.system, text) for case, text in zip(rows["case_id"], rows["prompt"], strict=True)
    ]


@contextmanager
def staged(model):
    with work_folder() as work:
        find_target(model, Config()).stage(Config(), work, work / "model")
        yield work / "model"


def messages(prompt):
    user = {"role": "user", "content": prompt.user}
    if prompt.system:
        return [{"role": "system", "content": prompt.system}, user]
    return [user]
