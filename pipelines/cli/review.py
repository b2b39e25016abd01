"""The commands that look at models after their audits: `history`, `card`, `monitor` and `status`."""

import json
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

from mfarm_gate.gate.errors import InputError, Unreachable, describe
from mfarm_gate.gate.text import printable
from mfarm_gate.pipelines.cli.shell import (
    ConfigOption,
    PolicyOption,
    VersionArgument,
    config_for_history,
    presenting,
    read_config,
    working,
)
from mfarm_gate.pipelines.cli.views.github import add_summary, commands_stopped

_JsonOption = Annotated[bool, typer.Option("--json", help="Print JSON.")]


def history(
    models: Annotated[list[str], typer.Argument(help="A model's name, or one version. Several go side by side.")],
    as_csv: Annotated[bool, typer.Option("--csv", help="Print CSV.")] = False,
    as_json: _JsonOption = False,
    markdown: Annotated[bool, typer.Option("--markdown", help="Print Markdown.")] = False,
    chart: Annotated[Path | None, typer.Option(metavar="FILE", help="Draw the trend, as .svg or .html.")] = None,
    config: ConfigOption = None,
) -> None:
    """List every audit of a model, or compare several models."""
    with working():
        if [as_csv, as_json, markdown].count(True) > 1:
            raise InputError("Choose one of --csv, --json and --markdown.")
        if chart and (chart.suffix.lower() not in (".svg", ".html") or not chart.parent.is_dir()):
            raise InputError(f"Cannot draw to {chart}. Name a .svg or .html file, in a folder that exists.")

        from mfarm_gate.gate.files import write_text
        from mfarm_gate.gate.report.html import to_svg
        from mfarm_gate.pipelines.cli.views.blocks import print_blocks, print_csv
        from mfarm_gate.pipelines.cli.views.history import over_time, side_by_side
        from mfarm_gate.pipelines.history import entries as past

        settings = config_for_history(config)
        histories = {model: past.history(model, settings) for model in models}
        several = len(histories) > 1
        rows = past.side_by_side(histories) if several else [entry.row() for entry in histories[models[0]]]
        if chart:
            trends = [trend for model, own in histories.items() for trend in past.trend(model, own)]
            write_text(chart, to_svg(trends))
    with presenting():
        if as_json:
            print(json.dumps(rows, indent=1, allow_nan=False))
        elif as_csv:
            print_csv(rows)
        elif several:
            print_blocks(side_by_side(rows), markdown)
        else:
            print_blocks(over_time(models[0], rows), markdown)


def card(
    model: VersionArgument,
    out: Annotated[Path, typer.Option(metavar="DIR", help="A new folder for the papers.")] = Path("card"),
    declared: Annotated[
        Path | None, typer.Option(metavar="FILE", help="The owner's part. Without it, --out gets a blank one.")
    ] = None,
    policy: PolicyOption = None,
    config: ConfigOption = None,
) -> None:
    """Write a CHAI Applied Model Card and a record for 45 CFR 92.210, from a signed audit."""
    with working():
        from mfarm_gate.pipelines.history.card import BLANK, write_papers

        papers = write_papers(model, out, declared, read_config(config), policy)
    typer.echo(printable(papers.status))
    for path in papers.files:
        typer.echo(printable(f"Wrote {path}"))
    if declared is None:
        typer.echo(f"The owner's part is marked as not declared. Fill in {BLANK}, and give it as --declared.")
    elif papers.missing:
        typer.echo(f"Marked as not declared: {', '.join(papers.missing)}.")


def monitor(
    model: Annotated[
        str | None, typer.Argument(help="models:/NAME/3 or models:/NAME@ALIAS. Default: every version in service.")
    ] = None,
    log: Annotated[
        str | None, typer.Argument(help="A table, or the word `traces`. Default: gate.yaml's log, and any traces.")
    ] = None,
    benchmark: Annotated[str, typer.Option(metavar="NAME", help="The log's task, if several were approved.")] = "",
    as_json: _JsonOption = False,
    policy: PolicyOption = None,
    config: ConfigOption = None,
    github: Annotated[bool, typer.Option("--github", help="Write GitHub's job summary.")] = False,
) -> None:
    """Judge a version in service by its log, month by month. Exit 1 on a breach."""
    with commands_stopped(github):
        with working():
            from mfarm_gate.gate.text import escape
            from mfarm_gate.pipelines.cli.views.blocks import print_blocks
            from mfarm_gate.pipelines.monitor import run
            from mfarm_gate.pipelines.watch.outbound import announce

            outcomes, failures = [], []
            for request in run.requests_for(model, log, read_config(config), policy, benchmark):
                try:
                    outcome = run.monitor(request)
                except Exception as error:  # one version's log or traces must not keep the others from being judged
                    detail = "" if github else getattr(error, "private", "")
                    cause = describe(error).removesuffix(f" {run.ASK_AT_A_TERMINAL}" if detail else "")
                    typer.echo(printable(f"Error: {request.version}: {cause} {detail}".strip()), err=True)
                    failures.append(2 if isinstance(error, InputError) else 3)
                    if isinstance(error, Unreachable):
                        break
                    continue
                if outcome.announcement:
                    announce(outcome.announcement)
                if outcome.record or request.log or log:
                    outcomes.append(outcome)
            if not outcomes and not failures:
                raise InputError("There is no log or trace to judge. Give LOG, or name one under `logs` in gate.yaml.")
        with presenting():
            if as_json:
                print(json.dumps([outcome.to_dict() for outcome in outcomes], indent=1))
            else:
                print_blocks(block for outcome in outcomes for block in outcome.blocks)
        if github:
            add_summary("\n\n".join(escape(outcome.summary) for outcome in outcomes))
    raise typer.Exit(1 if any(outcome.is_breach for outcome in outcomes) else max(failures, default=0))


def status(
    as_json: _JsonOption = False,
    page: Annotated[Path | None, typer.Option("--html", metavar="FILE", help="Also write it as one page.")] = None,
    config: ConfigOption = None,
) -> None:
    """List every governed model. Exit 1 if a protected alias lacks an approval."""
    with working():
        if page and (page.is_dir() or not page.parent.is_dir()):
            raise InputError(f"Cannot write to {page}. Name a file, in a folder that exists.")

        from mfarm_gate.gate.files import write_text
        from mfarm_gate.gate.report.html import render
        from mfarm_gate.pipelines.cli.views.blocks import print_blocks
        from mfarm_gate.pipelines.cli.views.status import status_blocks
        from mfarm_gate.pipelines.monitor import status as overview

        rows = overview.status(read_config(config))
        blocks = status_blocks(rows)
        if page:
            write_text(page, render("tables.html.jinja", title="Model status", blocks=blocks, charts={}))
    with presenting():
        if as_json:
            print(json.dumps([asdict(row) for row in rows], indent=1))
        else:
            print_blocks(blocks)
    raise typer.Exit(1 if any(row.lacks_approval for row in rows) else 0)
