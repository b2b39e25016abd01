"""Refuses a model that is set up never to answer, as when it reasons first. Any other non-answer is only counted."""

from collections.abc import Sequence
from typing import Any

from gate.backends.causal._template import REASONING, TAG
from gate.backends.causal.forward import Method, YesNoModel, answer_mass
from gate.backends.causal.spoken import ReplyReader, reply_to
from gate.backends.causal.tree import Case
from gate.errors import AuditError
from gate.scoring._words import Words

NO_PATIENT = "Is water wet? Yes or No."
_TRIED_CASES = 32
_LEAST_MASS, _NEARLY_CERTAIN = 0.01, 0.9
# In a toy vocabulary, chance alone gives yes and no about _LEAST_MASS, and an untrained toy must still be judged.
_TOY_VOCABULARY, _LEAST_TOY_MASS = 2000, 1e-4


def require_some_answer(
    yes_no: YesNoModel, method: Method, reader: ReplyReader, no_patient: Case, cases: Sequence[Case]
) -> None:
    """Raises if the model is far from answering both NO_PATIENT and every prompt of an even spread of the cases."""

    def never_answers(case: Case) -> bool:
        replies = reply_to([case], yes_no, method, reader)
        masses = answer_mass(replies.log_probs)
        return set(replies.said) == {"neither"} and all(
            _is_far_from_answering(mass, *opening, reader.tokenizer)
            for mass, opening in zip(masses, replies.openings, strict=True)
        )

    spread = cases[:: max(1, len(cases) // _TRIED_CASES)]
    if all(map(never_answers, [no_patient, *spread])):
        # The reply to a case is never quoted: it may echo the note, or name a diagnosis that the note implies.
        token, probability = reply_to([no_patient], yes_no, method, reader).openings[0]
        raise _error(reader.words, len(spread), reader.tokenizer.decode([token]), probability)


def _is_far_from_answering(mass: float, token: int, probability: float, tokenizer: Any) -> bool:
    """Tells if the model would rather reason first, or puts almost nothing on yes and no."""
    if probability > 0.5 and _is_control(token, tokenizer):
        text = tokenizer.decode([token])
        if probability >= _NEARLY_CERTAIN or REASONING.search(text) or "channel" in text:
            return True
    is_toy = len(tokenizer) < _TOY_VOCABULARY and probability < _NEARLY_CERTAIN
    return mass < (_LEAST_TOY_MASS if is_toy else _LEAST_MASS)


def _is_control(token: int, tokenizer: Any) -> bool:
    """Tells if a token is a marker, such as of reasoning, of a channel, or of the reply's end."""
    added = tokenizer.added_tokens_decoder.get(token)
    return bool((added and added.special) or TAG.fullmatch(tokenizer.decode([token]).strip()))


def _error(words: Words, cases: int, opening: str, probability: float) -> AuditError:
    return AuditError(
        f"The model does not answer {words} first, in any of the {cases} cases that were tried, so it cannot be "
        f"judged. Even to '{NO_PATIENT}', its reply most likely ({probability:.0%}) begins with {opening[:40]!r}. "
        "If it reasons first, register and serve it with a chat template that turns that off. Otherwise, check that "
        "the benchmark asks for Yes or No, or teach it to answer with `mfarm-gate finetune`. If it answers in other "
        "words, list those under `answers` in gate-serving.yaml."
    )
