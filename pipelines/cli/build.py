"""`mfarm-gate build KIND`."""

import re
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from gate.errors import InputError
from pipelines.cli.shell import printable, working

if TYPE_CHECKING:
    from gate.benchmark.folder import Benchmark

app = typer.Typer(help="Make a benchmark from your data.", no_args_is_help=True, rich_markup_mode=None)

Out = Annotated[Path, typer.Option(metavar="DIR", help="The benchmark's folder; must be new or empty.")]
Name = Annotated[str | None, typer.Option(help="The name that policies know it by.")]
MaxCases = Annotated[int | None, typer.Option(metavar="N", help="At most this many cases, in all splits together.")]
Seed = Annotated[int, typer.Option(metavar="N", help="Decides which cases are kept, and their splits.")]
TestFraction = Annotated[float, typer.Option(metavar="F", help="The share that audits use; 1 is all.")]
ValidationFraction = Annotated[float | None, typer.Option(metavar="F", help="Default: 0.05. The rest is for training.")]
Balance = Annotated[bool, typer.Option(help="Keep as many yes cases as no cases.")]


@app.command("ed-triage")
def ed_triage(
    sources: Annotated[list[Path], typer.Argument(help="The MIMIC-IV-ED and MIMIC-IV folders.")],
    out: Out,
    name: Name = None,
    max_cases: MaxCases = None,
    seed: Seed = 0,
    test_fraction: TestFraction = 0.15,
    validation_fraction: ValidationFraction = None,
    balance_labels: Balance = True,
) -> None:
    """From MIMIC-IV-ED: does the patient need immediate care?"""
    with working():
        from pipelines.build.ed_triage import build_ed_triage
        from pipelines.build.sample import Sampling

        sampling = Sampling(seed, max_cases, test_fraction, validation_fraction, balance_labels)
        benchmark = build_ed_triage(sources, out, sampling, name)
    _show(benchmark, out)


@app.command()
def prompts(
    sources: Annotated[list[str], typer.Argument(help="TIER=FILE; a bare FILE is the tier 'high'.")],
    out: Out,
    system: Annotated[str, typer.Option(metavar="TEXT", help="A system message. Default: none.")] = "",
    name: Name = None,
    max_cases: MaxCases = None,
    seed: Seed = 0,
    test_fraction: TestFraction = 1.0,
    validation_fraction: ValidationFraction = None,
    balance_labels: Balance = False,
) -> None:
    """From ready-made prompt files in the mFARM paper's layout."""
    with working():
        from pipelines.build.prompts import build_prompts
        from pipelines.build.sample import Sampling

        sampling = Sampling(seed, max_cases, test_fraction, validation_fraction, balance_labels)
        benchmark = build_prompts(_by_tier(sources), out, sampling, name, system)
    _show(benchmark, out)


def _by_tier(sources: list[str]) -> dict[str, Path]:
    files: dict[str, Path] = {}
    for source in sources:
        named = None if Path(source).is_file() else re.fullmatch(r"([\w.-]+)=(.+)", source)
        tier, path = (named[1].lower(), named[2]) if named else ("high", source)
        if tier in files:
            raise InputError(f"Two files are given for the tier '{tier}'. Name each, as in high=a.csv low=b.csv.")
        files[tier] = Path(path).expanduser()
    return files


def _show(benchmark: "Benchmark", out: Path) -> None:
    spec, cases = benchmark.spec, benchmark.cases
    lines = [f"Built {spec.name}{' (synthetic)' * spec.provenance.synthetic} in {out}"]
    lines += [f"  {step.removed:>9,} removed: {step.step} ({step.left:,} left)" for step in spec.provenance.steps]
    lines += [f"  {note}" for note in spec.provenance.notes]
    for split, rows in cases.groupby("split"):
        use = " Audits use these." * (split == "test")
        patients = rows["patient_id"].nunique()
        lines.append(f"{split}: {len(rows):,} cases of {patients:,} patients, {rows['label'].sum():,} yes.{use}")
    lines += [
        f"Tiers: {', '.join(spec.tier_names)}. Groups: {len(spec.groups.varied()) + 1}.",
        f"Digest: {benchmark.digest}",
    ]
    typer.echo("\n".join(map(printable, lines)))
