"""Words for ordered answers, and the figures of real groups at a further cut."""

from collections.abc import Sequence

from mfarm_gate.gate.levels import LevelCut
from mfarm_gate.gate.metrics.catalog import METRICS
from mfarm_gate.gate.policy.screen import RealTest

_SHARE_OF = {"tpr_gap": "tpr", "tpr_worst": "tpr", "fpr_gap": "fpr", "yes_rate_gap": "yes_rate"}


def at_cut(cut: LevelCut | None) -> str:
    """Begins a sentence on a figure at a further cut. The main cut needs no such words."""
    return f"at the cut {cut}, where a yes is any level down to {cut.above}, " if cut else ""


def rough_values(real: RealTest, groups: Sequence[str], is_past_limit: bool) -> list[float]:
    """Gives the least and the most that a figure is, by the record's shares of its one or two `groups`."""
    rate = _SHARE_OF.get(real.rule.metric, "")
    shares = [real.recorded.groups[name].shares.get(rate) for name in groups]
    ranges = [share.range for share in shares if share]
    if not groups or len(ranges) < len(groups):
        return []
    (low, high), *other = ranges
    if other:
        low, high = max(low - other[0][1], 0.0), high - other[0][0]
    if is_past_limit and real.rule.limit is not None:
        is_floor = METRICS[real.rule.metric].bound == "min"
        low, high = (low, min(high, real.rule.limit)) if is_floor else (max(low, real.rule.limit), high)
    return [round(low, 9), round(high, 9)]
