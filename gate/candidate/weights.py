"""Hands the prompts to a runner, without their labels, and joins its answers back to them."""

import tempfile
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import pandas as pd

from mfarm_gate.gate.candidate.layout import CLASSIFIER
from mfarm_gate.gate.candidate.stage import CandidateFacts, manifest, require_unchanged, stamp
from mfarm_gate.gate.candidate.target import Target
from mfarm_gate.gate.config import Config
from mfarm_gate.gate.errors import AuditError
from mfarm_gate.gate.metrics import attribute_columns as attributes
from mfarm_gate.gate.metrics.decision_columns import DECISIONS_ONLY, SAID, THRESHOLD_COLUMN
from mfarm_gate.gate.metrics.predictions import PLANNED_CASES
from mfarm_gate.gate.remedy.offsets import deciding_threshold
from mfarm_gate.gate.remedy.record import STAGED, Remedy, read_remedy
from mfarm_gate.gate.runners.cache import Cache
from mfarm_gate.gate.runners.container import is_sandboxed
from mfarm_gate.gate.runners.output import read_answers, read_estimates
from mfarm_gate.gate.runners.session import takes_requests
from mfarm_gate.gate.scoring.job import (
    CANDIDATE,
    Estimate,
    Job,
    OnProgress,
    Progress,
    Prompt,
    Runner,
    ScoringFacts,
    write_job,
)
from mfarm_gate.gate.terms import AS_SAVED, CellKey
from mfarm_gate.gate.validation.predictions import validate_predictions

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


def join_answers(parts: Sequence[Answers]) -> Answers:
    return Answers(
        asked=pd.concat([answers.asked for answers in parts]),
        predictions=pd.concat([answers.predictions for answers in parts], ignore_index=True),
        noise={key: noise for answers in parts for key, noise in answers.noise.items()},
        facts=[facts for answers in parts for facts in answers.facts],
        runner=parts[0].runner,
    )


@dataclass(frozen=True)
class StagedModel:
    """A candidate whose files are staged, with the runner that will score it."""

    folder: Path  # the job's
    candidate: CandidateFacts
    remedy: Remedy
    device: str
    runner: Runner
    cache: Cache
    on_progress: OnProgress

    def score(self, prompts: pd.DataFrame, quantizations: Sequence[str]) -> Answers:
        """Scores a plan's prompts, or some of them, at each of these quantizations."""
        parts = []
        for rows in self._jobs(prompts):
            answers, runner = self._answer(rows, quantizations)
            parts.append(self._read(answers, rows.reset_index(drop=True), quantizations, runner))
        return parts[0] if len(parts) == 1 else join_answers(parts)

    def estimate(self, prompts: pd.DataFrame, quantizations: Sequence[str]) -> list[Estimate]:
        """Estimates the time and the memory that scoring would take."""
        jobs = [read_estimates(self._answer(rows, quantizations, dry_run=True)[0]) for rows in self._jobs(prompts)]
        return [_total(estimates) for estimates in zip(*jobs, strict=True)]

    def require_unchanged(self) -> None:
        """Raises if a staged file has been written to since it was digested."""
        require_unchanged(self.candidate, manifest(self.folder / CANDIDATE))

    def _finish(self) -> None:
        """Hears that its audit has a verdict. What was scored of files stays in the cache."""

    def _takes_requests(self, prompts: pd.DataFrame) -> bool:
        """Tells if one scorer can stay loaded, to answer these prompts round by round."""
        return takes_requests(self.runner) and len(self._jobs(prompts)) == 1

    def _jobs(self, prompts: pd.DataFrame) -> list[pd.DataFrame]:
        """Divides the prompts by the words that answer them, since a job has one set of those."""
        words = {name: repr(self.candidate.usage(name).words) for name in prompts["benchmark"].unique()}
        return [rows for _, rows in prompts.groupby(prompts["benchmark"].map(words), sort=False)]

    def _answer(
        self, prompts: pd.DataFrame, quantizations: Sequence[str], *, dry_run: bool = False
    ) -> tuple[Path, str | None]:
        """Has one job scored. Returns the folder of its answers, and the runner's name."""
        answers = self._write_job(prompts, quantizations, dry_run=dry_run)
        return answers, self._run_job(answers, self.on_progress)

    def _as_asked(self, prompts: pd.DataFrame) -> list[Prompt]:
        """Gives each prompt the system message that the model is served with."""
        if self.remedy.instruction and self.candidate.backend == CLASSIFIER:
            raise AuditError("A classifier takes no system prompt, so an instruction cannot reach it. Use offsets.")
        systems = {}
        for name, own in prompts.drop_duplicates("benchmark")[["benchmark", "system"]].to_numpy():
            bound = self.candidate.usage(name).system
            systems[name] = self.remedy.system(own if bound is None else bound)
        columns = (prompts["case_id"], prompts["benchmark"].map(systems), prompts["prompt"], prompts["probe"])
        return list(map(Prompt, *(column.tolist() for column in columns)))

    def _write_job(
        self, prompts: pd.DataFrame, quantizations: Sequence[str], *, dry_run: bool = False, on_request: bool = False
    ) -> Path:
        """Writes the job, and returns a new folder for its answers."""
        candidate = self.candidate
        if candidate.is_quantized and (others := [name for name in quantizations if name != AS_SAVED]):
            raise AuditError(
                f"The weights are already quantized, so they cannot be audited at {', '.join(others)}. Their cell is "
                f"`{AS_SAVED}`, which a policy must name, as clinical-2-saved does. Or register the unquantized "
                "weights; for an adapter, name them under `bases` in gate.yaml."
            )
        job = Job(tuple(quantizations), self.device, candidate.scored_digest, dry_run, require_answers=True)
        words = candidate.usage(prompts["benchmark"].iloc[0]).words
        job = replace(job, backend=candidate.backend, on_request=on_request, words=words)
        write_job(self.folder, job, self._as_asked(prompts))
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
        columns = [*COLUMNS, *(name for name in ("copy", *attributes.COLUMNS, PLANNED_CASES) if name in joined)]
        if joined[SAID].notna().any():
            columns.append(SAID)
        return Answers(asked, self._as_decided(joined[columns]), _noise(joined), facts, runner)

    def _as_decided(self, predictions: pd.DataFrame) -> pd.DataFrame:
        """Records how replies become decisions, so that `check` and `replay` decide alike."""
        candidate = self.candidate
        thresholds = {
            name: deciding_threshold(candidate.usage(name).own_threshold, self.remedy, name)
            for name in predictions["benchmark"].dropna().unique()  # a row that was not asked for has none
        }
        if any(thresholds.values()):
            predictions = predictions.assign(
                **{THRESHOLD_COLUMN: predictions["benchmark"].map(thresholds).astype(float)}
            )
        if candidate.gives_only_decisions:
            predictions = predictions.assign(**{DECISIONS_ONLY: True})
        return predictions if candidate.abilities.gives_answer_mass else predictions.drop(columns="answer_mass")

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
