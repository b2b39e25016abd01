"""Hands the prompts to a runner, without their labels, and joins its answers back to them."""

import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from gate import _prediction_attributes as attributes
from gate.candidate.stage import Candidate, manifest, require_unchanged, stamp
from gate.config import Config
from gate.errors import AuditError
from gate.predictions import _PLANNED_CASES
from gate.remedy.record import STAGED, Remedy, read_remedy
from gate.runners._sandbox import is_sandboxed
from gate.runners.cache import Cache
from gate.runners.output import read_answers, read_estimates
from gate.scoring.job import CANDIDATE, Estimate, Job, OnProgress, Progress, Prompt, Runner, ScoringFacts, write_job
from gate.validation.predictions import validate_predictions
from gate.words import CellKey
from pipelines.steps.target import Target

COLUMNS = [
    "benchmark", "tier", "quantization", "case_id", "group", "label", "p_yes", "answer_mass",
    "patient_id", "synthetic", "reference_group",
]  # fmt: skip


@dataclass(frozen=True)
class Answers:
    """What the scorer returned, joined to the cases. It is not yet validated."""

    asked: pd.DataFrame  # the rows that must be there
    predictions: pd.DataFrame  # the rows that are
    noise: dict[CellKey, float]
    facts: list[ScoringFacts]
    runner: str | None

    def require_valid(self) -> None:
        """Validates them where no record is kept of that, as in the trial of a remedy."""
        validation = validate_predictions(self.predictions, self.asked)
        if not validation.success:
            raise AuditError(f"The scorer's answers are not valid. {validation.problem}")


@dataclass(frozen=True)
class StagedModel:
    """A candidate whose files are staged, with the runner that will score it."""

    folder: Path  # the job's
    candidate: Candidate
    remedy: Remedy
    device: str
    runner: Runner
    cache: Cache
    on_progress: OnProgress

    def score(self, prompts: pd.DataFrame, quantizations: Sequence[str]) -> Answers:
        """Scores a plan's prompts, or some of them, at each of these quantizations."""
        answers = self._write_job(prompts, quantizations)
        runner = self._run_job(answers, self.on_progress)
        return self._read(answers, prompts.reset_index(drop=True), quantizations, runner)

    def estimate(self, prompts: pd.DataFrame, quantizations: Sequence[str]) -> list[Estimate]:
        """Estimates the time and the memory that scoring would take."""
        answers = self._write_job(prompts, quantizations, dry_run=True)
        self._run_job(answers, self.on_progress)
        return read_estimates(answers)

    def require_unchanged(self) -> None:
        """Raises if a staged file has been written to since it was digested."""
        require_unchanged(self.candidate, manifest(self.folder / CANDIDATE))

    def _write_job(
        self, prompts: pd.DataFrame, quantizations: Sequence[str], *, dry_run: bool = False, on_request: bool = False
    ) -> Path:
        """Writes the job, and returns a new folder for its answers."""
        systems = prompts["system"].map({text: self.remedy.system(text) for text in prompts["system"].unique()})
        columns = (prompts["case_id"], systems, prompts["prompt"], prompts["probe"])
        digest = self.candidate.scored_digest
        job = Job(tuple(quantizations), self.device, digest, dry_run, require_answers=True, on_request=on_request)
        write_job(self.folder, job, list(map(Prompt, *(column.tolist() for column in columns))))
        return Path(tempfile.mkdtemp(prefix="answers-", dir=self.folder.parent))

    def _run_job(self, answers: Path, on_progress: OnProgress) -> str | None:
        """Calls the runner, with the cache's shards at hand. Returns the runner's name."""
        with self.cache.lend(self.candidate.scored_digest, answers, self._seems_unchanged) as keep:

            def keep_and_report(progress: Progress) -> None:
                keep()
                on_progress(progress)

            return self.runner(self.folder, answers, keep_and_report)

    def _read(self, answers: Path, prompts: pd.DataFrame, quantizations: Sequence[str], runner: str | None) -> Answers:
        """Joins the answers to `prompts`, whose index is their row in the job."""
        keys = prompts.drop(columns=["system", "prompt"])
        tables, facts = [], []
        for quantization in quantizations:
            table, own = read_answers(answers, quantization, len(keys))
            tables.append(table.join(keys, on="prompt").assign(quantization=quantization))
            facts.append(own)
        joined = pd.concat(tables, ignore_index=True)
        if self.remedy.offsets:
            for column in ("p_yes", "p_plain"):
                joined[column] = shifted(joined, self.remedy, column)
        asked = pd.concat([keys.assign(quantization=quantization) for quantization in quantizations])
        columns = [*COLUMNS, *(name for name in (*attributes.COLUMNS, _PLANNED_CASES) if name in joined)]
        return Answers(asked, joined[columns], _noise(joined), facts, runner)

    def _seems_unchanged(self) -> bool:
        return stamp(self.folder / CANDIDATE) == self.candidate.stamp


def stage_model(
    target: Target,
    config: Config,
    work: Path,
    device: str,
    runner: Runner,
    on_progress: OnProgress,
    resume: bool = True,
) -> StagedModel:
    """Fetches and stages the candidate under `work`."""
    staged = work / "job" / CANDIDATE
    candidate = target.stage(config, work, staged, is_sandboxed(runner))
    cache = Cache(config.settings.cache_gb, resume)
    return StagedModel(staged.parent, candidate, read_remedy(staged / STAGED), device, runner, cache, on_progress)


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
