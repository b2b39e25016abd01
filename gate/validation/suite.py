"""Runs checks as a Great Expectations suite, and lets only counts out of it."""

import os
import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import pandas as pd

from gate.validation._native import raised, without_values
from gate.validation.result import CheckResult, Validation

os.environ.setdefault("GX_ANALYTICS_ENABLED", "false")

import great_expectations as gx
from great_expectations.data_context.types import base as gx_config

expect = gx.expectations
_OWN_ARGUMENTS = ("catch_exceptions", "result_format")  # an exception that got out could quote a prompt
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
    """Runs the checks on a table, and words the first failure. `where` describes a row by its index."""
    with _ONE_AT_A_TIME:
        suite, outcome = _validate(name, table, checks)
    by_name = {result.expectation_config.meta["check"]: result for result in outcome.results}
    native = without_values(outcome.to_json_dict())
    unrun = {one["expectation_config"]["meta"]["check"] for one in native["results"] if raised(one["exception_info"])}

    results = []
    problem = first_wrong = ""
    for check in checks:
        found = by_name[check.name]
        count = found.result.get("unexpected_count")
        results.append(CheckResult(check.name, check.expectation.expectation_type, found.success is True, count))
        if found.success is not True and not problem:
            rows = f" in {count:,} of {len(table):,} rows" if count and "unexpected_percent" in found.result else ""
            problem = f"The check that {check.name} fails{rows}. {check.fix}"
            if check.name in unrun:
                problem += f" It could not be run: check its arguments. The columns are {', '.join(table.columns)}."
            if wrong_rows := found.result.get("partial_unexpected_index_list"):
                first_wrong = f"The first is {where(wrong_rows[0])}."
    return Validation(name, len(table), tuple(results), suite.to_json_dict(), problem, first_wrong, native)


def _validate(name: str, table: pd.DataFrame, checks: Sequence[Check]) -> tuple[Any, Any]:
    context = gx.get_context(
        mode="ephemeral",
        project_config=gx_config.DataContextConfig(
            store_backend_defaults=gx_config.InMemoryStoreBackendDefaults(init_temp_docs_sites=False),
            progress_bars=gx_config.ProgressBarsConfig(globally=False),
            analytics_enabled=False,
        ),
    )
    asset = context.data_sources.add_pandas("gate").add_dataframe_asset(name)
    batch = asset.add_batch_definition_whole_dataframe("all").get_batch({"dataframe": table.rename_axis(None)})
    suite = gx.ExpectationSuite(name=name, expectations=[_named(check) for check in checks])
    outcome = batch.validate(suite, result_format={"result_format": "SUMMARY", "partial_unexpected_count": 1})
    return suite, outcome


def _named(check: Check) -> Any:
    meta = {**(check.expectation.meta or {}), "check": check.name}
    return check.expectation.copy(update={"meta": meta, "id": None})
