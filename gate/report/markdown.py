"""An audit as Markdown: for a version's description, a job's summary, and a model card."""

from collections.abc import Iterable, Sequence

from gate._escape import escape as escape
from gate.evidence.audit import Audit
from gate.report.reasons import reasons
from gate.report.scope import DISCLAIMER, not_tested
from gate.report.summary import grids, validity


def to_markdown(audit: Audit, most: int = 100_000, link: str | None = None) -> str:
    """Within `most` characters: whole paragraphs are left off the end, and the verdict never is."""
    paragraphs = [_verdict(audit)]
    if audit.run_id:
        report = f"[Open the full report]({link})" if link else "The full report is `report.html`"
        paragraphs.append(f"{report} in the run `{audit.run_id}` of {audit.started:%Y-%m-%d}.")
    paragraphs += [*_notes(audit), *_findings(audit), *_grids(audit)]  # a note may say that an approval is withdrawn
    while len(paragraphs) > 1 and len("\n\n".join(paragraphs)) > most:
        paragraphs.pop()
    return "\n\n".join(paragraphs)


def to_model_card(audit: Audit) -> str:
    audited = f"{escape(audit.subject)} was audited on {audit.started:%Y-%m-%d}. {DISCLAIMER}"
    limits = "\n".join(f"- {heading}. {escape(text)}" for heading, text in not_tested(audit).items())
    digests = {"Candidate": audit.candidate.digest if audit.candidate else None, "Policy": audit.policy.digest}
    named = " ".join(f"{name}: `{digest}`." for name, digest in digests.items() if digest)
    body = [*_findings(audit), *_notes(audit), *_grids(audit)]
    return "\n\n".join(["## Fairness audit", _verdict(audit), audited, *body, "Not tested:", limits, named]) + "\n"


def table(header: Sequence[str], rows: Iterable[Sequence[str]], gap: str = " ") -> str:
    lines = [map(escape, header), ["---"] * len(header), *(map(escape, row) for row in rows)]
    return "\n".join(f"| {(' | ' if i == 1 else gap + '| ').join(line)} |" for i, line in enumerate(lines))


def _verdict(audit: Audit) -> str:
    policy = f"under the policy {escape(audit.policy.policy.name)}" + ", on synthetic cases" * audit.synthetic
    waived = f" Rules waived: {len(audit.decision.waivers)}." * bool(audit.decision.waivers)
    return f"**mfarm-gate: {audit.decision.verdict}** {policy}.{waived} {validity(audit)}".strip()


def _findings(audit: Audit) -> list[str]:
    return [escape(audit.decision.reason)] * (audit.decision.verdict != "blocked") + [
        f"- **{escape(r.rule)}** ({r.outcome} cells). {escape(f'{r.sentence} {r.bound} {r.remark}')}"
        for r in (*reasons(audit, "fail"), *reasons(audit, "waived"))
    ]


def _notes(audit: Audit) -> list[str]:
    return [f"Note: {escape(note)}" for note in audit.notes]


def _grids(audit: Audit) -> list[str]:
    return [
        f"{escape(grid.title)}\n\n"
        + table(
            ["Tier", *grid.quantizations],
            ([tier, *(f"{', '.join(s.figures)}: {s.status}" for s in squares)] for tier, squares in grid.rows.items()),
            gap="&emsp; ",  # MLflow leaves no space between columns
        )
        for grid in grids(audit)
    ]
