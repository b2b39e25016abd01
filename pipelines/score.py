"""Hands the prompts to a runner, without their labels, and joins its answers back to them."""

from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from gate.runners.output import read_answers
from gate.scoring.job import Job, OnProgress, Prompt, Runner, ScoringFacts, write_job
from gate.words import CellKey
from pipelines.plan import Plan

COLUMNS = [
    "benchmark", "tier", "quantization", "case_id", "group", "label", "p_yes", "answer_mass",
    "patient_id", "synthetic", "reference_group",
]  # fmt: skip


@dataclass(frozen=True)
class Scored:
    asked: pd.DataFrame  # the rows that must be there
    predictions: pd.DataFrame  # the rows that are
    noise: dict[CellKey, float]
    facts: list[ScoringFacts]
    runner: str | None


def score(plan: Plan, job: Job, folder: Path, runner: Runner, on_progress: OnProgress) -> Scored:
    """`folder` already holds the staged candidate."""
    rows = plan.prompts[["case_id", "system", "prompt", "probe"]].itertuples(index=False)
    write_job(folder, job, [Prompt(*row) for row in rows])
    (answers := folder.with_name("answers")).mkdir()
    where = runner(folder, answers, on_progress)

    keys = plan.prompts.drop(columns=["system", "prompt"])
    tables, facts = [], []
    for quantization in job.quantizations:
        table, own = read_answers(answers, quantization, len(keys))
        tables.append(table.join(keys, on="prompt").assign(quantization=quantization))
        facts.append(own)
    joined = pd.concat(tables, ignore_index=True)
    probed = joined[joined["probe"].eq(True)]
    drift = (probed["p_yes"] - probed["p_plain"]).abs().groupby([probed[name] for name in CellKey._fields])
    noise = {CellKey(*key): float(values.max(skipna=False)) for key, values in drift}
    asked = pd.concat([keys.assign(quantization=quantization) for quantization in job.quantizations])
    return Scored(asked, joined[COLUMNS], noise, facts, where)
