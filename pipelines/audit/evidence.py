"""What an audit knows so far. Each step returns a new copy, so a failure keeps all that came before it."""

import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from datetime import UTC, datetime
from pathlib import Path

import pandas as pd

from mfarm_gate.gate.candidate.stage import Candidate
from mfarm_gate.gate.errors import describe
from mfarm_gate.gate.metrics.figures import CellFigures
from mfarm_gate.gate.policy.finding import Context
from mfarm_gate.gate.policy.judge import Decision
from mfarm_gate.gate.policy.schema import Policy
from mfarm_gate.gate.record import Audit, BenchmarkFacts
from mfarm_gate.gate.remedy.record import Remedy
from mfarm_gate.gate.scoring.job import ScoringFacts
from mfarm_gate.gate.terms import CellKey
from mfarm_gate.gate.validation.result import Validation


@dataclass(frozen=True)
class Evidence:
    subject: str  # the model as it was named, or the table
    policy: Policy
    benchmarks: tuple[BenchmarkFacts, ...]
    required: tuple[CellKey, ...]  # the cells that an approval needs
    validations: tuple[Validation, ...]
    notes: tuple[str, ...] = ()
    split: str = "test"
    started: datetime = field(default_factory=lambda: datetime.now(UTC))
    real_ids: Mapping[str, str] = field(default_factory=dict, repr=False)  # of each case's pseudonym
    round_sizes: Mapping[str, tuple[int, ...]] = field(default_factory=dict)  # by benchmark, under `stop_early`
    paths: Mapping[str, Path] = field(default_factory=dict)  # each benchmark's folder

    # The steps add these, in this order.
    candidate: Candidate | None = None
    remedy: Remedy = field(default_factory=Remedy)
    scoring: tuple[ScoringFacts, ...] = ()
    runner: str | None = None
    predictions: pd.DataFrame | None = field(default=None, repr=False)  # None unless they are valid
    noise: Mapping[CellKey, float] = field(default_factory=dict)
    cells: tuple[CellFigures, ...] = ()
    context: Context = field(default_factory=Context)
    timings: Mapping[str, float] = field(default_factory=dict)
    run_id: str | None = None
    is_ignored: bool = False  # by `verify`: it is a trial, or no trusted key signs it

    @property
    def unscored(self) -> list[CellKey]:
        """The required cells that have no figures yet."""
        measured = {cell.key for cell in self.cells}
        return [key for key in self.required if key not in measured]

    def as_audit(self, decision: Decision) -> Audit:
        """Joins the evidence and its decision, as reports and programs get them. An `error` shows no figures."""
        named = [f"{name} is case {case}." for name, case in self.real_ids.items() if name in decision.reason]
        return Audit(
            subject=self.subject,
            policy=self.policy,
            benchmarks=list(self.benchmarks),
            validations=list(self.validations),
            decision=decision,
            candidate=self.candidate,
            remedy=self.remedy,
            split=self.split,
            scoring=list(self.scoring),
            cells=[] if decision.verdict == "error" else list(self.cells),
            holders=dict(self.context.holders),
            notes=list(self.notes),
            timings=dict(self.timings),
            started=self.started,
            run_id=self.run_id,
            runner=self.runner,
            failure=decision.failure,
            private=" ".join(named),
            _unscored=tuple(self.unscored),
            _paths=dict(self.paths),
            _is_ignored=self.is_ignored,
        )


def failed(error: BaseException, after: Decision | None = None) -> Decision:
    """Turns an exception into the verdict `error`. If it came `after` another failure, both are told."""
    reason = describe(error)
    if after and after.failure:
        reason = f"{after.reason} Then: {reason}"
    return Decision("error", reason, failure=type(error))


class Stopwatch:
    """Adds up the seconds that each step takes, whether it ends well or not."""

    def __init__(self) -> None:
        self.seconds: dict[str, float] = {}

    @contextmanager
    def timing(self, step: str) -> Iterator[None]:
        started = time.perf_counter()
        try:
            yield
        finally:
            self.seconds[step] = round(self.seconds.get(step, 0) + time.perf_counter() - started, 2)
