"""The released `until_blocked`. `run_audit` now has this loop itself."""

from collections.abc import Callable

from gate.policy.context import Context
from pipelines.audit._rounds import next_benchmark
from pipelines.steps._evidence import Evidence
from pipelines.steps._judge import with_figures
from pipelines.steps._validate import valid_cells, validate_last
from pipelines.steps.plan import Plan
from pipelines.steps.score import Answers, StagedModel, _join


def until_blocked(scoring: StagedModel, plan: Plan, context: Callable[[], Context]) -> Answers:
    evidence, answers = Evidence("", plan.policy, tuple(plan.facts), plan.cells, validations=()), []
    while (asked := next_benchmark(plan, evidence)) is not None:
        answers.append(scoring.score(*asked))
        evidence = validate_last(evidence, answers)
        evidence = with_figures(evidence, valid_cells(evidence, answers[-1]), context())
    return _join(answers)
