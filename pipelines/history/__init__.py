"""Past audits: listed, compared, and judged again under another policy."""

from mfarm_gate.pipelines.history.entries import FIGURES, PAPER, Entry, Row, history, side_by_side, trend

__all__ = ["FIGURES", "PAPER", "Entry", "Row", "history", "side_by_side", "trend"]
