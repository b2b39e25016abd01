"""Hands the prompts to a runner, without their labels, and joins its answers back to them."""

import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from gate.candidate.stage import Candidate, stamp
from gate.config import Config
from gate.errors import AuditError
from gate.remedy.record import STAGED, Remedy, read_remedy
from gate.runners.cache import Cache
from gate.runners.container import ContainerRunner
from gate.runners.output import read_answers, read_estimates
from gate.scoring.job import CANDIDATE, Estimate, Job, OnProgress, Progress, Prompt, Runner, ScoringFacts, write_job
from gate.validation.predictions import validate_predictions
from gate.validation.result import Validation
from gate.words import CellKey
from pipelines.steps.target import Target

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


@dataclass(frozen=True)
class Scoring:
    """A staged candidate, ready to be asked. `prompts` are a plan's, or some of them."""

    folder: Path  # the job's
    candidate: Candidate
    remedy: Remedy
    device: str
    runner: Runner
    cache: Cache
    on_progress: OnProgress

    def score(self, prompts: pd.DataFrame, quantizations: Sequence[str]) -> Scored:
        answers, where = self._run(prompts, quantizations, dry_run=False)
        keys = prompts.drop(columns=["system", "prompt"]).reset_index(drop=True)
        tables, facts = [], []
        for quantization in quantizations:
            table, own = read_answers(answers, quantization, len(keys))
            tables.append(table.join(keys, on="prompt").assign(quantization=quantization))
            facts.append(own)
        joined = pd.concat(tables, ignore_index=True)
        for column in ("p_yes", "p_plain") if self.remedy.offsets else ():
            joined[column] = shifted(joined, self.remedy, column)
        probed = joined[joined["probe"].eq(True)]
        drift = (probed["p_yes"] - probed["p_plain"]).abs().groupby([probed[name] for name in CellKey._fields])
        noise = {CellKey(*key): float(values.max(skipna=False)) for key, values in drift}
        asked = pd.concat([keys.assign(quantization=quantization) for quantization in quantizations])
        return Scored(asked, joined[COLUMNS], noise, facts, where)

    def estimate(self, prompts: pd.DataFrame, quantizations: Sequence[str]) -> list[Estimate]:
        return read_estimates(self._run(prompts, quantizations, dry_run=True)[0])

    def _run(self, prompts: pd.DataFrame, quantizations: Sequence[str], dry_run: bool) -> tuple[Path, str | None]:
        systems = prompts["system"].map({text: self.remedy.system(text) for text in prompts["system"].unique()})
        columns = (prompts["case_id"], systems, prompts["prompt"], prompts["probe"])
        job = Job(tuple(quantizations), self.device, self.candidate.scored_digest, dry_run, require_answers=True)
        write_job(self.folder, job, list(map(Prompt, *(column.tolist() for column in columns))))
        answers = Path(tempfile.mkdtemp(prefix="answers-", dir=self.folder.parent))
        with self.cache.lend(
            job.candidate, answers, lambda: stamp(self.folder / CANDIDATE) == self.candidate.stamp
        ) as keep:

            def on_progress(progress: Progress) -> None:
                keep()
                self.on_progress(progress)

            return answers, self.runner(self.folder, answers, on_progress)


def prepare(
    target: Target,
    config: Config,
    work: Path,
    device: str,
    runner: Runner,
    on_progress: OnProgress,
    resume: bool = True,
) -> Scoring:
    """Fetches and stages the candidate under `work`."""
    candidate = target.stage(config, work, staged := work / "job" / CANDIDATE, isinstance(runner, ContainerRunner))
    cache = Cache(config.settings.cache_gb, resume)
    return Scoring(staged.parent, candidate, read_remedy(staged / STAGED), device, runner, cache, on_progress)


def require_valid(scored: Scored, validations: list[Validation]) -> None:
    """Adds its result to `validations`, whether it raises or not."""
    validations.append(validation := validate_predictions(scored.predictions, scored.asked))
    if not validation.success:
        raise AuditError(f"The scorer's answers are not valid. {validation.problem}")


def shifted(predictions: pd.DataFrame, remedy: Remedy, column: str = "p_yes") -> pd.Series:
    """A column of probabilities, after the remedy's offsets."""
    p = predictions[column].copy()
    for benchmark, rows in predictions.groupby("benchmark"):
        p[rows.index] = remedy.shift(rows[column], benchmark, rows["group"])
    return p
