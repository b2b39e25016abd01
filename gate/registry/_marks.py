"""The tags, and the part of its description, in which a version shows its verdict."""

import re

START, END = "<!-- mfarm-gate:start -->", "<!-- mfarm-gate:end -->"
SUMMARY = re.compile(f"{START}(?:(?!{START}).)*?{END}", re.DOTALL)
VERDICT_TAGS = ("gate_verdict", "gate_reason", "gate_policy", "gate_run_id", "gate_mfarm", "gate_fab")


def without_summary(description: str) -> str:
    """Returns the owner's own part of a description."""
    return SUMMARY.sub("", description).strip()
