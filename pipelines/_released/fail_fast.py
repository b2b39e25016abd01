"""The released path of `pipelines.audit.fail_fast`."""

from pipelines.audit.fail_fast import until_blocked

__all__ = ["until_blocked"]
