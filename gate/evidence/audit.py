"""The record of one audit, and audit.json. It holds no prompt text and no case id."""

import json
import platform
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field
from datetime import UTC, datetime
from importlib.metadata import version
from typing import Any

from gate.candidate.stage import Candidate
from gate.metrics._worst_cell import worst_value
from gate.metrics.measure import CellFigures
from gate.policy.context import Holder
from gate.policy.decide import Decision
from gate.policy.finding import Finding
from gate.policy.load import PolicyFile
from gate.remedy.record import Remedy
from gate.scoring.job import ScoringFacts
from gate.validation.result import Validation

FORMAT = 1
_UNRECORDED = ("stamp", "notes")  # of a candidate; its notes are among the audit's
_LIBRARIES = ("mfarm-gate", "numpy", "scipy", "pandas", "great-expectations", "mlflow")


@dataclass(frozen=True)
class BenchmarkFacts:
    name: str
    digest: str | None  # None for a table that was scored elsewhere
    synthetic: bool
    tiers: tuple[str, ...] = ()  # all that it has, audited or not
    attributes: tuple[str, ...] = ()  # what its groups differ in


@dataclass
class Audit:
    """Filled in step by step, so that a failure keeps what was known. It is an error until decided."""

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

    @property
    def exit_code(self) -> int:
        return {"approved": 0, "blocked": 1, "error": 3}[self.decision.verdict]

    @property
    def synthetic(self) -> bool:
        return any(benchmark.synthetic for benchmark in self.benchmarks)

    @property
    def reason(self) -> str:
        return "On synthetic cases. " * self.synthetic + self.decision.reason

    def label(self, benchmark: str) -> str:
        synthetic = any(facts.synthetic for facts in self.benchmarks if facts.name == benchmark)
        return benchmark + " (synthetic)" * synthetic

    def worst(self, metric: str) -> float | None:
        """Gives the metric's value in the cell where it is worst."""
        return worst_value(metric, self.cells)

    @contextmanager
    def timed(self, step: str) -> Iterator[None]:
        started = time.perf_counter()
        try:
            yield
        finally:
            self.timings[step] = round(time.perf_counter() - started, 2)

    def to_json(self) -> str:
        policy = self.policy.policy
        record = {
            "format": FORMAT,
            "verdict": self.decision.verdict,
            "reason": self.reason,
            "subject": self.subject,
            "started": self.started.isoformat(timespec="seconds"),
            "run_id": self.run_id,
            "expires": self.decision.expires and self.decision.expires.isoformat(),
            "waivers": [waiver.model_dump(mode="json") for waiver in self.decision.waivers],
            "notes": self.notes,
            "policy": {"name": policy.name, "digest": self.policy.digest, "content": policy.model_dump(mode="json")},
            "split": self.split,
            "candidate": self.candidate and {k: v for k, v in asdict(self.candidate).items() if k not in _UNRECORDED},
            "remedy": self.remedy.model_dump(mode="json", include={"instruction", "offsets", "training"}),
            "benchmarks": [asdict(benchmark) for benchmark in self.benchmarks],
            "compared_with": {
                alias: {"state": holder.state, "version": holder.version or None, "runs": holder.runs}
                for alias, holder in self.holders.items()
            },
            "predictions_digest": self.predictions_digest,
            "findings": [_flat(finding) for finding in self.decision.findings],
            "cells": [_flat(cell) for cell in self.cells],
            "validation": [validation_results(validation) for validation in self.validations],
            "scoring": [asdict(facts) for facts in self.scoring],
            "runner": self.runner,
            "timings": self.timings,
            "versions": {"python": platform.python_version()} | {name: version(name) for name in _LIBRARIES},
        }
        return json.dumps(record, indent=1, allow_nan=False)


def validation_results(validation: Validation) -> dict[str, Any]:
    results = [asdict(result) for result in validation.results]
    return {"suite": validation.name, "success": validation.success, "rows": validation.rows, "results": results}


def _flat(item: Finding | CellFigures) -> dict[str, Any]:
    return item.key._asdict() | {name: value for name, value in asdict(item).items() if name != "key"}
