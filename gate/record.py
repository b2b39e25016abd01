"""The record of one audit, as audit.json holds it. Each field's docstring is its description in the JSON Schema.

Every view of an audit is made from this record, so it can be made again from a stored audit.json.
"""

import json
import platform
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from functools import cache
from importlib.metadata import version
from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    AwareDatetime,
    BaseModel,
    ConfigDict,
    Field,
    PlainSerializer,
    TypeAdapter,
    WithJsonSchema,
)

from mfarm_gate.gate import __version__
from mfarm_gate.gate.candidate.server.record import EndpointRecord
from mfarm_gate.gate.candidate.table.record import TableRecord
from mfarm_gate.gate.errors import AuditError
from mfarm_gate.gate.files import text_digest
from mfarm_gate.gate.levels import AnswerLevels
from mfarm_gate.gate.metrics.catalog import METRICS, worst_value
from mfarm_gate.gate.metrics.figures import IF_ANY, Figures
from mfarm_gate.gate.policy.attempt import Attempt
from mfarm_gate.gate.policy.coverage import cells_to_score
from mfarm_gate.gate.policy.finding import Finding, RealCoverage, RealFinding, Status
from mfarm_gate.gate.policy.judge import Decision
from mfarm_gate.gate.policy.rule import Rule, Than
from mfarm_gate.gate.policy.schema import Policy, Promotion, Requirements, Statistics, Waiver
from mfarm_gate.gate.remedy.record import Offsets, Remedy, Training
from mfarm_gate.gate.scoring.job import ScoringFacts
from mfarm_gate.gate.terms import VERDICTS, CellKey, Verdict
from mfarm_gate.gate.validation.result import CheckResult, Validation

UNFINISHED = "The audit did not finish."
_SYNTHETIC = "On synthetic cases. "
_LIBRARIES = ("numpy", "scipy", "pandas", "great-expectations", "mlflow")
_Cell = Annotated[Figures, AfterValidator(lambda figures: figures.with_metrics(METRICS))]
_Time = Annotated[
    AwareDatetime,
    PlainSerializer(datetime.isoformat, str, when_used="json"),
    WithJsonSchema({"type": "string", "format": "date-time"}),
]


class Unusable(AuditError):
    """A past audit's evidence is missing, altered or not enough. Its message completes "because ..."."""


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
    cut: str = ""
    """For scores on a scale of their own, which of them are flagged. P(yes) and thresholds are then ranks."""
    recorded: tuple[str, ...] = ()
    """The attributes of which it records each patient's own group."""
    prevalence: float | None = None
    """The share of patients in need before the labels were balanced. Null if that is not known."""
    features: Annotated[tuple[str, ...], IF_ANY] = ()
    """Those of its features that the model takes. `attributes` then has only those of them that were varied."""
    levels: Annotated[AnswerLevels | None, IF_ANY] = None
    """Only if its answers are ordered."""


class _Record(BaseModel):
    model_config = ConfigDict(frozen=True, use_attribute_docstrings=True)


class PolicyContent(_Record, extra="allow"):
    """The whole policy, as policy.schema.json describes it. Only its statistics are checked when it is read back."""

    statistics: Statistics


class PolicyRecord(_Record):
    name: str
    digest: str
    """Of its meaning, so comments and layout do not change it."""
    content: PolicyContent
    title: str = ""
    """The name as readers see it, with the first of `edits`. Empty in earlier audits."""
    edits: tuple[str, ...] = ()
    """How it differs from the shipped policy whose name it bears."""

    @classmethod
    def of(cls, policy: Policy) -> Self:
        content = PolicyContent(**policy.model_dump(mode="json"))
        return cls(name=policy.name, digest=policy.digest, content=content, title=policy.title, edits=policy.edits)

    @property
    def shown_title(self) -> str:
        return self.title or self.name

    @property
    def parsed(self) -> Policy:
        """The rules and terms as they were then, to show and never to judge by.

        They are not validated, since today's checks may refuse what an earlier release allowed.
        """
        content: dict[str, Any] = dict(self.content)
        rules = []
        for rule in content["rules"]:
            than = Than.model_construct(**rule["than"]) if rule.get("than") else None
            rules.append(Rule.model_construct(**rule | {"than": than}))
        return Policy.model_construct(
            format=1,
            name=self.name,
            confidence=content.get("confidence"),
            audit=Requirements.model_construct(**content["audit"]),
            statistics=self.content.statistics,
            rules=tuple(rules),
            promotion=Promotion.model_construct(**content["promotion"]),
        )


class UsageRecord(_Record):
    system: str | None
    """The system prompt. Null if the benchmark's own is the one that is bound."""
    threshold: float
    """It does not apply in cells that were decided `by_word`."""
    yes: tuple[str, ...]
    """The words or labels that count as yes."""
    no: tuple[str, ...]


class CandidateRecord(_Record):
    digest: str
    """Of `files`, and of any `endpoint`; or of its `table`."""
    files: dict[str, str]
    """The digest of each file that was scored."""
    origins: dict[str, str]
    """Where the base, the tokenizer and any adapter came from."""
    unscored: dict[str, str] = Field(default_factory=dict)
    """The version's other files that a server may load."""
    serving: dict[str, UsageRecord] = Field(default_factory=dict)
    """How it is used in each benchmark, if it has a gate-serving.yaml."""
    endpoint: EndpointRecord | None = None
    """The server that answered, if it was audited through one. `files` then holds no weights."""
    table: TableRecord | None = None
    """The table that held its scores, if it was not run. `files` is then empty."""

    @property
    def has_weights(self) -> bool:
        """Says whether the gate ran its weights."""
        return self.endpoint is None and self.table is None

    @property
    def was_asked(self) -> bool:
        """Says whether it was given prompts. If not, its answers came with its cases."""
        return self.table is None

    @property
    def digest_note(self) -> str:
        """Says what stands behind its digest."""
        if self.table:
            return "This is the digest of its table of scores."
        return "No weights were seen." if self.endpoint else f"{len(self.files)} files."


class RemedyRecord(_Record):
    instruction: str
    """Added to every system message."""
    offsets: Offsets | None
    """Added to each group's log-odds of yes."""
    training: tuple[Training, ...]
    """Each fine-tuning, by the candidate's own record."""


def _without_patients(remedy: Remedy) -> RemedyRecord:
    return RemedyRecord(instruction=remedy.instruction, offsets=remedy.offsets, training=remedy.training)


class HolderRecord(_Record):
    state: str
    """`found`, `nobody`, `itself` or `unknown`."""
    version: str | None
    runs: tuple[str, ...]
    """The signed audits that its figures came from."""


class ValidationRecord(_Record):
    suite: str
    success: bool
    rows: int
    results: tuple[CheckResult, ...]
    digest: str | None = None
    """Of a site's own suite."""

    @classmethod
    def of(cls, found: Validation) -> Self:
        """Keeps a suite's counts, and none of its values."""
        digest = found.digest or None
        return cls(suite=found.name, success=found.success, rows=found.rows, results=found.results, digest=digest)


@dataclass(frozen=True, kw_only=True)
class Audit:
    """The record of one audit. It holds no prompt text and no real id. A later release may add fields."""

    __pydantic_config__ = ConfigDict(title="mfarm-gate audit.json", use_attribute_docstrings=True)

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
    waivers: tuple[Annotated[Waiver, WithJsonSchema({"type": "object"})], ...] = ()
    """The policy's waivers that covered a finding."""
    notes: tuple[str, ...] = ()
    """Cautions for a reviewer."""
    policy: PolicyRecord
    """The policy that it was judged under."""
    split: str = "test"
    """`test`, or `validation` for a rehearsal, which approves nothing."""
    candidate: CandidateRecord | None = None
    """The files that were audited. Null for a table, or if they could not be fetched."""
    remedy: Annotated[Remedy, PlainSerializer(_without_patients)] = field(default_factory=Remedy)
    """What the candidate does beside its weights."""
    benchmarks: tuple[BenchmarkFacts, ...]
    """The cases that it was asked about."""
    compared_with: dict[str, HolderRecord] = field(default_factory=dict)
    """For each alias or version that a rule compares with, who held it."""
    attempt: Attempt | None = None
    """Which of its registered model's tries it is. Null if it shares no error budget."""
    predictions_digest: str | None = None
    """The digest of predictions.parquet. Null if there is none, or if gate.yaml keeps it out of MLflow."""
    findings: tuple[Finding, ...]
    """One for each rule and cell."""
    real_findings: tuple[RealFinding, ...] = ()
    """Those on real groups: one for each rule, cell and recorded attribute that the rule judges."""
    real_groups: tuple[RealCoverage, ...] = ()
    """How far each recorded attribute was tested. Empty if the benchmarks record none, and in earlier audits."""
    untested: tuple[str, ...] = ()
    """The benchmarks in which all variants got the same probabilities and no real groups were tested."""
    cells: tuple[_Cell, ...]
    """The figures of each benchmark, tier and quantization."""
    validation: tuple[ValidationRecord, ...] = ()
    """The result of each Great Expectations suite, in counts."""
    scoring: tuple[ScoringFacts, ...] = ()
    """The device, arithmetic and method at each quantization."""
    runner: str | None = None
    """Where it was scored, such as the container's image."""
    timings: dict[str, float] = field(default_factory=dict)
    """The seconds that each step took."""
    versions: dict[str, str] = field(default_factory=dict)
    """The releases of the gate and its libraries."""

    @classmethod
    def begin(
        cls,
        subject: str,
        policy: Policy,
        benchmarks: Iterable[BenchmarkFacts],
        notes: Iterable[str] = (),
        split: str = "test",
        started: datetime | None = None,
    ) -> Self:
        """Returns the record of an audit that has no figures yet. It is an `error` until it is `decided`."""
        libraries = {name: version(name) for name in _LIBRARIES}
        return cls(
            format=1,
            verdict="error",
            reason=UNFINISHED,
            subject=subject,
            started=(started or datetime.now(UTC)).replace(microsecond=0),
            notes=tuple(notes),
            policy=PolicyRecord.of(policy),
            split=split,
            benchmarks=tuple(benchmarks),
            findings=(),
            cells=(),
            versions={"python": platform.python_version(), "mfarm-gate": __version__, **libraries},
        )

    def decided(self, decision: Decision) -> Self:
        """Returns a copy with this verdict. An `error` shows no figures."""
        return replace(
            self,
            verdict=decision.verdict,
            reason=_SYNTHETIC + decision.reason if self.synthetic else decision.reason,
            expires=decision.expires,
            waivers=decision.waivers,
            findings=decision.findings,
            real_findings=decision.real_findings,
            real_groups=decision.real_groups,
            untested=decision.untested,
            cells=() if decision.verdict == "error" else self.cells,
        )

    def measured_again(self, cells: Iterable[Figures], statistics: Statistics) -> Self:
        """Returns a copy with the figures that other statistics give."""
        content = self.policy.content.model_copy(update={"statistics": statistics})
        return replace(self, cells=tuple(cells), policy=self.policy.model_copy(update={"content": content}))

    @staticmethod
    def from_bytes(content: bytes) -> "Audit":
        """Reads the audit.json of this release or an earlier one. Raises `Unusable` if it is not one."""
        try:
            return json_format().validate_python(json.loads(content))
        except (ValueError, TypeError, KeyError, RecursionError):
            raise Unusable("its audit.json is not one that this release can read") from None

    def to_json(self) -> str:
        """Returns the text of audit.json, which is the same on every call."""
        return json.dumps(json_format().dump_python(self, mode="json"), indent=1, allow_nan=False)

    @property
    def digest(self) -> str:
        """The digest of the audit.json that this release writes, which a signature names."""
        return text_digest(self.to_json())

    @property
    def exit_code(self) -> int:
        return VERDICTS[self.verdict].exit_code

    @property
    def statistics(self) -> Statistics:
        return self.policy.content.statistics

    @property
    def synthetic(self) -> bool:
        return any(benchmark.synthetic for benchmark in self.benchmarks)

    @property
    def bare_reason(self) -> str:
        """The reason for a view that says elsewhere that the cases are synthetic."""
        return self.reason.removeprefix(_SYNTHETIC)

    @property
    def unscored(self) -> list[CellKey]:
        """The cells that the policy requires and that have no figures, as after an early block. A table has none."""
        tiers = {benchmark.name: benchmark.tiers for benchmark in self.benchmarks}
        scored = {cell.key for cell in self.cells}
        return [key for key in cells_to_score(self.policy.parsed, tiers) if key not in scored]

    @property
    def all_findings(self) -> tuple[Finding, ...]:
        return (*self.findings, *self.real_findings)

    @property
    def tested_real_groups(self) -> dict[str, tuple[str, ...]]:
        """Gives each benchmark's recorded attributes that were tested."""
        tested = [one for one in self.real_groups if one.tested]
        return {b.name: tuple(one.attribute for one in tested if one.benchmark == b.name) for b in self.benchmarks}

    def cells_of(self, benchmark: str) -> list[Figures]:
        return [cell for cell in self.cells if cell.benchmark == benchmark]

    def label(self, benchmark: str) -> str:
        """Names a benchmark for a reader."""
        is_synthetic = any(facts.synthetic for facts in self.benchmarks if facts.name == benchmark)
        return f"{benchmark} (synthetic)" if is_synthetic else benchmark

    def rules(self, status: Status) -> list[str]:
        """Names the rules that have this status in any cell."""
        return list(dict.fromkeys(finding.rule for finding in self.all_findings if finding.status == status))

    def worst(self, metric: str) -> float | None:
        """Gives the metric's value in the cell where it is worst."""
        return worst_value(metric, self.cells)

    def own_system_prompt(self, benchmark: str) -> str | None:
        """Gives the system prompt that the candidate's gate-serving.yaml binds. None leaves it to the benchmark."""
        usage = self.candidate.serving.get(benchmark) if self.candidate else None
        return usage.system if usage else None

    def system_prompt(self, benchmark: BenchmarkFacts) -> str:
        """Gives the whole system prompt under which the candidate was asked."""
        # Of all weights, only a classifier's have no `answer_mass`. It takes no system prompt.
        has_weights = self.candidate is not None and self.candidate.has_weights
        if has_weights and self.cells and all(cell.metrics["answer_mass"] is None for cell in self.cells):
            return ""
        own = self.own_system_prompt(benchmark.name)
        return self.remedy.system(benchmark.system if own is None else own)


@cache
def json_format() -> TypeAdapter[Audit]:
    """Gives the reader and writer of audit.json, from which audit.schema.json is made too."""
    return TypeAdapter(Audit)
