"""A candidate whose weights the gate holds. A runner scores them, apart from the audit's own process."""

import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

import pandas as pd

from mfarm_gate.gate.candidate.identity import identify_files
from mfarm_gate.gate.candidate.interface import ScoringOptions
from mfarm_gate.gate.candidate.scorer import Scorer, Workload
from mfarm_gate.gate.candidate.stage import CandidateFacts, changes_during_audit, manifest, stamp
from mfarm_gate.gate.candidate.target import Target
from mfarm_gate.gate.errors import AuditError
from mfarm_gate.gate.remedy.record import STAGED, Remedy, read_remedy
from mfarm_gate.gate.runners.cache import Cache
from mfarm_gate.gate.runners.choose import is_sandboxed, takes_requests
from mfarm_gate.gate.scoring.job import CANDIDATE, SHARD_CASES, Job, OnProgress, write_job
from mfarm_gate.gate.scoring.session import RunnerThread
from mfarm_gate.gate.signing.statement import Identity, Statement
from mfarm_gate.gate.terms import AS_SAVED

_SHARD_CASES_OF_FEATURES = 500  # a risk score answers thousands of rows in the time that it takes to write a file


@dataclass(frozen=True)
class Weights:
    """A `Candidate` whose files are staged, with the runner that will score them."""

    facts: CandidateFacts
    folder: Path  # within the job folder
    remedy: Remedy
    options: ScoringOptions = field(repr=False)
    cache: Cache

    @classmethod
    def open(cls, target: Target, options: ScoringOptions, work: Path) -> "Weights":
        """Fetches the files into `work`, and digests them. Raises `AuditError` if they cannot be audited."""
        folder = work / "job" / CANDIDATE
        facts = target.stage(options.config, work, folder, is_sandboxed(options.runner))
        remedy, cache = read_remedy(folder / STAGED), Cache(options.config.settings.cache_gb, options.resume)
        return cls(facts, folder, remedy, options, cache)

    def identity(self, systems: Mapping[str, str], earlier: Sequence[Statement]) -> Identity:
        return identify_files(self.folder, self.facts, self.remedy, systems)

    @contextmanager
    def scorer(self, in_rounds: Workload | None = None) -> Iterator[Scorer]:
        scorer = _WeightsScorer(self)
        if in_rounds and scorer.can_stay_loaded(in_rounds.prompts):
            with scorer.staying_loaded(in_rounds):
                yield scorer
        else:
            yield scorer

    def changes(self) -> list[str]:
        return changes_during_audit(self.facts, manifest(self.folder))

    def finish(self) -> None:
        """Forgets nothing: the cache names these answers by the files' digest."""


class _WeightsScorer(Scorer):
    """Calls the runner once for each job; or, while the model stays loaded, asks one call for each round's rows."""

    def __init__(self, weights: Weights) -> None:
        super().__init__(weights.facts, weights.remedy)
        self._weights, self._options, self._job_folder = weights, weights.options, weights.folder.parent
        self._loaded: RunnerThread | None = None

    def can_stay_loaded(self, prompts: pd.DataFrame) -> bool:
        return takes_requests(self._options.runner) and len(self._divide(prompts)) == 1

    @contextmanager
    def staying_loaded(self, workload: Workload) -> Iterator[None]:
        """Makes one job of the whole workload, whose prompts must be indexed by their row."""
        answers = self._write_job(workload, dry_run=False, on_request=True)
        call = partial(self._call_runner, answers)
        self._loaded = RunnerThread(self._job_folder, answers, call, self._options.on_progress)
        try:
            yield
            self.runner = self._loaded.end()
        except BaseException:
            self._loaded.abandon()
            raise

    def _divide(self, prompts: pd.DataFrame) -> list[pd.DataFrame]:
        """Divides the prompts by the words that answer them, since a job has one set of those."""
        if self._loaded:
            return [prompts]
        words = {name: repr(self.facts.usage(name).words) for name in prompts["benchmark"].unique()}
        return [rows.reset_index(drop=True) for _, rows in prompts.groupby(prompts["benchmark"].map(words), sort=False)]

    def _run(self, job: Workload, *, dry_run: bool) -> Path:
        if self._loaded:
            for quantization in job.quantizations:
                self._loaded.ask(quantization, job.prompts.index.tolist())
            return self._loaded.answers
        answers = self._write_job(job, dry_run=dry_run, on_request=False)
        self.runner = self._call_runner(answers, self._options.on_progress)
        return answers

    def _write_job(self, workload: Workload, *, dry_run: bool, on_request: bool) -> Path:
        """Writes the job, and returns a new folder for its answers."""
        others = [name for name in workload.quantizations if name != AS_SAVED]
        if self.facts.abilities.only_cell == AS_SAVED and others:
            raise AuditError(
                f"The weights are already quantized, so they cannot be audited at {', '.join(others)}. Their cell is "
                f"`{AS_SAVED}`, which a policy must name, as clinical-2-saved does. Or register the unquantized "
                "weights; for an adapter, name them under `bases` in gate.yaml."
            )
        job = Job(
            tuple(workload.quantizations),
            device=self._options.device,
            candidate=self.facts.scored_digest,
            dry_run=dry_run,
            require_answers=True,
            backend=self.facts.backend,
            on_request=on_request,
            words=self.facts.usage(workload.prompts["benchmark"].iloc[0]).words,
            shard_cases=_SHARD_CASES_OF_FEATURES if self.facts.abilities.reads_features else SHARD_CASES,
        )
        write_job(self._job_folder, job, self._messages(workload.prompts))
        return Path(tempfile.mkdtemp(prefix="answers-", dir=self._job_folder.parent))

    def _call_runner(self, answers: Path, on_progress: OnProgress) -> str | None:
        """Calls the runner, with the cache's shards at hand. Returns the runner's name."""
        with self._weights.cache.lend(self.facts.scored_digest, answers, on_progress, self._seems_unchanged) as report:
            return self._options.runner(self._job_folder, answers, report)

    def _seems_unchanged(self) -> bool:
        return stamp(self._weights.folder) == self.facts.stamp
