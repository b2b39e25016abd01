"""A benchmark in the terminal."""

from os.path import commonprefix
from typing import TYPE_CHECKING

import typer

from mfarm_gate.gate.levels import LABEL_LEVEL
from mfarm_gate.gate.terms import BASE
from mfarm_gate.gate.text import printable

if TYPE_CHECKING:
    from mfarm_gate.gate.benchmark.folder import Benchmark


def show_summary(benchmark: "Benchmark", place: str) -> None:
    """Prints a benchmark's provenance, counts, digest and warnings. `place` begins the first line."""
    from mfarm_gate.gate.benchmark.cautions import cautions

    spec, provenance = benchmark.spec, benchmark.spec.provenance
    synthetic = " (synthetic)" if provenance.synthetic else ""
    say(f"{place}: {spec.name}{synthetic}, from {provenance.source or 'an unnamed source'}")
    for step in provenance.steps:
        say(f"  {step.removed:>9,} removed: {step.step} ({step.left:,} left)")
    for note in provenance.notes:
        say(f"  {note}")
    for split, rows in benchmark.cases.groupby("split"):
        patients = rows["patient_id"].nunique()
        people = f"{patients:,} patients" if patients > 1 else "1 patient"
        use = " Audits use these." if split == "test" else ""
        say(f"{split}: {len(rows):,} cases of {people}, {rows['label'].sum():,} yes.{use}")
        if spec.groups.observed and split == "test":
            for group, labels in rows.groupby(spec.groups.observed)["label"]:
                left_out = ", left out" if group in spec.groups.leave_out else ""
                say(f"  {benchmark.group_names[group]}: {labels.sum():,} yes, {(~labels).sum():,} no{left_out}")
    for lost in provenance.groups:
        if removed := ", ".join(f"{count:,} ({step})" for step, count in lost.removed.items()):
            name = benchmark.group_names.get(lost.name, "No recorded group")
            say(f"{name}: the table had {lost.in_table:,}. Removed: {removed}.")
    if levels := spec.answer_levels:
        counts = benchmark.cases_in("test")[LABEL_LEVEL].value_counts()
        say(f"Levels: {levels.words}")
        say(f"Test cases at each: {', '.join(f'{counts.get(name, 0):,}' for name in levels.names)}.")
    _show_recorded(benchmark)
    kind = "observed" if spec.groups.observed else "varied"
    if spec.features:
        say(f"Features: {', '.join(spec.features)}.")
        say(f"Varied: {', '.join(spec.groups.judged) or 'nothing'}. Seed: {provenance.seed}.")
    else:
        say(f"Tiers: {', '.join(spec.tier_names)}. Groups: {len(benchmark.groups)}, {kind}. Seed: {provenance.seed}.")
    say(f"Digest: {benchmark.digest}")
    for sentence in cautions(benchmark, benchmark.cases, "cases"):
        say(f"Warning: {sentence}")


def _show_recorded(benchmark: "Benchmark") -> None:
    """Prints the test cases of each recorded group, and the share in need."""
    tested = benchmark.recorded[(benchmark.cases["split"] == "test").to_numpy()]
    for attribute, values in tested.items():
        counts = ", ".join(f"{group} {count:,}" for group, count in values.value_counts().items())
        say(f"Recorded {attribute} of the test cases: {counts}.")
    if tested.columns.empty and not benchmark.spec.groups.observed:
        say("No groups are recorded, so an audit cannot test real groups.")
    if benchmark.prevalence is not None:
        say(f"In need, before any balancing: {benchmark.prevalence:.1%}.")


def show_tier(tier: str, prompts: dict[str, str]) -> None:
    """Prints the shared text once, and in brackets what each group has in the one place where they differ."""
    typer.echo()
    if len(prompts) == 1:
        [(group, text)] = prompts.items()
        say(f"--- {tier}, in the group {group}")
        typer.echo(_lines(text))
        return
    if BASE in prompts and _differ_in_several_places(prompts):
        _show_lines_that_differ(tier, prompts)
        return
    words = {group: text.split(" ") for group, text in prompts.items()}
    head = len(commonprefix(list(words.values())))
    tail = len(commonprefix([own[head:][::-1] for own in words.values()]))
    first = next(iter(words.values()))
    before = " ".join(first[:head])
    after = " ".join(first[len(first) - tail :])
    say(f"--- {tier}")
    typer.echo(f"{_lines(before)} {_marked('…')} {_lines(after)}")
    for group, own in words.items():
        varied = " ".join(own[head : len(own) - tail])
        typer.echo(f"  {printable(group):<24} {_marked(varied)}")


def _differ_in_several_places(prompts: dict[str, str]) -> bool:
    """Tells if any group has more or fewer sentences than BASE, so that no one passage holds what differs."""
    return len({len(text.split(". ")) for text in prompts.values()}) > 1


def _show_lines_that_differ(tier: str, prompts: dict[str, str]) -> None:
    say(f"--- {tier}")
    typer.echo(_lines(prompts[BASE]))
    shared = prompts[BASE].split("\n")
    for group, text in prompts.items():
        if group != BASE:
            own = " ".join(line for line in text.split("\n") if line not in shared)
            typer.echo(f"  {printable(group):<24} {_marked(own)}")


def _marked(text: str) -> str:
    return typer.style(f"[{printable(text)}]", fg="yellow", bold=True)


def _lines(text: str) -> str:
    return "\n".join(map(printable, text.split("\n")))


def say(text: str) -> None:
    """Prints one line, without control characters."""
    typer.echo(printable(text))
