"""The demo in the terminal."""

import shlex
import sys
from pathlib import Path

import typer

from mfarm_gate.gate.record import Audit
from mfarm_gate.gate.report.summary import Summary
from mfarm_gate.gate.terms import REPORT
from mfarm_gate.gate.text import counted, printable
from mfarm_gate.pipelines.cli.shell import working
from mfarm_gate.pipelines.cli.views.audit import show
from mfarm_gate.pipelines.cli.views.progress import log_lines, progress_display


def show_one_audit(folder: Path, model: str) -> Audit:
    """Audits the user's model in nine cells, and prints all of it."""
    with working(), progress_display() as on_progress:
        from mfarm_gate.pipelines.demo import run_demo

        result = run_demo(folder, model, on_progress)
    show(result.outcome, result.out, as_json=False)
    return result.outcome.audit


def show_story(folder: Path) -> Audit:
    """Prints each step of the story as it ends. Returns its last audit."""
    with working():
        from mfarm_gate.pipelines.demo import DemoAudit
        from mfarm_gate.pipelines.demo.story import Heading, tell_story

    typer.echo("The cases are synthetic, and the second model is a toy, so nothing here is about real patients.")
    story = tell_story(folder, log_lines())
    audits: list[Audit] = []
    while True:
        with working():  # which keeps the libraries off stdout, so the printing stays outside
            step = next(story, None)
        if step is None:
            return audits[-1]
        if isinstance(step, Heading):
            typer.secho(f"\n{step.text}", bold=True)
        elif isinstance(step, DemoAudit):
            audits.append(step.outcome.audit)
            _show_in_short(step.outcome.summary, step.out)
        else:
            typer.echo(printable(step))


def show_server(folder: Path) -> None:
    """Prints how to open the demo's registry."""
    uri = f"sqlite:///{folder.resolve() / 'mlflow.db'}"
    server = [str(Path(sys.executable).with_name("mlflow")), "server", "--backend-store-uri", uri]
    typer.echo("\nTo see it in MLflow, run this and open http://127.0.0.1:5000/#/models")
    typer.echo(f"  MLFLOW_DISABLE_TELEMETRY=true {printable(shlex.join(server))}")


def _show_in_short(summary: Summary, out: Path) -> None:
    audit, problems = summary.audit, summary.problems
    headline = f"{audit.verdict.upper()}: {audit.subject}, in {counted(len(audit.cells), 'cell')}."
    typer.secho(printable(headline), fg="green" if audit.verdict == "approved" else "red", bold=True)
    if audit.verdict == "blocked":
        main = problems[0].reasons[0]
        typer.echo(printable(f"  {problems[0].title}. It fails '{main.rule}'. {main.sentence}"))
    else:
        typer.echo(printable(f"  {audit.bare_reason}"))
    typer.echo(printable(f"  Report: {out / REPORT}"))
