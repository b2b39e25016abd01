"""The released path of `pipelines.promotion.recover`."""

from pipelines.promotion.recover import KILLED, recover

__all__ = ["KILLED", "recover"]
