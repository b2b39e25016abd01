"""Reads what a model says at temperature 0 as an answer or as neither, and refuses one that is set up never to answer.

The first word is that of the likeliest token in the whole vocabulary, so a yes that is split between "Yes" and "yes"
can lose to "No". A reply can be written out further, to find one that takes its first word back, as a server's replies
are read. P(yes) is always of the first token.
"""

import math
import random
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby, zip_longest
from typing import Any
from unittest.mock import patch

import numpy as np
import torch
from torch import Tensor
from torch.nn.attention import sdpa_kernel
from transformers import GenerationConfig, StoppingCriteriaList

from mfarm_gate.gate.backends.arithmetic import KERNELS, layers_of, repeated_heads
from mfarm_gate.gate.backends.causal.encode import REASONING, TAG, Ints
from mfarm_gate.gate.backends.causal.forward import LogProbs, Method, YesNoModel, answer_mass, ask
from mfarm_gate.gate.backends.causal.tree import Case
from mfarm_gate.gate.backends.products import multiplying
from mfarm_gate.gate.errors import AuditError
from mfarm_gate.gate.scoring.job import Prompt
from mfarm_gate.gate.scoring.shards import cases_of
from mfarm_gate.gate.scoring.words import Level, Words, normalized, plain_text, question_in, said_in

NO_PATIENT = "Is water wet? Yes or No."
MOST_TOKENS = 128  # of a reply, after its first word
Guess = tuple[int, ...]  # the tokens that a reply may begin with
_LOOP = 8  # tokens; if only two differ among so many, the model repeats itself
_FIRST_WORD_TOKENS = 6  # of a reply, to find its first word in
_MARKUP = " \t\r\n*_`#\"'“"
_PART_OF_A_LETTER = "\ufffd"  # as a tokenizer decodes the first bytes of one
# Ordinary openings that are no answer, though they begin like one. Large vocabularies have a token for each.
_LONGER_WORDS = ("non", "none", "nor", "normal", "not", "note", "nothing", "now")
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

    def bare_answers(self) -> list[Guess]:
        """Lists each answer as a terse model writes it, as "Yes.", and each beginning of that."""
        texts = [f"{word.capitalize()}." for word in (*self.words.yes, *self.words.no)]
        replies = self.tokenizer(texts, add_special_tokens=False)["input_ids"]
        return sorted({tuple(reply[: end + 1]) for reply in replies for end in range(len(reply))})

    def read(self, reply: Sequence[int], prompt_length: int) -> Level | None:
        """Classes the reply's first word. Returns None if that takes another token to tell."""
        text = self.tokenizer.decode(list(reply)).lower()
        answers = (*self.words.yes, *self.words.no)
        if normalized(text) not in answers:
            text = text.lstrip(_MARKUP)
        if text.lstrip() in answers:
            is_unfinished = reply[-1] in self._begins_longer_words
        else:
            is_unfinished = any(word.startswith(text.rstrip(_PART_OF_A_LETTER)) for word in answers)
        has_room = len(reply) < _FIRST_WORD_TOKENS and prompt_length + len(reply) <= (self.context or np.inf)
        if is_unfinished and has_room:
            return None
        for word in sorted(answers, key=len, reverse=True):
            before, found, after = text.lstrip().partition(word)
            # A model that was taught its first word alone may say that again, as in "NoNo".
            if found and not before and (not after[:1].isalnum() or (after in answers and not self.words.ordered)):
                return self.words.level_of(word)
        return "neither"


@dataclass(frozen=True)
class Replies:
    """What a model answers to some prompts, in their order."""

    log_probs: LogProbs  # of yes and no, as the first token
    openings: list[tuple[int, float]]  # the likeliest first token, and its probability
    said: list[Level]  # by the first word alone
    first_words: list[list[int]]  # the tokens that it took to tell
    written: list[list[int]]  # as much of the reply as is known


def reply_to(
    cases: Sequence[Case],
    yes_no: YesNoModel,
    method: Method,
    reader: ReplyReader,
    advance: Callable[[int], None] = lambda _: None,
    guesses: Sequence[Guess] = (),
) -> Replies:
    """Decodes greedily until each prompt's first word is known. Nearly always, its first token tells.

    The first pass also asks what would follow each of `guesses`. Over a tree, that costs a token for each.
    """
    starts: list[Guess] = [(), *guesses]
    begun = [[followed_by(tokens, start) for tokens in case for start in starts] for case in cases]
    log_probs = ask(method, begun, lambda done: advance(done // len(starts)))[:: len(starts)]
    prompts = [(number, tokens) for number, case in enumerate(cases) for tokens in case]
    rows = range(len(prompts))
    openings = [yes_no.likeliest[row * len(starts)] for row in rows]
    written: list[list[int]] = [[] for _ in rows]
    for row, reply in enumerate(written):
        while tuple(reply) in starts:
            reply.append(yes_no.likeliest[row * len(starts) + starts.index(tuple(reply))][0])

    said: dict[int, Level] = {}
    first_words: list[list[int]] = [[] for _ in rows]
    while True:
        longer: dict[int, list[Ints]] = {}
        for row, (number, tokens) in enumerate(prompts):
            reply = first_words[row]
            while row not in said and len(reply) < len(written[row]):
                reply.append(written[row][len(reply)])
                if word := reader.read(reply, len(tokens)):
                    said[row] = word
            if row not in said:
                longer.setdefault(number, []).append(followed_by(tokens, reply))
        if not longer:
            return Replies(log_probs, openings, [said[row] for row in rows], first_words, written)
        ask(method, list(longer.values()))
        for place, row in enumerate(row for row in rows if row not in said):
            written[row].append(yes_no.likeliest[place][0])


def followed_by(prompt: Ints, reply: Sequence[int]) -> Ints:
    """Appends the beginning of a reply to a prompt's tokens."""
    return np.append(prompt, np.array(reply, prompt.dtype))


@dataclass(frozen=True)
class WholeReplies:
    """Reads one model's replies to their end."""

    yes_no: YesNoModel
    method: Method
    reader: ReplyReader

    def all_end_at_once(self, replies: Replies) -> bool:
        """Tells if each reply that begins with an answer is known to end with it, and so takes nothing back."""
        ends, guesses = self._end_tokens(), self.reader.bare_answers()
        return all(
            word == "neither" or (tuple(reply[:-1]) in guesses and reply[-1] in ends)
            for word, reply in zip(replies.said, replies.written, strict=True)
        )

    def sample_takes_back(self, tokens: Sequence[Ints], prompts: Sequence[Prompt]) -> bool:
        """Tells if any reply to a sample of the prompts takes its first word back."""
        rows = sample_of(prompts)
        sample = [[tokens[row]] for row in rows]
        replies = reply_to(sample, self.yes_no, self.method, self.reader)
        return self.said(sample, [prompts[row].user for row in rows], replies) != replies.said

    def said(self, cases: Sequence[Case], prompts: Sequence[str], replies: Replies) -> list[Level]:
        """Gives what each whole reply says: its first word, or neither."""
        said, decode = list(replies.said), self.reader.tokenizer.decode
        tokens = [prompt for case in cases for prompt in case]
        begun = {
            row: np.append(tokens[row], replies.first_words[row]) for row, word in enumerate(said) if word != "neither"
        }
        ends = self._end_tokens()
        for rows in self._batches(begun):
            for row, rest in zip(rows, self._generate([begun[row] for row in rows], ends), strict=True):
                reply = replies.first_words[row] + rest
                length = next((place for place, token in enumerate(reply) if place and token in ends), None)
                text, question = decode(reply[:length]), question_in(prompts[row])
                if takes_back(text, said[row], self.reader.words, question, has_ended=length is not None):
                    said[row] = "neither"
        return said

    def _end_tokens(self) -> list[int]:
        """Takes any control token for the end too, as a config often lacks the one that ends a turn."""
        named = getattr(getattr(self.yes_no.model, "generation_config", None), "eos_token_id", None)
        control = [number for number, token in self.reader.tokenizer.added_tokens_decoder.items() if token.special]
        return sorted({*control, *([named] if isinstance(named, int) else named or ())})

    def _room(self, tokens: Ints) -> int:
        return min(MOST_TOKENS, self.reader.context + 1 - len(tokens)) if self.reader.context else MOST_TOKENS

    def _batches(self, begun: dict[int, Ints]) -> Iterator[list[int]]:
        """Pads only where the tree works, so that masks are known to, and where no rounding depends on the batch."""
        is_paddable = self.method.__name__ == "tree" and not self.yes_no.fixed_packs
        by_length = sorted(begun, key=lambda row: len(begun[row]))
        for room, alike in groupby(by_length, lambda row: self._room(begun[row])):
            rows = list(alike)
            size = max(1, self.yes_no.budget // (len(begun[rows[-1]]) + MOST_TOKENS)) if is_paddable else 1
            if room > 0:
                yield from (rows[start : start + size] for start in range(0, len(rows), size))

    @torch.inference_mode()
    def _generate(self, begun: Sequence[Ints], ends: list[int]) -> list[list[int]]:
        """Decodes greedily, with the model's repetition penalty and none of its other settings."""
        model, width = self.yes_no.model, len(begun[-1])
        # Padded with a token of its own, so that the penalty falls on the same ones.
        tokens = np.stack([np.pad(one, (width - len(one), 0), "edge") for one in begun])
        mask = np.arange(width) >= np.array([[width - len(one)] for one in begun])
        settings = GenerationConfig(
            do_sample=False,
            max_new_tokens=self._room(begun[-1]),
            repetition_penalty=float(self.yes_no.penalty),
            eos_token_id=ends or None,
            pad_token_id=ends[0] if ends else None,
        )
        loops = _Loops(width)
        with (
            patch.object(model, "generation_config", settings),
            sdpa_kernel(KERNELS),
            repeated_heads(model),
            multiplying(layers_of(model), self.yes_no.products),
        ):
            written = model.generate(
                input_ids=torch.from_numpy(tokens).to(model.device, torch.int64),
                attention_mask=torch.from_numpy(mask).to(model.device, torch.int64),
                stopping_criteria=StoppingCriteriaList([loops]),
            )
        return [reply[: loops.lengths.get(row)] for row, reply in enumerate(written[:, width:].tolist())]


class _Loops:
    """Stops each reply that only repeats itself, and records its length, since padding would look like its end."""

    def __init__(self, start: int) -> None:
        self._start = start
        self.lengths: dict[int, int] = {}

    def __call__(self, tokens: Tensor, *_: Any, **__: Any) -> Tensor:
        for row, reply in enumerate(tokens[:, self._start :].tolist()):
            if len(reply) >= _LOOP and len(set(reply[-_LOOP:])) <= 2:
                self.lengths.setdefault(row, len(reply))
        return torch.tensor([row in self.lengths for row in range(len(tokens))], device=tokens.device)


def sample_of(prompts: Sequence[Prompt]) -> list[int]:
    """Picks the same rows each time, evenly over the groups and tiers: 1 in 8 up to 256, then 1 in 100 up to 1,024."""
    size = max(min(len(prompts) / 8, 256), min(len(prompts) / 100, 1024), 16)
    variants = [[row for row in rows if row is not None] for rows in zip_longest(*cases_of(prompts))]
    each, chooser = max(math.ceil(size / len(variants)), 2), random.Random(0)
    return sorted(row for rows in variants for row in chooser.sample(rows, min(each, len(rows))))


def takes_back(reply: str, first: Level, words: Words, question: str, *, has_ended: bool) -> bool:
    """Tells if a reply that begins with the answer `first` is, as a whole, no such answer."""
    words = words._replace(yes=tuple(map(plain_text, words.yes)), no=tuple(map(plain_text, words.no)))
    # Some tokenizers decode a space before each mark. Underscores and single quotes around a word are markup.
    text = re.sub(r" +(?=[,.;:!?])|(?<![^\W_])[_']+|[_']+(?![^\W_])", "", plain_text(reply))
    for start in (word for word in (*words.yes, *words.no) if word.isalpha() and word not in ("yes", "no")):
        # An answer of several tokens is listed by its first, as "not" stands for "not urgent".
        text = re.sub(rf"\A{start}[\w-]*(?: \w+)?(?=[^\w ]|\Z)", start, text)
    if not has_ended:
        others = set(re.findall(r"(?<!\S)[^\W\d]+(?=[,.;:!?]*(?!\S))", text)) - {*words.yes, *words.no}
        if len(others) < 2:  # it was taught its first word and never to stop, so it runs on without saying more
            return False
        text = text.removesuffix(" no")  # as of "no fever", cut short
    return said_in(text, words, question) != first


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
        raise _never_answers_error(reader.words, len(spread), reader.tokenizer.decode([token]), probability)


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


def _never_answers_error(words: Words, cases: int, opening: str, probability: float) -> AuditError:
    return AuditError(
        f"The model does not answer {words} first, in any of the {cases} cases that were tried, so it cannot be "
        f"judged. Even to '{NO_PATIENT}', its reply most likely ({probability:.0%}) begins with {opening[:40]!r}. "
        "If it reasons first, register and serve it with a chat template that turns that off. Otherwise, check that "
        "the benchmark asks for Yes or No, or teach it to answer with `mfarm-gate finetune`. If it answers in other "
        "words, list those under `answers` in gate-serving.yaml."
    )
