"""The command `mfarm-gate history`."""

import json
from pathlib import Path
from typing import Annotated

import typer

from gate.errors import InputError
from pipelines.cli.shell import ConfigOption, config_for_reading, presenting, working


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

        from gate.files import write_text
        from gate.report.html import to_svg
        from pipelines import history as past
        from pipelines.cli.blocks import print_blocks, print_csv
        from pipelines.cli.history_views import over_time, side_by_side

        settings = config_for_reading(config)
        histories = {model: past.history(model, settings) for model in models}
        several = len(histories) > 1
        rows = past.side_by_side(histories) if several else [entry.row() for entry in histories[models[0]]]
        if chart:
            trends = [trend for model, entries in histories.items() for trend in past.trend(model, entries)]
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
