"""Finds an audit that ended for good with nothing to sign. This reads tags, so no approval may rest on it."""

from collections.abc import Mapping

from gate.config import Governance
from gate.evidence.statement import Version
from gate.registry.liveness import AuditRun, find_run
from gate.registry.record import _GOVERNING, REFUSED


def unsigned_end(version: Version, tags: Mapping[str, str], governance: Governance) -> AuditRun | None:
    """Gives the version's last audit, if that was on gate.yaml's terms, and was inconclusive or was refused."""
    run = find_run(tags.get("gate_run_id", ""))
    if run is None or not run.is_of(version) or run.tags.get(_GOVERNING) != governance.policy.digest:
        return None
    return run if tags.get("gate_verdict") == "inconclusive" or REFUSED in run.tags else None
