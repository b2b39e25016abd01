"""The tags, and the part of its description, in which a version shows its verdict."""

import re
from collections.abc import Callable

from gate._escape import escape

START, END = "<!-- mfarm-gate:start -->", "<!-- mfarm-gate:end -->"
# The headline stands before the first mark, since MLflow's list of versions shows a description's first line as it is.
_HEADLINE = r"^(?:Approved|Blocked|Inconclusive|Error|Revoked|Trial)\b[^\n]{0,60}\n"
SUMMARY = re.compile(f"(?:{_HEADLINE})?{START}(?:(?!{START}).)*?{END}", re.DOTALL | re.MULTILINE)
NOISE_TAG = "gate_noise"
VERDICT_TAGS = ("gate_verdict", "gate_reason", "gate_policy", "gate_run_id", "gate_mfarm", "gate_fab", NOISE_TAG)


def brief_summary(verdict: str, policy_name: str, link: str) -> Callable[[int], str]:
    """Makes a summary of the verdict and a link, for when no report's text is at hand."""
    text = f"**mfarm-gate: {verdict}** under the policy {escape(policy_name)}.\n\n[Open the full report]({link})."
    return lambda _room: text


def without_summary(description: str) -> str:
    """Returns the owner's own part of a description."""
    return "\n\n".join(part.strip("\n") for part in SUMMARY.split(description) if part.strip()).strip()
