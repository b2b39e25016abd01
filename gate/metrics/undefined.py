"""Why a metric has no value in a cell. Each reason completes "because ..."."""

from mfarm_gate.gate.errors import some
from mfarm_gate.gate.metrics.cell import Bools, Cell

LEAST_OBSERVED = 30  # positives, or negatives, before a recorded group has a rate
NO_VARIANTS = "the groups are observed, so a case has no variants to compare"
NO_PROBABILITIES = "the model gave only its final answers, and no probabilities"
NOT_LISTED = "the server listed too few tokens to give the chance of a yes within the tolerance"


def is_for_lack_of_cases(reason: str) -> bool:
    """Tells if more cases could give the figure a value."""
    return reason.startswith(("no case has the label", "there are under")) or reason.endswith("to divide by")


def no_number(_: Cell) -> str:
    return "its formula gives no number for these cases"


def no_answer_mass(_: Cell) -> str:
    return "the predictions have no answer_mass column, as a classifier's never do"


def not_scored_here(_: Cell) -> str:
    return "only an audit that scores the model can measure it"


def one_label(cell: Cell) -> str:
    return "no case has the label no" if cell.labels.all() else "no case has the label yes"


def few_positives(cell: Cell) -> str:
    return _small_groups(cell, cell.labels, "yes") or one_label(cell)


def few_negatives(cell: Cell) -> str:
    return _small_groups(cell, ~cell.labels, "no") or one_label(cell)


def no_false_alarms(cell: Cell) -> str:
    if cell.labels.all() or _small_groups(cell, ~cell.labels, "no"):
        return few_negatives(cell)
    return f"{cell.reference or 'a group'} has no false alarm to divide by"


def _small_groups(cell: Cell, has_label: Bools, label: str) -> str | None:
    """Names the recorded groups that have too few cases with the label, if there are any."""
    if not cell.recorded:
        return None
    counts = cell.members[has_label & cell.originals].sum(axis=0)
    small = [group for group, count in zip(cell.groups, counts, strict=True) if count < LEAST_OBSERVED]
    if not small:
        return None
    return f"there are under {LEAST_OBSERVED} cases with the label {label} in {some(small)}"
