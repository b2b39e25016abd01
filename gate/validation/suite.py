"""Runs checks as a Great Expectations suite, and lets only counts out of it."""

import os
import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import pandas as pd

from gate.validation._native import raised, without_values
from gate.validation.result import CheckResult, Validation
from gate.validation.vacuous import met_no_row

os.environ.setdefault("GX_ANALYTICS_ENABLED", "false")

import great_expectations as gx
from great_expectations.data_context.types import base as gx_config

expect = gx.expectations
_OWN_ARGUMENTS = ("catch_exceptions", "result_format")  # an exception that got out could quote a prompt
_COUNTS_AND_ONE_ROW = {"result_format": "SUMMARY", "partial_unexpected_count": 1}
_WHY_NO_ROW = "Correct its `row_condition` or `ignore_row_if`, or name a column that has values."
_ONE_AT_A_TIME = threading.Lock()  # Great Expectations keeps its current context in a global


@dataclass(frozen=True)
class Check:
    """An expectation, with the words for its failure."""

    name: str  # what must hold
    expectation: Any
    fix: str


def has_columns(columns: Sequence[str]) -> Check:
    """Makes the check that the table has at least these columns."""
    return Check(
        "the table has its columns",
        expect.ExpectTableColumnsToMatchSet(column_set=list(columns), exact_match=False),
        f"It needs {', '.join(columns)}.",
    )


def has_rows(fix: str) -> Check:
    """Makes the check that the table is not empty."""
    return Check("the table is not empty", expect.ExpectTableRowCountToBeBetween(min_value=1), fix)


def is_filled(column: str) -> Check:
    """Makes the check that no value of a column is null."""
    # Every other per-row expectation skips nulls.
    return Check(f"every row has a {column}", expect.ExpectColumnValuesToNotBeNull(column=column), "Fill it in.")


def is_among(name: str, column: str, values: Sequence[object], fix: str) -> Check:
    """Makes the check that a column holds only these values."""
    description = f"{name[:1].upper()}{name[1:]}."  # for Data Docs, as the column may be one that the gate derived
    among = expect.ExpectColumnValuesToBeInSet(column=column, value_set=list(values), description=description)
    return Check(name, among, fix)


def is_unique(name: str, columns: Sequence[str], fix: str) -> Check:
    """Makes the check that no two rows agree in all these columns."""
    return Check(name, expect.ExpectCompoundColumnsToBeUnique(column_list=list(columns)), fix)


def _from_stored(stored: dict[str, Any]) -> Any:
    """Builds an expectation of a site's suite, without the arguments that the gate sets for all."""
    arguments = {name: value for name, value in stored["kwargs"].items() if name not in _OWN_ARGUMENTS}
    [expectation] = gx.ExpectationSuite(name="site", expectations=[stored | {"kwargs": arguments}]).expectations
    return expectation


def run_suite(name: str, table: pd.DataFrame, checks: Sequence[Check], where: Callable[[Any], str]) -> Validation:
    """Runs the checks on a table, and words the first failure. `where` describes a row by its index.

    A check that meets no row fails.
    """
    with _ONE_AT_A_TIME:
        batch = _batch(name, table)
        suite = gx.ExpectationSuite(name=name, expectations=[_named(check) for check in checks])
        outcome = batch.validate(suite, result_format=_COUNTS_AND_ONE_ROW)
        by_name = {result.expectation_config.meta["check"]: result for result in outcome.results}
        idle = {
            check.name
            for check in checks
            if met_no_row(check.expectation, by_name[check.name].result, _values(batch, table, check.expectation))
        }
    native = without_values(outcome.to_json_dict(), failed=idle)
    unrun = {one["expectation_config"]["meta"]["check"] for one in native["results"] if raised(one["exception_info"])}

    results = []
    problem = first_wrong = ""
    for check in checks:
        found = by_name[check.name]
        count, success = found.result.get("unexpected_count"), found.success is True and check.name not in idle
        results.append(CheckResult(check.name, check.expectation.expectation_type, success, count))
        if success or problem:
            continue
        rows = f" in {count:,} of {len(table):,} rows" if count and "unexpected_percent" in found.result else ""
        problem = f"The check that {check.name} fails{rows}. {check.fix}"
        if check.name in idle:
            problem = f"The check that {check.name} met no row, so it checked nothing. {_WHY_NO_ROW}"
        elif check.name in unrun:
            problem += f" It could not be run: check its arguments. The columns are {', '.join(table.columns)}."
        if wrong_rows := found.result.get("partial_unexpected_index_list"):
            first_wrong = f"The first is {where(wrong_rows[0])}."
    return Validation(name, len(table), tuple(results), suite.to_json_dict(), problem, first_wrong, native)


def _batch(name: str, table: pd.DataFrame) -> Any:
    context = gx.get_context(
        mode="ephemeral",
        project_config=gx_config.DataContextConfig(
            store_backend_defaults=gx_config.InMemoryStoreBackendDefaults(init_temp_docs_sites=False),
            progress_bars=gx_config.ProgressBarsConfig(globally=False),
            analytics_enabled=False,
        ),
    )
    asset = context.data_sources.add_pandas("gate").add_dataframe_asset(name)
    return asset.add_batch_definition_whole_dataframe("all").get_batch({"dataframe": table.rename_axis(None)})


def _values(batch: Any, table: pd.DataFrame, expectation: Any) -> dict[str, Any]:
    """Counts the rows that an expectation on one column meets, and the nulls among them."""
    column = getattr(expectation, "column", None)
    if column not in table:
        return {}
    if not getattr(expectation, "row_condition", None):
        return {"element_count": len(table), "unexpected_count": int(table[column].isna().sum())}
    condition = {name: getattr(expectation, name) for name in ("row_condition", "condition_parser")}
    filled = expect.ExpectColumnValuesToNotBeNull(column=column, **condition)
    return dict(batch.validate(filled, result_format=_COUNTS_AND_ONE_ROW).result)


def _named(check: Check) -> Any:
    meta = {**(check.expectation.meta or {}), "check": check.name}
    return check.expectation.copy(update={"meta": meta, "id": None})
