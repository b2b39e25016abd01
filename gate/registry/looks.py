"""A version's monitoring in MLflow: a tag with the looks from each source, and a run that charts them.

No approval depends on either. A breach that ends one is a revocation in the ledger.
"""

import re
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from datetime import UTC, datetime
from typing import Any, get_args

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey, Ed25519PublicKey
from mlflow.entities import Metric

from mfarm_gate.gate.monitor.record import Monitoring, Source
from mfarm_gate.gate.registry.client import connect, mlflow_errors, unless_absent
from mfarm_gate.gate.registry.runs import experiment_id
from mfarm_gate.gate.registry.versions import tag_version, tags_of
from mfarm_gate.gate.signing.keys import seal
from mfarm_gate.gate.signing.statement import Version

CHARTS = "monitoring.html"
_MONITORED = "gate_monitored"  # on the run. An audit's own tags would make it one in `history`
_MOST_BYTES = 70_000  # which a version's tag can hold once they are signed


def looks_in(version: Version, tags: Mapping[str, str], keys: Sequence[Ed25519PublicKey]) -> list[Monitoring]:
    """Reads a version's looks from each source, the signed ones first. Anyone may have written the others."""
    found = []
    for source in get_args(Source):
        stored = tags.get(_tag(source), "")
        with suppress(ValueError):
            is_signed = source == "signed log"
            records = Monitoring.among([stored], keys) if is_signed else [Monitoring.model_validate_json(stored)]
            found += [record for record in records if (record.version, record.source) == (version, source)]
    return found


def store_looks(
    new: Monitoring, keys: Sequence[Ed25519PublicKey], key: Ed25519PrivateKey | None, page: Callable[[Monitoring], str]
) -> str:
    """Adds looks to the version's earlier ones, and charts them. Returns a link to the charts."""
    version, client = new.version, connect()
    earlier = [record for record in looks_in(version, tags_of(version), keys) if record.source == new.source]
    record = new.after(earlier[0] if earlier else None)
    with mlflow_errors(f"chart the looks at {version}"):
        run = _run_of(client, record)
        record = record.model_copy(update={"run_id": run.run_id})
        client.log_batch(run.run_id, _metrics(record))
        client.log_text(run.run_id, page(record), CHARTS)
    while len(record.to_bytes()) > _MOST_BYTES and len(record.looks) > 1:
        record = record.model_copy(update={"looks": record.looks[1:]})
    stored = seal(record.to_bytes(), key) if key else record.model_dump_json()
    tag_version(version, {_tag(record.source): stored})
    return f"#/experiments/{run.experiment_id}/runs/{run.run_id}/artifacts/{CHARTS}"


def _tag(source: Source) -> str:
    return f"gate_looks.{source.replace(' ', '_')}"


def _run_of(client: Any, record: Monitoring) -> Any:
    """Finds the run that has the earlier charts, or makes one. It is ended at once, as MLflow still takes metrics."""
    version = record.version
    subject = f"{version}@{version.created}, {record.source}"
    if re.fullmatch("[0-9a-f]{32}", record.run_id):
        with unless_absent():
            run = client.get_run(record.run_id)
            if run.info.lifecycle_stage == "active" and run.data.tags.get(_MONITORED) == subject:
                return run.info
    name = f"{version.name} v{version.number} in service ({record.source})"[-250:]
    run = client.create_run(experiment_id(client), tags={_MONITORED: subject}, run_name=name)
    client.set_terminated(run.info.run_id)
    return run.info


def _metrics(record: Monitoring) -> list[Any]:
    """Dates each rate by its month, so that MLflow drops those that it has. A step is a month since registration."""
    created, metrics = datetime.fromtimestamp(record.version.created / 1000, UTC), []
    for look in record.looks:
        month = datetime.strptime(look.month, "%Y-%m").replace(tzinfo=UTC)
        step = 12 * (month.year - created.year) + month.month - created.month
        for attribute, rates in look.rates.items():
            for rate, by_group in rates.items():
                for group, value in by_group.items():
                    if value is not None:
                        name = _metric_name(look.cell, rate, attribute, group)
                        metrics.append(Metric(name, value, int(month.timestamp() * 1000), step))
    return metrics


def _metric_name(*parts: str) -> str:
    """Spells out the signs that MLflow does not allow, as <65 and >65 must stay apart."""
    words = (part.replace(" / ", " ") for part in parts if part)
    return "/".join(re.sub(r"[^\w -]", lambda sign: f"_{ord(sign[0]):x}_", word) for word in words)[-250:].lstrip("/")
