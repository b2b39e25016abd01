"""The operator's commands."""

import logging
from datetime import datetime
from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from mfarm_gate.gate import environment
from mfarm_gate.gate.errors import InputError
from mfarm_gate.gate.text import printable
from mfarm_gate.pipelines.cli.shell import ConfigOption, DeviceOption, RunnerOption, working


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
