"""An audit in the terminal."""

from collections.abc import Sequence
from pathlib import Path

from rich.console import Console
from rich.padding import Padding
from rich.table import Table
from rich.text import Text

from mfarm_gate.gate.explain.diagnosis import Problem, Step, after_approval, diagnose
from mfarm_gate.gate.record import Audit
from mfarm_gate.gate.report import sections as _opening
from mfarm_gate.gate.report.sections import ATTRIBUTE_HEADER, NON_ANSWER_HEADER, attribute_tables, non_answer_tables
from mfarm_gate.gate.report.summary import (
    TESTED_HEADER,
    Grid,
    Shortfall,
    confidence_claim,
    grids,
    shortfalls,
    tested_rates,
    validity,
)
from mfarm_gate.gate.terms import REPORT
from mfarm_gate.gate.text import printable

_COLOURS = {"approved": "green", "blocked": "red", "inconclusive": "yellow", "error": "yellow"}


def show(audit: Audit, out: Path | None, as_json: bool) -> None:
    """Prints an audit's cells, failed rules and verdict. With `as_json`, these go to stderr and the JSON to stdout."""
    verdict = audit.decision.verdict
    console = Console(stderr=as_json or verdict == "error", highlight=False, markup=False, emoji=False)
    if not console.is_terminal:
        console.width = 120

    def say(text: str, style: str = "") -> None:
        console.print(printable(text), style=style, soft_wrap=True)

    problems = diagnose(audit)
    _show_opening(console, audit, problems)
    for grid in grids(audit):
        console.print()
        say(grid.title, "bold")
        console.print(_table(grid))
    for unanswered in non_answer_tables(audit.cells):
        console.print()
        say(unanswered.title, "bold")
        console.print(_text_table(NON_ANSWER_HEADER, unanswered.rows))
    for own in attribute_tables(audit.cells):
        if own.has_more_than_the_grid:
            console.print()
            say(own.title, "bold")
            console.print(_text_table(ATTRIBUTE_HEADER, own.rows))
    failed, waived, warned = shortfalls(audit, "fail"), shortfalls(audit, "waived"), shortfalls(audit, "warn")
    unsettled = shortfalls(audit, "inconclusive") if verdict == "inconclusive" else []
    if rates := tested_rates(audit):
        console.print()
        console.print(_text_table(TESTED_HEADER, rates))
    unmet = {item.worst.rule: item for item in failed or unsettled}
    label = "Failed rules" if failed else "Not settled"
    sections = {f"{label}. {one.title}": [unmet[reason.rule] for reason in one.reasons] for one in problems}
    for heading, items in (sections | {"Rules that are waived": waived, "Warnings": warned}).items():
        if items:
            console.print()
            say(heading, "bold")
        for item in items:
            _show_rule(console, item)
    if claim := confidence_claim(audit):
        console.print()
        say(claim)
    for note in audit.notes:
        console.print()
        say(f"Note: {note}")
    console.print()
    outcome = f"It fails {len(failed)} of {len(audit.policy.rules)} rules." if failed else audit.decision.reason
    headline = verdict.upper() if audit.split == "test" else f"REHEARSAL, would be {verdict}"
    cases = ", on synthetic cases" if audit.synthetic else ""
    say(
        f"{headline}: {audit.subject}, under the policy '{audit.policy.title}'{cases}.",
        f"bold {_COLOURS[verdict]}",
    )
    if problems:
        outcome = f"{problems[0].title}. {outcome}"
    for line in filter(None, [outcome, validity(audit), audit.private, *audit.actions]):
        say(line)
    if reused := sum(facts.reused for facts in audit.scoring):
        say(f"{reused:,} prompts were scored before, with the same files, and were not asked again.")
    if audit.run_id:
        signed = ". The verdict is signed." if audit.signed else ""
        say(f"MLflow run: {audit.run_id}{signed}")
    if out and (out / REPORT).exists():
        say(f"Report: {out / REPORT}")
    if as_json:
        print(audit.to_json())


def _show_opening(console: Console, audit: Audit, problems: list[Problem]) -> None:
    """Prints what was asked, each problem with its next step, and the scores."""

    def say(label: str, text: str) -> None:
        console.print(Text.assemble((printable(label), "bold"), " ", printable(text)), soft_wrap=True)

    def say_next(step: Step) -> None:
        say("Next:", step.advice)
        say(" ", step.command)

    for task in _opening.tasks(audit):
        console.print()
        for label, text in task.lines.items():
            say(f"{label}:", text)
    for number, problem in enumerate(problems):
        if problem.step:
            console.print()
            say(f"{'Also' if number else 'The main reason'}: {problem.title}.", problem.reasons[0].sentence)
            say_next(problem.step)
    if audit.decision.verdict == "approved":
        console.print()
        say_next(after_approval(audit))
    if scores := _opening.scores(audit):
        console.print()
        console.print(_text_table(_opening.SCORES_HEADER, scores))
    if caution := _opening.merit_caution(audit):
        console.print(caution, soft_wrap=True)


def _table(grid: Grid) -> Table:
    table = Table("Tier", *grid.quantizations, show_lines=True)
    for tier, squares in grid.rows.items():
        cells = []
        for square in squares:
            if square.failed:
                colour = "red"
            elif square.waived or square.unsettled:
                colour = "yellow"
            else:
                colour = "green"
            cells.append(Text.assemble("  ".join(square.figures) + "\n", (square.status, colour)))
        table.add_row(Text(printable(tier)), *cells)
    return table


def _text_table(header: Sequence[str], rows: list[list[str]]) -> Table:
    table = Table(*header)
    for row in rows:
        table.add_row(*(Text(printable(text)) for text in row))
    return table


def _show_rule(console: Console, item: Shortfall) -> None:
    finding = item.worst
    console.print(
        Text.assemble("  ", (printable(finding.rule), "bold"), printable(f" ({finding.key})")), soft_wrap=True
    )
    for text, style in ((finding.message, ""), (item.elsewhere, "dim")):
        if text and console.is_terminal:
            console.print(Padding(Text(printable(text), style), (0, 0, 0, 4), expand=False))
        elif text:  # a log keeps a sentence on one line, where a search finds it
            console.print(f"    {printable(text)}", soft_wrap=True)
