"""Keeps a validation result in Great Expectations' own format, without any value from the table."""

import json
from typing import Any

_COUNTS = (
    "element_count", "missing_count", "missing_percent", "unexpected_count", "unexpected_percent",
    "unexpected_percent_total", "unexpected_percent_nonmissing", "observed_value",
)  # fmt: skip
_WITHHELD = "Its message is withheld, as it could quote a patient. Check the column's name and type."


def without_values(outcome: dict[str, Any]) -> dict[str, Any]:
    """Copies the parts of a suite's result that are known to be numbers, or the suite's own words."""
    kept = {name: outcome[name] for name in ("success", "suite_name", "statistics")}
    meta = {name: outcome["meta"][name] for name in ("great_expectations_version", "active_batch_definition")}
    return kept | {"meta": meta, "results": [_result(result) for result in outcome["results"]]}


def raised(exception_info: dict[str, Any]) -> bool:
    """Tells if an expectation could not be run. Great Expectations gives one entry, or one for each metric."""
    entries = [exception_info] if "raised_exception" in exception_info else exception_info.values()
    return any(entry["raised_exception"] for entry in entries)


def _result(result: dict[str, Any]) -> dict[str, Any]:
    found, failed = result["result"], raised(result["exception_info"])
    numbers = {name: found[name] for name in _COUNTS if isinstance(found.get(name), int | float)}
    return {
        "success": result["success"] is True,
        "expectation_config": result["expectation_config"],
        "result": json.loads(json.dumps(numbers)),  # the renderer fails on NumPy's floats
        "exception_info": {
            "raised_exception": failed,
            "exception_message": _WITHHELD if failed else None,
            "exception_traceback": "" if failed else None,
        },
    }
