"""The `mfarm-gate` command: parse, call, print. Commands import their work late, so that --help is instant."""

import gc
import io
import signal
import sys
from collections.abc import Callable
from itertools import chain
from typing import Annotated, Any

import typer
from typer.core import TyperGroup

from mfarm_gate.gate import __version__
from mfarm_gate.gate.errors import describe
from mfarm_gate.pipelines.cli import audit, benchmark, build, operate, policy, promotion, remediate, review

# Commands, or groups of them, by what a user is doing, with the usual ones first.
_TASKS: dict[str, tuple[Callable[..., None], ...]] = {
    "Try it": (audit.demo,),
    "Audit a model": (audit.audit, audit.check),
    "Promote and deploy": (promotion.verify, promotion.sign_off, promotion.promote, promotion.fetch, promotion.revoke),
    "Watch models in service": (review.status, review.monitor),
    "Prepare cases and policies": (build.app, benchmark.app, policy.app),
    "Review and file": (review.history, review.card),
    "Improve a blocked model": (remediate.remediate, remediate.finetune, remediate.remedy, remediate.threshold),
    "Set up and run the gate": (operate.keygen, operate.rotate, operate.init, operate.doctor, operate.watch),
}


def _name_of(command: Callable[..., None]) -> str:
    return str(command.info.name) if isinstance(command, typer.Typer) else command.__name__.replace("_", "-")


class _CommandsByTask(TyperGroup):
    """Lists the commands in --help under a heading for each task."""

    def format_commands(self, ctx: Any, formatter: Any) -> None:
        width = max(map(len, self.commands))
        for task, commands in _TASKS.items():
            names = map(_name_of, commands)
            with formatter.section(task):
                formatter.write_dl([(name.ljust(width), self.commands[name].get_short_help_str(200)) for name in names])


app = typer.Typer(
    cls=_CommandsByTask,
    help="Audits a model for fairness before it is deployed.\n\n"
    "Exit codes: 0 approved or done; 1 blocked, or no valid approval; "
    "2 the call, policy or table is wrong; 3 the audit failed; 4 inconclusive.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
)
for _command in chain.from_iterable(_TASKS.values()):
    if isinstance(_command, typer.Typer):
        app.add_typer(_command)
    else:
        app.command()(_command)


def _print_version(asked: bool) -> None:
    if asked:
        typer.echo(f"mfarm-gate {__version__}")
        raise typer.Exit


@app.callback()
def _options(
    _: Annotated[bool, typer.Option("--version", help="Print the release.", callback=_print_version)] = False,
) -> None:
    pass


def main() -> None:
    """Runs the command, so that a signal ends it as Ctrl-C does."""
    gc.set_threshold(50_000)  # at the default, a fifth of the time of the large imports goes to the collector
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
