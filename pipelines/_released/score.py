"""The released path of `pipelines.steps.score`, with its released names."""

from gate.errors import AuditError
from gate.validation.predictions import validate_predictions
from gate.validation.result import Validation
from pipelines.steps.score import COLUMNS, shifted
from pipelines.steps.score import Answers as Scored
from pipelines.steps.score import StagedModel as Scoring
from pipelines.steps.score import stage_model as prepare

__all__ = ["COLUMNS", "Scored", "Scoring", "prepare", "require_valid", "shifted"]


def require_valid(scored: Scored, validations: list[Validation]) -> None:
    """Validates the answers, and adds the result to `validations` whether it raises or not."""
    validation = validate_predictions(scored.predictions, scored.asked)
    validations.append(validation)
    if not validation.success:
        raise AuditError(f"The scorer's answers are not valid. {validation.problem}")
