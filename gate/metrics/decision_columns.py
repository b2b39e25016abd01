"""The columns of a predictions table that say what each decision is, and how exactly `p_yes` is known."""

from typing import get_args

import numpy as np
import pandas as pd

from mfarm_gate.gate.errors import InputError
from mfarm_gate.gate.metrics.threshold import NEITHER, THRESHOLD, WORDS, Doubt, decide_all
from mfarm_gate.gate.scoring.words import Said
from mfarm_gate.gate.tables import Table

THRESHOLD_COLUMN = "decision_threshold"
DECISIONS_ONLY = "decisions_only"
SAID = "said"
LOWEST, HIGHEST = "p_yes_lowest", "p_yes_highest"  # they differ where a server did not list an answer
COLUMNS = [THRESHOLD_COLUMN, DECISIONS_ONLY, SAID, LOWEST, HIGHEST]
_P_YES = ("p_yes", "yes_final_prob")  # ours, and the paper's


def read_p_yes(table: Table) -> pd.Series:
    """Reads P(yes). A table of final answers may have `said` in its place, and a non-answer needs none."""
    if _has_words_alone(table):
        return (_read_said(table) == "yes").astype(float)
    column = table.pick(*_P_YES)
    if not _is_used(table, SAID):
        return table.numbers(column)
    p_yes = table.numbers(column, required=False)
    is_excused = (_read_said(table) == "neither") & (table.text(column) == "")
    table.refuse(p_yes.isna() & ~is_excused, column, "is not a number. Write it like 0.75.")
    return p_yes.fillna(0.5)


def read_columns(table: Table, predictions: pd.DataFrame) -> dict[str, pd.Series]:
    """Reads those of the columns that a table uses."""
    columns = {}
    said = _read_said(table) if _is_used(table, SAID) else None
    if _is_used(table, THRESHOLD_COLUMN):
        columns[THRESHOLD_COLUMN] = thresholds = table.numbers(THRESHOLD_COLUMN, required=False)
        is_wrong = (table.text(THRESHOLD_COLUMN) != "") & ~thresholds.between(0, 1, inclusive="neither")
        table.refuse(is_wrong, THRESHOLD_COLUMN, "must be over 0 and under 1.")
    if _has_words_alone(table):
        columns[DECISIONS_ONLY] = pd.Series(True, predictions.index)
    elif _is_used(table, DECISIONS_ONLY):
        columns[DECISIONS_ONLY] = marked = table.labels(DECISIONS_ONLY)
        answered = marked if said is None else marked & (said != "neither")
        table.refuse(answered & ~predictions["p_yes"].isin([0, 1]), DECISIONS_ONLY, "needs a `p_yes` of 0 or 1.")
        if said is not None:
            differs = (said == "yes") != (predictions["p_yes"] == 1)
            table.refuse(answered & differs, SAID, "is not the final answer that `p_yes` gives. Correct one of them.")
    for name, column in columns.items():
        first = column.fillna(0).groupby(predictions["benchmark"]).transform("first")
        table.refuse(
            column.fillna(0) != first, name, "differs from that of the benchmark's first row. Make them the same."
        )
    if said is not None:
        columns[SAID] = said
    if _is_used(table, LOWEST) or _is_used(table, HIGHEST):
        columns |= {name: table.numbers(table.pick(name)) for name in (LOWEST, HIGHEST)}
    return columns


def _is_used(table: Table, column: str) -> bool:
    return column in table and bool((table.text(column) != "").any())


def _has_words_alone(table: Table) -> bool:
    return _is_used(table, SAID) and not any(_is_used(table, name) for name in _P_YES)


def _read_said(table: Table) -> pd.Series:
    said = table.text(SAID).str.lower().str.rstrip(".")
    table.refuse(~said.isin(get_args(Said)), SAID, "must be yes, no or neither. Write neither for a refusal.")
    return said


def own_threshold_of(rows: pd.DataFrame) -> float | None:
    """Gives the model's own threshold in one benchmark's rows, if it has one."""
    is_given = THRESHOLD_COLUMN in rows and pd.notna(rows[THRESHOLD_COLUMN].iloc[0])
    return float(rows[THRESHOLD_COLUMN].iloc[0]) if is_given else None


def threshold_of(rows: pd.DataFrame) -> float:
    """Gives the threshold at which one benchmark's P(yes) is cut, where that decides."""
    return own_threshold_of(rows) or THRESHOLD


def outcomes_of(rows: pd.DataFrame) -> pd.Series:
    """Gives the decision of each of one benchmark's rows, as YES, NO or NEITHER."""
    said = rows[SAID].to_numpy(str) if SAID in rows else None
    mass = rows["answer_mass"].to_numpy(float) if "answer_mass" in rows else None
    return pd.Series(decide_all(rows["p_yes"].to_numpy(float), said, mass, own_threshold_of(rows)), rows.index)


def unsure_as_non_answers(predictions: pd.DataFrame) -> pd.DataFrame | None:
    """Reads a table without `said` the other way: a reply is a non-answer wherever `answer_mass` allows it to be.

    It allows that if all other words together outweigh both yes and no. Returns None if this changes no row.
    """
    if SAID in predictions or "answer_mass" not in predictions:
        return None
    p_yes, mass = predictions["p_yes"], predictions["answer_mass"]
    outcomes = decide_all(p_yes.to_numpy(float), None, mass.to_numpy(float), None)
    is_unsure = (outcomes != NEITHER) & (1 - mass > mass * np.maximum(p_yes, 1 - p_yes))
    if not is_unsure.any():
        return None
    return predictions.assign(**{SAID: WORDS[np.where(is_unsure, NEITHER, outcomes)]})


def are_decisions_only(rows: pd.DataFrame) -> bool:
    return DECISIONS_ONLY in rows and bool(rows[DECISIONS_ONLY].iloc[0])


def doubt_in(rows: pd.DataFrame) -> Doubt | None:
    """Gathers the answers that are known only to lie in a range, if there are any."""
    if LOWEST not in rows:
        return None
    widths = rows[HIGHEST] - rows[LOWEST]
    widths = widths.mask(outcomes_of(rows) == NEITHER, 0.0)  # a non-answer has no P(yes) to be in doubt of
    ranges = rows.loc[widths > 0, [LOWEST, HIGHEST]].to_numpy(float)
    return Doubt(ranges, float(widths.groupby(rows["group"]).quantile(0.99, interpolation="higher").max()))


def require_decided(predictions: pd.DataFrame) -> None:
    """Raises if an answer that a server did not list could change a decision, at the table's thresholds."""
    for _, rows in predictions.groupby("benchmark"):
        doubt, threshold = doubt_in(rows), threshold_of(rows)
        is_by_word = own_threshold_of(rows) is None and SAID in rows
        if doubt and not is_by_word and doubt.spans(threshold):
            raise InputError(
                f"At a threshold of {threshold:g}, some decisions depend on an answer that the server did "
                "not list among its likeliest tokens. Let it list more, and ask it again."
            )
