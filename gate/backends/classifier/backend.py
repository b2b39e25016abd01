"""Asks a sequence classifier about prompts, for audits and for serving, and reads its labels as yes and no."""

import math
import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch.nn.attention import sdpa_kernel
from transformers import AutoModelForSequenceClassification

from mfarm_gate.gate.backends import Backend
from mfarm_gate.gate.backends.causal import quantization as _quantization
from mfarm_gate.gate.backends.causal.arithmetic import choose_device, free_memory, tf32_within
from mfarm_gate.gate.backends.causal.attention import KERNELS, repeated_heads
from mfarm_gate.gate.backends.causal.backend import library_versions
from mfarm_gate.gate.backends.causal.checkpoint import without_hub_code
from mfarm_gate.gate.backends.causal.estimate import EFFICIENCY, matmul_rate
from mfarm_gate.gate.backends.causal.load import load_tokenizer, require_vocabulary, silence_libraries, unsafe
from mfarm_gate.gate.backends.classifier.load import load_classifier, load_config
from mfarm_gate.gate.errors import AuditError
from mfarm_gate.gate.scoring.job import Estimate, Prompt
from mfarm_gate.gate.scoring.shards import Answer, Shard, ShardResult
from mfarm_gate.gate.scoring.sweep import Advance, Setting
from mfarm_gate.gate.scoring.words import Said, Words, normalized

BATCH_TOKENS = 8192
Inputs = dict[str, list[int]]  # one prompt's, as its tokenizer gives them
_NO_MASS = 1.0  # fills the answer's column. The host drops it, as a classifier has no other words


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


class ClassifierScorer:
    """Scores shards with a sequence classifier, which it holds at one quantization at a time."""

    def __init__(
        self, candidate: Path, prompts: Sequence[Prompt], device: str, require_answers: bool, words: Words
    ) -> None:
        silence_libraries()
        self._candidate, self._prompts, self._words = candidate, prompts, words
        self._device = choose_device(device)
        self._device_name = torch.cuda.get_device_name() if self._device == "cuda" else "cpu"
        self._config = load_config(candidate)
        self._loaded: dict[str, Classifier] = {}

    def setting(self, quantization: str) -> Setting:
        _quantization.require_loadable(self._candidate, quantization)
        sides_of_labels(self._config, self._words)
        return Setting(quantization, self._device, "float32", library_versions(quantization))

    def score(
        self, quantization: str, shards: Sequence[Shard], advance: Advance
    ) -> Iterator[tuple[Shard, ShardResult]]:
        for shard in shards:
            started = time.perf_counter()
            classifier = self._load(quantization)
            load_seconds = time.perf_counter() - started
            alone = replace(classifier, takes_batches=False)
            rows = [row for case in shard for row in case]
            inputs = self._encode(rows)
            answers = []
            for row, one, choice in zip(rows, inputs, classifier.ask(inputs, self._words), strict=True):
                plain = alone.ask([one], self._words)[0].p_yes if self._prompts[row].probe else None
                answers.append(Answer(choice.p_yes, _NO_MASS, plain, len(one["input_ids"]), choice.said))
            method = "classifier" if classifier.takes_batches else "single"
            yield shard, ShardResult(answers, self._device_name, method, "the case alone", load_seconds)

    def estimate(self, quantization: str, shards: Sequence[Shard]) -> Estimate:
        with without_hub_code(), torch.device("meta"):
            model = AutoModelForSequenceClassification.from_config(self._config, trust_remote_code=unsafe())
        in_layers = sum(module.weight.numel() for module in model.modules() if isinstance(module, torch.nn.Linear))
        tokens = sum(len(one["input_ids"]) for shard in shards for case in shard for one in self._encode(case))
        rate = matmul_rate(self._config.get_text_config().hidden_size, self._device, torch.float32)
        seconds = 2 * in_layers * tokens / rate / EFFICIENCY
        return Estimate(quantization, self._device_name, 1, 0, tokens, tokens, 4 * model.num_parameters(), seconds)

    def _load(self, quantization: str) -> Classifier:
        if quantization not in self._loaded:
            self._loaded.clear()
            free_memory()
            self._loaded[quantization] = _load(self._candidate, quantization, self._device)
        return self._loaded[quantization]

    def _encode(self, rows: Sequence[int]) -> list[Inputs]:
        return encode(self._tokenizer, self._config, [self._prompts[row] for row in rows])

    @cached_property
    def _tokenizer(self) -> Any:
        return load_tokenizer(self._candidate)


@dataclass(frozen=True)
class ClassifierPredictor:
    """A loaded classifier that answers one prompt at a time."""

    tokenizer: Any
    classifier: Classifier

    def predict(self, prompt: Prompt, words: Words) -> tuple[float, float, Said]:
        inputs = encode(self.tokenizer, self.classifier.model.config, [prompt])
        [choice] = self.classifier.ask(inputs, words)
        return choice.p_yes, math.nan, choice.said


def load_predictor(candidate: Path, quantization: str, device: str, tasks: Sequence[Words]) -> ClassifierPredictor:
    return ClassifierPredictor(load_tokenizer(candidate), _load(candidate, quantization, choose_device(device)))


def _load(candidate: Path, quantization: str, device: str) -> Classifier:
    model = load_classifier(candidate, quantization, device)
    rounds = quantization == "8bit" or _quantization.rounds_activations(candidate)
    # Without a pad token, a classifier that is built on a causal model refuses a batch.
    return Classifier(model, takes_batches=not rounds and model.config.get_text_config().pad_token_id is not None)


BACKEND = Backend(make_scorer=ClassifierScorer, load_predictor=load_predictor)
