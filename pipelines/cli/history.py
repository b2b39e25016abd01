"""The commands that read past audits: `history` and `card`."""

import json
from pathlib import Path
from typing import Annotated

import typer

from mfarm_gate.gate.errors import InputError
from mfarm_gate.gate.text import printable
from mfarm_gate.pipelines.cli.promotion import Model, Policy
from mfarm_gate.pipelines.cli.shell import ConfigOption, config_for_reading, presenting, working


def history(
    models: Annotated[list[str], typer.Argument(help="A model's name, or one version. Several go side by side.")],
    as_csv: Annotated[bool, typer.Option("--csv", help="Print CSV.")] = False,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON.")] = False,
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

        settings = config_for_reading(config)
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
    model: Model,
    out: Annotated[Path, typer.Option(metavar="DIR", help="A new folder for the papers.")] = Path("card"),
    declared: Annotated[
        Path | None, typer.Option(metavar="FILE", help="The owner's part. Without it, --out gets a blank one.")
    ] = None,
    policy: Policy = None,
    config: ConfigOption = None,
) -> None:
    """Write a CHAI Applied Model Card and a record for 45 CFR 92.210, from a signed audit."""
    with working():
        from mfarm_gate.gate.config import load_config
        from mfarm_gate.pipelines.history.card import BLANK, write_papers

        papers = write_papers(model, out, declared, load_config(config), policy)
    typer.echo(printable(papers.status))
    for path in papers.files:
        typer.echo(printable(f"Wrote {path}"))
    if declared is None:
        typer.echo(f"The owner's part is marked as not declared. Fill in {BLANK}, and give it as --declared.")
    elif papers.missing:
        typer.echo(f"Marked as not declared: {', '.join(papers.missing)}.")
