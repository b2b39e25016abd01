"""The `mfarm-gate` command: parse, call, print. Commands import their work late, so that --help is instant."""

import io
import signal
import sys
from importlib.metadata import version
from typing import Annotated

import typer

from mfarm_gate.gate.errors import describe
from mfarm_gate.pipelines.cli import audit, benchmark, build, history, operate, policy, promotion, remediate

app = typer.Typer(
    help="Audits a model for fairness before it is deployed.\n\n"
    "Exit codes: 0 approved or done; 1 blocked, or no valid approval; "
    "2 the call, policy or table is wrong; 3 the audit failed; 4 inconclusive.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
)
app.command()(audit.demo)
app.add_typer(build.app, name="build")
app.add_typer(benchmark.app, name="benchmark")
app.add_typer(policy.app, name="policy")
for command in (
    *(audit.audit, audit.check),
    *(promotion.verify, promotion.promote, promotion.fetch, promotion.revoke, promotion.keygen, promotion.init),
    *(remediate.finetune, remediate.remedy, remediate.remediate, remediate.threshold),
    *(history.history, history.card, operate.watch, operate.doctor),
):
    app.command()(command)


def _print_version(asked: bool) -> None:
    if asked:
        typer.echo(f"mfarm-gate {version('mfarm-gate')}")
        raise typer.Exit


@app.callback()
def _options(
    _: Annotated[bool, typer.Option("--version", help="Print the release.", callback=_print_version)] = False,
) -> None:
    pass


def main() -> None:
    """Runs the command, so that a signal ends it as Ctrl-C does."""
    # A cancelled job must still record `error`, and remove its prompts.
    for stop in (signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(stop) == signal.SIG_DFL:  # under nohup, a hang-up stays ignored
            signal.signal(stop, signal.default_int_handler)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")  # a terminal that lacks a character is no reason to crash
    try:
        app()
    except KeyboardInterrupt as error:  # before any command has begun
        typer.echo(f"Error: {describe(error)}", err=True)
        sys.exit(3)
