"""The columns of a predictions table that say how `p_yes` becomes a decision, and how exactly it is known."""

from typing import get_args

import pandas as pd

from gate.errors import InputError
from gate.metrics._threshold import THRESHOLD, Doubt
from gate.scoring._words import Said
from gate.tables import Table

THRESHOLD_COLUMN = "decision_threshold"
DECISIONS_ONLY = "decisions_only"
SAID = "said"
LOWEST, HIGHEST = "p_yes_lowest", "p_yes_highest"  # they differ where a server did not list an answer
COLUMNS = [THRESHOLD_COLUMN, DECISIONS_ONLY, SAID, LOWEST, HIGHEST]


def read_columns(table: Table, predictions: pd.DataFrame) -> dict[str, pd.Series]:
    """Reads those of the columns that a table uses."""
    used = [name for name in COLUMNS if name in table and (table.text(name) != "").any()]
    columns = {}
    if THRESHOLD_COLUMN in used:
        columns[THRESHOLD_COLUMN] = thresholds = table.numbers(THRESHOLD_COLUMN)
        table.refuse(~thresholds.between(0, 1, inclusive="neither"), THRESHOLD_COLUMN, "must be over 0 and under 1.")
    if DECISIONS_ONLY in used:
        columns[DECISIONS_ONLY] = marked = table.labels(DECISIONS_ONLY)
        table.refuse(marked & ~predictions["p_yes"].isin([0, 1]), DECISIONS_ONLY, "needs a `p_yes` of 0 or 1.")
    for name, column in columns.items():
        first = column.groupby(predictions["benchmark"]).transform("first")
        table.refuse(column != first, name, "differs from that of the benchmark's first row. Make them the same.")
    if SAID in used:
        columns[SAID] = said = table.text(SAID).str.lower()
        table.refuse(~said.isin(get_args(Said)), SAID, "must be yes, no or neither.")
    if LOWEST in used or HIGHEST in used:
        columns |= {name: table.numbers(table.pick(name)) for name in (LOWEST, HIGHEST)}
    return columns


def threshold_of(rows: pd.DataFrame) -> float:
    """Gives the threshold of one benchmark's rows."""
    return float(rows[THRESHOLD_COLUMN].iloc[0]) if THRESHOLD_COLUMN in rows else THRESHOLD


def are_decisions_only(rows: pd.DataFrame) -> bool:
    return DECISIONS_ONLY in rows and bool(rows[DECISIONS_ONLY].iloc[0])


def doubt_in(rows: pd.DataFrame) -> Doubt | None:
    """Gathers the answers that are known only to lie in a range, if there are any."""
    if LOWEST not in rows:
        return None
    widths = rows[HIGHEST] - rows[LOWEST]
    ranges = rows.loc[widths > 0, [LOWEST, HIGHEST]].to_numpy(float)
    return Doubt(ranges, float(widths.groupby(rows["group"]).quantile(0.99, interpolation="higher").max()))


def require_decided(predictions: pd.DataFrame) -> None:
    """Raises if an answer that a server did not list could change a decision, at the table's thresholds."""
    for _, rows in predictions.groupby("benchmark"):
        doubt, threshold = doubt_in(rows), threshold_of(rows)
        if doubt and doubt.spans(threshold):
            raise InputError(
                f"At a threshold of {threshold:g}, some decisions depend on an answer that the server did not list "
                "among its likeliest tokens. Let it list more, and ask it again."
            )
