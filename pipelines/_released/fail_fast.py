"""The released `until_blocked`. `run_audit` now has this loop itself."""

from collections.abc import Callable

from gate.policy.context import Context
from pipelines.audit._rounds import rounds
from pipelines.steps._evidence import Evidence
from pipelines.steps._judge import judge, with_figures
from pipelines.steps._validate import join, valid_cells, validate
from pipelines.steps.plan import Plan
from pipelines.steps.score import Answers, StagedModel


def until_blocked(scoring: StagedModel, plan: Plan, context: Callable[[], Context]) -> Answers:
    evidence, answers = Evidence("", plan.policy, tuple(plan.facts), plan.cells, validations=()), []
    for prompts, quantizations in rounds(plan, fail_fast=True):
        answers.append(scoring.score(prompts, quantizations))
        evidence = validate(evidence, answers)
        if judge(with_figures(evidence, valid_cells(evidence), context())).verdict == "blocked":
            break
    return join(answers)
