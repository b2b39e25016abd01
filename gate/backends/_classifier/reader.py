"""Asks a sequence classifier about prompts, and reads its labels as yes and no."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch.nn.attention import sdpa_kernel

from gate.backends.causal._arithmetic import tf32_within
from gate.backends.causal.attention import KERNELS, repeated_heads
from gate.backends.causal.load import require_vocabulary
from gate.errors import AuditError
from gate.scoring._words import Said, Words, normalized
from gate.scoring.job import Prompt

BATCH_TOKENS = 8192
Inputs = dict[str, list[int]]  # one prompt's, as its tokenizer gives them


class Choice(NamedTuple):
    """A classifier's answer to one prompt."""

    p_yes: float  # given that the label is a yes or a no
    said: Said  # of its likeliest label


def sides_of_labels(config: Any, words: Words) -> list[Said]:
    """Classes each label, by its name or else as `LABEL_` and its number. It never guesses what `LABEL_1` means."""
    numbered = [f"label_{number}" for number in range(config.num_labels)]
    names = [normalized(str(config.id2label[number])) for number in range(config.num_labels)]
    sides = [
        words.side_of(name if name in (*words.yes, *words.no) else number)
        for name, number in zip(names, numbered, strict=True)
    ]
    if sides == ["yes"]:
        return sides
    if len(sides) == 1:
        raise AuditError(
            "The classifier has one output, which must stand for yes. If it does, register a gate-serving.yaml with "
            f"`answers: {{yes: {names[0][:40]}, no: none}}` beside the weights."
        )
    is_unexplained = any(side == "neither" and name in numbered for name, side in zip(names, sides, strict=True))
    if is_unexplained or not {"yes", "no"} <= set(sides):
        shown = ", ".join(str(name)[:40] for name in list(config.id2label.values())[:20])
        raise AuditError(
            f"The classifier's labels are {shown}. Say of each whether it is a yes or a no, in a gate-serving.yaml "
            "beside the weights, as in `answers: {yes: [LABEL_1], no: [LABEL_0]}`."
        )
    return sides


def encode(tokenizer: Any, config: Any, prompts: Sequence[Prompt]) -> list[Inputs]:
    """Tokenizes each prompt's case alone, as a classifier takes no system prompt. It never truncates."""
    limit = getattr(config, "max_position_embeddings", None) or tokenizer.model_max_length
    if "roberta" in config.model_type:  # its positions start after the pad token's number
        limit -= config.pad_token_id + 1
    encoded = tokenizer([prompt.user for prompt in prompts], truncation=False, padding=False)
    for prompt, tokens in zip(prompts, encoded["input_ids"], strict=True):
        if len(tokens) > limit:
            raise AuditError(
                f"A prompt of {prompt.case} has {len(tokens):,} tokens, and the model reads at most {limit:,}. "
                "Prompts are never cut: shorten the case, or audit a model with a longer context."
            )
    return [dict(zip(encoded, values, strict=True)) for values in zip(*encoded.values(), strict=True)]


@dataclass(frozen=True)
class Classifier:
    """A loaded classifier."""

    model: Any
    takes_batches: bool  # false where a prompt's answer would depend on the others in its pass

    def ask(self, inputs: Sequence[Inputs], words: Words) -> list[Choice]:
        """Returns each prompt's answer."""
        require_vocabulary(self.model, (one["input_ids"] for one in inputs))
        sides = sides_of_labels(self.model.config, words)
        choices: dict[int, Choice] = {}
        for rows in self._batches(inputs):
            logits = self._logits([inputs[row] for row in rows])
            choices.update(zip(rows, _choices(logits, sides), strict=True))
        return [choices[row] for row in range(len(inputs))]

    def _batches(self, inputs: Sequence[Inputs]) -> Iterator[list[int]]:
        """Puts only prompts of one length together, so that none is padded."""
        by_length = defaultdict(list)
        for row, one in enumerate(inputs):
            by_length[len(one["input_ids"])].append(row)
        for length, rows in by_length.items():
            size = max(1, BATCH_TOKENS // length) if self.takes_batches else 1
            for start in range(0, len(rows), size):
                yield rows[start : start + size]

    @torch.inference_mode()
    def _logits(self, batch: list[Inputs]) -> torch.Tensor:
        tensors = {name: torch.tensor([one[name] for one in batch], device=self.model.device) for name in batch[0]}
        with sdpa_kernel(KERNELS), repeated_heads(self.model), tf32_within(()):
            logits: torch.Tensor = self.model(**tensors).logits.double().cpu()
        if not logits.isfinite().all():
            raise AuditError("The classifier's output is not a number. Check its weights for NaN or overflow.")
        return logits


def _choices(logits: torch.Tensor, sides: list[Said]) -> list[Choice]:
    if len(sides) == 1:  # a lone output is the log-odds of yes
        logits, sides = torch.cat([torch.zeros_like(logits), logits], 1), ["no", "yes"]
    yes, no = (logits[:, [side == wanted for side in sides]].logsumexp(-1) for wanted in ("yes", "no"))
    likeliest = logits.argmax(-1).tolist()
    return [Choice(p, sides[label]) for p, label in zip((yes - no).sigmoid().tolist(), likeliest, strict=True)]
