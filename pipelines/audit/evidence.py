"""An audit under way. Each step returns a new copy of its evidence, so a failure keeps all that came before it."""

import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Self

from mfarm_gate.gate.candidate.interface import Candidate
from mfarm_gate.gate.candidate.stage import CandidateFacts
from mfarm_gate.gate.errors import AuditError, describe
from mfarm_gate.gate.explain import notes
from mfarm_gate.gate.explain.next_step import Circumstances
from mfarm_gate.gate.metrics.predictions import Predictions
from mfarm_gate.gate.policy.attempt import Attempt
from mfarm_gate.gate.policy.finding import Context
from mfarm_gate.gate.policy.judge import Decision
from mfarm_gate.gate.policy.schema import Policy
from mfarm_gate.gate.record import Audit, CandidateRecord, HolderRecord, UsageRecord, ValidationRecord
from mfarm_gate.gate.report.files import Outcome
from mfarm_gate.gate.terms import CellKey
from mfarm_gate.gate.validation.result import Validation


@dataclass(frozen=True)
class Evidence:
    """The record so far, and beside it what the steps need and the record must not hold."""

    audit: Audit
    policy: Policy
    required: tuple[CellKey, ...]  # the cells that an approval needs
    validations: tuple[Validation, ...]
    real_ids: Mapping[str, str] = field(default_factory=dict, repr=False)  # of each case's pseudonym
    round_sizes: Mapping[str, tuple[int, ...]] = field(default_factory=dict)  # by benchmark, under `stop_early`
    paths: Mapping[str, Path] = field(default_factory=dict)  # each benchmark's folder

    # The steps add these, in this order.
    candidate: CandidateFacts | None = None
    predictions: Predictions | None = None  # None unless they are valid
    context: Context = field(default_factory=Context)
    is_ignored: bool = False  # by `verify`: it is a trial, or no trusted key signs it

    @property
    def unscored(self) -> list[CellKey]:
        """The required cells that have no figures yet."""
        measured = {cell.key for cell in self.audit.cells}
        return [key for key in self.required if key not in measured]

    def require_passed(self) -> None:
        """Raises at the first suite that has failed."""
        for validation in self.validations:
            if not validation.success:
                raise AuditError(validation.problem)

    def valid_predictions(self) -> Predictions:
        """Returns the answers so far, or raises if they failed their validation."""
        if self.predictions is None:
            raise AuditError(f"The scorer's answers are not valid. {self.validations[-1].problem}")
        return self.predictions

    def recording(self, **fields: Any) -> Self:
        """Returns a copy in which these fields of the record are replaced."""
        return replace(self, audit=replace(self.audit, **fields))

    def at_try(self, attempt: Attempt | None) -> Self:
        """Returns a copy that is judged and recorded as this try."""
        return replace(self.recording(attempt=attempt), context=replace(self.context, attempt=attempt))

    def with_candidate(self, candidate: Candidate) -> Self:
        return replace(self.recording(remedy=candidate.remedy), candidate=candidate.facts)

    def with_notes(self, decision: Decision) -> Self:
        """Adds the notes for a reviewer, on as much as is known."""
        audit = self.audit
        # Weights that the gate ran did get the words, so ignoring them is no fault where real groups were tested.
        was_run = self.candidate is not None and self.candidate.abilities.has_weights
        tested = {coverage.benchmark for coverage in decision.real_groups if coverage.tested and was_run}
        tested |= {finding.benchmark for finding in decision.real_findings if finding.status != "pass" and was_run}
        found = [*notes.alike_notes([cell for cell in audit.cells if cell.key.benchmark not in tested]), *audit.notes]
        if self.candidate:
            found += notes.candidate_notes(self.candidate, self.policy)
        found += [*notes.remedy_notes(audit.remedy), *notes.scoring_notes(audit.scoring)]
        if audit.cells:
            found += notes.figure_notes(self.policy, audit.cells, self.required, decision.verdict)
            found += notes.judging_notes(self.policy, self.context, decision.verdict, self.unscored)
        return self.recording(notes=tuple(found))

    def conclude(self, decision: Decision) -> Outcome:
        """Completes the record with this decision. The outcome has no predictions until it is given them."""
        audit = replace(
            self.audit.decided(decision),
            candidate=self._candidate_record(),
            compared_with={
                alias: HolderRecord(state=holder.state, version=holder.version or None, runs=holder.runs)
                for alias, holder in self.context.holders.items()
            },
            validation=tuple(map(ValidationRecord.of, self.validations)),
        )
        named = [f"{name} is case {case}." for name, case in self.real_ids.items() if name in decision.reason]
        abilities = self.candidate.abilities if self.candidate else None
        return Outcome(
            audit,
            Circumstances(self.paths, self.is_ignored, abilities),
            self.validations,
            failure=decision.failure,
            private=" ".join(named),
        )

    def _candidate_record(self) -> CandidateRecord | None:
        candidate, serving = self.candidate, {}
        if candidate is None:
            return None
        if candidate.has_serving_file:
            for benchmark in self.audit.benchmarks:
                usage = candidate.usage(benchmark.name)
                serving[benchmark.name] = UsageRecord(
                    system=usage.system, threshold=usage.threshold, yes=usage.words.yes, no=usage.words.no
                )
        return CandidateRecord(
            digest=candidate.digest,
            files=candidate.files,
            origins=candidate.origins,
            unscored=candidate.unscored,
            serving=serving,
            endpoint=candidate.endpoint,
            table=candidate.table,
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
