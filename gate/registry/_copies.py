"""MLflow copies a version with its tags and description. Where no guard leaves the verdict out, the watcher does."""

from gate.evidence.statement import Version
from gate.registry._marks import VERDICT_TAGS, without_summary
from gate.registry.client import connect, mlflow_errors
from gate.registry.liveness import find_run
from gate.registry.versions import entity_of, tag_version


def clear_copied_verdict(version: Version) -> None:
    """Takes a verdict off a version's page if the audit that reached it was of another version, or another name."""
    entity = entity_of(version)
    run = find_run(entity.tags.get("gate_run_id", ""))
    if run is None or run.is_of(version):
        return
    with mlflow_errors(f"describe {version}"):
        connect().update_model_version(version.name, str(version.number), without_summary(entity.description or ""))
    tag_version(version, dict.fromkeys(VERDICT_TAGS))
