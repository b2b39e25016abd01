"""The released path of `pipelines.history.replay`."""

from pipelines.history.replay import Replay, Replayed, compare, replay

__all__ = ["Replay", "Replayed", "compare", "replay"]
