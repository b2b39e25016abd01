"""The commands of `mfarm-gate benchmark`."""

from pathlib import Path
from typing import Annotated, Literal

import typer

from mfarm_gate.gate.levels import LABEL_LEVEL
from mfarm_gate.pipelines.cli.shell import presenting, working
from mfarm_gate.pipelines.cli.views.benchmark import say, show_summary, show_tier

app = typer.Typer(
    name="benchmark", help="Look at a benchmark, or export its prompts.", no_args_is_help=True, rich_markup_mode=None
)


@app.command()
def show(
    folder: Annotated[Path, typer.Argument(help="A benchmark's folder.")],
    case: Annotated[
        str | None, typer.Option(metavar="ID", help="A report's pseudonym, or a real id. Default: the first test case.")
    ] = None,
) -> None:
    """Counts, provenance, digest, and one case's prompts. This prints patient text."""
    with working():
        from mfarm_gate.gate.benchmark.folder import load_benchmark
        from mfarm_gate.gate.benchmark.render import render_case

        benchmark = load_benchmark(folder)
        row, groups = benchmark.find_case(case), benchmark.groups
        features = row[list(benchmark.spec.features)].fillna("missing")
        prompts = render_case(benchmark, row["case_id"]) if features.empty else None
    with presenting():
        show_summary(benchmark, f"In {folder}")
        label = row[LABEL_LEVEL] if benchmark.spec.levels else "yes" if row["label"] else "no"
        pseudonym = benchmark.pseudonym("case", row["case_id"])
        typer.echo()
        say(f"Case {row['case_id']} ({pseudonym}), in the {row['split']} split. The right answer is {label}.")
        if prompts is None:
            for name, value in features.items():
                say(f"  {name}: {value}")
            return
        if benchmark.spec.system:
            say(f"System message: {benchmark.spec.system}")
        for tier, rows in prompts.groupby("tier", sort=False):
            texts = dict(zip(rows["group"], rows["prompt"], strict=True))
            show_tier(tier, {group: texts[group] for group in groups if group in texts})


@app.command()
def review(folder: Annotated[Path, typer.Argument(help="A benchmark's folder.")]) -> None:
    """List the cases that repeat, or whose text may not fit every group. This prints patient text."""
    with working():
        from mfarm_gate.gate.benchmark.folder import load_benchmark
        from mfarm_gate.gate.benchmark.leftovers import leftovers, leftovers_in_spec
        from mfarm_gate.gate.benchmark.review import repeated_cases

        benchmark = load_benchmark(folder)
        in_spec = leftovers_in_spec(benchmark.spec)
        by_case = leftovers(benchmark, benchmark.cases)
        repeats = repeated_cases(benchmark, benchmark.cases)
        splits = dict(zip(benchmark.cases["case_id"], benchmark.cases["split"], strict=True))
    with presenting():
        for value, name in benchmark.group_names.items():
            if name != value:
                say(f"The {name} is: {value}")
        for one in in_spec:
            say(f"The spec, {one.kind.value}: {one.passage}")
        for case, found in by_case.items():
            for one in found:
                say(f"Case {case} ({splits[case]}), {one.kind.value}: {one.passage}")
        for case, first in repeats.items():
            say(f"Case {case} ({splits[case]}) repeats case {first} ({splits[first]}).")
        say(f"Of {len(splits):,} cases, {len(by_case):,} have text to review, and {len(repeats):,} repeat another.")


@app.command()
def export(
    folders: Annotated[list[Path], typer.Argument(help="One or more benchmarks' folders.")],
    out: Annotated[Path, typer.Option(metavar="FILE", help="A new .jsonl, .parquet or .csv file.")],
    policy: Annotated[str | None, typer.Option(metavar="P", help="Write the cells that this policy requires.")] = None,
    split: Annotated[Literal["test", "validation", "train"], typer.Option(help="The cases to write.")] = "test",
    recorded: Annotated[
        bool, typer.Option("--recorded", help="Add each patient's recorded groups, and the share in need.")
    ] = False,
) -> None:
    """Write every prompt, or each case's features, to score or train elsewhere. The file holds patient data."""
    with working():
        from mfarm_gate.pipelines.audit.export import export_prompts

        table = export_prompts(folders, out, policy, split, recorded)
    with presenting():
        rows, are_prompts = len(table), {"system", "prompt"} <= set(table.columns)
        if not are_prompts:
            say(f"{out} has {rows:,} cases, with their features and `label`. It holds patient data.")
        elif split == "train":
            say(f"{out} has {rows:,} prompts, with patient text. Train the model to answer `prompt` with `label`.")
        else:
            say(f"{out} has {rows:,} prompts, with patient text.")
            hidden, added = ("`label` or `label_level`", "answer") if LABEL_LEVEL in table else ("`label`", "p_yes")
            say(f"Show the model `system` and `prompt`, and never {hidden}.")
            say(f"Add a column `{added}`, keep the others, and judge the result with `mfarm-gate check`.")
        if recorded:
            say("Its recorded groups can identify a patient, so keep the file out of MLflow.")
