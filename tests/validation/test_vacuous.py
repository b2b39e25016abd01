"""No expectation passes by checking nothing."""

import json
from pathlib import Path

import pandas as pd
import pytest
from great_expectations.expectations.row_conditions import Column

from mfarm_gate.gate.config import load_config, read_suite
from mfarm_gate.gate.errors import InputError
from mfarm_gate.gate.validation.site import require_runnable, run_site_suites
from mfarm_gate.gate.validation.suite import expect
from mfarm_gate.pipelines.audit.check import run_check
from tests.support import cells

ROWS = pd.DataFrame({"case_id": ["a", "b"], "p": [0.2, 0.8], "empty": [None, None], "part": [0.1, None]})
NONE = {"row_condition": 'case_id=="z"', "condition_parser": "pandas"}
SOME = {"row_condition": 'case_id=="b"', "condition_parser": "pandas"}
PAIR = {"column_A": "empty", "column_B": "p"}


def save(kind, arguments, **more):
    Path("s.json").write_text(json.dumps({"expectations": [{"type": f"expect_{kind}", "kwargs": arguments, **more}]}))
    return read_suite("predictions", Path("s.json"))


def run(kind, arguments, **more):
    [validation] = run_site_suites([save(kind, arguments, **more)], "predictions", ROWS)
    assert validation.native["success"] == validation.success
    return validation


@pytest.mark.parametrize(
    ("kind", "arguments"),
    [
        ("column_values_to_be_between", {"column": "p", "max_value": 1, **NONE}),
        ("column_values_to_be_between", {"column": "empty", "max_value": 1}),
        ("column_values_to_be_between", {"column": "part", "max_value": 1, **SOME}),
        ("column_values_to_not_be_null", {"column": "p", **NONE}),
        ("column_values_to_be_null", {"column": "p", **NONE}),
        ("column_mean_to_be_between", {"column": "p", "max_value": 1, **NONE}),
        ("column_sum_to_be_between", {"column": "p", "max_value": 1, **NONE}),
        ("column_sum_to_be_between", {"column": "empty", "max_value": 1}),
        ("column_distinct_values_to_be_in_set", {"column": "case_id", "value_set": ["x"], **NONE}),
        ("column_unique_value_count_to_be_between", {"column": "p", "max_value": 1, **NONE}),
        ("table_row_count_to_be_between", {"max_value": 1, **NONE}),
        ("column_pair_values_to_be_equal", {**PAIR, "ignore_row_if": "either_value_is_missing"}),
        ("compound_columns_to_be_unique", {"column_list": ["p", "empty"], "ignore_row_if": "any_value_is_missing"}),
        ("compound_columns_to_be_unique", {"column_list": ["p", "case_id"], **NONE}),
    ],
)
def test_an_expectation_that_meets_no_row_fails(kind, arguments):
    validation = run(kind, arguments)
    assert not validation.success
    assert "met no row" in validation.problem


def test_a_condition_that_is_saved_as_an_object_counts_too():
    for case, success in (("a", True), ("z", False)):
        total = expect.ExpectColumnSumToBeBetween(column="p", max_value=1, row_condition=Column("case_id") == case)
        assert run("column_sum_to_be_between", total.configuration.to_json_dict()["kwargs"]).success == success


@pytest.mark.parametrize(
    ("kind", "arguments"),
    [
        ("column_values_to_be_between", {"column": "part", "max_value": 1}),
        ("column_mean_to_be_between", {"column": "p", "min_value": 0.7, **SOME}),
        ("column_values_to_be_null", {"column": "empty"}),
        ("column_to_exist", {"column": "empty"}),
        ("column_values_to_match_regex", {"column": "case_id", "regex": "^[^@]*$"}),
        ("column_values_to_match_regex_list", {"column": "case_id", "regex_list": ["[ab]", "x?"], "match_on": "all"}),
        ("table_row_count_to_equal", {"value": 0, **NONE}),
        ("table_row_count_to_be_between", {"min_value": 0, "strict_min": True}),
        ("column_values_to_be_between", {"column": "p", "max_value": 0.5, "mostly": 0.5}),
    ],
)
def test_an_expectation_that_checks_something_can_pass(kind, arguments):
    assert run(kind, arguments).success


@pytest.mark.parametrize(
    ("kind", "arguments"),
    [
        ("column_values_to_be_between", {"column": "p", "max_value": 0, "mostly": 0}),
        ("column_mean_to_be_between", {"column": "p"}),
        ("table_row_count_to_be_between", {"min_value": 0}),
        ("column_proportion_of_unique_values_to_be_between", {"column": "p", "min_value": 0, "max_value": 1}),
        ("column_values_to_not_be_in_set", {"column": "p", "value_set": []}),
        ("column_distinct_values_to_contain_set", {"column": "p", "value_set": []}),
        ("column_values_to_be_in_type_list", {"column": "p"}),
        ("column_values_to_match_regex", {"column": "case_id"}),
        ("column_values_to_match_regex", {"column": "case_id", "regex": r"\d*"}),
        ("column_values_to_match_regex_list", {"column": "case_id", "regex_list": ["x", "yes|"]}),
        ("table_columns_to_match_set", {"column_set": [], "exact_match": False}),
        ("column_kl_divergence_to_be_less_than", {"column": "p"}),
        (
            "column_quantile_values_to_be_between",
            {"column": "p", "quantile_ranges": {"quantiles": [0.5], "value_ranges": [[None, None]]}},
        ),
    ],
)
def test_an_expectation_that_cannot_fail_is_refused(kind, arguments):
    with pytest.raises(InputError, match="expectation 1"):
        require_runnable([save(kind, arguments)])


def test_no_severity_or_caught_exception_excuses_a_failure():
    assert not run("column_max_to_be_between", {"column": "p", "max_value": 0.5}, severity="info").success
    assert not run("column_max_to_be_between", {"column": "x", "max_value": 0.5, "catch_exceptions": True}).success


@pytest.mark.parametrize(
    ("most", "least_cases", "verdict"), [(1, 1, "approved"), (0.5, 1, "error"), (0.5, 99, "blocked")]
)
def test_check_runs_the_suites_for_predictions(most, least_cases, verdict):
    save("column_max_to_be_between", {"column": "p_yes", "max_value": most})
    Path("ours.yaml").write_text("format: 1\nsuites: {predictions: [s.json]}")
    Path("p.yaml").write_text(f"format: 1\nname: p\nrules: [{{name: R, metric: cases, min: {least_cases}}}]")
    audit = run_check(cells.table(*cells.accurate(4)), "p.yaml", config=load_config(Path("ours.yaml"))).audit
    assert audit.verdict == verdict
    assert [validation.success for validation in audit.validation] == [True, most == 1]
