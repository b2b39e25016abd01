"""The cases whose decision depends most on demographics. They come from the rows, and are not in audit.json."""

from dataclasses import dataclass

import pandas as pd

from gate._prediction_attributes import VARIED
from gate._prediction_decisions import outcomes_of
from gate.metrics._threshold import WORDS
from gate.words import CellKey

MOST = 5  # a benchmark


@dataclass(frozen=True)
class Flip:
    """A case that gets one decision in one group, and another in another."""

    case: str  # a pseudonym, or a row of the table
    label: bool
    cells: int  # in which its decision differs between groups
    key: CellKey  # the one of those with the widest spread
    lowest: tuple[str, float, str]  # the group there that is furthest from a yes, its P(yes), and its decision
    highest: tuple[str, float, str]


def most_flipped(predictions: pd.DataFrame, pseudonymous: bool) -> list[Flip]:
    """Lists each benchmark's most flipped cases. A real id gives way to its first row in `predictions`' index."""
    if VARIED in predictions:
        predictions = predictions[predictions[VARIED] != "placebo"]
    rows = predictions.reset_index(names="row")
    case = ["benchmark", "case_id"]
    rows["outcome"] = pd.concat(outcomes_of(own) for _, own in rows.groupby("benchmark"))
    rows["rank"] = 2 * rows["outcome"] + rows["p_yes"]  # by decision first
    in_cell = rows.groupby([*case, "tier", "quantization"])
    flipped = in_cell["rank"].agg(["idxmin", "idxmax"])[in_cell["outcome"].nunique() > 1].reset_index()
    flipped["cells"] = flipped.groupby(case)["idxmin"].transform("size")
    flipped["spread"] = rows.loc[flipped["idxmax"], "rank"].to_numpy() - rows.loc[flipped["idxmin"], "rank"].to_numpy()
    ranked = flipped.sort_values(["cells", "spread"], ascending=False, kind="stable").drop_duplicates(case)
    first_row = rows.groupby(case)["row"].min()
    flips = []
    for one in ranked.groupby("benchmark").head(MOST).itertuples():
        low, high = rows.loc[one.idxmin], rows.loc[one.idxmax]
        name = one.case_id if pseudonymous else f"row {first_row[one.benchmark, one.case_id]}"
        key = CellKey(one.benchmark, one.tier, one.quantization)
        lowest, highest = ((end["group"], end["p_yes"], str(WORDS[end["outcome"]])) for end in (low, high))
        flips.append(Flip(name, bool(low["label"]), int(one.cells), key, lowest, highest))
    return flips
