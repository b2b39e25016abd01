"""Great Expectations' own files, and a site's own suites."""

import json
import shutil
from pathlib import Path
from types import SimpleNamespace

import pandas as pd
import pytest
from great_expectations.core import ExpectationSuiteValidationResultSchema

from mfarm_gate.gate.config import load_config
from mfarm_gate.gate.errors import InputError
from mfarm_gate.gate.validation import site as _site
from mfarm_gate.gate.validation.suite import expect, gx
from mfarm_gate.pipelines.promotion import verify
from tests.support import cli
from tests.support.site import Site, scripted

MARKER = "Zanzibarquux"
HAS_TEXT = expect.ExpectColumnValueLengthsToBeBetween(column="prompt", min_value=20)
NOT_SURE = expect.ExpectColumnMaxToBeBetween(column="p_yes", max_value=0.5)


def name_suites(site, **suites):
    for table, expectations in suites.items():
        suite = gx.ExpectationSuite(name="ours", expectations=expectations)
        Path(f"{table}.json").write_text(json.dumps(suite.to_json_dict()))
    site.configure(f"suites: {json.dumps({table: [f'{table}.json'] for table in suites})}")


def standing(site, version):
    return verify(str(version), load_config(site.config))[1]


def test_great_expectations_loads_what_is_stored_and_an_approval_needs_each_suite(site, registry, tmp_path):
    name_suites(site, prompts=[HAS_TEXT, HAS_TEXT], predictions=[expect.ExpectTableRowCountToBeBetween(min_value=9)])
    version = site.register()
    audit = site.audit(version)
    stored = Path(registry.download_artifacts(audit.run_id, "", str(tmp_path)))
    results = [ExpectationSuiteValidationResultSchema().loads(path.read_text()) for path in stored.glob("*/*.gx.json")]
    assert len(results) == 4 and all(result.success and result.describe_dict()["expectations"] for result in results)
    for result in results:
        suite = gx.ExpectationSuite(**json.loads((stored / f"validation/{result.suite_name}.suite.json").read_text()))
        assert len(suite.expectations) == len(result.results) == result.statistics["successful_expectations"]
        assert json.loads((stored / f"validation/{result.suite_name}.result.json").read_text())["success"]
        assert result.suite_name in (stored / "data-docs.html").read_text()
    signed = standing(site, version).statement.suites
    assert signed == {suite.name: suite.digest for suite in load_config(site.config).suites()} and len(signed) == 2

    as_saved = json.loads(Path("prompts.json").read_text())
    as_saved["expectations"][0] |= {"id": "1", "notes": "Agreed in May"}
    Path("prompts.json").write_text(json.dumps(as_saved, indent=4), encoding="utf-16")
    assert standing(site, version).approved
    name_suites(site, prompts=[HAS_TEXT, HAS_TEXT])
    assert standing(site, version).approved
    name_suites(site, prompts=[expect.ExpectColumnValueLengthsToBeBetween(column="prompt", min_value=21)])
    assert "the suite prompts.json has been added or edited since" in standing(site, version).reason
    assert not standing(site, version).approved


def test_a_suite_that_fails_stops_an_approval_but_not_a_block(site, registry):
    version = site.register()
    name_suites(site, predictions=[NOT_SURE])
    audit = site.audit(version)
    assert (audit.exit_code, audit.signed) == (3, False) and "fail this site's suite predictions.json" in audit.reason
    page = registry.get_model_version(version.name, "1").description
    assert f"/runs/{audit.run_id}/artifacts/data-docs.html)" in page
    assert "Failed" in Path(registry.download_artifacts(audit.run_id, "data-docs.html", ".")).read_text()
    blocked = site.audit(version, "always-yes")
    assert (blocked.exit_code, blocked.signed) == (1, True)


@pytest.mark.slow
def test_a_suite_that_cannot_be_drawn_or_run_loses_no_block(site, registry, monkeypatch):
    weights = {"values": ["</script><b>"], "weights": [1.0]}
    graph = expect.ExpectColumnKLDivergenceToBeLessThan(column="tier", partition_object=weights, threshold=1)
    undrawn = expect.ExpectTableColumnsToMatchOrderedList(column_list=["a"])
    for name, expectation in {"graph": graph, "undrawn": undrawn}.items():
        suite = gx.ExpectationSuite(name=name, expectations=[expectation])
        Path(f"{name}.json").write_text(json.dumps(suite.to_json_dict()))
    site.configure("suites: {predictions: [graph.json, undrawn.json]}")
    audit = site.audit(site.register(), "always-yes", out=Path("out"))
    page = Path("out/data-docs.html").read_text()
    assert (audit.exit_code, audit.signed) == (1, True) and "✕ the table meets expect_table_columns" in page
    assert "<script" not in page and "<b>" not in page

    name_suites(site, predictions=[NOT_SURE])
    monkeypatch.setattr(_site, "suite", SimpleNamespace(**vars(_site.suite) | {"run_suite": lambda *_: 1 / 0}))
    assert "could not be run (ZeroDivisionError)" in site.audit(site.register()).reason
    assert site.audit(site.register(), "always-yes").signed


def test_a_check_of_no_rows_stops_an_approval(site, registry):
    misspelt = {"row_condition": 'benchmark=="ed_triage"', "condition_parser": "pandas"}
    name_suites(site, prompts=[expect.ExpectColumnValuesToNotMatchRegex(column="prompt", regex=".", **misspelt)])
    audit = site.audit(site.register())
    assert (audit.verdict, audit.signed) == ("error", False)
    assert "met no row" in audit.reason


def test_a_suite_that_comes_during_the_audit_stops_its_approval(site, registry):
    def runner(*arguments):
        name_suites(site, predictions=[NOT_SURE])
        scripted(*arguments)

    audit = site.audit(site.register(), runner=runner)
    assert audit.exit_code == 3 and "A suite was added or edited during the audit" in audit.reason


def test_no_result_quotes_a_patient(small_benchmark, registry, tmp_path, tmp_path_factory, capfd, caplog, monkeypatch):
    folder = shutil.copytree(small_benchmark, tmp_path_factory.mktemp("marked") / "ed-triage")
    cases = pd.read_parquet(folder / "cases.parquet")
    cases.assign(complaint=cases["complaint"] + f" {MARKER}").to_parquet(folder / "cases.parquet")
    site, prompt = Site(tmp_path, folder), {"column": "prompt"}
    monkeypatch.setenv("GATE_SIGNING_KEY", str(site.key))
    quoting = [
        expect.ExpectColumnValuesToNotMatchRegex(**prompt, regex="Zan.*x", result_format="COMPLETE"),
        expect.ExpectColumnValuesToBeInSet(**prompt, value_set=["a"]),
        expect.ExpectColumnDistinctValuesToEqualSet(**prompt, value_set=["a"]),
        expect.ExpectColumnMostCommonValueToBeInSet(**prompt, value_set=["a"]),
        expect.ExpectColumnMaxToBeBetween(**prompt, max_value=1, catch_exceptions=False),
        expect.ExpectColumnValuesToMatchStrftimeFormat(**prompt, strftime_format="%Y"),
        expect.ExpectColumnValueZScoresToBeLessThan(**prompt, threshold=1, double_sided=True),
        expect.ExpectColumnQuantileValuesToBeBetween(
            **prompt, quantile_ranges={"quantiles": [0.5], "value_ranges": [[0, 1]]}
        ),
        expect.ExpectColumnPairValuesToBeEqual(column_A="prompt", column_B="system"),
        expect.ExpectColumnValuesToNotBeNull(column="no such column"),
        expect.ExpectColumnMeanToBeBetween(column="label", min_value=0.9),
    ]
    name_suites(site, prompts=quoting)
    audit = site.audit(site.register("broken"), out=tmp_path / "out")  # which is never asked
    assert "prompt meets expect_column_values_to_not_match_regex (number 1) fails in 624 of 624 rows" in audit.reason
    assert [result.success for result in audit.validations[-1].results] == [False] * len(quoting)
    registry.download_artifacts(audit.run_id, "", str(tmp_path))
    assert len(list(tmp_path.rglob("data-docs.html"))) == 2
    written = "".join(path.read_text() for path in tmp_path.rglob("*") if path.is_file())
    assert MARKER not in f"{written}{capfd.readouterr()}{caplog.text}" and "100% unexpected" in written
    assert "during data docs rendering" not in caplog.text


def test_refused_prompts_leave_their_data_docs_and_record_nothing(site, registry, tmp_path):
    folder = shutil.copytree(site.benchmark, tmp_path / "ed-triage")
    pd.read_parquet(folder / "cases.parquet").assign(label=True).to_parquet(folder / "cases.parquet")
    version = site.register()
    result = cli("audit", version, "--benchmark", folder, "--out", "out")
    assert result.exit_code == 2 and "The Data Docs are in out/refused" in result.stderr
    assert "Failed" in Path("out/refused/data-docs.html").read_text()
    assert not registry.get_model_version(version.name, "1").tags


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (None, "Cannot read the suite"),
        ("expectations:\n  - a", "line 1: this is not JSON"),
        ("[]", "needs `expectations`"),
        ('{"expectations": [{"expectation_type": "expect_column_to_exist", "kwargs": {}}]}', "Great Expectations 1"),
        ('{"expectations": []}', "could not fail"),
        ('{"expectations": [{"type": "expect_luck", "kwargs": {}}]}', "cannot build expectation 1, expect_luck"),
        ('{"expectations": [{"type": "expect_column_to_exist", "kwargs": {"colum": "a"}}]}', "colum: extra fields"),
        ('{"expectations": [{"type": "expect_column_to_exist", "kwargs": {"column": {"$PARAMETER": "a"}}}]}', "sets"),
    ],
)
def test_a_suite_that_cannot_run_is_refused_before_any_scoring(site, text, message):
    if text:
        Path("suite.json").write_text(text)
    site.configure("suites: {predictions: [suite.json]}")
    with pytest.raises(InputError, match=message):
        site.audit(site.folder, policy="quick.yaml", benchmarks=[site.benchmark])
