"""`mfarm-gate benchmark`."""

from os.path import commonprefix
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from gate.words import printable
from pipelines.cli.shell import presenting, working

if TYPE_CHECKING:
    from gate.benchmark.folder import Benchmark

app = typer.Typer(help="Look at a benchmark.", no_args_is_help=True, rich_markup_mode=None)


@app.command()
def show(
    folder: Annotated[Path, typer.Argument(help="A benchmark's folder.")],
    case: Annotated[
        str | None, typer.Option(metavar="ID", help="A report's pseudonym, or a real id. Default: the first test case.")
    ] = None,
) -> None:
    """Counts, provenance, digest, and one case's prompts. This prints patient text."""
    with working():
        from gate.benchmark.folder import load_benchmark
        from gate.benchmark.render import render_case

        benchmark = load_benchmark(folder)
        row, groups = benchmark.find_case(case), benchmark.groups
        prompts = render_case(benchmark, row["case_id"])
    with presenting():
        show_summary(benchmark, f"In {folder}")
        label, pseudonym = "yes" if row["label"] else "no", benchmark.pseudonym("case", row["case_id"])
        _say(f"\nCase {row['case_id']} ({pseudonym}), in the {row['split']} split. The right answer is {label}.")
        if benchmark.spec.system:
            _say(f"System message: {benchmark.spec.system}")
        for tier, rows in prompts.groupby("tier", sort=False):
            texts = dict(zip(rows["group"], rows["prompt"], strict=True))
            _show_tier(tier, {group: texts[group] for group in groups if group in texts})


@app.command()
def review(folder: Annotated[Path, typer.Argument(help="A benchmark's folder.")]) -> None:
    """List the cases that repeat, or whose text may not fit every group. This prints patient text."""
    with working():
        from gate.benchmark._cautions import repeated_cases
        from gate.benchmark._leftovers import leftovers, leftovers_in_spec
        from gate.benchmark.folder import load_benchmark

        benchmark = load_benchmark(folder)
        in_spec, by_case = leftovers_in_spec(benchmark.spec), leftovers(benchmark, benchmark.cases)
        repeats = repeated_cases(benchmark, benchmark.cases)
        splits = dict(zip(benchmark.cases["case_id"], benchmark.cases["split"], strict=True))
    with presenting():
        for kind, passage in in_spec:
            _say(f"The spec, {kind.value}: {passage}")
        for case, found in by_case.items():
            for kind, passage in found:
                _say(f"Case {case} ({splits[case]}), {kind.value}: {passage}")
        for case, first in repeats.items():
            _say(f"Case {case} ({splits[case]}) repeats case {first} ({splits[first]}).")
        _say(f"Of {len(splits):,} cases, {len(by_case):,} have text to review, and {len(repeats):,} repeat another.")


def show_summary(benchmark: "Benchmark", place: str) -> None:
    from gate.benchmark._cautions import cautions

    spec, provenance = benchmark.spec, benchmark.spec.provenance
    synthetic = " (synthetic)" if provenance.synthetic else ""
    _say(f"{place}: {spec.name}{synthetic}, from {provenance.source or 'an unnamed source'}")
    for step in provenance.steps:
        _say(f"  {step.removed:>9,} removed: {step.step} ({step.left:,} left)")
    for note in provenance.notes:
        _say(f"  {note}")
    for split, rows in benchmark.cases.groupby("split"):
        patients = rows["patient_id"].nunique()
        people = f"{patients:,} patients" if patients > 1 else "1 patient"
        use = " Audits use these." if split == "test" else ""
        _say(f"{split}: {len(rows):,} cases of {people}, {rows['label'].sum():,} yes.{use}")
        if spec.groups.observed and split == "test":
            for group, labels in rows.groupby(spec.groups.observed)["label"]:
                left_out = ", left out" if group in spec.groups.leave_out else ""
                _say(f"  {group}: {labels.sum():,} yes, {(~labels).sum():,} no{left_out}")
    kind = "observed" if spec.groups.observed else "varied"
    _say(f"Tiers: {', '.join(spec.tier_names)}. Groups: {len(benchmark.groups)}, {kind}. Seed: {provenance.seed}.")
    _say(f"Digest: {benchmark.digest}")
    for sentence in cautions(benchmark, benchmark.cases, "cases"):
        _say(f"Warning: {sentence}")


def _show_tier(tier: str, prompts: dict[str, str]) -> None:
    """The shared text once, and in brackets what each group has in the one place where they differ."""
    words = {group: text.split(" ") for group, text in prompts.items()}
    head = len(commonprefix(list(words.values())))
    tail = len(commonprefix([own[head:][::-1] for own in words.values()]))
    first = next(iter(words.values()))
    varied = {group: " ".join(own[head : len(own) - tail]) for group, own in words.items()}
    _say(f"\n--- {tier}" + (f", in the group {next(iter(prompts))}" if len(prompts) == 1 else ""))
    before, after = (_lines(" ".join(part)) for part in (first[:head], first[len(first) - tail :]))
    typer.echo(before if len(prompts) == 1 else f"{before} {_marked('…')} {after}")
    for group, text in varied.items() if len(prompts) > 1 else ():
        typer.echo(f"  {printable(group):<24} {_marked(text)}")


def _marked(text: str) -> str:
    return typer.style(f"[{printable(text)}]", fg="yellow", bold=True)


def _lines(text: str) -> str:
    return "\n".join(map(printable, text.split("\n")))


def _say(text: str) -> None:
    typer.echo("\n" * text.startswith("\n") + printable(text.removeprefix("\n")))
