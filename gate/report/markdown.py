"""An audit as Markdown, short enough for a version's description."""

import re

from gate.evidence.audit import Audit
from gate.report.summary import grids, shortfalls


def to_markdown(audit: Audit, most: int = 100_000) -> str:
    """Within `most` characters: whole paragraphs are left off the end, and the verdict never is."""
    paragraphs = [f"**mfarm-gate: {audit.decision.verdict}** under the policy {escape(audit.policy.policy.name)}"]
    paragraphs[0] += ", on synthetic cases." if audit.synthetic else "."
    if audit.run_id:
        paragraphs.append(f"The full report is `report.html` in the run `{audit.run_id}` of {audit.started}.")
    if audit.decision.verdict != "blocked":
        paragraphs.append(escape(audit.decision.reason))
    for grid in grids(audit):
        rows = [["Tier", *grid.quantizations], ["---"] * (len(grid.quantizations) + 1)] + [
            [escape(tier), *(f"{', '.join(s.figures)}: {s.status}" for s in squares)]
            for tier, squares in grid.rows.items()
        ]
        paragraphs.append(escape(grid.title) + "\n\n" + "\n".join(f"| {' | '.join(row)} |" for row in rows))
    for shortfall in shortfalls(audit, "fail"):
        finding = shortfall.worst
        paragraphs.append(f"- **{escape(finding.rule)}** ({escape(str(finding.key))}): {escape(finding.message)}")
    while len(paragraphs) > 1 and len("\n\n".join(paragraphs)) > most:
        paragraphs.pop()
    return "\n\n".join(paragraphs)


def escape(text: str) -> str:
    """As entities, which every Markdown dialect shows as the plain character."""
    return re.sub(r"[\\`*_\[\]<>|&~#!$@]|:(?=//)", lambda m: f"&#{ord(m[0])};", " ".join(text.split()))
