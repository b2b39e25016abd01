"""The `mfarm-gate` command: parse, call, print. Commands import their work late, so that --help is instant."""

import signal

import typer

from pipelines.cli import audit, build

app = typer.Typer(
    help="Audits a model for fairness before it is deployed.\n\n"
    "Exit codes: 0 approved or done; 1 blocked; 2 the call, policy or table is wrong; 3 the audit failed.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
)
app.command()(audit.demo)
app.add_typer(build.app, name="build")
app.command()(audit.audit)
app.command()(audit.check)


def main() -> None:
    # A cancelled job must still record `error`, and remove its prompts.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    app()
