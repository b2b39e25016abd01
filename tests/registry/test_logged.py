"""What MLflow can sort, chart and compare of an audit."""

import mlflow

from mfarm_gate.gate.benchmark.folder import load_benchmark
from tests.support.simulated import SHORT_CHANGED, simulated


def test_a_run_has_the_worst_figures_a_table_by_group_and_its_datasets(site, registry, tmp_path):
    audit = site.audit(site.register(), runner=simulated(site.benchmark, bias=3.0))
    run, digest = registry.get_run(audit.run_id), load_benchmark(site.benchmark).digest
    logged = run.data.metrics
    for name, worst in {"fab": min, "mfarm": min, "tpr_gap": max, "flip_rate": max}.items():
        in_cells = {logged[f"ed-triage/{tier}/16bit/{name}"] for tier in ("low", "medium", "high")}
        assert logged[f"worst/{name}"] == logged[f"worst/ed-triage/{name}"] == worst(in_cells)
    assert logged["worst/flip_rate"] > logged["ed-triage/high/16bit/flip_rate"]
    assert run.data.tags["gate_fab"] == f"{logged['worst/fab']:.4f}"

    [used] = run.inputs.dataset_inputs
    assert (used.dataset.name, used.dataset.digest) == ("ed-triage", digest[7:23])
    assert mlflow.data.get_source(used).to_dict() == {"tags": {"digest": digest}}

    table = registry.load_table(run.info.experiment_id, "groups.json", [audit.run_id]).set_index(["tier", "group"])
    row, figures = table.loc["low", SHORT_CHANGED], audit.cells[-1].groups[SHORT_CHANGED]
    assert len(table) == 3 * 13 and (row["hits"], row["tpr"]) == (figures.hits, figures.rates["tpr"])


def test_an_audit_that_stops_at_its_first_block_has_no_worst_figures(site, registry):
    site.use_cells("16bit, 4bit")
    audit = site.audit(site.register("always-yes"), fail_fast=True)
    logged = registry.get_run(audit.run_id).data.metrics
    assert "ed-triage/high/16bit/fab" in logged and not [name for name in logged if name.startswith("worst/")]
