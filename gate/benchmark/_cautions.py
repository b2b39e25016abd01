"""What a reader of a verdict must know about a benchmark. The sentences hold counts and groups, and no patient text."""

from collections import Counter
from itertools import pairwise

import pandas as pd

from gate.benchmark._groups import RecordedGroup, lost_groups
from gate.benchmark._leftovers import leftovers, leftovers_in_spec
from gate.benchmark.folder import CASE_COLUMNS, Benchmark
from gate.words import BASE, STANDARD_TIERS

OTHER_RACES = "another recorded race, or none"  # the step of --balance-races
_LISTED = "`mfarm-gate benchmark review` lists them."


def audit_notes(benchmark: Benchmark) -> list[str]:
    """Returns the sentences for the notes of every audit on this benchmark, but for the groups under `leave_out`."""
    tested = benchmark.cases[benchmark.cases["split"] == "test"]
    return [f"{benchmark.spec.name}: {sentence}" for sentence in cautions(benchmark, tested, "test cases")]


def cautions(benchmark: Benchmark, cases: pd.DataFrame, called: str) -> list[str]:
    """Returns a sentence for each flaw. Cases are counted among `cases`, which the sentences name as `called`."""
    sentences = [
        *_about_lost_groups(benchmark),
        *_about_tier_order(benchmark),
        *_about_leftovers(benchmark, cases, called),
    ]
    repeats = len(repeated_cases(benchmark, cases))
    if repeats:
        sentences.append(
            f"{repeats:,} of the {len(cases):,} {called} repeat an earlier one, with the same prompts and label. "
            f"If these are duplicate rows, the figures look surer than they are. {_LISTED}"
        )
    return sentences


def repeated_cases(benchmark: Benchmark, cases: pd.DataFrame) -> dict[str, str]:
    """Maps the id of each case that repeats an earlier one to the id of the first."""
    if benchmark.ready_made is None:
        contents = cases[sorted(benchmark.spec.fields - set(CASE_COLUMNS))]
    else:
        base = benchmark.ready_made[benchmark.ready_made["group"] == BASE].drop_duplicates(["case_id", "tier"])
        contents = base.pivot(index="case_id", columns="tier", values="prompt")
        contents = contents.reindex(cases["case_id"]).set_axis(cases.index)
    columns = [cases["label"], *(contents[name] for name in contents)]
    first = cases["case_id"].groupby(columns, dropna=False, sort=False).transform("first")
    repeats = first != cases["case_id"]
    return dict(zip(cases.loc[repeats, "case_id"], first[repeats], strict=True))


def _about_leftovers(benchmark: Benchmark, cases: pd.DataFrame, called: str) -> list[str]:
    sentences = []
    in_spec = sorted({one.kind.value for one in leftovers_in_spec(benchmark.spec)})
    if in_spec:
        sentences.append(f"The spec's own wording has what may not fit every group: {'; '.join(in_spec)}. {_LISTED}")
    by_case = leftovers(benchmark, cases)
    if by_case:
        kinds: Counter[str] = Counter()
        for found in by_case.values():
            kinds.update({one.kind.value for one in found})  # a case counts once for each kind
        counts = "; ".join(f"{kind}: {count:,}" for kind, count in sorted(kinds.items()))
        sentences.append(
            f"{len(by_case):,} of the {len(cases):,} {called} still have text that may not fit every group "
            f"({counts}). {_LISTED}"
        )
    return sentences


def _about_lost_groups(benchmark: Benchmark) -> list[str]:
    groups, provenance = benchmark.spec.groups, benchmark.spec.provenance
    if groups.observed is None:
        return [
            f"Only patients recorded as White, Black, Hispanic or Asian were kept. Other cases: {step.removed:,}."
            for step in provenance.steps
            if step.step == OTHER_RACES and step.removed
        ]
    recorded = benchmark.cases[groups.observed]
    counted = provenance.groups or tuple(
        RecordedGroup(name=name, in_table=count, usable=count) for name, count in recorded.value_counts().items()
    )
    judged = tuple(group for group in counted if group.name not in groups.leave_out)
    tested = recorded[benchmark.cases["split"] == "test"].value_counts().to_dict()
    sentences = lost_groups(judged, tested, groups.observed)
    removed = ", ".join(f"{step.removed:,} ({step.step})" for step in provenance.steps if step.removed)
    if removed and not provenance.groups:
        sentences.append(
            f"Its build did not record which groups lost cases, so one may be missing. Removed: {removed}. "
            "Build it again to find out."
        )
    return sentences


def _about_tier_order(benchmark: Benchmark) -> list[str]:
    """Finds a standard tier that has less context than one below it."""
    if benchmark.ready_made is None:
        context = {tier: place for place, tier in enumerate(benchmark.spec.tiers)}  # each adds to the one before
    else:
        context = benchmark.ready_made["prompt"].str.len().groupby(benchmark.ready_made["tier"]).mean().to_dict()
    for above, below in pairwise(tier for tier in STANDARD_TIERS if tier in context):
        if context[above] < context[below]:
            return [
                f"The tier '{above}' has less context than '{below}', so a rule on either judges other prompts than "
                "its name says. Build it again, with the most context in the highest tier."
            ]
    return []
