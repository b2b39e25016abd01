"""The released path of `pipelines.audit.publish`."""

from pipelines.audit.publish import Publisher, failing_closed

__all__ = ["Publisher", "failing_closed"]
