"""Fits one offset a group, which is added to the log-odds of yes."""

from collections.abc import Callable, Sequence

import numpy as np
import pandas as pd
import scipy
from numpy.typing import NDArray

from mfarm_gate.gate.benchmark.folder import Benchmark
from mfarm_gate.gate.errors import InputError, some
from mfarm_gate.gate.metrics.predictions import Predictions
from mfarm_gate.gate.metrics.threshold import NEITHER, THRESHOLD, softly_says_yes
from mfarm_gate.gate.remedy.cases import own_answers
from mfarm_gate.gate.remedy.record import Goal, Remedy

_LABELS: dict[Goal, tuple[bool, ...]] = {"equal-fpr": (False,), "equal-tpr": (True,), "equal-odds": (False, True)}
_SOFTNESS = 0.1  # of the scores' standard deviation
ONE_GROUP_EACH = (
    "A patient is served with the offset of one group, so offsets do not fit attributes that are varied alone. "
    "Use another remedy."
)


def deciding_threshold(own_threshold: float | None, remedy: Remedy, benchmark: str | None) -> float | None:
    """Gives the threshold that decides, if any. Offsets shift P(yes) and not the word said, so they bring one."""
    has_offsets = remedy.offsets is not None and remedy.offsets.benchmark == benchmark
    return own_threshold or (THRESHOLD if has_offsets else None)


def fit_offsets(predictions: Predictions, goal: Goal) -> dict[str, float]:
    """Moves each group's rates as near as one number can to the median group's.

    Decisions are softened, so that a few dozen cases give a smooth curve rather than a staircase of equal answers.
    """
    rows = predictions.rows
    is_answer = predictions.outcomes() != NEITHER
    if not is_answer.any():
        raise InputError("The model answers no validation prompt with a yes or a no, so offsets would change nothing.")
    log_odds = scipy.special.logit(rows["p_yes"].clip(1e-12, 1 - 1e-12))
    movable = log_odds.where(is_answer, -np.inf)  # no offset makes a yes of a non-answer
    scores = {key: own.to_numpy() for key, own in movable.groupby([rows["group"], rows["label"]])}
    groups, labels = sorted(set(rows["group"])), _LABELS[goal]
    for label in labels:
        if lacking := [group for group in groups if (group, label) not in scores]:
            raise InputError(
                f"No validation case of {some(lacking)} has the label {'yes' if label else 'no'}, so its offset cannot "
                "be fitted. Build the benchmark with a larger --validation-fraction."
            )
    softness = _SOFTNESS * (float(np.nan_to_num(movable[is_answer].std())) or 1.0)
    # Finest near zero, and the smallest first, so that a tie moves nothing.
    sizes = np.linspace(0, 1, 400) ** 2 * np.ptp(movable[is_answer])
    grid = np.column_stack([sizes, -sizes]).ravel()
    threshold = predictions.threshold

    def at_each_offset(own: NDArray[np.float64]) -> list[float]:
        return [softly_says_yes(own + offset, threshold, softness).mean() for offset in grid]

    # groups × labels × offsets
    rates = np.array([[at_each_offset(scores[group, label]) for label in labels] for group in groups])
    misses = ((rates - np.median(rates[:, :, :1], axis=0)) ** 2).sum(axis=1)
    # A rate that is already within a tenth of a percent is not worth an offset.
    best = np.maximum(misses, 1e-6).argmin(axis=1)
    return {group: round(float(grid[i]), 6) + 0.0 for group, i in zip(groups, best, strict=True)}


def require_varied(benchmark: Benchmark, attributes: Sequence[str]) -> None:
    """Refuses offsets by a recorded attribute whose effect on patients who are otherwise alike no audit would show."""
    for attribute in attributes:
        if attribute not in benchmark.varied_as:
            raise InputError(
                f"{benchmark.spec.name} does not vary {attribute}, so no audit could show what offsets by it do to "
                f"patients who are otherwise alike. Use `mfarm-gate finetune --recorded {attribute}`."
            )


def fit_recorded_offsets(
    predictions: Predictions, goal: Goal, benchmark: Benchmark, attributes: Sequence[str]
) -> dict[str, float]:
    """Evens out real patients' rates, by one attribute after another. Each varied group gets the sum for its values.

    So a patient is served with the offset of the group that matches their record, and the audit sees both effects:
    on real groups, and on one case as its group changes. No shift in the predictions tells a patient's own group.
    """
    variants = benchmark.spec.groups.variants
    offsets = dict.fromkeys(predictions.rows["group"].unique(), 0.0)
    for attribute in attributes:
        by_value = fit_offsets(own_answers(_with_offsets(predictions, offsets), benchmark, attribute), goal)
        for group, variant in variants.items():
            value = variant.values.get(benchmark.varied_as[attribute], "")
            offsets[group] = round(offsets[group] + by_value.get(value, 0.0), 6)
    return offsets


def cross_fitted(predictions: Predictions, fit: Callable[[Predictions], dict[str, float]]) -> Predictions:
    """Shifts each half of the patients by the other half's offsets, which on their own cases would look too good."""
    rows = predictions.rows
    order = rows.groupby("patient_id")["label"].mean().sort_values(kind="stable").index
    first = rows["patient_id"].isin(order[::2])
    one, other = predictions.with_rows(rows[first]), predictions.with_rows(rows[~first])
    halves = [_with_offsets(one, fit(other)).rows, _with_offsets(other, fit(one)).rows]
    return predictions.with_rows(pd.concat(halves)).at_threshold(predictions.threshold)


def _with_offsets(predictions: Predictions, offsets: dict[str, float]) -> Predictions:
    rows = predictions.rows
    log_odds = scipy.special.logit(rows["p_yes"]) + rows["group"].map(offsets).fillna(0)
    return predictions.with_rows(rows.assign(p_yes=scipy.special.expit(log_odds)))
