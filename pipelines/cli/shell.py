"""What all commands share: common options, and failures as one message and an exit code."""

import os
import sys
import traceback
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from mfarm_gate.gate import environment
from mfarm_gate.gate.errors import GateError, describe
from mfarm_gate.gate.text import printable

if TYPE_CHECKING:
    from mfarm_gate.gate.config import Config

POLICY_HELP = "A policy file, or a shipped policy's name, such as clinical-2, paper or demo."
ConfigOption = Annotated[
    Path | None, typer.Option("--config", metavar="FILE", help="gate.yaml. Default: $GATE_CONFIG, else ./gate.yaml.")
]
RunnerOption = Annotated[
    Literal["local", "docker", "ray"] | None, typer.Option("--runner", help="Where to score. Default: gate.yaml's.")
]
DeviceOption = Annotated[Literal["auto", "cpu", "cuda"], typer.Option("--device", help="auto takes CUDA if it can.")]
ServedModelOption = Annotated[
    str | None, typer.Option("--served-model", metavar="NAME", help="For a server: its model's name.")
]
ServingOption = Annotated[
    Path | None, typer.Option("--serving", metavar="FILE", help="For a server: its gate-serving.yaml.")
]
VersionArgument = Annotated[str, typer.Argument(help="models:/NAME/3 or models:/NAME@ALIAS.")]
PolicyOption = Annotated[str | None, typer.Option(metavar="P", help=f"{POLICY_HELP} Default: gate.yaml's.")]


@contextmanager
def working() -> Iterator[None]:
    """Turns any failure into one message and an exit code. Python's own code, 1, would read as `blocked`."""
    try:
        with redirect_stdout(sys.stderr):  # libraries print, and stdout is for the result
            yield
    except (Exception, KeyboardInterrupt) as error:
        known = isinstance(error, GateError)
        if environment.debug() and not known:
            traceback.print_exc()
        typer.echo(printable(f"Error: {describe(error)} {getattr(error, 'private', '')}".strip()), err=True)
        raise typer.Exit(error.exit_code if isinstance(error, GateError) else 3) from None


@contextmanager
def presenting() -> Iterator[None]:
    """Ignores a reader that has gone, as in `| head`, so that the verdict's exit code survives."""
    try:
        yield
        sys.stdout.flush()
    except (OSError, SystemExit):  # Rich exits 1 on a broken pipe
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


def read_config(path: Path | None) -> "Config":
    """Loads gate.yaml. The reader is imported only now, so that --help is instant."""
    from mfarm_gate.gate.config import load_config

    return load_config(path)


def config_for_history(path: Path | None) -> "Config":
    """Loads gate.yaml for a command that shows past audits. That works without keys, but then sees less."""
    config = read_config(path)
    if not config.trusted_keys():
        typer.echo(
            "Note: no public key is listed, so every audit counts as unsigned, and no revocation shows.", err=True
        )
    return config
