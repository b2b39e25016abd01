"""Runs checks as a Great Expectations suite, and lets only counts out of it."""

import json
import math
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

_COUNTS = (
    "element_count", "missing_count", "missing_percent", "unexpected_count", "unexpected_percent",
    "unexpected_percent_total", "unexpected_percent_nonmissing", "observed_value",
)  # fmt: skip
_WITHHELD = "Its message is withheld, as it could quote a patient. Check the column's name and type."
# An expectation that has one of these arguments demands nothing without it.
_DEMANDS = (
    "value_set", "value_pairs_set", "regex", "regex_list", "column_set", "column_list", "type_", "type_list",
    "json_schema", "partition_object", "threshold",
)  # fmt: skip
_ANY_TEXT = re.compile(r"(\(\?\w+\))?\^?(\.\*\$?)?")
_LOOKS_AROUND = re.compile(r"\$|\\[ZzbB]|\(\?<?[=!]")
_NEVER_NEGATIVE = re.compile("count|lengths|proportion|stdev")
_ABOUT_NULLS = re.compile("null|to_exist")
os.environ.setdefault("GX_ANALYTICS_ENABLED", "false")
expect = gx.expectations
_OWN_ARGUMENTS = ("catch_exceptions", "result_format")  # an exception that got out could quote a prompt
_COUNTS_AND_ONE_ROW = {"result_format": "SUMMARY", "partial_unexpected_count": 1}
_WHY_NO_ROW = "Correct its `row_condition` or `ignore_row_if`, or name a column that has values."
_ONE_AT_A_TIME = threading.Lock()  # Great Expectations keeps its current context in a global


def without_values(outcome: dict[str, Any], failed: Collection[str]) -> dict[str, Any]:
    """Copies the parts of a suite's result that are known to be numbers, or the suite's own words.

    `failed` names the checks that fail whatever Great Expectations found.
    """
    results = [_result(result, failed) for result in outcome["results"]]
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


def raised(exception_info: dict[str, Any]) -> bool:
    """Tells if an expectation could not be run. Great Expectations gives one entry, or one for each metric."""
    entries = [exception_info] if "raised_exception" in exception_info else exception_info.values()
    return any(entry["raised_exception"] for entry in entries)


def _result(result: dict[str, Any], failed: Collection[str]) -> dict[str, Any]:
    found, has_raised = result["result"], raised(result["exception_info"])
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


def why_it_cannot_fail(expectation: Any) -> str:
    """Says what lets an expectation pass on any table. It is empty if some table would fail."""
    kind, arguments = expectation.expectation_type, vars(expectation)
    if arguments.get("mostly") == 0:
        return "`mostly` is 0"
    for name in _DEMANDS:
        if name in arguments and arguments[name] in (None, "", [], {}, set()):
            return f"`{name}` is empty"
    if kind.endswith("to_match_regex") and _matches_any_text(arguments["regex"]):
        return "`regex` matches any text"
    if kind.endswith("to_match_regex_list"):
        needed = all if arguments["match_on"] == "all" else any
        if needed(map(_matches_any_text, arguments["regex_list"])):
            return "`regex_list` matches any text"
    if kind.endswith("to_be_between") and not _has_bound(kind, arguments):
        return "it has no bound that a value could pass"
    return ""


def _matches_any_text(regex: str) -> bool:
    r"""Every text starts with an empty one, which is all that `\d*` or `yes|` asks for."""
    try:
        return bool(_ANY_TEXT.fullmatch(regex) or (re.match(regex, "") and not _LOOKS_AROUND.search(regex)))
    except re.error:  # it fails when it is run
        return False


def _has_bound(kind: str, arguments: dict[str, Any]) -> bool:
    if ranges := arguments.get("quantile_ranges"):
        return any(bound is not None for bounds in dict(ranges)["value_ranges"] for bound in bounds)
    lowest = 0 if _NEVER_NEGATIVE.search(kind) else -math.inf
    highest = 1 if "proportion" in kind else math.inf
    least, most = arguments.get("min_value"), arguments.get("max_value")
    if not all(isinstance(bound, int | float | None) for bound in (least, most)):  # a date, or text
        return True
    has_floor = least is not None and (least > lowest or (least == lowest and arguments.get("strict_min")))
    has_ceiling = most is not None and (most < highest or (most == highest and arguments.get("strict_max")))
    return bool(has_floor or has_ceiling)


def met_no_row(expectation: Any, result: dict[str, Any], values: dict[str, Any]) -> bool:
    """Tells if an expectation's `row_condition`, `ignore_row_if` and missing values left it no row.

    `result` is its own. `values` is that of expecting no null in its column, as an aggregate's has no counts.
    """
    kind, arguments = expectation.expectation_type, vars(expectation)
    if kind.startswith("expect_table_row_count"):
        forbids_rows = 0 in (arguments.get("value"), arguments.get("max_value"))  # so to meet none is its point
        return result.get("observed_value") == 0 and bool(arguments["row_condition"]) and not forbids_rows
    if "element_count" in values:
        rows, skipped = values["element_count"], 0 if _ABOUT_NULLS.search(kind) else values["unexpected_count"]
    else:
        rows, skipped = result.get("element_count"), result.get("missing_count") or 0
    return bool(rows == skipped)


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
