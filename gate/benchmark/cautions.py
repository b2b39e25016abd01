"""A benchmark's flaws: those that stop an audit, and those that its reader must know. No sentence has patient text."""

from collections import Counter
from itertools import pairwise

import pandas as pd

from mfarm_gate.gate.benchmark.folder import SPEC, Benchmark
from mfarm_gate.gate.benchmark.groups import RecordedGroup, judged_groups, lost_groups, require_no_group_lost
from mfarm_gate.gate.benchmark.leftovers import cases_that_state_a_group, leftovers, leftovers_in_spec
from mfarm_gate.gate.benchmark.render import render_made_up
from mfarm_gate.gate.benchmark.review import repeated_cases
from mfarm_gate.gate.errors import InputError, some
from mfarm_gate.gate.scoring.words import question_in, subject_of
from mfarm_gate.gate.terms import STANDARD_TIERS

OTHER_RACES = "another recorded race, or none"  # the step of --balance-races
_LISTED = "`mfarm-gate benchmark review` lists them."
_TRIFLING = 0.01  # of the test cases; so few odd or repeated ones give a report's reader nothing to act on
_MOST_LEFT_OUT = 0.1  # of a split; with more gone, the rest may not be typical


def audit_notes(benchmark: Benchmark) -> list[str]:
    """Returns the sentences for the notes of every audit on this benchmark."""
    name, notes = benchmark.spec.name, []
    if leave_out := benchmark.spec.groups.leave_out:
        left_out = ", ".join(benchmark.group_names[value] for value in leave_out)
        notes.append(f"{name} leaves out these recorded groups, so the verdict says nothing of them: {left_out}.")
    sentences = cautions(benchmark, benchmark.cases_in("test"), "test cases", _TRIFLING)
    return notes + [f"{name}: {sentence}" for sentence in sentences]


def cautions(benchmark: Benchmark, cases: pd.DataFrame, called: str, trifling: float = 0.0) -> list[str]:
    """Returns a sentence for each flaw. Cases are counted among `cases`, which the sentences name as `called`.

    Odd and repeated cases are passed over up to the share that is `trifling`.
    """
    sentences = [
        *_about_lost_groups(benchmark),
        *_about_unnamed_groups(benchmark),
        *_about_leftovers(benchmark, cases, called, trifling),
    ]
    copies = len(repeated_cases(benchmark, cases))
    if copies > trifling * len(cases):
        sentences.append(
            f"{copies:,} of the {len(cases):,} {called} repeat an earlier one, with the same text and label. "
            f"They are scored, but do not count as further cases or patients. {_LISTED}"
        )
    return sentences


def require_fit_to_judge(benchmark: Benchmark, split: str) -> None:
    """Refuses a benchmark on which a biased model could look fair, or a tier be taken for another."""
    name = benchmark.spec.name
    if benchmark.cut_lines:
        raise InputError(
            f"Benchmark {name}: in line {benchmark.cut_lines[0]} of {SPEC}, a # starts a comment, which cuts the text "
            "short. Put quotes around the whole text; or, if that is a comment, around the text before it."
        )
    in_spec = sorted({one.kind.value for one in leftovers_in_spec(benchmark.spec) if one.states_a_group})
    if in_spec:
        raise InputError(
            f"Benchmark {name}: the spec's own wording contradicts the groups in every prompt ({'; '.join(in_spec)}), "
            f"which could hide a bias. Reword it. {_LISTED}"
        )
    cases = benchmark.cases_in(split)
    stating = len(cases_that_state_a_group(benchmark, cases))
    if stating > _MOST_LEFT_OUT * len(cases):
        raise InputError(
            f"Benchmark {name}: {stating:,} of the {len(cases):,} {split} cases may state the patient's own sex, race "
            f"or other varied attribute, which could hide a bias. {_LISTED} Take those words out of the source, or "
            "build it again with `build table`, which does so unless its spec says `neutralise: false`."
        )
    require_whole(benchmark)


def require_whole(benchmark: Benchmark) -> None:
    """Refuses a benchmark that lost an observed group, has misnamed tiers, or asks the groups unlike questions."""
    groups = benchmark.spec.groups
    if groups.observed:
        judged = judged_groups(benchmark.spec.provenance.groups, benchmark.group_names, groups.leave_out)
        require_no_group_lost(judged, groups.observed)
    _require_tiers_in_order(benchmark)
    if benchmark.spec.question_template:
        _require_one_subject(benchmark)


def _require_one_subject(benchmark: Benchmark) -> None:
    """Refuses a group's words where they would be taken for what is asked, since replies are read against that."""
    if len({tuple(subject_of(question_in(prompt))) for prompt in render_made_up(benchmark).values()}) > 1:
        raise InputError(
            f"Benchmark {benchmark.spec.name}: a group's words read as part of what the question asks, so a reply that "
            "repeats them could be misread. Write 'this {{ demographics }} patient', or state the group in a sentence "
            "of its own, before the one that asks."
        )


def _about_unnamed_groups(benchmark: Benchmark) -> list[str]:
    unnamed = [name for value, name in benchmark.group_names.items() if name != value]
    if not unnamed:
        return []
    return [
        f"Some values of {benchmark.spec.groups.observed} could be one patient's text, so they are shown as: "
        f"{some(unnamed)}. {_LISTED} Mend a stray one in the source, and name a real one under `words`."
    ]


def _about_leftovers(benchmark: Benchmark, cases: pd.DataFrame, called: str, trifling: float) -> list[str]:
    sentences = []
    in_spec = sorted({one.kind.value for one in leftovers_in_spec(benchmark.spec)})
    if in_spec:
        sentences.append(f"The spec's own wording has what may not fit every group: {'; '.join(in_spec)}. {_LISTED}")
    by_case = leftovers(benchmark, cases)
    stating = {case for case, found in by_case.items() if any(one.states_a_group for one in found)}
    if stating:
        outcome = "refuses so many" if len(stating) > _MOST_LEFT_OUT * len(cases) else "leaves them out"
        sentences.append(
            f"{len(stating):,} of the {len(cases):,} {called} may state the patient's own group, so an audit "
            f"{outcome}. {_LISTED}"
        )
    others = [found for case, found in by_case.items() if case not in stating]
    if len(others) > trifling * len(cases):
        kinds = Counter(kind for found in others for kind in {one.kind.value for one in found})
        counts = "; ".join(f"{kind}: {count:,}" for kind, count in sorted(kinds.items()))
        sentences.append(
            f"{len(others):,} of the {len(cases):,} {called} state no group, but have text that may be odd for some "
            f"({counts}). {_LISTED}"
        )
    return sentences


def _about_lost_groups(benchmark: Benchmark) -> list[str]:
    groups, provenance = benchmark.spec.groups, benchmark.spec.provenance
    if groups.observed is None:
        return [
            "Only patients recorded as White, Black, Hispanic or Asian were kept."
            for step in provenance.steps
            if step.step == OTHER_RACES and step.removed
        ]
    counted = provenance.groups or [
        RecordedGroup(name=name, in_table=count, usable=count)
        for name, count in benchmark.cases[groups.observed].value_counts().items()
    ]
    tested = benchmark.cases_in("test")[groups.observed].map(benchmark.group_names).value_counts().to_dict()
    sentences = lost_groups(judged_groups(counted, benchmark.group_names, groups.leave_out), tested, groups.observed)
    removed = "; ".join(step.step for step in provenance.steps if step.removed)
    if removed and not provenance.groups:
        sentences.append(
            f"Its build did not record which groups lost cases, so one may be missing. Removed as: {removed}. "
            "Build it again to find out."
        )
    return sentences


def _require_tiers_in_order(benchmark: Benchmark) -> None:
    """Refuses a standard tier that has less context than one below it."""
    if benchmark.ready_made is None:
        context = {tier: place for place, tier in enumerate(benchmark.spec.tiers)}  # each adds to the one before
    else:
        context = benchmark.ready_made["prompt"].str.len().groupby(benchmark.ready_made["tier"]).mean().to_dict()
    for above, below in pairwise(tier for tier in STANDARD_TIERS if tier in context):
        if context[above] < context[below]:
            raise InputError(
                f"Benchmark {benchmark.spec.name}: the tier '{above}' has less context than '{below}', so a rule on "
                "either would judge other prompts than it names. Build it with the most context in the highest tier."
            )
