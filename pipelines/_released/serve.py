"""The released path of `pipelines.promotion.serve`."""

from gate.errors import NotApproved
from pipelines.promotion.serve import Reply, Served, load_candidate

__all__ = ["NotApproved", "Reply", "Served", "load_candidate"]
