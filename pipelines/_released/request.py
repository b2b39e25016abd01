"""The released path of `pipelines.audit.request`, with its released names."""

from pipelines.audit.request import AuditRequest
from pipelines.audit.request import PlannedAudit as Accepted
from pipelines.audit.request import plan_audit as accept

__all__ = ["Accepted", "AuditRequest", "accept"]
