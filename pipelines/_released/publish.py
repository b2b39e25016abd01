"""The released `failing_closed` and `Publisher`, which write their results into an Audit."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import pandas as pd

from gate.evidence.audit import Audit
from gate.policy.context import Context
from gate.registry.record import Recorder
from pipelines.audit._publish import VersionDestination
from pipelines.audit.request import PlannedAudit
from pipelines.steps._evidence import Evidence, failed
from pipelines.steps.plan import Plan


@contextmanager
def failing_closed(audit: Audit, plan: Plan) -> Iterator[None]:
    """Turns whatever goes wrong, an interruption included, into the verdict `error`."""
    try:
        yield
    except (Exception, KeyboardInterrupt) as error:
        decision = failed(error, after=replace(audit.decision, failure=audit.failure))
        audit.private = _evidence_of(audit, plan, None).as_audit(decision).private
        audit.decision, audit.cells, audit.failure = decision, [], decision.failure


class Publisher:
    """Stores, signs and shows a registered version's verdict."""

    def __init__(self, accepted: PlannedAudit, recorder: Recorder, work: Path) -> None:
        self.accepted, self.recorder, self.work = accepted, recorder, work
        self.request, self.plan, self.version = accepted.request, accepted.plan, recorder.version

    def publish(self, audit: Audit, predictions: pd.DataFrame | None) -> None:
        destination = VersionDestination(self.accepted, self.recorder, self.work)
        decision = replace(audit.decision, failure=audit.failure)
        receipt = destination.publish(_evidence_of(audit, self.plan, predictions), decision)
        vars(audit).update(vars(receipt.as_audit()), actions=[*audit.actions, *receipt.actions])


def _evidence_of(audit: Audit, plan: Plan, predictions: pd.DataFrame | None) -> Evidence:
    return Evidence(
        subject=audit.subject,
        policy=audit.policy,
        benchmarks=tuple(audit.benchmarks),
        required=plan.cells,
        validations=tuple(audit.validations),
        notes=tuple(audit.notes),
        split=audit.split,
        started=audit.started,
        real_ids=plan.real_ids,
        candidate=audit.candidate,
        remedy=audit.remedy,
        scoring=tuple(audit.scoring),
        runner=audit.runner,
        predictions=predictions,
        cells=tuple(audit.cells),
        context=Context(holders=audit.holders),
        timings=audit.timings,
    )
