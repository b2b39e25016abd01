"""The suite that predictions must pass before any figure is computed from them."""

import pandas as pd

from mfarm_gate.gate.benchmark.recorded import RECORDED
from mfarm_gate.gate.errors import some
from mfarm_gate.gate.terms import BASE
from mfarm_gate.gate.validation import suite
from mfarm_gate.gate.validation.result import Validation

CELL = ["benchmark", "tier", "quantization"]
PROMPT = [*CELL, "case_id", "group"]
ROUNDING = 1e-6  # a sum of two float32 probabilities can pass 1 by this much


def validate_predictions(predictions: pd.DataFrame, asked: pd.DataFrame | None = None) -> Validation:
    """Checks that the predictions are complete, in range and consistent.

    `asked` has the PROMPT columns of every row that must be there; without it, the table must fill its own grid.
    """
    table = predictions
    needed = [*PROMPT, "label", "p_yes"]
    checks = [
        suite.has_columns(needed),
        suite.has_rows("Score the prompts again."),
        *map(suite.is_filled, needed),
        _in_range("p_yes", 1.0),
        suite.labels_are_yes_or_no(),
        suite.is_unique(
            "no prompt has two rows",
            PROMPT,
            "Remove the repeats; if they belong to different cells, add a tier or quantization column.",
        ),
    ]
    if "answer_mass" in table:
        checks += [suite.is_filled("answer_mass"), _in_range("answer_mass", 1.0 + ROUNDING)]
    if set(needed) <= set(table.columns) and len(table):
        table = _with_counts(table, asked)
        checks += [
            suite.is_among(
                f"there is a {BASE} group",
                "has_base",
                [True],
                "Add the rows without demographics; or, for observed groups, give each case one group.",
            ),
            suite.is_among(f"two groups or more stand beside {BASE}", "has_groups", [True], "Add their rows."),
            suite.is_among("each case has one label", "labels_of_case", [1], "Give its rows the same label."),
        ]
        if asked is None:  # under `stop_early`, a case may be asked in some cells alone, or as BASE alone
            fix = f"Add the missing rows.{_rare_groups(table)}"
            checks.append(suite.is_among("every case has every group in every cell", "case_is_complete", [True], fix))
        if "patient_id" in table:
            checks.append(suite.is_among("each case has one patient", "patients_of_case", [1], "Correct the ids."))
        if asked is not None:
            table["was_asked"] = pd.MultiIndex.from_frame(table[PROMPT]).isin(pd.MultiIndex.from_frame(asked[PROMPT]))
            one_each = suite.expect.ExpectTableRowCountToEqual(value=len(asked))
            checks += [
                suite.is_among("every row answers a prompt", "was_asked", [True], "Score the prompts again."),
                suite.Check("every prompt has a row", one_each, "Score the prompts again."),
            ]
    return suite.run_suite("predictions", table, checks, lambda i: f"row {i}, of case {table.at[i, 'case_id']}")


def _in_range(column: str, most: float) -> suite.Check:
    between = suite.expect.ExpectColumnValuesToBeBetween(column=column, min_value=0.0, max_value=most)
    return suite.Check(f"{column} is between 0 and 1", between, "Give probabilities, not percentages or logits.")


def _with_counts(table: pd.DataFrame, asked: pd.DataFrame | None) -> pd.DataFrame:
    """Adds the columns that the checks across rows read."""
    table = table.assign(is_base=table["group"] == BASE, cell=table.groupby(CELL, dropna=False).ngroup())
    by_benchmark = table.groupby("benchmark", dropna=False)
    by_case = table.groupby(["benchmark", "case_id"], dropna=False)
    groups = by_benchmark["group"].transform("nunique")
    has_base = by_benchmark["is_base"].transform("any")
    groups_of_case = by_case["group"].transform("nunique")
    # Observed groups: no BASE, and each case in one group alone.
    observed = ~has_base & (groups_of_case.groupby(table["benchmark"]).transform("max") == 1)
    rows_of_case = groups.mask(observed, 1) * by_benchmark["cell"].transform("nunique")
    is_recorded = any(name.startswith(RECORDED) for name in table)  # so BASE alone has groups to compare
    # Under `stop_early`, the first round may have asked every BASE.
    needs_base = asked is None or table["benchmark"].isin(asked.loc[asked["group"] == BASE, "benchmark"])
    base_alone_will_do = has_base & (groups == 1) & (is_recorded or asked is not None)
    return table.assign(
        observed=observed,
        has_base=(has_base | (groups_of_case == 1)).where(pd.Series(needs_base, table.index), True),
        has_groups=(groups - has_base.astype(int) >= 2) | base_alone_will_do,
        labels_of_case=by_case["label"].transform("nunique"),
        patients_of_case=by_case["patient_id"].transform("nunique") if "patient_id" in table else 1,
        case_is_complete=by_case["group"].transform("size") == rows_of_case,
    )


def _rare_groups(table: pd.DataFrame) -> str:
    """Writes a sentence that names the varied groups with fewer rows than the others, if there are any."""
    rows = table[~table["observed"]].groupby(["benchmark", "group"]).size()
    short = rows[rows < rows.groupby("benchmark").transform("max")].sort_values()
    return f" Rows are missing for {some(group[:40] for _, group in short.index)}." if len(short) else ""
