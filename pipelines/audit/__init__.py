"""The audit. Start at `run.py`."""

from mfarm_gate.pipelines.audit.plan import AuditRequest
from mfarm_gate.pipelines.audit.run import run_audit

__all__ = ["AuditRequest", "run_audit"]
