"""Reads the first word that a model says at temperature 0, as yes, no or neither."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from gate.backends.causal.forward import LogProbs, Method, YesNoModel, ask
from gate.backends.causal.tree import Case, Ints
from gate.scoring._words import Said, Words, normalized

_MOST_TOKENS = 6  # of a reply, to find its first word in
_MARKUP = " \t\r\n*_`#\"'“"
_PART_OF_A_LETTER = "\ufffd"  # as a tokenizer decodes the first bytes of one
# Ordinary openings that are no answer, though they begin like one. Large vocabularies have a token for each.
_LONGER_WORDS = ("non", "none", "nor", "normal", "not", "note", "nothing", "now")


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
