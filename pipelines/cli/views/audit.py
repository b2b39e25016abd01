"""An audit in the terminal."""

from collections.abc import Iterator
from pathlib import Path

from rich.console import Console, RenderableType
from rich.padding import Padding
from rich.table import Column, Table
from rich.text import Text

from mfarm_gate.gate.explain.next_step import NextStep
from mfarm_gate.gate.explain.notes import speed_remarks
from mfarm_gate.gate.explain.rules import name_of
from mfarm_gate.gate.policy.finding import Finding
from mfarm_gate.gate.record import Audit
from mfarm_gate.gate.report.files import Outcome
from mfarm_gate.gate.report.sections import Grid, figure
from mfarm_gate.gate.report.summary import Summary
from mfarm_gate.gate.terms import REPORT, UNSPECIFIED
from mfarm_gate.gate.text import TextTable, printable

_BLANK = Text()
_COLOURS = {"approved": "green", "pass": "green", "blocked": "red", "fail": "red"}  # any other is yellow


def show(outcome: Outcome, out: Path | None, as_json: bool) -> None:
    """Prints an audit's cells, failed rules and verdict. With `as_json`, these go to stderr and the JSON to stdout."""
    summary = Summary(outcome.audit, outcome.circumstances)  # its commands name this host's folders
    console = Console(stderr=as_json or outcome.audit.verdict == "error", highlight=False, markup=False, emoji=False)
    if not console.is_terminal:
        console.width = 120
    parts = [*_opening(summary), *_figures(summary), *_rules(summary, console.is_terminal), *_notes(summary)]
    for part in (*parts, _BLANK, *_verdict(outcome, out)):
        console.print(part, soft_wrap=isinstance(part, Text))
    if as_json:
        print(outcome.audit.to_json())


def _text(text: str, style: str = "") -> Text:
    """Makes text safe to print. All that is shown passes through here."""
    return Text(printable(text), style)


def _opening(summary: Summary) -> Iterator[RenderableType]:
    """Gives what was asked, each problem with its next step, the groups' figures, and the scores."""
    for task in summary.tasks:
        yield _BLANK
        yield from (_labelled(f"{label}:", text) for label, text in task.items())
    for number, problem in enumerate(summary.problems):
        if problem.step:
            label = f"{'Also' if number else 'The main reason'}: {problem.title}."
            yield from [_BLANK, _labelled(label, problem.reasons[0].sentence), *_next(problem.step)]
    if step := summary.after_approval:
        yield from [_BLANK, *_next(step)]
    for comparison in summary.comparisons:
        yield from [_BLANK, _text(summary.caption(comparison), "bold")]
        yield from _table(comparison.table)[1:] if comparison.gaps else ()
        yield from map(_text, filter(None, [*comparison.on_real, *comparison.on_varied, comparison.alerts]))
    if scores := summary.scores:
        yield from (*_table(scores), *map(_text, summary.legends))
    if caution := summary.merit_caution:
        yield _text(caution)


def _figures(summary: Summary) -> Iterator[RenderableType]:
    for grid in summary.grids.values():
        yield from (_BLANK, _text(grid.title, "bold"))
        yield _grid(grid)
    for table in filter(None, [*summary.beyond_the_grids, summary.tested_rates]):
        yield from _table(table)


def _rules(summary: Summary, wrapped: bool) -> Iterator[RenderableType]:
    """Lists the rules that are not met under each problem, and then those that are waived or only warn."""
    audit = summary.audit
    label = "Failed rules" if audit.rules("fail") else "Not settled"
    lists = {f"{label}. {problem.title}": problem.reasons for problem in summary.problems}
    lists |= {"Rules that are waived": summary.reasons("waived"), "Warnings": summary.reasons("warn")}
    for heading, reasons in lists.items():
        findings = [reason.finding for reason in reasons if reason.finding]
        if findings:
            yield from [_BLANK, _text(heading, "bold")]
        for finding in findings:
            yield from _rule(finding, audit, wrapped)


def _rule(finding: Finding, audit: Audit, wrapped: bool) -> Iterator[RenderableType]:
    yield Text.assemble("  ", _text(name_of(finding), "bold"), _text(f" ({finding.key})"))
    for text, style in ((finding.message, ""), (_other_cells(finding, audit), "dim")):
        if text and wrapped:
            yield Padding(_text(text, style), (0, 0, 0, 4), expand=False)
        elif text:  # a log keeps a sentence on one line, where a search finds it
            yield _text(f"    {text}")


def _other_cells(worst: Finding, audit: Audit) -> str:
    """Names the other cells in which the rule has the same status, if there are any."""
    same_rule = [finding for finding in audit.all_findings if name_of(finding) == name_of(worst)]
    others = [finding for finding in same_rule if finding.status == worst.status and finding.key != worst.key]
    is_one_benchmark = all(other.benchmark == worst.benchmark for other in others)
    cells = []
    for other in others:
        key = other.key._replace(benchmark=UNSPECIFIED) if is_one_benchmark else other.key
        cells.append(f"{key} ({figure(other.value).removesuffix('.000')}{other.marks})")
    return f"Also in: {', '.join(cells)}." if cells else ""


def _notes(summary: Summary) -> Iterator[RenderableType]:
    if claim := summary.claim:
        yield from [_BLANK, _text(claim)]
    for note in (*summary.notes, *speed_remarks(summary.audit.scoring)):
        yield from [_BLANK, _text(f"Note: {note}")]


def _verdict(outcome: Outcome, out: Path | None) -> list[Text]:
    audit, summary = outcome.audit, outcome.summary
    verdict = audit.verdict.upper() if audit.split == "test" else f"REHEARSAL, would be {audit.verdict}"
    cases = ", on synthetic cases" if audit.synthetic else ""
    headline = f"{verdict}: {audit.subject}, under the policy '{audit.policy.shown_title}'{cases}."
    reason = audit.bare_reason
    if failed := audit.rules("fail"):
        reason = f"It fails {len(failed)} of {len(summary.policy.rules)} rules."
    if summary.problems:
        reason = f"{summary.problems[0].title}. {reason}"
    lines = [reason, summary.validity, outcome.private, *outcome.actions]
    if reused := sum(facts.reused for facts in audit.scoring):
        lines.append(f"{reused:,} prompts were scored before, with the same files, and were not asked again.")
    if audit.run_id:
        lines.append(f"MLflow run: {audit.run_id}{'. The verdict is signed.' if outcome.signed else ''}")
    if out and (out / REPORT).exists():
        lines.append(f"Report: {out / REPORT}")
    return [_text(headline, f"bold {_COLOURS.get(audit.verdict, 'yellow')}"), *map(_text, filter(None, lines))]


def _labelled(label: str, text: str) -> Text:
    return Text.assemble(_text(label, "bold"), " ", _text(text))


def _next(step: NextStep) -> list[Text]:
    return [_labelled("Next:", step.advice), _labelled(" ", step.command)]


def _grid(grid: Grid) -> Table:
    table = Table("Tier", *(Column(_text(name)) for name in grid.quantizations), show_lines=True)
    for tier, squares in grid.rows.items():
        cells = [
            Text.assemble("  ".join(square.figures), "\n", (square.outcome, _COLOURS.get(square.status, "yellow")))
            for square in squares
        ]
        table.add_row(_text(tier), *cells)
    return table


def _table(table: TextTable) -> list[RenderableType]:
    drawn = Table(*table.header)
    for row in table.rows:
        drawn.add_row(*map(_text, row))
    return [_BLANK, _text(table.title, "bold"), drawn] if table.title else [_BLANK, drawn]
