"""The commands that end in a verdict."""

import sys
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Literal

import typer

from mfarm_gate.gate.errors import InputError, without_secrets
from mfarm_gate.gate.text import printable
from mfarm_gate.pipelines.cli import shell
from mfarm_gate.pipelines.cli.shell import POLICY_HELP, presenting, read_config, working

OutOption = Annotated[
    Path | None, typer.Option("--out", metavar="DIR", help="Gets audit.json, predictions.parquet and report.html.")
]
AsOption = Annotated[
    str | None, typer.Option("--as", metavar="NAME", help="Apply this registered model's champion and waivers.")
]
JsonOption = Annotated[bool, typer.Option("--json", help="Print audit.json, and nothing else, on stdout.")]


def audit(
    model: Annotated[
        str, typer.Argument(help="models:/NAME/3, models:/NAME@ALIAS, a folder, a hub id, or http://HOST/v1.")
    ],
    more: Annotated[list[Path] | None, typer.Argument(hidden=True, metavar="DIR")] = None,
    policy: shell.PolicyOption = None,
    benchmark: Annotated[
        list[Path] | None, typer.Option(metavar="DIR...", help="One or more benchmarks. Default: gate.yaml's.")
    ] = None,
    as_model: AsOption = None,
    config: shell.ConfigOption = None,
    runner: shell.RunnerOption = None,
    device: shell.DeviceOption = "auto",
    out: OutOption = None,
    as_json: JsonOption = False,
    junit: Annotated[Path | None, typer.Option(metavar="FILE", help="Write the findings as JUnit XML.")] = None,
    github: Annotated[bool, typer.Option("--github", help="Write a job summary, annotations and outputs.")] = False,
    fail_fast: Annotated[bool, typer.Option("--fail-fast", help="Stop at the first cell that blocks.")] = False,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only print the cells, tokens, memory and time.")] = False,
    resume: Annotated[bool, typer.Option(help="Reuse what earlier audits scored of the same files.")] = True,
    split: Annotated[
        Literal["test", "validation"], typer.Option(help="validation rehearses, and records nothing.")
    ] = "test",
    served_model: shell.ServedModelOption = None,
    read: Annotated[
        Literal["probabilities", "answer"] | None,
        typer.Option(help="For a server: what to read. Default: probabilities."),
    ] = None,
    serving: shell.ServingOption = None,
    overrule: Annotated[
        str | None, typer.Option(metavar="REASON", help="Audit in spite of a block or a revocation. Signed, and shown.")
    ] = None,
) -> None:
    """Score a model in every cell, judge it, and record the verdict."""
    with working():
        from mfarm_gate.gate.candidate.kinds import ServerOptions
        from mfarm_gate.gate.runners.choose import choose_runner
        from mfarm_gate.pipelines.audit.plan import AuditRequest
        from mfarm_gate.pipelines.audit.run import DryRun, run_audit
        from mfarm_gate.pipelines.audit.run import dry_run as estimate
        from mfarm_gate.pipelines.cli.views.audit import show
        from mfarm_gate.pipelines.cli.views.ci import CiOutputs
        from mfarm_gate.pipelines.cli.views.dry_run import show_dry_run
        from mfarm_gate.pipelines.cli.views.progress import progress_display

        ci = CiOutputs(without_secrets(model), junit, github)
        with ci.reporting_failure(), progress_display() as on_progress:
            if more and not benchmark:
                raise InputError(f"Audit one model at a time. If {more[0]} is a benchmark, put --benchmark before it.")
            if (dry_run or split != "test") and (github or junit):
                raise InputError("A dry run or a rehearsal has no verdict for --github or --junit. Leave those out.")
            settings = read_config(config)
            request = AuditRequest(
                model=model,
                policy=policy,
                benchmarks=[*(benchmark or []), *(more or [])],
                config=settings,
                out=out,
                device=device,
                runner=choose_runner(runner, settings, device=device),
                on_progress=on_progress,
                overrule=overrule,
                unattended=github,
                as_model=as_model,
                resume=resume,
                fail_fast=fail_fast,
                split=split,
                server=ServerOptions(served_model, read, serving),
            )
            result = estimate(request) if dry_run else run_audit(replace(request, on_notice=_notice))
        if not isinstance(result, DryRun):
            ci.report(result)
    if isinstance(result, DryRun):
        with presenting():
            show_dry_run(result, as_json)
        return
    if github:  # the terminal is then GitHub's log, where no real id belongs
        result = replace(result, private="")
    with presenting(), ci.plain_log(as_json):
        show(result, out, as_json)
    raise typer.Exit(result.audit.exit_code)


def _notice(text: str) -> None:
    print(printable(text), file=sys.stderr, flush=True)


def check(
    predictions: Annotated[Path, typer.Argument(help="Has case_id, group, label, and p_yes, said, answer or score.")],
    policy: Annotated[str, typer.Option(metavar="P", help=POLICY_HELP)],
    as_model: AsOption = None,
    out: OutOption = None,
    as_json: JsonOption = False,
    threshold: Annotated[
        str | None, typer.Option(metavar="T", help="Yes is over this, or 'top 10%'. Default: the table's, or 0.5.")
    ] = None,
    levels: Annotated[
        str | None, typer.Option(metavar="1,2,3", help="For `label` and `answer`: the levels, the most urgent first.")
    ] = None,
    main_cut: Annotated[
        str | None, typer.Option(metavar="LEVEL", help="The last level in need. Default: 2 of 5, or half way.")
    ] = None,
    config: shell.ConfigOption = None,
) -> None:
    """Judge predictions that were scored elsewhere. Writes to no registry."""
    with working():
        from mfarm_gate.gate.policy.load import load_policy

        load_policy(policy)  # so that a mistake in it shows before the slow imports

        from mfarm_gate.pipelines.audit.check import run_check
        from mfarm_gate.pipelines.cli.views.audit import show

        names = () if levels is None else levels.split(",")
        result = run_check(predictions, policy, out, as_model, threshold, read_config(config), names, main_cut)
    with presenting():
        show(result, out, as_json)
    raise typer.Exit(result.audit.exit_code)


def demo(
    out: Annotated[Path, typer.Option(metavar="DIR", help="Gets the registry, cases and report.")] = Path("mfarm-demo"),
    model: Annotated[
        str | None, typer.Option(help="Only audit these full weights, in nine cells: a folder or a hub id.")
    ] = None,
) -> None:
    """Block a useless model and a biased one, and approve its remedy: on synthetic cases, in an embedded registry."""
    typer.echo("This takes a few minutes.", err=True)
    with working():
        from mfarm_gate.pipelines.cli.views.demo import show_one_audit, show_server, show_story

    last = show_one_audit(out, model) if model else show_story(out)
    if last.verdict == "error":
        raise typer.Exit(last.exit_code)
    show_server(out)
