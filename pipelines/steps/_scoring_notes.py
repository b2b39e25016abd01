"""Tells a reviewer where scoring took a slower way, or fixed something that a server would not."""

from collections.abc import Sequence

from gate.scoring.job import ScoringFacts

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
