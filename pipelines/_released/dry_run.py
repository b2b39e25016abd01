"""The released path of `pipelines.audit.dry_run`."""

from pipelines.audit.dry_run import DryRun, dry_run

__all__ = ["DryRun", "dry_run"]
