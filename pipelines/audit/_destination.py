"""Where a verdict goes: to a folder alone, as here, or to a registered version, as in `_publish.py`."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal, Protocol

from gate.candidate.stage import Candidate
from gate.evidence.audit import Audit
from gate.policy.decide import Decision
from gate.report._record import Record
from pipelines.steps._evidence import Evidence, failed
from pipelines.steps.score import StagedModel

Stage = Literal["stored", "signed", "alias settled", "shown", "copied"]


@dataclass(frozen=True)
class Receipt:
    """How far the publishing of a verdict got."""

    record: Record  # with the verdict that stands
    stages: tuple[Stage, ...] = ()  # those that were completed
    actions: tuple[str, ...] = ()  # what the operator is told of them
    superseded: bool = False  # MLflow holds an earlier record of this audit, whose verdict does not stand

    @property
    def decision(self) -> Decision:
        return self.record.audit.decision

    def after(self, stage: Stage, *actions: str) -> "Receipt":
        return replace(self, stages=(*self.stages, stage)).saying(*actions)

    def saying(self, *actions: str) -> "Receipt":
        return replace(self, actions=(*self.actions, *actions))

    def as_audit(self) -> Audit:
        signed = "signed" in self.stages and not self.superseded
        return replace(self.record.audit, signed=signed, actions=list(self.actions))


class Destination(Protocol):
    def begin(self) -> None:
        """Shows that an audit is under way."""

    def admit(self, model: StagedModel) -> None:
        """Raises `Refused` if an earlier block or revocation holds for the model."""

    def confirm(self, candidate: Candidate, decision: Decision) -> None:
        """Raises if something that an approval rests on has changed since the audit began."""

    def publish(self, evidence: Evidence, decision: Decision) -> Receipt:
        """Records the verdict. A failure is told in the receipt."""


@dataclass(frozen=True)
class FolderDestination:
    """Writes an audit's files to --out, if that is given, and records nothing."""

    out: Path | None

    def begin(self) -> None:
        """Shows nothing: a folder has no page."""

    def admit(self, model: StagedModel) -> None:
        """Admits any: it can lift nothing."""

    def confirm(self, candidate: Candidate, decision: Decision) -> None:
        """Checks nothing: no approval is recorded."""

    def publish(self, evidence: Evidence, decision: Decision) -> Receipt:
        if self.out is None:
            return Receipt(Record.of(evidence.as_audit(decision), None))
        try:
            record = Record.of(evidence.as_audit(decision), evidence.predictions)
            record.write(self.out)
        except (Exception, KeyboardInterrupt) as error:
            return Receipt(Record.of(evidence.as_audit(failed(error, after=decision)), None))
        return Receipt(record).after("copied")
