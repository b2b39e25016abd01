"""Scores an audit's rounds. Under `stop_early` there are many, so the model stays loaded between them."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial

import pandas as pd

from mfarm_gate.gate.candidate.weights import Answers, StagedModel
from mfarm_gate.gate.runners.session import Session
from mfarm_gate.pipelines.audit.plan import Plan


class JobPerRound:
    """Calls the runner once for each round."""

    def __init__(self, model: StagedModel) -> None:
        self._model = model
        self.runner: str | None = None  # where it ran; known once the last round is scored

    def score(self, prompts: pd.DataFrame, quantizations: Sequence[str]) -> Answers:
        answers = self._model.score(prompts, quantizations)
        self.runner = answers.runner
        return answers


class JobForAllRounds:
    """Calls the runner once with all the plan's prompts, and then asks it for some of them in each round."""

    def __init__(self, model: StagedModel, plan: Plan) -> None:
        self._model = model
        self._folder = model._write_job(plan.prompts, plan.quantizations, on_request=True)
        self.session = Session(model.folder, self._folder, partial(model._run_job, self._folder), model.on_progress)
        self.runner: str | None = None

    def score(self, prompts: pd.DataFrame, quantizations: Sequence[str]) -> Answers:
        for quantization in quantizations:
            self.session.ask(quantization, prompts.index.tolist())  # a plan's prompts are indexed by their row
        return self._model._read(self._folder, prompts, quantizations, runner=None)


@contextmanager
def open_scorer(model: StagedModel, plan: Plan) -> Iterator[JobPerRound | JobForAllRounds]:
    if not (plan.policy.audit.stop_early and model._takes_requests(plan.prompts)):
        yield JobPerRound(model)
        return
    scorer = JobForAllRounds(model, plan)
    try:
        yield scorer
        scorer.runner = scorer.session.end()
    except BaseException:
        scorer.session.abandon()
        raise
