"""The operator's commands, which set the gate up and run it."""

import logging
from datetime import datetime
from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from mfarm_gate.gate import environment
from mfarm_gate.gate.errors import InputError
from mfarm_gate.gate.text import counted, printable
from mfarm_gate.pipelines.cli.shell import POLICY_HELP, ConfigOption, DeviceOption, RunnerOption, read_config, working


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
        from mfarm_gate.gate.registry.rotation import rotate

        rotation = rotate(old_key, read_config(config), has_leaked=leaked)
    if not rotation.carried:
        typer.echo(printable(f"Nothing was carried over. Check that {old_key} is the old key, and MLflow's address."))
        return
    typer.echo(f"The new key now signs {counted(len(rotation.carried), 'statement')} of the old one.")
    for version, why in rotation.left_out.items():
        typer.echo(printable(f"No approval of {version} was carried over. {why}"))
    if leaked:
        typer.echo("No approval was carried over, so audit each version in service again.")
    typer.echo(printable(f"Take {old_key} out of `public_keys`."))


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


class _OneLine(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        return printable(super().format(record))


def watch(
    config: ConfigOption = None,
    state: Annotated[Path, typer.Option(metavar="DIR", help="Keeps its place between runs.")] = Path("gate-state"),
    since: Annotated[
        datetime | None,
        typer.Option(metavar="DATE", help="Go back to versions registered since then. Default: from its first start."),
    ] = None,
    runner: RunnerOption = None,
    device: DeviceOption = "auto",
    gpu: Annotated[
        list[str] | None, typer.Option(metavar="ID", help="One audit at a time on each. Default: one, on all GPUs.")
    ] = None,
    host: Annotated[str, typer.Option(help="For /webhook and /health.")] = "127.0.0.1",
    port: Annotated[int, typer.Option(help="For /webhook and /health.")] = 8750,
    webhook_url: Annotated[
        str | None,
        typer.Option(metavar="URL", help="This watcher's /webhook as MLflow reaches it; registers the hook."),
    ] = None,
    interval: Annotated[float, typer.Option(min=0.1, metavar="SECONDS", help="Between polls.")] = 30,
    attempts: Annotated[int, typer.Option(min=1, metavar="N", help="Before a version is left as `error`.")] = 3,
    retry_after: Annotated[
        float | None, typer.Option(min=0.1, metavar="SECONDS", help="Default: 300, or 21600 with --dispatch.")
    ] = None,
    dispatch: Annotated[
        str | None, typer.Option(metavar="OWNER/REPO", help="Start a GitHub workflow rather than audit here.")
    ] = None,
    workflow: Annotated[str, typer.Option(metavar="FILE", help="With --dispatch.")] = "audit.yml",
    ref: Annotated[str, typer.Option(help="With --dispatch: the workflow's branch.")] = "main",
) -> None:
    """Audit every newly registered version, by default in a container."""
    handler = logging.StreamHandler()
    handler.setFormatter(_OneLine("%(asctime)s %(levelname)s %(message)s"))
    log = logging.getLogger("mfarm_gate.pipelines")
    log.handlers, log.propagate = [handler], False
    log.setLevel(logging.INFO)
    with working():
        from mfarm_gate.gate.runners.choose import choose_runner
        from mfarm_gate.pipelines.watch import watcher
        from mfarm_gate.pipelines.watch.outbound import Workflow

        if gpu and len(set(gpu)) < len(gpu):
            raise InputError("A GPU is given twice, and each runs one audit at a time. Give it once.")
        gpus: list[str | None] = [*gpu] if gpu else [None]
        here = [partial(choose_runner, runner, default="docker", gpu=one, device=device) for one in gpus]
        request = watcher.WatchRequest(
            methods=[Workflow(dispatch, workflow, ref)] if dispatch else here,
            state=state,
            config=config,
            since=since,
            host=host,
            port=port,
            webhook_url=webhook_url,
            webhook_secret=environment.webhook_secret(),
            interval=interval,
            attempts=attempts,
            retry_after=retry_after or (21_600 if dispatch else 300),
            device=device,
        )
        watcher.watch(request)


def doctor(config: ConfigOption = None, runner: RunnerOption = None, device: DeviceOption = "auto") -> None:
    """Check that this machine can audit, by default in a container."""
    with working():
        from mfarm_gate.pipelines.doctor import examine

    failed = 0
    for result in examine(config, runner, device):
        typer.echo(printable(f"{result.status:<8}{result.name}: {result.detail}"))
        if result.status == "FAIL":
            failed += 1
    typer.echo(f"{failed} of the checks failed." if failed else "Ready to audit.")
    raise typer.Exit(3 if failed else 0)
