"""The released path of `pipelines.audit.request`."""

from pipelines.audit.request import Accepted, AuditRequest, accept

__all__ = ["Accepted", "AuditRequest", "accept"]
