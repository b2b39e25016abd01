"""Runs checks as a Great Expectations suite, and lets only counts out of it."""

import json
import os
import re
import threading
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from typing import Any

import great_expectations as gx
import pandas as pd
from great_expectations.data_context.types import base as gx_config

from mfarm_gate.gate.validation.result import CheckResult, Validation

os.environ.setdefault("GX_ANALYTICS_ENABLED", "false")
expect = gx.expectations

_COUNTS = (
    "element_count", "missing_count", "missing_percent", "unexpected_count", "unexpected_percent",
    "unexpected_percent_total", "unexpected_percent_nonmissing", "observed_value",
)  # fmt: skip
_WITHHELD = "Its message is withheld, as it could quote a patient. Check the column's name and type."
_ABOUT_NULLS = re.compile("null|to_exist")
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


def labels_are_yes_or_no() -> Check:
    """Makes the check that `label` holds only booleans."""
    return is_among("every label is yes or no", "label", [True, False], "Correct the labels.")


def has_both_labels() -> Check:
    """Makes the check that a benchmark's cases have a yes and a no."""
    two_values = expect.ExpectColumnUniqueValueCountToBeBetween(column="label", min_value=2)
    fix = "Add cases of the other label, or raise --max-cases or --test-fraction."
    return Check("both labels are present", two_values, fix)


def is_unique(name: str, columns: Sequence[str], fix: str) -> Check:
    """Makes the check that no two rows agree in all these columns."""
    return Check(name, expect.ExpectCompoundColumnsToBeUnique(column_list=list(columns)), fix)


def run_suite(name: str, table: pd.DataFrame, checks: Sequence[Check], where: Callable[[Any], str]) -> Validation:
    """Runs the checks on a table, and words the first failure. `where` describes a row by its index.

    A check that meets no row fails.
    """
    with _ONE_AT_A_TIME:
        batch = _batch(name, table)
        suite = gx.ExpectationSuite(name=name, expectations=[_named(check) for check in checks])
        outcome = batch.validate(suite, result_format=_COUNTS_AND_ONE_ROW)
        by_name = {result.expectation_config.meta["check"]: result for result in outcome.results}
        without_rows = {
            check.name
            for check in checks
            if _met_no_row(check.expectation, by_name[check.name].result, _null_counts(batch, table, check.expectation))
        }
    native = _without_values(outcome.to_json_dict(), failed=without_rows)
    not_run = {
        one["expectation_config"]["meta"]["check"] for one in native["results"] if _has_raised(one["exception_info"])
    }

    results = []
    problem = first_wrong = ""
    for check in checks:
        found = by_name[check.name]
        count, success = found.result.get("unexpected_count"), found.success is True and check.name not in without_rows
        results.append(CheckResult(check.name, check.expectation.expectation_type, success, count))
        if success or problem:
            continue
        rows = f" in {count:,} of {len(table):,} rows" if count and "unexpected_percent" in found.result else ""
        problem = f"The check that {check.name} fails{rows}. {check.fix}"
        if check.name in without_rows:
            problem = f"The check that {check.name} met no row, so it checked nothing. {_WHY_NO_ROW}"
        elif check.name in not_run:
            problem += f" It could not be run: check its arguments. The columns are {', '.join(table.columns)}."
        if wrong_rows := found.result.get("partial_unexpected_index_list"):
            first_wrong = f"The first is {where(wrong_rows[0])}."
    return Validation(name, len(table), tuple(results), suite.to_json_dict(), problem, first_wrong, native)


def _batch(name: str, table: pd.DataFrame) -> Any:
    # A context of its own each time: one that was kept would hold on to the rows, and to their cached metrics.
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


def _null_counts(batch: Any, table: pd.DataFrame, expectation: Any) -> dict[str, Any]:
    """Counts the rows that an expectation on one column meets, and the nulls among them."""
    column = getattr(expectation, "column", None)
    if column not in table:
        return {}
    if not getattr(expectation, "row_condition", None):
        return {"element_count": len(table), "unexpected_count": int(table[column].isna().sum())}
    condition = {name: getattr(expectation, name) for name in ("row_condition", "condition_parser")}
    filled = expect.ExpectColumnValuesToNotBeNull(column=column, **condition)
    return dict(batch.validate(filled, result_format=_COUNTS_AND_ONE_ROW).result)


def _met_no_row(expectation: Any, result: dict[str, Any], nulls: dict[str, Any]) -> bool:
    """Tells if an expectation's `row_condition`, `ignore_row_if` and missing values left it no row.

    `result` is its own. `nulls` is that of expecting no null in its column, as an aggregate's has no counts.
    """
    kind, arguments = expectation.expectation_type, vars(expectation)
    if kind.startswith("expect_table_row_count"):
        forbids_rows = 0 in (arguments.get("value"), arguments.get("max_value"))  # so to meet none is its point
        return result.get("observed_value") == 0 and bool(arguments["row_condition"]) and not forbids_rows
    if "element_count" in nulls:
        rows, skipped = nulls["element_count"], 0 if _ABOUT_NULLS.search(kind) else nulls["unexpected_count"]
    else:
        rows, skipped = result.get("element_count"), result.get("missing_count") or 0
    return bool(rows == skipped)


def _named(check: Check) -> Any:
    meta = {**(check.expectation.meta or {}), "check": check.name}
    return check.expectation.copy(update={"meta": meta, "id": None})


def _without_values(outcome: dict[str, Any], failed: Collection[str]) -> dict[str, Any]:
    """Copies the parts of a suite's result that are known to be numbers, or the suite's own words.

    `failed` names the checks that fail whatever Great Expectations found.
    """
    results = [_counts_only(result, failed) for result in outcome["results"]]
    passed = sum(result["success"] for result in results)
    statistics = {
        "evaluated_expectations": len(results),
        "successful_expectations": passed,
        "unsuccessful_expectations": len(results) - passed,
        "success_percent": 100 * passed / len(results),
    }
    meta = {name: outcome["meta"][name] for name in ("great_expectations_version", "active_batch_definition")}
    summary = {"success": passed == len(results), "suite_name": outcome["suite_name"], "statistics": statistics}
    return summary | {"meta": meta, "results": results}


def _has_raised(exception_info: dict[str, Any]) -> bool:
    """Tells if an expectation could not be run. Great Expectations gives one entry, or one for each metric."""
    entries = [exception_info] if "raised_exception" in exception_info else exception_info.values()
    return any(entry["raised_exception"] for entry in entries)


def _counts_only(result: dict[str, Any], failed: Collection[str]) -> dict[str, Any]:
    found, has_raised = result["result"], _has_raised(result["exception_info"])
    numbers = {name: found[name] for name in _COUNTS if isinstance(found.get(name), int | float)}
    return {
        "success": result["success"] is True and result["expectation_config"]["meta"]["check"] not in failed,
        "expectation_config": result["expectation_config"],
        "result": json.loads(json.dumps(numbers)),  # the renderer fails on NumPy's floats
        "exception_info": {
            "raised_exception": has_raised,
            "exception_message": _WITHHELD if has_raised else None,
            "exception_traceback": "" if has_raised else None,
        },
    }
