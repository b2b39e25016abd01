"""Checks the scorer's answers, which are not trusted, before any figure is computed from them."""

from collections.abc import Sequence
from dataclasses import replace

import pandas as pd

from gate.errors import AuditError
from gate.metrics.cell import Cell
from gate.predictions import to_cells
from gate.validation.predictions import validate_predictions
from pipelines.steps._evidence import Evidence
from pipelines.steps.score import Answers


def validate(evidence: Evidence, rounds: Sequence[Answers]) -> Evidence:
    """Adds the answers of all rounds so far, and their validation. It does not raise, so a failed one is recorded."""
    answers = join(rounds)
    validation = validate_predictions(answers.predictions, answers.asked)
    others = [other for other in evidence.validations if other.name != validation.name]  # not an earlier round's
    return replace(
        evidence,
        validations=(*others, validation),
        scoring=tuple(answers.facts),
        runner=answers.runner,
        predictions=answers.predictions if validation.success else None,
        noise=answers.noise,
    )


def valid_cells(evidence: Evidence) -> list[Cell]:
    """Cuts the predictions into cells, or raises if they failed their validation."""
    if evidence.predictions is None:
        raise AuditError(f"The scorer's answers are not valid. {evidence.validations[-1].problem}")
    return to_cells(evidence.predictions, evidence.noise)


def join(rounds: Sequence[Answers]) -> Answers:
    return Answers(
        asked=pd.concat([answers.asked for answers in rounds]),
        predictions=pd.concat([answers.predictions for answers in rounds], ignore_index=True),
        noise={key: noise for answers in rounds for key, noise in answers.noise.items()},
        facts=[facts for answers in rounds for facts in answers.facts],
        runner=rounds[0].runner,
    )
