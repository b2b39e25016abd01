"""A candidate whose scores were made elsewhere. Nothing is asked of it: its table has every answer."""

from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field, replace
from pathlib import Path

from mfarm_gate.gate.candidate.abilities import ABILITIES
from mfarm_gate.gate.candidate.approved import held_weights
from mfarm_gate.gate.candidate.bound import require_bare_version
from mfarm_gate.gate.candidate.interface import Answers
from mfarm_gate.gate.candidate.scorer import Workload
from mfarm_gate.gate.candidate.stage import CandidateFacts
from mfarm_gate.gate.candidate.table.read import CELL, Scores
from mfarm_gate.gate.candidate.target import Target
from mfarm_gate.gate.config import Config
from mfarm_gate.gate.errors import InputError
from mfarm_gate.gate.files import value_digest
from mfarm_gate.gate.metrics.predictions import Predictions
from mfarm_gate.gate.remedy.record import Remedy
from mfarm_gate.gate.scoring.job import CANDIDATE, Estimate
from mfarm_gate.gate.signing.objections import weights_of
from mfarm_gate.gate.signing.statement import Identity, Statement, Version


@dataclass(frozen=True)
class ScoreTable:
    """A `Candidate` that is known only by the table that gate.yaml binds to it. It gives its own `Answers`."""

    facts: CandidateFacts
    folder: Path
    version: Version
    scores: Scores
    config: Config = field(repr=False)
    remedy: Remedy = field(default_factory=Remedy)
    runner: str | None = "a table of scores"

    @classmethod
    def open(cls, target: Target, scores: Scores, config: Config, work: Path) -> "ScoreTable":
        """Looks at the version's files. Raises `AuditError` unless they are those that the binding names."""
        assert target.version  # only a version can be bound
        folder = work / CANDIDATE
        folder.mkdir()
        held = target.stage_unloaded(work, folder)
        require_bare_version(held, scores.binding)
        facts = replace(held, digest=scores.record.digest, abilities=ABILITIES["table"], table=scores.record)
        return cls(facts, folder, target.version, scores, config)

    def identity(self, systems: Mapping[str, str], earlier: Sequence[Statement]) -> Identity:
        """Names it after its version and its table, so that a block outlives a change of either one.

        Another threshold escapes a block only on the very scores that were blocked. On others, the block's names are
        its own too, since the table and not the threshold could be why it passes.
        """
        binding, digest = self.scores.binding, self.scores.record.digest
        as_read = value_digest([digest, binding.score, binding.label, binding.patient_id, binding.recorded])
        names = {self.version.key, digest, as_read, *held_weights(self.version, self.facts, self.config)}
        own = {value_digest([name, binding.threshold or sorted(binding.levels or ())]) for name in names}

        of_blocks: set[str] = set()
        for statement in earlier:  # the oldest first
            if statement.table is None or not names & weights_of(statement):
                continue
            setups = statement.identity.setups.get(CELL.benchmark, ()) if statement.identity else ()
            is_full_approval = statement.verdict == "approved" and statement.governing and not statement.waivers
            if statement.verdict == "blocked" and as_read not in weights_of(statement):
                of_blocks.update(setups)
            elif is_full_approval and own.intersection(setups):  # this threshold has answered them
                of_blocks.clear()
        return Identity(weights=tuple(sorted(names)), setups={CELL.benchmark: tuple(sorted(own | of_blocks))})

    def scorer(self, in_rounds: Workload | None = None) -> AbstractContextManager[Answers]:
        return nullcontext(self)

    def score(self, workload: Workload) -> Predictions:
        """Answers with the workload's own rows, which hold their scores."""
        return Predictions(workload.prompts)

    def estimate(self, workload: Workload) -> list[Estimate]:
        raise InputError("A table is scored already, so a dry run has nothing to estimate. Leave --dry-run out.")

    def changes(self) -> list[str]:
        return []  # its rows were read once, with their digest

    def finish(self) -> None:
        """Forgets nothing, as nothing was kept."""
