"""Runs a site's own suites on the prompts and the predictions."""

from collections.abc import Iterable
from dataclasses import replace

import pandas as pd

from mfarm_gate.gate.config import SiteSuite, Table
from mfarm_gate.gate.errors import InputError, first_line
from mfarm_gate.gate.validation import suite
from mfarm_gate.gate.validation.result import Validation
from mfarm_gate.gate.validation.suite import why_it_cannot_fail

_PROMPT_COLUMNS = ["benchmark", "tier", "case_id", "patient_id", "group", "label", "system", "prompt"]


def require_runnable(suites: Iterable[SiteSuite]) -> None:
    """Refuses a suite that Great Expectations cannot build, or that cannot fail, before any scoring is spent."""
    for own in suites:
        _checks(own)


def run_site_suites(suites: Iterable[SiteSuite], table: Table, rows: pd.DataFrame) -> tuple[Validation, ...]:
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
            expectation = suite._from_stored(stored)
        except Exception as error:  # Great Expectations has an error class for each cause
            raise InputError(
                f"{own.path}: Great Expectations cannot build expectation {number}, {str(stored['type'])[:80]}. "
                f"Check its name and its arguments. It says: {_complaint(error)}"
            ) from None
        if why := why_it_cannot_fail(expectation):
            raise InputError(
                f"{own.path}: expectation {number}, {stored['type']}, cannot fail, as {why}. Correct it, or remove it."
            )
        subject = stored["kwargs"].get("column", "the table")
        name = f"{subject} meets {stored['type']} (number {number})"
        checks.append(suite.Check(name, expectation, f"Correct the {own.table}, or the suite."))
    return checks


def _complaint(error: Exception) -> str:
    """Names the wrong arguments, where Great Expectations knows them."""
    if list_errors := getattr(error, "errors", None):
        return "; ".join(f"{one['loc'][0]}: {one['msg']}" for one in list_errors())[:300]
    return first_line(error)
