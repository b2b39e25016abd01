"""The audit. Start at `run.py`."""

from pipelines.audit.request import AuditRequest
from pipelines.audit.run import run_audit

__all__ = ["AuditRequest", "run_audit"]
