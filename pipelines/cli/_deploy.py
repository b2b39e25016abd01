"""The commands that lead to a deployment: `fetch` and `init`."""

from pathlib import Path
from typing import Annotated

import typer

from gate.words import printable
from pipelines.cli._github import commands_stopped
from pipelines.cli.promotion import Model, Policy, _conclude, _GithubOption
from pipelines.cli.shell import POLICY_HELP, ConfigOption, working


def fetch(
    model: Model,
    out: Annotated[Path, typer.Option(metavar="DIR", help="Gets the files, as transformers and vLLM load them.")],
    policy: Policy = None,
    config: ConfigOption = None,
    github: _GithubOption = False,
) -> None:
    """Write a version's approved files, set to answer as audited, and print the command that serves them."""
    with commands_stopped(github):
        with working():
            from gate.config import load_config
            from pipelines.promotion import _deploy

            version, standing, terms = _deploy.fetch(model, out, load_config(config), policy)
        _conclude(str(version), standing, [f"Its files are in {out}.", *terms] if standing.approved else [], github)


def init(
    folder: Annotated[Path, typer.Argument(help="Your repository. It may be new.")],
    source: Annotated[str, typer.Option(metavar="OWNER/REPO@COMMIT", help="Where the workflows find mfarm-gate.")],
    benchmark: Annotated[list[Path], typer.Option(metavar="DIR", help="Its full path on the GPU runner. Repeatable.")],
    public_key: Annotated[Path, typer.Option(metavar="FILE", help="gate.pub, from `mfarm-gate keygen`.")],
    match: Annotated[str, typer.Option(metavar="PATTERN", help="The registered models to govern.")] = "*",
    policy: Annotated[str, typer.Option(metavar="P", help=f"{POLICY_HELP} It is copied.")] = "clinical-2",
) -> None:
    """Write a repository that audits, reviews policies and deploys on GitHub Actions."""
    with working():
        from pipelines._scaffold import write_repository

        written = write_repository(folder, source, match, policy, benchmark, public_key)
    for name in written:
        typer.echo(printable(f"Wrote {folder / name}"))
    typer.echo("Commit them. Then set up the runners, variables and secrets that the manual's docs/operating.md lists.")
