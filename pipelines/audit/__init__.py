"""The audit. Start at `run.py`."""

from pipelines.audit.run import AuditRequest, run_audit

__all__ = ["AuditRequest", "run_audit"]
