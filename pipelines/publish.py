"""The end of an audit: its files, its record in MLflow and its alias, or else an error in all three."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import pandas as pd

from gate.config import Config
from gate.errors import GateError, describe
from gate.evidence.audit import Audit
from gate.policy.decide import Decision
from gate.registry.aliases import advance_alias, aliases_of
from gate.registry.record import Recorder
from gate.report.outputs import write_outputs
from pipelines.plan import Plan


@contextmanager
def failing_closed(audit: Audit, plan: Plan) -> Iterator[None]:
    """Turns whatever goes wrong, an interruption included, into the verdict `error`."""
    try:
        yield
    except (Exception, KeyboardInterrupt) as error:
        reason = describe(error)
        audit.decision, audit.cells = Decision("error", reason), []
        named = [f"{pseudonym} is case {case}." for pseudonym, case in plan.real_ids.items() if pseudonym in reason]
        audit.private = " ".join(named)


def publish(
    audit: Audit,
    predictions: pd.DataFrame | None,
    plan: Plan,
    recorder: Recorder | None,
    config: Config,
    out: Path | None,
    work: Path,
) -> None:
    def write_files() -> None:
        if out:  # first, so that a registry that is down costs no scoring
            write_outputs(out, audit, predictions)
        if recorder:
            write_outputs(work / "record", audit, predictions if config.settings.upload_predictions else None)
            recorder.log_evidence(audit, work / "record")

    audit.run_id = recorder.run_id if recorder else None
    decided = audit.decision
    with failing_closed(audit, plan):
        write_files()
        if recorder:
            _settle_aliases(audit, plan, recorder)
            recorder.finish(audit)
    if audit.decision is not decided:
        if decided.verdict == "error":  # keep the first cause
            audit.decision = Decision("error", f"{decided.reason} Then: {audit.decision.reason}")
        with suppress(GateError, OSError):
            write_files()
        with suppress(GateError):
            if recorder:
                recorder.finish(audit)


def _settle_aliases(audit: Audit, plan: Plan, recorder: Recorder) -> None:
    promotion, version = audit.policy.policy.promotion, recorder.version
    if audit.decision.verdict == "approved" and promotion.on_approval:
        if plan.governing:
            audit.actions.append(advance_alias(version, promotion.on_approval))
        else:
            audit.actions.append(
                "No alias was moved: gate.yaml asks this model for another policy or other benchmarks."
            )
    if audit.decision.verdict == "blocked":
        for alias, number in aliases_of(version.name).items():
            if number == version.number and alias in (*promotion.protected_aliases, promotion.on_approval):
                audit.actions.append(f"The alias '{alias}' still points at this version. The gate never removes one.")
