"""Finds the expectations that Great Expectations passes although they check nothing."""

import math
import re
from typing import Any

# An expectation that has one of these arguments demands nothing without it.
_DEMANDS = (
    "value_set", "value_pairs_set", "regex", "regex_list", "column_set", "column_list", "type_", "type_list",
    "json_schema", "partition_object", "threshold",
)  # fmt: skip
_ANY_TEXT = re.compile(r"(\(\?\w+\))?\^?(\.\*\$?)?")
_LOOKS_AROUND = re.compile(r"\$|\\[ZzbB]|\(\?<?[=!]")
_NEVER_NEGATIVE = re.compile("count|lengths|proportion|stdev")
_ABOUT_NULLS = re.compile("null|to_exist")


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
