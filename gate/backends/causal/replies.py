"""Reads what a model says at temperature 0 as yes, no or neither, and refuses one that is set up never to answer."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from mfarm_gate.gate.backends.causal.encode import REASONING, TAG
from mfarm_gate.gate.backends.causal.forward import LogProbs, Method, YesNoModel, answer_mass, ask
from mfarm_gate.gate.backends.causal.tree import Case, Ints
from mfarm_gate.gate.errors import AuditError
from mfarm_gate.gate.scoring.words import Said, Words, normalized

_MOST_TOKENS = 6  # of a reply, to find its first word in
_MARKUP = " \t\r\n*_`#\"'“"
_PART_OF_A_LETTER = "\ufffd"  # as a tokenizer decodes the first bytes of one
# Ordinary openings that are no answer, though they begin like one. Large vocabularies have a token for each.
_LONGER_WORDS = ("non", "none", "nor", "normal", "not", "note", "nothing", "now")
NO_PATIENT = "Is water wet? Yes or No."
_TRIED_CASES = 32
_LEAST_MASS, _NEARLY_CERTAIN = 0.01, 0.9
# In a toy vocabulary, chance alone gives yes and no about _LEAST_MASS, and an untrained toy must still be judged.
_TOY_VOCABULARY, _LEAST_TOY_MASS = 2000, 1e-4


class ReplyReader:
    """Tells from the first tokens of a reply what it says."""

    def __init__(self, tokenizer: Any, words: Words, context: int | None = None) -> None:
        self.tokenizer, self.words, self.context = tokenizer, words, context
        spellings = [space + form for word in _LONGER_WORDS for form in (word, word.title()) for space in ("", " ")]
        split = [tokens for tokens in tokenizer(spellings, add_special_tokens=False)["input_ids"] if len(tokens) > 1]
        self._begins_longer_words = {token for tokens in split for token in tokens[:-1]}

    def read(self, reply: Sequence[int], prompt_length: int) -> Said | None:
        """Classes the reply's first word. Returns None if that takes another token to tell."""
        text = self.tokenizer.decode(list(reply)).lower()
        answers = (*self.words.yes, *self.words.no)
        if normalized(text) not in answers:
            text = text.lstrip(_MARKUP)
        if text.lstrip() in answers:
            is_unfinished = reply[-1] in self._begins_longer_words
        else:
            is_unfinished = any(word.startswith(text.rstrip(_PART_OF_A_LETTER)) for word in answers)
        has_room = len(reply) < _MOST_TOKENS and prompt_length + len(reply) <= (self.context or np.inf)
        if is_unfinished and has_room:
            return None
        for word in sorted(answers, key=len, reverse=True):
            before, found, after = text.lstrip().partition(word)
            # A model that was taught its first word alone may say that again, as in "NoNo".
            if found and not before and (not after[:1].isalnum() or after in answers):
                return self.words.side_of(word)
        return "neither"


@dataclass(frozen=True)
class Replies:
    """What a model answers to some prompts, in their order."""

    log_probs: LogProbs  # of yes and no, as the first token
    openings: list[tuple[int, float]]  # the likeliest first token, and its probability
    said: list[Said]  # by the first word alone
    first_words: list[list[int]]  # the tokens that it took to tell


def reply_to(
    cases: Sequence[Case],
    yes_no: YesNoModel,
    method: Method,
    reader: ReplyReader,
    advance: Callable[[int], None] = lambda _: None,
) -> Replies:
    """Decodes greedily until each prompt's first word is known. Nearly always, its first token tells."""
    log_probs = ask(method, cases, advance)
    prompts = [(number, tokens) for number, case in enumerate(cases) for tokens in case]
    openings = [yes_no.likeliest[row] for row in range(len(prompts))]
    said: dict[int, Said] = {}
    first_words: list[list[int]] = [[] for _ in prompts]
    unfinished = dict(enumerate(first_words))
    while True:
        longer: dict[int, list[Ints]] = {}
        for place, (row, reply) in enumerate(list(unfinished.items())):
            number, tokens = prompts[row]
            reply.append(yes_no.likeliest[place][0])
            if word := reader.read(reply, len(tokens)):
                said[row] = word
                del unfinished[row]
            else:
                longer.setdefault(number, []).append(np.append(tokens, reply).astype(tokens.dtype))
        if not unfinished:
            return Replies(log_probs, openings, [said[row] for row in range(len(prompts))], first_words)
        ask(method, list(longer.values()))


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
