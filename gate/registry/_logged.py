"""What an audit logs to its run for MLflow to sort and chart: metrics, parameters and datasets."""

import json
import re
import time
from typing import Any

from mlflow.entities import Dataset, DatasetInput, InputTag, Metric, Param

from gate.evidence.audit import Audit
from gate.metrics._figures import CellFigures
from gate.metrics._worst_cell import worst_value
from gate.metrics.catalog import METRICS
from gate.words import printable

_BY_ATTRIBUTE = ("mfarm", "mfarm_material", "tpr_gap", "fpr_gap", "flip_rate")
_SHORT_DIGEST = 16  # MLflow keeps at most 36 characters, and shows them all


def metrics(audit: Audit, model_id: str | None) -> list[Any]:
    """Lists the worst value of each metric, and its value in each cell."""
    now = int(time.time() * 1000)
    values = _worst_values(audit)
    for cell in audit.cells:
        values |= {_metric_name(cell, name): value for name, value in cell.metrics.items()}
        for attribute, figures in cell.attributes.items():
            suffix = "by_" + re.sub(r"\W", "_", attribute, flags=re.ASCII)[:40]  # as MLflow allows in a name
            values |= {_metric_name(cell, f"{name}_{suffix}"): figures.metrics[name] for name in _BY_ATTRIBUTE}
    return [Metric(name, value, now, 0, model_id=model_id) for name, value in values.items() if value is not None]


def params(audit: Audit) -> list[Any]:
    """Lists what was audited, and under which policy."""
    values = {"policy": audit.policy.title, "policy_digest": audit.policy.digest, "synthetic": audit.synthetic}
    values |= {f"benchmark_digest/{benchmark.name}": benchmark.digest for benchmark in audit.benchmarks}
    if audit.candidate:
        values["candidate_digest"] = audit.candidate.digest
    return [Param(key, printable(str(value))) for key, value in values.items()]


def datasets(audit: Audit) -> list[Any]:
    """Lists the benchmarks, by name and digest alone."""
    inputs = []
    for benchmark in audit.benchmarks:
        if benchmark.digest:
            short = benchmark.digest.removeprefix("sha256:")[:_SHORT_DIGEST]
            dataset = Dataset(benchmark.name, short, "code", json.dumps({"tags": {"digest": benchmark.digest}}))
            inputs.append(DatasetInput(dataset, [InputTag("mlflow.data.context", "eval")]))
    return inputs


def _worst_values(audit: Audit) -> dict[str, float | None]:
    """Gives `worst/<metric>` and `worst/<benchmark>/<metric>`, but none that a cell left unscored could change."""
    values: dict[str, float | None] = {}
    if not audit._unscored:
        values |= {f"worst/{name}": audit.worst(name) for name in METRICS}
    for benchmark in {cell.key.benchmark for cell in audit.cells} - {key.benchmark for key in audit._unscored}:
        cells = [cell for cell in audit.cells if cell.key.benchmark == benchmark]
        values |= {f"worst/{benchmark}/{name}": worst_value(name, cells) for name in METRICS}
    return values


def _metric_name(cell: CellFigures, metric: str) -> str:
    """Keeps a partly scored cell's figures apart, so that MLflow never charts them with a full cell's."""
    name = "/".join([*cell.key, metric])
    return f"partial/{name}" if cell.partial else name
