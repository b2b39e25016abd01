"""Asks a sequence classifier about prompts, and reads its labels as yes and no."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import torch

from gate.errors import AuditError
from gate.scoring._words import Words, normalized
from gate.scoring.job import Prompt

BATCH_TOKENS = 8192
Inputs = dict[str, list[int]]  # one prompt's, as its tokenizer gives them


def yes_labels(config: Any, words: Words) -> list[bool]:
    """Tells for each label if it is a yes. It never guesses what `LABEL_1` means."""
    labels = [normalized(str(config.id2label[number])) for number in range(config.num_labels)]
    is_yes = [label in words.yes for label in labels]
    if is_yes == [False]:
        raise AuditError(
            "The classifier has one output, which must stand for yes. If it does, register a gate-serving.yaml with "
            f"`answers: {{yes: {labels[0][:40]}, no: none}}` beside the weights."
        )
    has_both = is_yes == [True] or (any(is_yes) and not all(is_yes))
    if not has_both or not set(labels) <= {*words.yes, *words.no}:
        names = ", ".join(str(name)[:40] for name in list(config.id2label.values())[:20])
        raise AuditError(
            f"The classifier's labels are {names}. Say of each whether it is a yes or a no, in a gate-serving.yaml "
            "beside the weights, as in `answers: {yes: [LABEL_1], no: [LABEL_0]}`."
        )
    return is_yes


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

    def ask(self, inputs: Sequence[Inputs], words: Words) -> list[float]:
        """Returns each prompt's P(yes)."""
        is_yes = torch.tensor(yes_labels(self.model.config, words))
        answers = [0.0] * len(inputs)
        for rows in self._batches(inputs):
            for row, p_yes in zip(rows, self._p_yes([inputs[row] for row in rows], is_yes), strict=True):
                answers[row] = p_yes
        return answers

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
    def _p_yes(self, batch: list[Inputs], is_yes: torch.Tensor) -> list[float]:
        tensors = {name: torch.tensor([one[name] for one in batch], device=self.model.device) for name in batch[0]}
        logits = self.model(**tensors).logits.double().cpu()
        if not logits.isfinite().all():
            raise AuditError("The classifier's output is not a number. Check its weights for NaN or overflow.")
        if len(is_yes) == 1:
            return list(logits[:, 0].sigmoid().tolist())
        return list(logits.softmax(-1)[:, is_yes].sum(-1).clamp(max=1).tolist())
