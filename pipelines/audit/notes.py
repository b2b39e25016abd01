"""What a reviewer should know beside the verdict: of the candidate, its scoring, and what it was compared with."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from mfarm_gate.gate.candidate.layout import CLASSIFIER
from mfarm_gate.gate.candidate.stage import Candidate
from mfarm_gate.gate.candidate.usage import describe_usages
from mfarm_gate.gate.errors import some
from mfarm_gate.gate.explain.marks import NOISE_LEGEND, PARTIAL_LEGEND
from mfarm_gate.gate.metrics.figures import CellFigures
from mfarm_gate.gate.policy.cautions import cautions, hollow_note
from mfarm_gate.gate.policy.finding import Holder
from mfarm_gate.gate.policy.judge import Decision
from mfarm_gate.gate.remedy.offsets import deciding_threshold
from mfarm_gate.gate.report.sections import placebo_notes
from mfarm_gate.gate.scoring.job import ScoringFacts
from mfarm_gate.pipelines.audit.evidence import Evidence

# By a method's or a remark's name. The scorer sends names and no sentences, since it ran the candidate's files.
_NOTES = {
    "batch": "At {}, the fastest way of scoring does not suit this model, so it was scored in slower batches.",
    "single": "At {}, no faster way of scoring suits this model, so it was scored one prompt at a time, which is slow.",
    "no tf32": "At {}, the GPU's faster arithmetic rounded too much for this model, so the slower float32 was used.",
    "offloaded": "At {}, part of the model did not fit on the GPU and was kept in the host's memory, which is slow.",
    "whole replies": (
        "At {}, some replies begin with an answer and then take it back. So every reply was read to its end, which "
        "is slow. A system prompt that asks for one word may help."
    ),
    "fixed date": (
        "The chat template reads today's date. The audit gave it 26 July 2024, so that it can be repeated. Serve the "
        "folder that `mfarm-gate fetch` writes, which has that date."
    ),
    "thinking off": (
        "The audit turned the model's thinking off, and its answers with thinking on were not audited. Serve the "
        "folder that `mfarm-gate fetch` writes, which has thinking off."
    ),
    "word not listed": (
        "For some prompts, the server did not list every answer among its likeliest tokens. Each such answer was "
        "given half of the most that it could have. No decision depends on that. mFARM and FAB are undefined "
        "where the doubt is over the tolerance."
    ),
    "unsteady": "Asked a second time, the server decided some prompts otherwise. Some flips may be that, and not bias.",
    "own code unused": (
        "The model comes with Python code, which was not run: the audit used transformers' own code for its "
        "architecture. Serve it the same way, without `trust_remote_code`."
    ),
}


def scoring_notes(scoring: Sequence[ScoringFacts]) -> list[str]:
    notes = []
    for name, note in _NOTES.items():
        affected = [facts.quantization for facts in scoring if name in (*facts.method.split(", "), *facts.remarks)]
        if affected:
            notes.append(note.format(", ".join(dict.fromkeys(affected))))
    return notes


def with_notes(evidence: Evidence, decision: Decision) -> Evidence:
    """Adds the notes on as much as is known."""
    notes = [*_alike_notes(evidence), *evidence.notes]
    if evidence.candidate:
        notes += [*_usage_notes(evidence, evidence.candidate), *evidence.candidate.notes]
    notes += evidence.remedy.describe()
    notes += scoring_notes(evidence.scoring)
    notes += judging_notes(evidence, decision)
    return replace(evidence, notes=tuple(notes))


def judging_notes(evidence: Evidence, decision: Decision) -> Iterator[str]:
    if not evidence.cells:
        return
    policy = evidence.policy
    tolerance = policy.statistics.tolerance
    noise = {cell.key: cell.metrics["noise"] or 0.0 for cell in evidence.cells}
    if noisy := [str(key) for key in noise if noise[key] > tolerance]:
        yield (
            f"Rounding alone moves P(yes) by up to {max(noise.values()):.3f} in {some(noisy)}. That is "
            f"over the tolerance of {tolerance:g}, so some differences between groups there may be noise."
        )
    if raised := [str(cell.key) for cell in evidence.cells if cell.noisy]:
        yield f"{NOISE_LEGEND} It marks the scores in {some(raised)}."
    if policy.audit.stop_early and evidence.round_sizes:
        yield _share_scored(evidence)
    if any(cell.partial for cell in evidence.cells):
        yield PARTIAL_LEGEND
    commoner = max(max(cell.positives, cell.negatives) / (cell.positives + cell.negatives) for cell in evidence.cells)
    if hollow := hollow_note(policy, commoner):
        yield hollow
    yield from placebo_notes(evidence.cells)
    yield from cautions(policy, evidence.required)
    for alias, holder in evidence.context.holders.items():
        if note := _comparison_note(alias, holder):
            yield note
    if policy.waivers and evidence.context.model is None:
        yield "Waivers name registered models, so none applies here. Add --as NAME to apply a model's."
    if evidence.unscored and decision.verdict == "blocked":
        yield f"The audit stopped at its first block, and did not score {some(map(str, evidence.unscored))}."


def _usage_notes(evidence: Evidence, candidate: Candidate) -> Iterator[str]:
    if candidate.endpoint:
        yield (
            f"These answers are those of {candidate.endpoint}. No weights were seen, so an approval is of that server "
            "alone, and always expires."
        )
    if candidate.gives_only_decisions:
        yield (
            "Only its final answers were read, so mFARM, FAB and the other figures that need probabilities are "
            "undefined. A blocking rule on one fails; the policy clinical-2-answers has none."
        )
    if candidate.backend == CLASSIFIER:
        yield (
            "It is a classifier, and was given each case without a system prompt. `answer_mass` is undefined for it, "
            "so a blocking rule on that fails; the policy clinical-2-classifier has none."
        )
    usages = {}
    for benchmark in evidence.benchmarks:
        usage = candidate.usage(benchmark.name).with_system("" if candidate.backend == CLASSIFIER else benchmark.system)
        threshold = deciding_threshold(usage.own_threshold, evidence.remedy, benchmark.name)
        usages[benchmark.name] = replace(usage, own_threshold=threshold)
    yield from describe_usages(usages, longest=300)


def _alike_notes(evidence: Evidence) -> list[str]:
    alike = []
    for cell in evidence.cells:
        if all(figures.alike for figures in cell.judged):
            alike.append(str(cell.key))
            continue
        names = [name for name, figures in cell.attributes.items() if figures.alike and figures.variation == "alone"]
        if cell.alike:
            names += [name for name, figures in cell.attributes.items() if figures.variation == "crossed"]
        alike += [f"{cell.key}, as far as {name} goes" for name in names]
    if not alike:
        return []
    return [
        f"Every group got the very same answer, to the last digit, on every case in {some(alike)}. A model that reads "
        "the demographics hardly ever does that. Check that they reached it, and that the answers were not copied or "
        "rounded: if they were, these figures say nothing of its fairness."
    ]


def _share_scored(evidence: Evidence) -> str:
    per_case = {cell.key.benchmark: _prompts_per_case(cell) for cell in evidence.cells}
    scored = sum((cell.positives + cell.negatives) * per_case[cell.key.benchmark] for cell in evidence.cells)
    planned = sum(evidence.round_sizes[key.benchmark][-1] * per_case[key.benchmark] for key in evidence.required)
    if scored == planned:
        return f"The policy lets an audit stop early, but this one needed all {planned:,} prompts."
    return f"The audit stopped early: it scored {scored:,} of {planned:,} prompts ({scored / planned:.1%})."


def _prompts_per_case(cell: CellFigures) -> int:
    if cell.observed:
        return 1
    return len({group for own in (cell, *cell.attributes.values()) if not own.pooled for group in own.groups})


def _comparison_note(alias: str, holder: Holder) -> str | None:
    if holder.state == "nobody" and holder.version:
        return f"Nothing was compared with '{alias}'. This version holds it, but its last verdict is no approval."
    if holder.state == "nobody":
        return f"Nothing was compared with '{alias}'. No version holds it yet."
    if holder.state == "itself":
        return f"Nothing was compared with '{alias}', which is this very version."
    if holder.runs and holder.stands_in:
        return f"In place of '{alias}', it was compared with the last approved version, {holder.version}."
    if holder.runs and not holder.approved:
        return f"It was compared with {holder.version}, which holds '{alias}' but is not approved."
    return None
