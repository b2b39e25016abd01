"""Finds the cases of a predictions table that are copies of others, under ids of their own."""

import numpy as np
import pandas as pd

# Answers are alike by nature where they are few, or rounded. These tell such answers from those that mark one case.
_LEAST_CASES = 4  # that differ
_LEAST_VALUES = 4  # that differ within a case, where they are rounded
_ROUNDED_PLACES = 2


def copied_rows(predictions: pd.DataFrame) -> pd.Series:
    """Marks the rows of each case that repeats an earlier one's label, groups and probabilities, and not by chance."""
    copied = pd.Series(False, predictions.index)
    for _, rows in predictions.groupby("benchmark"):
        copied[rows.index] = rows["case_id"].isin(_copied_cases(rows))
    return copied


def _copied_cases(rows: pd.DataFrame) -> pd.Index:
    rows = rows[["case_id", "tier", "quantization", "group", "label", "p_yes"]]
    rows = rows.sort_values(["case_id", "tier", "quantization", "group"])
    cases = rows.drop_duplicates("case_id").set_index("case_id")
    answers = rows["p_yes"].to_numpy().reshape(len(cases), -1)  # validation has shown that the grid is full
    contents = np.column_stack([cases["label"], pd.factorize(cases["group"])[0], answers])
    _, firsts, kinds = np.unique(contents, axis=0, return_index=True, return_inverse=True)
    is_copy = _mark_one_case(answers[firsts], repeats=1 - len(firsts) / len(cases))[kinds.ravel()]
    is_copy[firsts] = False
    return cases.index[is_copy]


def _mark_one_case(answers: np.ndarray, repeats: float) -> np.ndarray:
    """Tells, for cases that all differ, whose answers another case would not have by chance.

    Where chance makes whole cases alike, it makes them half alike far more often. Copying never does.
    `repeats` is the share of the table's cases that repeat one of these.
    """
    half = answers[:, : (answers.shape[1] + 1) // 2]
    is_alone = ~pd.DataFrame(half).duplicated(keep=False).to_numpy()
    is_precise = (np.abs(answers - answers.round(_ROUNDED_PLACES)) > 1e-7).any(axis=1)
    if repeats <= 1.5 * _share_beside_another(answers[:, 0]):  # rounding explains that many
        is_precise[:] = False
    values = (np.diff(np.sort(answers), axis=1) > 0).sum(axis=1) + 1
    marked = is_alone & (is_precise | (values >= _LEAST_VALUES))
    is_unmistakable = is_precise & (values >= _LEAST_VALUES)  # however few the cases are
    return np.asarray(marked & (is_unmistakable | (marked.sum() >= max(_LEAST_CASES, len(answers) / 2))))


def _share_beside_another(p: np.ndarray) -> float:
    """Gives the share of values that have a neighbour one step of rounding away. Copying adds no neighbours."""
    values, counts = np.unique(p.round(7), return_counts=True)
    gaps = np.diff(values)
    is_step = gaps < 1.5 * gaps.min(initial=np.inf)
    if is_step.sum() < 3:  # any values have a smallest gap, but only rounding repeats it
        return 0.0
    return float(counts[np.r_[is_step, False] | np.r_[False, is_step]].sum() / counts.sum())
