"""The outcome of one audit, as programs and reports get it."""

import json
import platform
from dataclasses import asdict, dataclass, field
from datetime import UTC, datetime
from importlib.metadata import version
from pathlib import Path
from typing import Any

from gate.candidate.stage import Candidate
from gate.evidence._parts import BenchmarkFacts
from gate.evidence.stored import StoredAudit
from gate.metrics._figures import CellFigures
from gate.metrics._worst_cell import worst_value
from gate.policy._verdicts import VERDICTS
from gate.policy.context import Holder
from gate.policy.decide import Decision
from gate.policy.load import PolicyFile
from gate.remedy.record import Remedy
from gate.scoring.job import ScoringFacts
from gate.validation.result import Validation
from gate.words import CellKey

FORMAT = 1
_LIBRARIES = ("mfarm-gate", "numpy", "scipy", "pandas", "great-expectations", "mlflow")


@dataclass(frozen=True)
class Audit:
    """A finished audit. The gate builds it from its evidence and its decision."""

    subject: str  # the model as it was named, or the predictions file
    policy: PolicyFile
    benchmarks: list[BenchmarkFacts]
    validations: list[Validation]
    decision: Decision = field(default_factory=lambda: Decision("error", "The audit did not finish."))
    candidate: Candidate | None = None
    remedy: Remedy = field(default_factory=Remedy)
    split: str = "test"
    scoring: list[ScoringFacts] = field(default_factory=list)
    cells: list[CellFigures] = field(default_factory=list)
    holders: dict[str, Holder] = field(default_factory=dict)  # of the aliases that rules compare with
    predictions_digest: str | None = None
    notes: list[str] = field(default_factory=list)
    timings: dict[str, float] = field(default_factory=dict)  # seconds
    started: datetime = field(default_factory=lambda: datetime.now(UTC))
    run_id: str | None = None
    runner: str | None = None
    signed: bool = False
    failure: type[BaseException] | None = None  # what made it an `error`
    actions: list[str] = field(default_factory=list)  # what followed from the verdict, so not in its record
    private: str = ""  # for the operator's terminal alone
    _unscored: tuple[CellKey, ...] = field(default=(), kw_only=True)  # required cells that a block left unasked
    _paths: dict[str, Path] = field(default_factory=dict, kw_only=True)  # each benchmark's folder
    _is_ignored: bool = field(default=False, kw_only=True)  # by `verify`: it is a trial, or no trusted key signs it

    @property
    def exit_code(self) -> int:
        return VERDICTS[self.decision.verdict].exit_code

    @property
    def synthetic(self) -> bool:
        return any(benchmark.synthetic for benchmark in self.benchmarks)

    @property
    def reason(self) -> str:
        if self.synthetic:
            return f"On synthetic cases. {self.decision.reason}"
        return self.decision.reason

    def label(self, benchmark: str) -> str:
        """Names a benchmark for a reader."""
        if any(facts.synthetic for facts in self.benchmarks if facts.name == benchmark):
            return f"{benchmark} (synthetic)"
        return benchmark

    def worst(self, metric: str) -> float | None:
        """Gives the metric's value in the cell where it is worst."""
        return worst_value(metric, self.cells)

    def to_json(self) -> str:
        """Serialises it as audit.json."""
        return json.dumps(self._stored().model_dump(mode="json"), indent=1, allow_nan=False)

    def _stored_candidate(self, candidate: Candidate) -> dict[str, Any]:
        usages = {}
        if candidate.has_serving_file:
            for benchmark in self.benchmarks:
                usage = candidate.usage(benchmark.name)
                usages[benchmark.name] = {"system": usage.system, "threshold": usage.threshold} | usage.words._asdict()
        return asdict(candidate) | {"serving": usages}

    def _stored(self) -> StoredAudit:
        policy, decision = self.policy.policy, self.decision
        return StoredAudit.model_validate(
            {
                "format": FORMAT,
                "verdict": decision.verdict,
                "reason": self.reason,
                "subject": self.subject,
                "started": self.started.replace(microsecond=0),
                "run_id": self.run_id,
                "expires": decision.expires,
                "waivers": [waiver.model_dump(mode="json") for waiver in decision.waivers],
                "notes": self.notes,
                "policy": {
                    "name": policy.name,
                    "edits": self.policy.edits,
                    "title": self.policy.title,
                    "digest": self.policy.digest,
                    "content": policy.model_dump(mode="json"),
                },
                "split": self.split,
                "candidate": self._stored_candidate(self.candidate) if self.candidate else None,
                "remedy": self.remedy,
                "benchmarks": self.benchmarks,
                "compared_with": {
                    alias: {"state": holder.state, "version": holder.version or None, "runs": holder.runs}
                    for alias, holder in self.holders.items()
                },
                "predictions_digest": self.predictions_digest,
                "findings": [finding.key._asdict() | asdict(finding) for finding in decision.findings],
                "cells": self.cells,
                "validation": [validation_results(validation) for validation in self.validations],
                "scoring": self.scoring,
                "runner": self.runner,
                "timings": self.timings,
                "versions": {"python": platform.python_version()} | {name: version(name) for name in _LIBRARIES},
            }
        )


def validation_results(validation: Validation) -> dict[str, Any]:
    """Gives a suite's result as it is stored: counts, and no values."""
    results = [asdict(result) for result in validation.results]
    stored = {"suite": validation.name, "success": validation.success, "rows": validation.rows, "results": results}
    return stored | {"digest": validation.digest} if validation.digest else stored
