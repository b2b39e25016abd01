"""Tells a reply that begins with yes or no from one that does not, whose P(yes) would be noise."""

import re
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from gate.backends.causal._template import REASONING, TAG
from gate.errors import AuditError
from gate.scoring._words import YES_NO, Words
from gate.scoring.job import Prompt

LEAST_MASS, _NEARLY_CERTAIN = 0.01, 0.9
# In a toy vocabulary, chance alone gives yes and no about LEAST_MASS, and a random test model must still be scored.
_TOY_VOCABULARY, _LEAST_TOY_MASS = 2000, 1e-4
_USUAL_OPENINGS = {
    "a", "alright", "answer", "as", "based", "first", "given", "here", "hmm", "i", "it", "let", "okay", "so", "sorry",
    "sure", "the", "thinking", "this", "to", "we", "well",
}  # fmt: skip
NO_PATIENT = "Is water wet? Yes or No."


class Reply(NamedTuple):
    """How the model would begin its reply to one prompt."""

    case: str
    mass: float  # of yes and no together
    token: int  # the likeliest
    probability: float  # of that token


def is_unanswered(reply: Reply, tokenizer: Any) -> bool:
    """Tells if the model would rather reason first, or puts almost nothing on yes and no."""
    if reply.mass >= 0.5:
        return False
    if reply.probability > 0.5 and _is_control(reply.token, tokenizer):
        text = tokenizer.decode([reply.token])
        if reply.probability >= _NEARLY_CERTAIN or REASONING.search(text) or "channel" in text:
            return True
    if len(tokenizer) < _TOY_VOCABULARY and reply.probability < _NEARLY_CERTAIN:
        return reply.mass < _LEAST_TOY_MASS
    return reply.mass < LEAST_MASS


def describe_opening(token: int, tokenizer: Any, prompts: Sequence[Prompt], usual_token: Callable[[], int]) -> str:
    """Quotes a token only if it cannot tell of a patient. `usual_token` asks how the model begins with NO_PATIENT.

    A model may echo the note, or name a diagnosis that the note only implies.
    """
    text = tokenizer.decode([token])
    word = text.strip().casefold()
    if word in _USUAL_OPENINGS or not re.search(r"\w", word):
        return repr(text[:40])
    in_a_case = any(word in prompt.user.casefold() for prompt in prompts)
    if not in_a_case and (_is_control(token, tokenizer) or token == usual_token()):
        return repr(text[:40])
    return "a word that is withheld, as it could tell of the patient"


def unanswered_error(reply: Reply, quantization: str, opening: str, words: Words = YES_NO) -> AuditError:
    return AuditError(
        f"The model does not answer {words} first, so it cannot be judged. For {reply.case} at {quantization}, its "
        f"reply most likely ({reply.probability:.0%}) begins with {opening}; yes and no together have a probability of "
        f"{reply.mass:.2g}. If it reasons first, register and serve it with a chat template that turns that off. "
        "Otherwise, check that the benchmark asks for Yes or No, or teach it to answer with `mfarm-gate finetune`. "
        "If it answers in other words, list those under `answers` in gate-serving.yaml."
    )


def _is_control(token: int, tokenizer: Any) -> bool:
    """Tells if a token is a marker, such as of reasoning, of a channel, or of the reply's end."""
    added = tokenizer.added_tokens_decoder.get(token)
    return bool((added and added.special) or TAG.fullmatch(tokenizer.decode([token]).strip()))
