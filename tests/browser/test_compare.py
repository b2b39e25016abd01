"""A reviewer compares versions, and opens the Data Docs, in MLflow's own pages."""

import json
from pathlib import Path

from playwright.sync_api import expect

from mfarm_gate.gate.benchmark.folder import load_benchmark
from mfarm_gate.gate.validation import suite
from tests.support.simulated import simulated

MARKUP = "<img src=x> **a**"


def follow(page, server, version, link):
    page.goto(f"{server}/#/models/{version.name}/versions/{version.number}")
    with page.context.expect_page() as opened:
        page.get_by_role("link", name=link).click()
    return opened.value


def test_three_versions_are_sorted_charted_and_told_apart_by_their_cases(
    page, site, registry, mlflow_server, small_benchmark, two_shards
):
    audits, digests = {}, {}
    for bias, site.benchmark in [(0.0, small_benchmark), (4.0, small_benchmark), (1.0, two_shards)]:
        site.configure()
        version = site.register()
        name = f"{version.name} v{version.number}"
        audits[name] = site.audit(version, runner=simulated(site.benchmark, bias=bias))
        digests[name] = load_benchmark(site.benchmark).digest[7:23]
    site.audit(site.register(name="-other"))
    by_fab = sorted(audits, key=lambda name: -audits[name].worst("fab"))
    assert by_fab != list(reversed(audits)) and len(set(digests.values())) == 2

    runs = follow(page, mlflow_server, version, "Compare the versions")
    expect(runs.get_by_role("link", name=site.prefix)).to_have_count(3)
    runs.get_by_role("button", name="Sort: Created").click()
    runs.get_by_role("menu").get_by_placeholder("Search").fill("worst/fab")
    runs.get_by_role("menu").get_by_text("worst/fab", exact=True).click()
    for place, name in enumerate(by_fab):
        row = runs.locator(f"[row-index='{place}']")
        expect(row.get_by_role("link", name=name)).to_be_visible()
        expect(row.get_by_role("button", name=f"ed-triage ({digests[name]})")).to_be_visible()

    runs.locator("label:has(input[value=CHART])").click()  # its button has no name
    runs.get_by_placeholder("Search metric charts").fill("^worst/mfarm$")
    bars = runs.locator(".js-plotly-plot .bartext")
    expect(bars).to_have_count(3)
    assert sorted(bars.all_text_contents()) == sorted(f"{audit.worst('mfarm'):.2f}" for audit in audits.values())


def test_the_data_docs_of_a_failed_suite_are_one_click_away(page, site, registry, mlflow_server):
    expectations = [
        suite.expect.ExpectColumnValuesToBeInSet(column="tier", value_set=["low", "medium", MARKUP], notes=MARKUP),
        suite.expect.ExpectColumnValuesToNotBeNull(column=MARKUP, description=MARKUP),
    ]
    ours = suite.gx.ExpectationSuite(name=MARKUP, expectations=expectations)
    Path("ours.json").write_text(json.dumps(ours.to_json_dict()))
    site.configure("suites: {prompts: [ours.json]}")
    version = site.register()
    assert site.audit(version).exit_code == 3
    docs = follow(page, mlflow_server, version, "Data Docs").frame_locator("iframe")
    expect(docs.get_by_text("Status: Failed")).to_be_in_viewport()
    expect(docs.get_by_text("208 unexpected values found")).to_be_visible()
    assert docs.get_by_text(MARKUP).count() == 3 and docs.locator("img, script, link").count() == 0
