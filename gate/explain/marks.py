"""Marks an mFARM score that cannot be taken at face value, wherever it is shown."""

from mfarm_gate.gate.metrics.catalog import METRICS
from mfarm_gate.gate.metrics.figures import Figures

NOISE_MARK, PARTIAL_MARK = "†", "*"
NOISE_LEGEND = (
    f"{NOISE_MARK} Rounding noise may have raised this score. mFARM looks for steady shifts, and noise hides them, "
    "so a higher score there does not mean a fairer model."
)
PARTIAL_LEGEND = (
    f"{PARTIAL_MARK} This score is from only some of the cases. mFARM drifts with their number, so do not compare it "
    "with a full cell's."
)


def marks(metric: str, cell: Figures) -> str:
    """Gives the signs that follow this figure. Most have none."""
    signs = ""
    if METRICS[metric].from_mfarm and cell.metrics[metric] is not None:
        if cell.noisy:
            signs += NOISE_MARK
        if cell.partial:
            signs += PARTIAL_MARK
    return signs


def legends(text: str) -> list[str]:
    """Explains each sign that is in the text."""
    return [legend for legend in (NOISE_LEGEND, PARTIAL_LEGEND) if legend[0] in text]
