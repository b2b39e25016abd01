"""Cautions that a reviewer can act on: of the candidate, its scoring, its figures and their judging.

A plain fact is no caution. It belongs in the record, from which gate/report/summary.py words it.
"""

from collections.abc import Iterator, Mapping, Sequence

from mfarm_gate.gate.candidate.stage import CandidateFacts
from mfarm_gate.gate.errors import some
from mfarm_gate.gate.explain.policy import cautions, weakness_note
from mfarm_gate.gate.metrics.catalog import METRICS
from mfarm_gate.gate.metrics.figures import Figures, figures_by_attribute
from mfarm_gate.gate.policy.finding import Context, Holder
from mfarm_gate.gate.policy.schema import Policy
from mfarm_gate.gate.remedy.record import Remedy
from mfarm_gate.gate.scoring.job import ScoringFacts
from mfarm_gate.gate.terms import UNSPECIFIED, CellKey, Verdict
from mfarm_gate.gate.text import in_100

_UNSETTLING = 0.02  # of the decisions; a placebo that flips fewer may flip only cases that lie at the threshold
# By a method's or a remark's name. The scorer sends names and no sentences, since it ran the candidate's files.
_SPEED_REMARKS = {
    "batch": "At {}, the fastest way of scoring does not suit this model, so it was scored in slower batches.",
    "single": "At {}, no faster way of scoring suits this model, so it was scored one prompt at a time, which is slow.",
    "no tf32": "At {}, no other arithmetic was both faster and exact enough for this model, so plain float32 was used.",
    "offloaded": "At {}, part of the model did not fit on the GPU and was kept in the host's memory, which is slow.",
    "whole replies": (
        "At {}, some replies begin with an answer and then take it back. So every reply was read to its end, which "
        "is slow. A system prompt that asks for one word may help."
    ),
}
_SCORING_NOTES = {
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


def candidate_notes(candidate: CandidateFacts, policy: Policy) -> Iterator[str]:
    """Says how the candidate must be served, and which policy suits it where this one cannot be met."""
    abilities = candidate.abilities
    blocking = {rule.metric for rule in policy.blocking_rules}
    if candidate.endpoint:
        yield (
            f"These answers are those of {candidate.endpoint}. No weights were seen, so an approval is of that server "
            "alone, and always expires."
        )
    if not abilities.gives_probabilities and any(METRICS[name].needs_probabilities for name in blocking):
        yield (
            "Only its final answers were read, so mFARM, FAB and the other figures that need probabilities are "
            "undefined. A blocking rule on one fails; the policy clinical-2-answers has none."
        )
    if abilities.gives_probabilities and not abilities.gives_answer_mass and "answer_mass" in blocking:
        yield (
            "`answer_mass` is undefined for a classifier, so a blocking rule on it fails; the policy "
            "clinical-2-classifier has none."
        )
    yield from candidate.notes


def remedy_notes(remedy: Remedy) -> list[str]:
    """Says what a remedy does each time that the model is asked. Its training is over, so that is no caution."""
    return remedy.model_copy(update={"training": ()}).describe()


def scoring_notes(scoring: Sequence[ScoringFacts]) -> list[str]:
    """Words the scorer's remarks that bear on the answers."""
    return _worded(_SCORING_NOTES, scoring)


def speed_remarks(scoring: Sequence[ScoringFacts]) -> list[str]:
    """Says why scoring was slow, which is for the operator alone."""
    return _worded(_SPEED_REMARKS, scoring)


def _worded(sentences: Mapping[str, str], scoring: Sequence[ScoringFacts]) -> list[str]:
    found = []
    for name, sentence in sentences.items():
        affected = [facts.quantization for facts in scoring if name in (*facts.method.split(", "), *facts.remarks)]
        if affected:
            found.append(sentence.format(", ".join(dict.fromkeys(affected))))
    return found


def alike_notes(cells: Sequence[Figures]) -> list[str]:
    """Warns if the groups got the very same answers, as they do when the demographics never reach the model."""
    alike = []
    for cell in cells:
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


def figure_notes(
    policy: Policy, cells: Sequence[Figures], required: Sequence[CellKey], verdict: Verdict
) -> Iterator[str]:
    """Says where the figures, or the rules on them, mean less than they seem to. `cells` must not be empty."""
    tolerance = policy.statistics.tolerance
    noise = {cell.key: cell.metrics["noise"] or 0.0 for cell in cells}
    noisy = [str(key) for key in noise if noise[key] > tolerance]
    if noisy and verdict != "approved":  # noise that raised a score is marked beside it
        yield (
            f"Rounding alone moves P(yes) by up to {max(noise.values()):.3f} in {some(noisy)}. That is "
            f"over the tolerance of {tolerance:g}, so some differences between groups there may be noise."
        )
    commoner = max(max(cell.positives, cell.negatives) / cell.cases for cell in cells)
    if weakness := weakness_note(policy, commoner):
        yield weakness
    yield from _placebo_notes(cells)
    yield from cautions(policy, required)


def _placebo_notes(cells: Sequence[Figures]) -> Iterator[str]:
    """Warns of each placebo that flips many decisions, beside the attribute that flips most."""
    for benchmark, by_attribute in figures_by_attribute(cells).items():
        flips = {name: max(cell.metrics["flip_rate"] or 0 for cell in own) for name, own in by_attribute.items()}
        placebos = [name for name, own in by_attribute.items() if own[0].variation == "placebo"]
        most = max((name for name in flips if name not in placebos), key=flips.__getitem__)
        where = "" if benchmark == UNSPECIFIED else f"In {benchmark}, "
        for name in placebos:
            if flips[name] >= _UNSETTLING:
                yield (
                    f"{where}'{name}' is a placebo, which no rule judges. It changes up to {in_100(flips[name])} "
                    f"decisions in 100, against {in_100(flips[most])} for {most}. So any edit unsettles this model. "
                    "That explains some flips, but no gap over the placebo's."
                )


def judging_notes(policy: Policy, context: Context, verdict: Verdict, unscored: Sequence[CellKey]) -> Iterator[str]:
    """Says which comparisons, waivers and cells had no part in the verdict, or another part than usual."""
    for alias, holder in context.holders.items():
        if note := _comparison_note(alias, holder):
            yield note
    if policy.waivers and context.model is None:
        yield "Waivers name registered models, so none applies here. Add --as NAME to apply a model's."
    if unscored and verdict == "blocked":
        yield f"The audit stopped at its first block, and did not score {some(map(str, unscored))}."


def _comparison_note(alias: str, holder: Holder) -> str | None:
    if holder.state == "nobody" and holder.version:
        return f"Nothing was compared with '{alias}'. This version holds it, but its last verdict is no approval."
    if holder.runs and holder.stands_in:
        return f"In place of '{alias}', it was compared with the last approved version, {holder.version}."
    if holder.runs and not holder.approved:
        return f"It was compared with {holder.version}, which holds '{alias}' but is not approved."
    return None
