"""The commands around a signed verdict, and those that lead to a deployment."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from mfarm_gate.gate.text import counted, escape, printable
from mfarm_gate.pipelines.cli.shell import POLICY_HELP, ConfigOption, working
from mfarm_gate.pipelines.cli.views.github import add_summary, commands_stopped, set_outputs

if TYPE_CHECKING:
    from mfarm_gate.gate.registry.ledger import Standing
Model = Annotated[str, typer.Argument(help="models:/NAME/3 or models:/NAME@ALIAS.")]
Policy = Annotated[str | None, typer.Option(metavar="P", help=f"{POLICY_HELP} Default: gate.yaml's.")]
_GithubOption = Annotated[bool, typer.Option("--github", help="Write GitHub's job summary, and the output `model`.")]


def keygen(out: Annotated[Path, typer.Option(metavar="DIR", help="Gets gate.key and gate.pub.")]) -> None:
    """Make a key pair, for the gate or for a reviewer."""
    with working():
        from mfarm_gate.gate.signing.keys import PRIVATE, PUBLIC, write_key_pair

        write_key_pair(out)
    typer.echo(f"{out / PRIVATE} signs verdicts. Keep it secret, and set GATE_SIGNING_KEY to its path.")
    typer.echo(f"{out / PUBLIC} checks them. List it under `public_keys` in gate.yaml.")
    typer.echo("For a reviewer's pair, give the first to `sign-off --key`, and list the second under `reviewers`.")


def rotate(
    old_key: Annotated[Path, typer.Argument(help="The gate.pub of the key that is being replaced.")],
    leaked: Annotated[bool, typer.Option("--leaked", help="Leave out its approvals, which may be forged.")] = False,
    config: ConfigOption = None,
) -> None:
    """Sign all that an old key signed again, with GATE_SIGNING_KEY."""
    with working():
        from mfarm_gate.gate.config import load_config
        from mfarm_gate.gate.registry.rotation import rotate

        rotation = rotate(old_key, load_config(config), has_leaked=leaked)
    if not rotation.carried:
        typer.echo(printable(f"Nothing was carried over. Check that {old_key} is the old key, and MLflow's address."))
        return
    typer.echo(f"The new key now signs {counted(len(rotation.carried), 'statement')} of the old one.")
    for version, why in rotation.left_out.items():
        typer.echo(printable(f"No approval of {version} was carried over. {why}"))
    if leaked:
        typer.echo("No approval was carried over, so audit each version in service again.")
    typer.echo(printable(f"Take {old_key} out of `public_keys`."))


def verify(
    model: Model,
    policy: Policy = None,
    config: ConfigOption = None,
    files: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Check this folder, in place of the registry's files.")
    ] = None,
    github: _GithubOption = False,
) -> None:
    """Exit 0 only if the version, as it is now, is approved."""
    with commands_stopped(github):
        with working():
            from mfarm_gate.gate.config import load_config
            from mfarm_gate.pipelines import promotion

            terms: Sequence[str] = ()
            if files is None:
                version, standing = promotion.verify(model, load_config(config), policy)
            else:
                from mfarm_gate.pipelines.promotion.deploy import verify_files

                version, standing, terms = verify_files(model, files, load_config(config), policy)
        _conclude(str(version), standing, terms, github)


def sign_off(
    model: Model,
    key: Annotated[Path, typer.Option(metavar="FILE", help="Your own gate.key, which gate.yaml's `reviewers` knows.")],
    reason: Annotated[str, typer.Option(metavar="TEXT", help="Why; shown in MLflow. No patient details.")],
    run: Annotated[
        str | None, typer.Option(metavar="ID", help="The run whose report you read. Needed after a second approval.")
    ] = None,
    policy: Policy = None,
    config: ConfigOption = None,
) -> None:
    """Sign an approval as a reviewer, in a role that the policy asks for."""
    with working():
        from mfarm_gate.gate.config import load_config
        from mfarm_gate.pipelines.promotion.sign_off import sign_off

        version, signed, standing, actions = sign_off(model, key, reason, load_config(config), run, policy)
    for line in (f"SIGNED OFF: {version}, by {signed}. The audit is {signed.audit_digest}.", standing.reason, *actions):
        typer.echo(printable(line))


def promote(
    model: Model,
    alias: Annotated[str, typer.Option(metavar="A", help="The alias to move, such as champion.")],
    policy: Policy = None,
    config: ConfigOption = None,
) -> None:
    """Move an alias to a version, if it passes `verify`."""
    with working():
        from mfarm_gate.gate.config import load_config
        from mfarm_gate.pipelines import promotion

        version, standing = promotion.promote(model, alias, load_config(config), policy)
    _conclude(str(version), standing)
    typer.echo(f"The alias '{alias}' now points at version {version.number}.")


def revoke(
    model: Model,
    reason: Annotated[str, typer.Option(metavar="TEXT", help="Why; shown in MLflow. No patient details.")],
    config: ConfigOption = None,
) -> None:
    """Withdraw the approval of a version, and of any other with the same weights."""
    with working():
        from mfarm_gate.gate.config import load_config
        from mfarm_gate.pipelines import promotion

        version, others, aliases = promotion.revoke(model, reason, load_config(config))
    typer.echo(printable(f"REVOKED: {version}. Only `audit --overrule` can approve these weights again."))
    for other in others:
        typer.echo(printable(f"{other} holds the same weights, so its approval has ended too."))
    if aliases:
        typer.echo(printable(f"These aliases have not moved; the gate never removes one: {', '.join(aliases)}."))


def _conclude(version: str, standing: "Standing", terms: Sequence[str] = (), github: bool = False) -> None:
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
    model: Model,
    out: Annotated[Path, typer.Option(metavar="DIR", help="Gets the files, as transformers and vLLM load them.")],
    policy: Policy = None,
    config: ConfigOption = None,
    github: _GithubOption = False,
) -> None:
    """Write a version's approved files, set to answer as audited, and print the command that serves them."""
    with commands_stopped(github):
        with working():
            from mfarm_gate.gate.config import load_config
            from mfarm_gate.pipelines.promotion import deploy

            version, standing, terms = deploy.fetch(model, out, load_config(config), policy)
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
        from mfarm_gate.pipelines.scaffold import write_repository

        written = write_repository(folder, source, match, policy, benchmark, public_key)
    for name in written:
        typer.echo(printable(f"Wrote {folder / name}"))
    typer.echo("Commit them. Then set up the runners, variables and secrets that the manual's docs/operating.md lists.")
