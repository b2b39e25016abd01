"""The released path of `pipelines.promotion.aliases`."""

from pipelines.promotion.aliases import protected_aliases, settle_aliases

__all__ = ["protected_aliases", "settle_aliases"]
