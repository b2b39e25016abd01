"""Runs a site's own suites on the prompts and the predictions, and refuses one that could never fail."""

import math
import re
from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import great_expectations as gx
import pandas as pd

from mfarm_gate.gate.config import SiteSuite, SuiteTable
from mfarm_gate.gate.errors import InputError, first_line
from mfarm_gate.gate.validation import suite
from mfarm_gate.gate.validation.result import Validation

_PROMPT_COLUMNS = ["benchmark", "tier", "case_id", "patient_id", "group", "label", "system", "prompt"]
_OWN_ARGUMENTS = ("catch_exceptions", "result_format")  # an exception that got out could quote a prompt
# An expectation that has one of these arguments demands nothing without it.
_DEMANDS = (
    "value_set", "value_pairs_set", "regex", "regex_list", "column_set", "column_list", "type_", "type_list",
    "json_schema", "partition_object", "threshold",
)  # fmt: skip
_ANY_TEXT = re.compile(r"(\(\?\w+\))?\^?(\.\*\$?)?")
_LOOKS_AROUND = re.compile(r"\$|\\[ZzbB]|\(\?<?[=!]")
_NEVER_NEGATIVE = re.compile("count|lengths|proportion|stdev")


def require_runnable(suites: Iterable[SiteSuite]) -> None:
    """Refuses a suite that Great Expectations cannot build, or that cannot fail, before any scoring is spent."""
    for own in suites:
        _checks(own)


def run_site_suites(suites: Iterable[SiteSuite], table: SuiteTable, rows: pd.DataFrame) -> tuple[Validation, ...]:
    """Runs those of the suites that are for this table."""
    if table == "prompts":
        rows = rows[_PROMPT_COLUMNS]
    return tuple(_run(own, rows.reset_index(drop=True)) for own in suites if own.table == table)


def _run(own: SiteSuite, rows: pd.DataFrame) -> Validation:
    try:
        found = suite.run_suite(own.name, rows, _checks(own), lambda row: f"in {rows.at[row, 'case_id']}")
    except Exception as error:  # a block must still be signed. The message could quote a patient
        found = Validation(own.name, len(rows), (), {}, f"It could not be run ({type(error).__name__}). Correct it.")
    problem = found.problem and f"The {own.table} fail this site's suite {own.path.name}. {found.problem}"
    return replace(found, problem=problem, digest=own.digest)


def _checks(own: SiteSuite) -> list[suite.Check]:
    checks = []
    for number, stored in enumerate(own.expectations, 1):
        if any(isinstance(value, dict) and "$PARAMETER" in value for value in stored["kwargs"].values()):
            raise InputError(f"{own.path}: expectation {number} has a $PARAMETER, which nothing sets. Write its value.")
        try:
            expectation = _from_stored(stored)
        except Exception as error:  # Great Expectations has an error class for each cause
            raise InputError(
                f"{own.path}: Great Expectations cannot build expectation {number}, {str(stored['type'])[:80]}. "
                f"Check its name and its arguments. It says: {_complaint(error)}"
            ) from None
        if why := _why_it_cannot_fail(expectation):
            raise InputError(
                f"{own.path}: expectation {number}, {stored['type']}, cannot fail, as {why}. Correct it, or remove it."
            )
        subject = stored["kwargs"].get("column", "the table")
        name = f"{subject} meets {stored['type']} (number {number})"
        checks.append(suite.Check(name, expectation, f"Correct the {own.table}, or the suite."))
    return checks


def _from_stored(stored: dict[str, Any]) -> Any:
    """Builds an expectation of a site's suite, without the arguments that the gate sets for all."""
    arguments = {name: value for name, value in stored["kwargs"].items() if name not in _OWN_ARGUMENTS}
    [expectation] = gx.ExpectationSuite(name="site", expectations=[stored | {"kwargs": arguments}]).expectations
    return expectation


def _complaint(error: Exception) -> str:
    """Names the wrong arguments, where Great Expectations knows them."""
    if list_errors := getattr(error, "errors", None):
        return "; ".join(f"{one['loc'][0]}: {one['msg']}" for one in list_errors())[:300]
    return first_line(error)


def _why_it_cannot_fail(expectation: Any) -> str:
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
