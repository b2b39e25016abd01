"""Asks a candidate for answers, without showing it the labels, and joins those answers back to the cases."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd

from mfarm_gate.gate.candidate.stage import CandidateFacts
from mfarm_gate.gate.errors import AuditError
from mfarm_gate.gate.levels import ANSWER, LABEL_LEVEL, LEVELS
from mfarm_gate.gate.metrics.predictions import (
    ATTRIBUTES,
    DECISIONS_ONLY,
    PLANNED_CASES,
    SAID,
    THRESHOLD_COLUMN,
    VARIED,
    Predictions,
)
from mfarm_gate.gate.remedy.offsets import deciding_threshold
from mfarm_gate.gate.remedy.record import Remedy
from mfarm_gate.gate.runners.output import read_answers, read_estimates
from mfarm_gate.gate.scoring.job import Estimate, Prompt
from mfarm_gate.gate.terms import CellKey

COLUMNS = [
    "benchmark", "tier", "quantization", "case_id", "group", "label", "p_yes", "answer_mass",
    "patient_id", "synthetic", "reference_group",
]  # fmt: skip


class Workload(NamedTuple):
    """Prompts, each to be scored at each of the quantizations."""

    prompts: pd.DataFrame
    quantizations: Sequence[str]


class Scorer(ABC):
    """One scoring session. A kind of candidate says how a round is divided into jobs, and how a job is run."""

    def __init__(self, facts: CandidateFacts, remedy: Remedy, runner: str | None = None) -> None:
        self.facts, self.remedy = facts, remedy
        self.runner = runner  # where it ran, for the record. It may not be known until the session ends

    def score(self, workload: Workload) -> Predictions:
        """Scores one round, without validating it. Raises `AuditError` if the candidate cannot be scored."""
        return Predictions.join([self._read(self._run(job, dry_run=False), job) for job in self._jobs(workload)])

    def estimate(self, workload: Workload) -> list[Estimate]:
        """Estimates the time and the memory that scoring would take, at each quantization."""
        estimates = [read_estimates(self._run(job, dry_run=True)) for job in self._jobs(workload)]
        return [_total(of_jobs) for of_jobs in zip(*estimates, strict=True)]

    def _jobs(self, workload: Workload) -> list[Workload]:
        return [Workload(prompts, workload.quantizations) for prompts in self._divide(workload.prompts)]

    @abstractmethod
    def _divide(self, prompts: pd.DataFrame) -> list[pd.DataFrame]:
        """Returns each job's prompts, indexed by their row in that job."""

    @abstractmethod
    def _run(self, job: Workload, *, dry_run: bool) -> Path:
        """Has one job scored, and returns the folder of its answers."""

    def _messages(self, prompts: pd.DataFrame) -> list[Prompt]:
        """Gives each prompt the system message that the model is served with."""
        if self.remedy.instruction and not self.facts.abilities.takes_system_prompt:
            raise AuditError("A classifier takes no system prompt, so an instruction cannot reach it. Use offsets.")
        usages = self.facts.usages(prompts.drop_duplicates("benchmark").set_index("benchmark")["system"].to_dict())
        systems = {name: self.remedy.system(usage.system or "") for name, usage in usages.items()}
        columns = (prompts["case_id"], prompts["benchmark"].map(systems), prompts["prompt"], prompts["probe"])
        return list(map(Prompt, *(column.tolist() for column in columns)))

    def _read(self, answers: Path, job: Workload) -> Predictions:
        """Joins a job's answers to its cases, and applies the remedy's offsets."""
        keys = job.prompts.drop(columns=["system", "prompt"])
        tables, facts = [], []
        for quantization in job.quantizations:
            table, own = read_answers(answers, quantization, len(keys))
            tables.append(table.join(keys, on="prompt").assign(quantization=quantization))
            facts.append(own)
        joined = pd.concat(tables, ignore_index=True)
        if self.remedy.offsets:
            for column in ("p_yes", "p_plain"):
                joined[column] = shifted(joined, self.remedy, column)
        asked = pd.concat([keys.assign(quantization=quantization) for quantization in job.quantizations])
        joined = self._with_answers(joined)
        optional = ("copy", ATTRIBUTES, VARIED, PLANNED_CASES, LEVELS, LABEL_LEVEL, ANSWER)
        columns = [*COLUMNS, *(name for name in optional if name in joined)]
        if joined[SAID].notna().any():
            columns.append(SAID)
        return Predictions(self._with_decision_columns(joined[columns]), _noise(joined), asked, facts, self.runner)

    def _with_answers(self, joined: pd.DataFrame) -> pd.DataFrame:
        """Turns the level that the scorer gave into the decision at the main cut, and into the benchmark's level."""
        said, answers = joined[SAID].copy(), pd.Series("", joined.index)
        for name, levels in joined.groupby("benchmark")[SAID]:
            usage = self.facts.usage(name)
            given = levels if usage.levels else levels.dropna()
            if not given.isin([*usage.words.levels, "neither"]).all():
                raise AuditError("The scorer gave an answer that the benchmark does not have. Audit again.")
            said[given.index] = given.map({level: usage.words.side_of(level) for level in given.unique()})
            if usage.levels:
                answers[given.index] = given.map({level: usage.answer_of(level) for level in given.unique()})
        return joined.assign(**{SAID: said}, **({ANSWER: answers} if LEVELS in joined else {}))

    def _with_decision_columns(self, predictions: pd.DataFrame) -> pd.DataFrame:
        """Records how replies become decisions, so that `check` and `replay` decide alike."""
        abilities = self.facts.abilities
        thresholds = {
            name: deciding_threshold(self.facts.usage(name).own_threshold, self.remedy, name)
            for name in predictions["benchmark"].dropna().unique()  # a row that was not asked for has none
        }
        if any(thresholds.values()):
            by_row = predictions["benchmark"].map(thresholds).astype(float)
            predictions = predictions.assign(**{THRESHOLD_COLUMN: by_row})
        if not abilities.gives_probabilities:
            predictions = predictions.assign(**{DECISIONS_ONLY: True})
        return predictions if abilities.gives_answer_mass else predictions.drop(columns="answer_mass")


def _total(estimates: Sequence[Estimate]) -> Estimate:
    """Adds up several jobs' estimates for one quantization."""
    summed = ("reused", "prompt_tokens", "computed_tokens", "seconds")
    totals: dict[str, Any] = {name: sum(getattr(one, name) for one in estimates) for name in summed}
    return replace(estimates[0], memory_bytes=max(one.memory_bytes for one in estimates), **totals)


def _noise(answers: pd.DataFrame) -> dict[CellKey, float]:
    """Finds, for each cell, the most by which a sampled answer differs from the same prompt's when asked alone."""
    sampled = answers[answers["probe"].eq(True)]
    differences = (sampled["p_yes"] - sampled["p_plain"]).abs()
    by_cell = differences.groupby([sampled[name] for name in CellKey._fields])
    return {CellKey(*key): float(values.max(skipna=False)) for key, values in by_cell}


def shifted(predictions: pd.DataFrame, remedy: Remedy, column: str = "p_yes") -> pd.Series:
    """Applies the remedy's offsets to a column of probabilities."""
    p = predictions[column].copy()
    for benchmark, rows in predictions.groupby("benchmark"):
        p[rows.index] = remedy.shift(rows[column], benchmark, rows["group"])
    return p
