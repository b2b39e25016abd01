"""audit.json: the one model by which it is written, read back, and described as a JSON Schema."""

import json
from dataclasses import asdict, replace
from datetime import datetime
from typing import Annotated, Any, Literal, Self

from pydantic import (
    AwareDatetime,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    PlainSerializer,
    WithJsonSchema,
)

from gate.errors import AuditError
from gate.evidence._parts import (
    BenchmarkFacts,
    CandidatePart,
    CellPart,
    ComparisonPart,
    FindingPart,
    PolicyContent,
    PolicyPart,
    RemedyPart,
    ValidationPart,
)
from gate.metrics._figures import CellFigures
from gate.metrics.catalog import METRICS
from gate.policy.finding import Status
from gate.policy.schema import Statistics
from gate.remedy.record import Remedy
from gate.scoring.job import ScoringFacts
from gate.words import CellKey, Verdict

TOO_NEW = "the release that audited it did not measure that"


class Unusable(AuditError):
    """A past audit's evidence is missing, altered or not enough. Its message completes "because ..."."""


def _read_cell(cell: Any) -> Any:
    """Gathers a stored cell's key. A metric that is newer than the record is undefined there, so a rule on it fails."""
    if isinstance(cell, CellFigures):
        return cell
    newer = [name for name in METRICS if name not in cell["metrics"]]
    return cell | {
        "key": [cell[part] for part in CellKey._fields],
        "metrics": dict.fromkeys(newer) | cell["metrics"],
        "undefined": dict.fromkeys(newer, TOO_NEW) | cell["undefined"],
        "attributes": {name: _read_cell(own) for name, own in cell.get("attributes", {}).items()},
    }


def _write_cell(cell: CellFigures) -> CellPart:
    attributes = {name: _write_cell(own) for name, own in cell.attributes.items()}
    fields: dict[str, Any] = asdict(replace(cell, attributes={})) | {"attributes": attributes}
    return CellPart(**cell.key._asdict(), **fields, noisy=cell.noisy)


def _write_remedy(remedy: Remedy) -> RemedyPart:
    return RemedyPart(instruction=remedy.instruction, offsets=remedy.offsets, training=remedy.training)


_Cell = Annotated[CellFigures, BeforeValidator(_read_cell), PlainSerializer(_write_cell)]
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
    findings: list[FindingPart]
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

    def measured_again(self, cells: list[CellFigures], statistics: Statistics) -> Self:
        """Returns a copy with the figures that other statistics give."""
        policy = self.policy.model_copy(update={"content": PolicyContent(statistics=statistics)})
        return self.model_copy(update={"cells": cells, "policy": policy})

    def rules(self, status: Status) -> list[str]:
        """Names the rules that have this status in any cell."""
        return list(dict.fromkeys(finding.rule for finding in self.findings if finding.status == status))
