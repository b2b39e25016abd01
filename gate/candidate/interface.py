"""What an audit needs of a candidate, whatever its kind."""

from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from mfarm_gate.gate.candidate.scorer import Workload
from mfarm_gate.gate.candidate.stage import CandidateFacts
from mfarm_gate.gate.config import Config
from mfarm_gate.gate.metrics.predictions import Predictions
from mfarm_gate.gate.remedy.record import Remedy
from mfarm_gate.gate.scoring.job import Estimate, OnProgress, Runner
from mfarm_gate.gate.signing.statement import Identity, Statement


@dataclass(frozen=True)
class ScoringOptions:
    """Where and how the operator wants scoring done. Each kind of candidate takes what applies to it."""

    config: Config
    device: str
    runner: Runner
    on_progress: OnProgress
    resume: bool  # False scores again what the cache has


class Answers(Protocol):
    """Where a candidate's answers come from. For all but a table, that is a `Scorer`."""

    @property
    def runner(self) -> str | None:
        """Where they were made, for the record."""

    def score(self, workload: Workload) -> Predictions:
        """Answers one round."""

    def estimate(self, workload: Workload) -> list[Estimate]:
        """Estimates what answering would take, at each quantization."""


class Candidate(Protocol):
    """A model that is open for scoring. What it is was fixed when it was opened."""

    @property
    def facts(self) -> CandidateFacts:
        """Its digests, its abilities, and how it is used."""

    @property
    def folder(self) -> Path:
        """Holds its staged files."""

    @property
    def remedy(self) -> Remedy:
        """What it does beside its weights."""

    def identity(self, systems: Mapping[str, str], earlier: Sequence[Statement]) -> Identity:
        """Returns the names by which a signed verdict follows this model to any other version.

        `systems` has each audited benchmark's own system prompt, and `earlier` the verdicts on all versions so far.
        """

    def scorer(self, in_rounds: Workload | None = None) -> AbstractContextManager[Answers]:
        """Opens a scorer. `in_rounds` is all that many small rounds may ask for, so that the model can stay loaded."""

    def changes(self) -> list[str]:
        """Says, in whole sentences, how it has changed since it was opened. The list is empty if it has not."""

    def finish(self) -> None:
        """Forgets the answers that no later audit may reuse. Until this is called, a failed audit can resume."""
