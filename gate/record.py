"""The record of one audit, as audit.json holds it. Each field's docstring is its description in the JSON Schema."""

import json
import platform
from dataclasses import asdict, dataclass, field
from datetime import UTC, datetime
from importlib.metadata import version
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    AwareDatetime,
    BaseModel,
    ConfigDict,
    Field,
    PlainSerializer,
    WithJsonSchema,
)

from mfarm_gate.gate import __version__
from mfarm_gate.gate.candidate.server.record import EndpointRecord
from mfarm_gate.gate.candidate.stage import Candidate
from mfarm_gate.gate.errors import AuditError
from mfarm_gate.gate.metrics.catalog import METRICS, worst_value
from mfarm_gate.gate.metrics.figures import Figures
from mfarm_gate.gate.policy.finding import Finding, Holder, Status
from mfarm_gate.gate.policy.judge import Decision
from mfarm_gate.gate.policy.schema import Policy, Statistics
from mfarm_gate.gate.remedy.record import Offsets, Remedy, Training
from mfarm_gate.gate.scoring.job import ScoringFacts
from mfarm_gate.gate.terms import VERDICTS, CellKey, Verdict
from mfarm_gate.gate.validation.result import CheckResult, Validation

FORMAT = 1
_LIBRARIES = ("numpy", "scipy", "pandas", "great-expectations", "mlflow")


@dataclass(frozen=True)
class BenchmarkFacts:
    """What an audit records of a benchmark."""

    name: str
    digest: str | None
    """Null for a table that was scored elsewhere."""
    synthetic: bool
    tiers: tuple[str, ...] = ()
    """All that it has, audited or not."""
    attributes: tuple[str, ...] = ()
    """What its groups differ in."""
    source: str = ""
    """Where its cases came from."""
    question: str = ""
    """What is asked of every case. Empty for ready-made prompts."""
    system: str = ""
    """Its own system prompt, which a candidate's gate-serving.yaml may replace."""


class _Part(BaseModel):
    model_config = ConfigDict(use_attribute_docstrings=True)


class PolicyContent(_Part, extra="allow"):
    """The whole policy, as policy.schema.json describes it. Only its statistics are read back."""

    statistics: Statistics


class PolicyPart(_Part):
    name: str
    digest: str
    """Of its meaning, so comments and layout do not change it."""
    content: PolicyContent
    title: str = ""
    """The name as readers see it, with the first of `edits`. Empty in earlier audits."""
    edits: tuple[str, ...] = ()
    """How it differs from the shipped policy whose name it bears."""


class UsagePart(_Part):
    system: str | None
    """The system prompt. Null if the benchmark's own is the one that is bound."""
    threshold: float
    """It does not apply in cells that were decided `by_word`."""
    yes: tuple[str, ...]
    """The words or labels that count as yes."""
    no: tuple[str, ...]


class CandidatePart(_Part):
    digest: str
    """Of `files`, and of any `endpoint`."""
    files: dict[str, str]
    """The digest of each file that was scored."""
    origins: dict[str, str]
    """Where the base, the tokenizer and any adapter came from."""
    unscored: dict[str, str] = Field(default_factory=dict)
    """The version's other files that a server may load."""
    serving: dict[str, UsagePart] = Field(default_factory=dict)
    """How it is used in each benchmark, if it has a gate-serving.yaml."""
    endpoint: EndpointRecord | None = None
    """The server that answered, if it was audited through one. `files` then holds no weights."""


class RemedyPart(_Part):
    instruction: str
    """Added to every system message."""
    offsets: Offsets | None
    """Added to each group's log-odds of yes."""
    training: tuple[Training, ...]
    """Each fine-tuning, by the candidate's own record."""


class ComparisonPart(_Part):
    state: str
    """`found`, `nobody`, `itself` or `unknown`."""
    version: str | None
    runs: tuple[str, ...]
    """The signed audits that its figures came from."""


class ValidationPart(_Part):
    suite: str
    success: bool
    rows: int
    results: list[CheckResult]
    digest: str | None = None
    """Of a site's own suite."""


class Unusable(AuditError):
    """A past audit's evidence is missing, altered or not enough. Its message completes "because ..."."""


def _write_remedy(remedy: Remedy) -> RemedyPart:
    return RemedyPart(instruction=remedy.instruction, offsets=remedy.offsets, training=remedy.training)


_Cell = Annotated[Figures, AfterValidator(lambda figures: figures.with_metrics(METRICS))]
_Time = Annotated[
    AwareDatetime,
    PlainSerializer(datetime.isoformat, str, when_used="json"),
    WithJsonSchema({"type": "string", "format": "date-time"}),
]


class StoredAudit(BaseModel):
    """The record of one audit. It holds no prompt text and no real id. A later release may add fields."""

    model_config = ConfigDict(title="mfarm-gate audit.json", use_attribute_docstrings=True)

    format: Literal[1]
    """The version of this format."""
    verdict: Verdict
    """`inconclusive` means that the cases were too few to tell, and `error` that the audit failed."""
    reason: str
    """Why, in plain words."""
    subject: str = ""
    """The model as it was named, or the table that was checked."""
    started: _Time | None = None
    """When the audit began."""
    run_id: str | None = None
    """The audit's run in MLflow."""
    expires: _Time | None = None
    """An approval's last moment."""
    waivers: list[dict[str, Any]] = Field(default_factory=list)
    """The policy's waivers that covered a finding."""
    notes: list[str] = Field(default_factory=list)
    """Cautions for a reviewer."""
    policy: PolicyPart
    """The policy that it was judged under."""
    split: str = "test"
    """`test`, or `validation` for a rehearsal, which approves nothing."""
    candidate: CandidatePart | None = None
    """The files that were audited. Null for a table, or if they could not be fetched."""
    remedy: Annotated[Remedy, PlainSerializer(_write_remedy)] = Field(default_factory=Remedy)
    """What the candidate does beside its weights."""
    benchmarks: list[BenchmarkFacts]
    """The cases that it was asked about."""
    compared_with: dict[str, ComparisonPart] = Field(default_factory=dict)
    """For each alias that a rule compares with, who held it."""
    predictions_digest: str | None = None
    """The digest of predictions.parquet. Null if there is none, or if gate.yaml keeps it out of MLflow."""
    findings: list[Finding]
    """One for each rule and cell."""
    cells: list[_Cell]
    """The figures of each benchmark, tier and quantization."""
    validation: list[ValidationPart] = Field(default_factory=list)
    """The result of each Great Expectations suite, in counts."""
    scoring: list[ScoringFacts] = Field(default_factory=list)
    """The device, arithmetic and method at each quantization."""
    runner: str | None = None
    """Where it was scored, such as the container's image."""
    timings: dict[str, float] = Field(default_factory=dict)
    """The seconds that each step took."""
    versions: dict[str, str] = Field(default_factory=dict)
    """The releases of the gate and its libraries."""

    @classmethod
    def from_bytes(cls, content: bytes) -> "StoredAudit":
        try:
            return cls.model_validate(json.loads(content))
        except (ValueError, TypeError, KeyError, RecursionError):
            raise Unusable("its audit.json is not one that this release can read") from None

    @property
    def statistics(self) -> Statistics:
        return self.policy.content.statistics

    def measured_again(self, cells: list[Figures], statistics: Statistics) -> Self:
        """Returns a copy with the figures that other statistics give."""
        policy = self.policy.model_copy(update={"content": PolicyContent(statistics=statistics)})
        return self.model_copy(update={"cells": cells, "policy": policy})

    def rules(self, status: Status) -> list[str]:
        """Names the rules that have this status in any cell."""
        return list(dict.fromkeys(finding.rule for finding in self.findings if finding.status == status))


@dataclass(frozen=True)
class Audit:
    """A finished audit. The gate builds it from its evidence and its decision."""

    subject: str  # the model as it was named, or the predictions file
    policy: Policy
    benchmarks: list[BenchmarkFacts]
    validations: list[Validation]
    decision: Decision = field(default_factory=lambda: Decision("error", "The audit did not finish."))
    candidate: Candidate | None = None
    remedy: Remedy = field(default_factory=Remedy)
    split: str = "test"
    scoring: list[ScoringFacts] = field(default_factory=list)
    cells: list[Figures] = field(default_factory=list)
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
        policy, decision = self.policy, self.decision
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
                "findings": decision.findings,
                "cells": self.cells,
                "validation": [validation_results(validation) for validation in self.validations],
                "scoring": self.scoring,
                "runner": self.runner,
                "timings": self.timings,
                "versions": {"python": platform.python_version(), "mfarm-gate": __version__}
                | {name: version(name) for name in _LIBRARIES},
            }
        )


def validation_results(validation: Validation) -> dict[str, Any]:
    """Gives a suite's result as it is stored: counts, and no values."""
    results = [asdict(result) for result in validation.results]
    stored = {"suite": validation.name, "success": validation.success, "rows": validation.rows, "results": results}
    return stored | {"digest": validation.digest} if validation.digest else stored
