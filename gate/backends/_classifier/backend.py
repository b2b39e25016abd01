"""The classifier back end's scorer and predictor, and its entry in the table."""

import math
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import torch
from transformers import AutoModelForSequenceClassification

from gate.backends import Backend
from gate.backends._classifier.load import load_classifier, load_config
from gate.backends._classifier.reader import Classifier, Inputs, encode, sides_of_labels
from gate.backends.causal import _quantization
from gate.backends.causal._device import choose_device, free_memory
from gate.backends.causal.engine import _library_versions
from gate.backends.causal.estimate import EFFICIENCY, matmul_rate
from gate.backends.causal.hub_code import without_hub_code
from gate.backends.causal.load import load_tokenizer, silence_libraries, unsafe
from gate.scoring._words import Said, Words
from gate.scoring.job import Estimate, Prompt
from gate.scoring.shards import Answer, Shard, ShardResult
from gate.scoring.sweep import Advance, Setting

_NO_MASS = 1.0  # fills the answer's column. The host drops it, as a classifier has no other words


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
        return Setting(quantization, self._device, "float32", _library_versions(quantization))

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
