"""The suite that a benchmark's features must pass before a model sees them."""

from collections.abc import Iterator, Sequence

import numpy as np
import pandas as pd

from mfarm_gate.gate.benchmark.folder import Benchmark
from mfarm_gate.gate.benchmark.spec import CASE_COLUMNS
from mfarm_gate.gate.errors import suggest
from mfarm_gate.gate.scoring.features import Input
from mfarm_gate.gate.validation import suite
from mfarm_gate.gate.validation.result import Validation

_LARGEST = {"integer": 2**31 - 1, "long": 2**53, "float": float(np.finfo(np.float32).max)}  # that arrives as it is


def validate_features(benchmark: Benchmark, cases: pd.DataFrame, inputs: Sequence[Input] = ()) -> Validation:
    """Checks some of a benchmark's cases, and that they have each of a model's `inputs` in the type that it takes."""
    cases = cases.reset_index(drop=True)
    checks = [
        suite.has_rows("Build it with more cases, or a larger --test-fraction."),
        *map(suite.is_filled, CASE_COLUMNS),
        suite.Check(
            "no case is given twice",
            suite.expect.ExpectColumnValuesToBeUnique(column="case_id"),
            "Give each case its own id.",
        ),
        suite.labels_are_yes_or_no(),
        suite.has_both_labels(),
    ]
    # The suite sees whether each value fits, and never the value.
    columns = {name: cases[name] for name in CASE_COLUMNS}
    for one in inputs:
        for claim, holds, fix in _demands(one, benchmark, cases):
            columns[claim] = pd.Series(holds, cases.index)
            checks.append(suite.is_among(claim, claim, [True], fix))
    name = f"{benchmark.spec.name}.features"
    return suite.run_suite(name, pd.DataFrame(columns), checks, lambda row: f"case {cases.at[row, 'case_id']}")


def _demands(one: Input, benchmark: Benchmark, cases: pd.DataFrame) -> Iterator[tuple[str, pd.Series | bool, str]]:
    """Yields what an input asks of the cases: the claim, where it holds, and the fix."""
    features, feature = benchmark.spec.features, f"the feature '{one.name}'"
    kind = "category" if one.type == "string" else "number"
    if one.name not in features:
        fix = f"The model takes it. Add it to the benchmark's `features`. {suggest(one.name, features)}"
        yield f"the benchmark has {feature}", False, fix
        return
    values = cases[one.name]
    if features[one.name] != kind or pd.api.types.is_numeric_dtype(values) != (kind == "number"):
        yield f"{feature} is a {kind}", False, f"The model takes it as {one.type}. Build it as a `{kind}`."
        return
    if values.isna().all():
        yield f"{feature} has values", False, "No case has one. Check its column in the source."
        return
    takes_blanks = one.type in ("double", "float") or (one.type == "string" and not one.required)
    if not takes_blanks and values.isna().any():
        fix = "Nothing is filled in. Log the model with a signature in which it is a double, or an optional string."
        yield f"every case has {feature}", values.notna(), fix
    fix = f"The model takes it as {one.type}. Correct the source, or the model's signature."
    yield f"{feature} fits the type {one.type}", values.isna() | _fits(values, one), fix


def _fits(values: pd.Series, one: Input) -> pd.Series:
    if one.type == "string":
        return values != ""
    if one.type == "boolean":
        return values.isin([0, 1])
    in_range = values.abs() <= _LARGEST.get(one.type, np.finfo(float).max)
    return in_range & (values % 1 == 0) if one.type in ("integer", "long") else in_range
