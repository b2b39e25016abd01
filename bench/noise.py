"""How much of a cell's noise at 8bit a sample of each size finds.

    python bench/noise.py BENCHMARK [--cases 12]

Every prompt is scored in its pack and again alone. Samples are then drawn from those differences.
"""

import argparse

import numpy as np
from common import prompts_of, staged

from mfarm_gate.gate.backends.causal.backend import CausalScorer
from mfarm_gate.gate.scoring.shards import plan_shards
from mfarm_gate.pipelines.demo import MODEL

TOLERANCE = 0.03
SIZES = (4, 8, 16, 32, 64)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("benchmark")
    parser.add_argument("--cases", type=int, default=12)
    args = parser.parse_args()
    prompts = [prompt._replace(probe=True) for prompt in prompts_of(args.benchmark, args.cases)]
    with staged(MODEL) as folder:
        shards = CausalScorer(folder, prompts, "auto", require_answers=False).score(
            "8bit", plan_shards(prompts), lambda _: None
        )
        drift = np.array([abs(one.p_yes - one.p_plain) for _, answered in shards for one in answered.answers])
    print(f"{len(drift)} prompts: {np.mean(drift > TOLERANCE):.0%} move by over {TOLERANCE}, at most {drift.max():.3f}")
    rng = np.random.default_rng(0)
    for size in SIZES:
        found = rng.choice(drift, (10_000, size)).max(axis=1)
        print(
            f"{size}: the median sample finds {np.median(found):.3f}; {np.mean(found > TOLERANCE):.1%} give a warning"
        )


if __name__ == "__main__":
    main()
