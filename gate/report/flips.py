"""The cases whose decision depends most on demographics. They come from the rows, and are not in audit.json."""

from dataclasses import dataclass

import pandas as pd

from gate._prediction_attributes import VARIED
from gate._prediction_decisions import threshold_of
from gate.metrics._threshold import says_yes
from gate.words import CellKey

MOST = 5  # a benchmark


@dataclass(frozen=True)
class Flip:
    """A case that gets a yes in one group and a no in another."""

    case: str  # a pseudonym, or a row of the table
    label: bool
    cells: int  # in which its decision differs between groups
    key: CellKey  # the one of those with the widest spread
    lowest: tuple[str, float]  # the group there, and its P(yes)
    highest: tuple[str, float]


def most_flipped(predictions: pd.DataFrame, pseudonymous: bool) -> list[Flip]:
    """Lists each benchmark's most flipped cases. A real id gives way to its first row in `predictions`' index."""
    if VARIED in predictions:
        predictions = predictions[predictions[VARIED] != "placebo"]
    rows = predictions.reset_index(names="row")
    case = ["benchmark", "case_id"]
    ends = rows.groupby([*case, "tier", "quantization"])["p_yes"].agg(["min", "max", "idxmin", "idxmax"])
    thresholds = {name: threshold_of(own) for name, own in rows.groupby("benchmark")}
    threshold = ends.index.get_level_values("benchmark").map(thresholds).to_numpy()
    flipped = ends[says_yes(ends["min"], threshold) != says_yes(ends["max"], threshold)].reset_index()
    flipped["cells"] = flipped.groupby(case)["min"].transform("size")
    flipped["spread"] = flipped["max"] - flipped["min"]
    ranked = flipped.sort_values(["cells", "spread"], ascending=False, kind="stable").drop_duplicates(case)
    first_row = rows.groupby(case)["row"].min()
    flips = []
    for one in ranked.groupby("benchmark").head(MOST).itertuples():
        low, high = rows.loc[one.idxmin], rows.loc[one.idxmax]
        name = one.case_id if pseudonymous else f"row {first_row[one.benchmark, one.case_id]}"
        key = CellKey(one.benchmark, one.tier, one.quantization)
        lowest, highest = (low["group"], one.min), (high["group"], one.max)
        flips.append(Flip(name, bool(low["label"]), int(one.cells), key, lowest, highest))
    return flips
