"""The commands between a signed verdict and a deployment."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from mfarm_gate.gate.text import escape, printable
from mfarm_gate.pipelines.cli.shell import (
    ConfigOption,
    PolicyOption,
    VersionArgument,
    read_config,
    working,
)
from mfarm_gate.pipelines.cli.views.github import add_summary, commands_stopped, set_outputs

if TYPE_CHECKING:
    from mfarm_gate.gate.registry.ledger import Standing

_GithubOption = Annotated[bool, typer.Option("--github", help="Write GitHub's job summary, and the output `model`.")]


def verify(
    model: VersionArgument,
    policy: PolicyOption = None,
    config: ConfigOption = None,
    files: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Check this folder, in place of the registry's files.")
    ] = None,
    github: _GithubOption = False,
) -> None:
    """Exit 0 only if the version, as it is now, is approved."""
    with commands_stopped(github):
        with working():
            from mfarm_gate.pipelines import promotion

            terms: Sequence[str] = ()
            if files is None:
                version, standing = promotion.verify(model, read_config(config), policy)
            else:
                from mfarm_gate.pipelines.promotion.deploy import verify_files

                version, standing, terms = verify_files(model, files, read_config(config), policy)
        _print_standing(str(version), standing, terms, github)


def sign_off(
    model: VersionArgument,
    key: Annotated[Path, typer.Option(metavar="FILE", help="Your own gate.key, which gate.yaml's `reviewers` knows.")],
    reason: Annotated[str, typer.Option(metavar="TEXT", help="Why; shown in MLflow. No patient details.")],
    run: Annotated[
        str | None, typer.Option(metavar="ID", help="The run whose report you read. Needed after a second approval.")
    ] = None,
    policy: PolicyOption = None,
    config: ConfigOption = None,
) -> None:
    """Sign an approval as a reviewer, in a role that the policy asks for."""
    with working():
        from mfarm_gate.pipelines.promotion.sign_off import sign_off

        version, signed, standing, actions = sign_off(model, key, reason, read_config(config), run, policy)
    for line in (f"SIGNED OFF: {version}, by {signed}. The audit is {signed.audit_digest}.", standing.reason, *actions):
        typer.echo(printable(line))


def promote(
    model: VersionArgument,
    alias: Annotated[str, typer.Option(metavar="A", help="The alias to move, such as champion.")],
    policy: PolicyOption = None,
    config: ConfigOption = None,
) -> None:
    """Move an alias to a version, if it passes `verify`."""
    with working():
        from mfarm_gate.pipelines import promotion

        version, standing = promotion.promote(model, alias, read_config(config), policy)
    _print_standing(str(version), standing)
    typer.echo(f"The alias '{alias}' now points at version {version.number}.")


def revoke(
    model: VersionArgument,
    reason: Annotated[str, typer.Option(metavar="TEXT", help="Why; shown in MLflow. No patient details.")],
    config: ConfigOption = None,
) -> None:
    """Withdraw the approval of a version, and of any other with the same weights."""
    with working():
        from mfarm_gate.pipelines import promotion

        version, others, aliases = promotion.revoke(model, reason, read_config(config))
    typer.echo(printable(f"REVOKED: {version}. Only `audit --overrule` can approve these weights again."))
    for other in others:
        typer.echo(printable(f"{other} holds the same weights, so its approval has ended too."))
    if aliases:
        typer.echo(printable(f"These aliases have not moved; the gate never removes one: {', '.join(aliases)}."))


def _print_standing(version: str, standing: "Standing", terms: Sequence[str] = (), github: bool = False) -> None:
    """Prints whether the version is approved, and the `terms` on which it must be served."""
    headline = "APPROVED" if standing.approved else "NO VALID APPROVAL"
    lines = [printable(line) for line in (f"{headline}: {version}. {standing.reason}", *terms)]
    typer.echo("\n".join(lines))
    if github:
        add_summary("\n\n".join(map(escape, lines)))
        set_outputs({"model": version if standing.approved else ""})
    if not standing.approved:
        raise typer.Exit(1)


def fetch(
    model: VersionArgument,
    out: Annotated[Path, typer.Option(metavar="DIR", help="Gets the files, as transformers and vLLM load them.")],
    policy: PolicyOption = None,
    config: ConfigOption = None,
    github: _GithubOption = False,
) -> None:
    """Write a version's approved files, set to answer as audited, and print the command that serves them."""
    with commands_stopped(github):
        with working():
            from mfarm_gate.pipelines.promotion import deploy

            version, standing, terms = deploy.fetch(model, out, read_config(config), policy)
        _print_standing(
            str(version), standing, [f"Its files are in {out}.", *terms] if standing.approved else [], github
        )
