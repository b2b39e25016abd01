"""Finds an inconclusive verdict. It is not signed, so this reads tags, and no approval may rest on it."""

from collections.abc import Mapping

from gate.config import Governance
from gate.evidence.statement import Version
from gate.registry.liveness import AuditRun, find_run
from gate.registry.record import _GOVERNING


def inconclusive_run(version: Version, tags: Mapping[str, str], governance: Governance) -> AuditRun | None:
    """Gives the version's last audit, if that was inconclusive on gate.yaml's terms. `tags` are the version's."""
    if tags.get("gate_verdict") != "inconclusive":
        return None
    run = find_run(tags.get("gate_run_id", ""))
    if run and run.is_of(version) and run.tags.get(_GOVERNING) == governance.policy.digest:
        return run
    return None
