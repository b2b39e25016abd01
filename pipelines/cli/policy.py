"""`mfarm-gate policy`: the governance team's commands. None of them writes anything."""

from pathlib import Path
from typing import Annotated, Literal

import typer

from mfarm_gate.gate.text import printable
from mfarm_gate.pipelines.cli.shell import POLICY_HELP, ConfigOption, config_for_history, presenting, working

app = typer.Typer(
    name="policy", help="Check a policy, and see what it would decide.", no_args_is_help=True, rich_markup_mode=None
)

PolicyArgument = Annotated[str, typer.Argument(help=POLICY_HELP)]
Markdown = Annotated[bool, typer.Option("--markdown", help="Print Markdown, as for a pull request.")]


@app.command()
def show(
    policy: PolicyArgument,
    kind: Annotated[
        Literal["saved", "classifier", "served", "answers"] | None,
        typer.Option("--for", help="Derive its form for this kind of model, and say which rules that drops."),
    ] = None,
) -> None:
    """Print a policy with its comments, as to copy a shipped one."""
    with working():
        from mfarm_gate.gate.policy.derive import derive
        from mfarm_gate.gate.policy.load import load_policy

        loaded = load_policy(policy)
        derived = derive(loaded, kind) if kind else None
        text = derived.text if derived else loaded.text
    with presenting():
        # YAML allows a right-to-left override, with which a line would read as another.
        layout = "\t\r\n\u00a0"
        shown = "".join(character if character in layout else printable(character) for character in text)
        typer.echo(shown.encode(), nl=False)
        for change in derived.changes if derived else ():
            typer.echo(f"Note: {change}", err=True)


@app.command()
def validate(
    policy: PolicyArgument,
    benchmark: Annotated[
        list[Path] | None, typer.Option(metavar="DIR", help="Check it against this benchmark too. May be repeated.")
    ] = None,
    markdown: Markdown = False,
) -> None:
    """Find a policy's mistakes, and say how it reads."""
    with working():
        from mfarm_gate.gate.policy.coverage import assumed_cells
        from mfarm_gate.gate.policy.load import load_policy
        from mfarm_gate.pipelines.cli.views.blocks import print_blocks
        from mfarm_gate.pipelines.cli.views.policy import reading

        loaded = load_policy(policy)
        if benchmark:
            from mfarm_gate.gate.policy.finding import Context
            from mfarm_gate.pipelines.audit.benchmarks import capacities, cells_on, load_benchmarks

            benchmarks = load_benchmarks(benchmark)
            cells = cells_on(loaded, benchmarks)
            sizes = [capacity.words for capacity in capacities(loaded, benchmarks, cells, Context())]
        else:
            cells, sizes = assumed_cells(loaded), []
    with presenting():
        print_blocks([*reading(loaded, cells, assumed=not benchmark), *sizes], markdown)


@app.command()
def replay(
    policy: PolicyArgument,
    model: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME", help="Only these, as triage*. Default: those under this policy, else all."),
    ] = None,
    config: ConfigOption = None,
    markdown: Markdown = False,
) -> None:
    """Judge past audits under a draft policy, and list the verdicts that would change."""
    with working():
        from mfarm_gate.gate.policy.load import load_policy
        from mfarm_gate.pipelines.cli.views.blocks import print_blocks
        from mfarm_gate.pipelines.cli.views.policy import changes
        from mfarm_gate.pipelines.history import replay as past

        loaded = load_policy(policy)
        result = past.replay(loaded, config_for_history(config), model or ())
    with presenting():
        print_blocks(changes(loaded, result), markdown)


@app.command()
def compare(
    policy: PolicyArgument,
    model: Annotated[str, typer.Argument(help="models:/NAME@champion, or models:/NAME/3.")],
    config: ConfigOption = None,
    markdown: Markdown = False,
) -> None:
    """Show a version's figures beside each threshold of a draft policy."""
    with working():
        from mfarm_gate.gate.policy.load import load_policy
        from mfarm_gate.pipelines.cli.views.blocks import print_blocks
        from mfarm_gate.pipelines.cli.views.policy import beside_thresholds
        from mfarm_gate.pipelines.history import replay as past

        loaded = load_policy(policy)
        result = past.compare(loaded, config_for_history(config), model)
    with presenting():
        print_blocks(beside_thresholds(loaded, str(result.past), result), markdown)


@app.command()
def schema() -> None:
    """Print the JSON Schema with which an editor completes and checks a policy."""
    with working():
        from mfarm_gate.gate.policy.editor import json_schema
    with presenting():
        typer.echo(json_schema(), nl=False)
