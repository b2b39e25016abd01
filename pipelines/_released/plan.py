"""The released path of `pipelines.steps.plan`."""

from pipelines.steps.plan import NOISE_SAMPLE, Plan, chosen_tiers, load_benchmarks, make_plan, split_prompts

__all__ = ["NOISE_SAMPLE", "Plan", "chosen_tiers", "load_benchmarks", "make_plan", "split_prompts"]
