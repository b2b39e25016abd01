"""An audit as Markdown: for a version's description, a job's summary, and a model card."""

from collections.abc import Iterable, Sequence

from mfarm_gate.gate.explain.diagnosis import Step, after_approval, diagnose
from mfarm_gate.gate.explain.rules import Reason, reasons
from mfarm_gate.gate.record import Audit
from mfarm_gate.gate.report import sections
from mfarm_gate.gate.report.sections import (
    ATTRIBUTE_HEADER,
    DISCLAIMER,
    NON_ANSWER_HEADER,
    attribute_tables,
    non_answer_tables,
    not_tested,
)
from mfarm_gate.gate.report.summary import TESTED_HEADER, confidence_claim, grids, tested_rates, validity
from mfarm_gate.gate.text import escape as escape

_GAP = "&emsp; "  # MLflow leaves no space between columns


def to_markdown(audit: Audit, most: int = 100_000, link: str | None = None, *, _more: str = "") -> str:
    """Summarises an audit in `most` characters. Whole paragraphs are left off the end, but never the verdict."""
    paragraphs = [_verdict(audit)]
    if audit.run_id:
        report = f"[Open the full report]({link})" if link else "The full report is `report.html`"
        paragraphs.append(f"{report} in the run `{audit.run_id}` of {audit.started:%Y-%m-%d}. {_more}".strip())
    # The notes come before the rules, as one may say that an approval is withdrawn.
    paragraphs += [*_first_screen(audit), *_notes(audit), *_findings(audit), *_grids(audit)]
    while len(paragraphs) > 1 and len("\n\n".join(paragraphs)) > most:
        paragraphs.pop()
    return "\n\n".join(paragraphs)


def to_model_card(audit: Audit) -> str:
    """Writes the section on this audit for a model card."""
    audited = f"{escape(audit.subject)} was audited on {audit.started:%Y-%m-%d}. {DISCLAIMER}"
    limits = "\n".join(f"- {heading}. {escape(text)}" for heading, text in not_tested(audit).items())
    digests = {"Candidate": audit.candidate.digest if audit.candidate else None, "Policy": audit.policy.digest}
    named = " ".join(f"{name}: `{digest}`." for name, digest in digests.items() if digest)
    body = [*_first_screen(audit), *_findings(audit), *_notes(audit), *_grids(audit)]
    return "\n\n".join(["## Fairness audit", _verdict(audit), audited, *body, "Not tested:", limits, named]) + "\n"


def table(header: Sequence[str], rows: Iterable[Sequence[str]], gap: str = " ") -> str:
    """Writes a Markdown table, with its text escaped. `gap` follows the text of each column but the last."""

    def line(texts: Sequence[str]) -> str:
        return "| " + f"{gap}| ".join(map(escape, texts)) + " |"

    rule = "| " + " | ".join("---" for _ in header) + " |"
    return "\n".join([line(header), rule, *map(line, rows)])


def _verdict(audit: Audit) -> str:
    policy = escape(audit.policy.title)
    cases = ", on synthetic cases" if audit.synthetic else ""
    waived = f" Rules waived: {len(audit.decision.waivers)}." if audit.decision.waivers else ""
    return (
        f"**mfarm-gate: {audit.decision.verdict}** under the policy {policy}{cases}.{waived} {validity(audit)}".strip()
    )


def _first_screen(audit: Audit) -> list[str]:
    """Gives what was asked, each problem with its next step, and the scores."""
    paragraphs = []
    for task in sections.tasks(audit):
        paragraphs.append("\n".join(f"- {label}: {escape(text)}" for label, text in task.lines.items()))
    for number, problem in enumerate(diagnose(audit)):
        if problem.step and number == 0:
            paragraphs.append(f"**The main reason: {escape(problem.title)}.** {escape(problem.reasons[0].sentence)}")
            paragraphs.append(_next(problem.step))
        elif problem.step:
            paragraphs.append(f"**Also: {escape(problem.title)}.** {_next(problem.step)}")
    if audit.decision.verdict == "approved":
        paragraphs.append(_next(after_approval(audit)))
    if scores := sections.scores(audit):
        paragraphs.append(table(sections.SCORES_HEADER, scores, gap=_GAP))
    if caution := sections.merit_caution(audit):
        paragraphs.append(caution)
    return paragraphs


def _next(step: Step) -> str:
    # In <code>, entities show as their characters. Between backticks they would not, and a backtick would end it.
    return f"Next: {step.advice} <code>{escape(step.command)}</code>"


def _item(reason: Reason) -> str:
    explanation = escape(f"{reason.sentence} {reason.bound} {reason.remark}")
    return f"- **{escape(reason.rule)}** ({reason.outcome} cells). {explanation}"


def _findings(audit: Audit) -> list[str]:
    paragraphs = []
    if audit.decision.verdict != "blocked":  # a block's reason is the list below
        paragraphs.append(escape(audit.decision.reason))
    paragraphs += map(_item, reasons(audit, "waived"))
    for problem in diagnose(audit):
        paragraphs += [f"**{escape(problem.title)}**", *map(_item, problem.reasons)]
    if claim := confidence_claim(audit):
        paragraphs.append(escape(claim))
    if rates := tested_rates(audit):
        paragraphs.append(table(TESTED_HEADER, rates, gap=_GAP))
    return paragraphs


def _notes(audit: Audit) -> list[str]:
    return [f"Note: {escape(note)}" for note in audit.notes]


def _grids(audit: Audit) -> list[str]:
    paragraphs = []
    for grid in grids(audit):
        rows = []
        for tier, squares in grid.rows.items():
            rows.append([tier, *(f"{', '.join(square.figures)}: {square.status}" for square in squares)])
        drawn = table(["Tier", *grid.quantizations], rows, gap=_GAP)
        paragraphs.append(f"{escape(grid.title)}\n\n{drawn}")
    for unanswered in non_answer_tables(audit.cells):
        paragraphs.append(f"{escape(unanswered.title)}\n\n{table(NON_ANSWER_HEADER, unanswered.rows, gap=_GAP)}")
    for own in attribute_tables(audit.cells):
        if own.has_more_than_the_grid:
            paragraphs.append(f"{escape(own.title)}\n\n{table(ATTRIBUTE_HEADER, own.rows, gap=_GAP)}")
    return paragraphs
