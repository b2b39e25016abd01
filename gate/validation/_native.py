"""Keeps a validation result in Great Expectations' own format, without any value from the table."""

import json
from collections.abc import Collection
from typing import Any

_COUNTS = (
    "element_count", "missing_count", "missing_percent", "unexpected_count", "unexpected_percent",
    "unexpected_percent_total", "unexpected_percent_nonmissing", "observed_value",
)  # fmt: skip
_WITHHELD = "Its message is withheld, as it could quote a patient. Check the column's name and type."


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
