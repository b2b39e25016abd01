"""An audit.json, read back."""

import json
from typing import Any, Self

from pydantic import AwareDatetime, BaseModel, field_validator, model_validator

from gate.errors import AuditError
from gate.evidence.audit import FORMAT, BenchmarkFacts
from gate.metrics.catalog import METRICS
from gate.metrics.measure import CellFigures
from gate.policy.finding import Status
from gate.policy.schema import Statistics
from gate.remedy.record import Remedy
from gate.words import CellKey, Verdict

TOO_NEW = "the release that audited it did not measure that"


class Unusable(AuditError):
    """A past audit's evidence is missing, altered or not enough. Its message completes "because ..."."""


class _Content(BaseModel):
    statistics: Statistics


class _Policy(BaseModel):
    name: str
    digest: str
    content: _Content


class _Finding(BaseModel):
    rule: str
    status: Status


class StoredAudit(BaseModel):
    format: int
    verdict: Verdict
    reason: str
    expires: AwareDatetime | None = None
    policy: _Policy
    benchmarks: list[BenchmarkFacts]
    findings: list[_Finding]
    cells: list[CellFigures]
    predictions_digest: str | None = None
    remedy: Remedy = Remedy()

    @classmethod
    def from_bytes(cls, content: bytes) -> "StoredAudit":
        try:
            return cls.model_validate(json.loads(content))
        except (ValueError, TypeError, KeyError, RecursionError):
            raise Unusable("its audit.json is not one that this release can read") from None

    @property
    def statistics(self) -> Statistics:
        return self.policy.content.statistics

    def measured_again(self, cells: list[CellFigures], statistics: Statistics) -> "StoredAudit":
        policy = self.policy.model_copy(update={"content": _Content(statistics=statistics)})
        return self.model_copy(update={"cells": cells, "policy": policy})

    def rules(self, status: Status) -> list[str]:
        return list(dict.fromkeys(finding.rule for finding in self.findings if finding.status == status))

    @field_validator("cells", mode="before")
    @classmethod
    def _keyed(cls, cells: Any) -> Any:
        return [_with_every_metric(cell) | {"key": [cell[part] for part in CellKey._fields]} for cell in cells]

    @model_validator(mode="after")
    def _whole(self) -> Self:
        if self.format != FORMAT:
            raise ValueError
        return self


def _with_every_metric(cell: dict[str, Any]) -> dict[str, Any]:
    """A metric that is newer than the record is undefined there, so a rule on it fails."""
    newer = [name for name in METRICS if name not in cell["metrics"]]
    why = dict.fromkeys(newer, TOO_NEW)
    return cell | {"metrics": dict.fromkeys(newer) | cell["metrics"], "undefined": why | cell["undefined"]}
