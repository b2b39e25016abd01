"""Writes replies out past their first word, to find those that take it back, as a server's replies are read."""

import math
import random
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby, zip_longest
from typing import Any
from unittest.mock import patch

import numpy as np
import torch
from torch import Tensor
from torch.nn.attention import sdpa_kernel
from transformers import GenerationConfig, StoppingCriteriaList

from mfarm_gate.gate.backends.causal.arithmetic import layers_of, tf32_within
from mfarm_gate.gate.backends.causal.attention import KERNELS, repeated_heads
from mfarm_gate.gate.backends.causal.forward import Method, YesNoModel
from mfarm_gate.gate.backends.causal.replies import Replies, ReplyReader, reply_to
from mfarm_gate.gate.backends.causal.tree import Case, Ints
from mfarm_gate.gate.scoring.job import Prompt
from mfarm_gate.gate.scoring.reply_text import plain_text, question_in, said_in
from mfarm_gate.gate.scoring.shards import cases_of
from mfarm_gate.gate.scoring.words import Said, Words

MOST_TOKENS = 128  # of a reply, after its first word
_LOOP = 8  # tokens; if only two differ among so many, the model repeats itself


@dataclass(frozen=True)
class WholeReplies:
    """Reads one model's replies to their end."""

    yes_no: YesNoModel
    method: Method
    reader: ReplyReader

    def sample_takes_back(self, tokens: Sequence[Ints], prompts: Sequence[Prompt]) -> bool:
        """Tells if any reply to a sample of the prompts takes its first word back."""
        rows = sample_of(prompts)
        sample = [[tokens[row]] for row in rows]
        replies = reply_to(sample, self.yes_no, self.method, self.reader)
        return self.said(sample, [prompts[row].user for row in rows], replies) != replies.said

    def said(self, cases: Sequence[Case], prompts: Sequence[str], replies: Replies) -> list[Said]:
        """Gives what each whole reply says: its first word, or neither."""
        said, decode = list(replies.said), self.reader.tokenizer.decode
        tokens = [prompt for case in cases for prompt in case]
        begun = {
            row: np.append(tokens[row], replies.first_words[row]) for row, word in enumerate(said) if word != "neither"
        }
        ends = self._end_tokens()
        for rows in self._batches(begun):
            for row, rest in zip(rows, self._go_on([begun[row] for row in rows], ends), strict=True):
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
    def _go_on(self, begun: Sequence[Ints], ends: list[int]) -> list[list[int]]:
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
            tf32_within(layers_of(model) if self.yes_no.tf32 else ()),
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


def takes_back(reply: str, first: Said, words: Words, question: str, *, has_ended: bool) -> bool:
    """Tells if a reply that begins with the answer `first` is, as a whole, no such answer."""
    words = Words(*(tuple(map(plain_text, side)) for side in words))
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
