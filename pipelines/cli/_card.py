"""The command that writes a version's papers."""

from pathlib import Path
from typing import Annotated

import typer

from gate.words import printable
from pipelines.cli.promotion import Model, Policy
from pipelines.cli.shell import ConfigOption, working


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
        from gate.config import load_config
        from pipelines.history._card import BLANK, write_papers

        filed = write_papers(model, out, declared, load_config(config), policy)
    typer.echo(printable(filed.status))
    for path in filed.files:
        typer.echo(printable(f"Wrote {path}"))
    if declared is None:
        typer.echo(f"The owner's part is marked as not declared. Fill in {BLANK}, and give it as --declared.")
    elif filed.missing:
        typer.echo(f"Marked as not declared: {', '.join(filed.missing)}.")
