"""The two kinds of model that can be trained. Each is loaded and asked by the code that scores it."""

from collections.abc import Iterator
from contextlib import nullcontext
from pathlib import Path
from typing import Any, Protocol

import pandas as pd
import torch
from peft import LoraConfig, get_peft_model
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel
from transformers import AutoModelForSequenceClassification

from mfarm_gate.gate.backends import classifier, loading
from mfarm_gate.gate.backends.causal.encode import Encoder
from mfarm_gate.gate.backends.causal.forward import YesNoModel
from mfarm_gate.gate.backends.causal.load import is_encoder, load_model_config, load_parts
from mfarm_gate.gate.backends.causal.probe import choose_method
from mfarm_gate.gate.backends.causal.tree import Case
from mfarm_gate.gate.candidate.layout import CLASSIFIER
from mfarm_gate.gate.candidate.usage import Usage
from mfarm_gate.gate.errors import InputError
from mfarm_gate.gate.remedy.cases import TrainingSet
from mfarm_gate.gate.remedy.record import Training
from mfarm_gate.gate.scoring.job import Prompt
from mfarm_gate.gate.scoring.words import Words

_CASE = "a training case"  # as an error names it


class Learner(Protocol):
    """A model that is ready to train. It has no dropout, so that a case's variants differ by their words alone."""

    model: Any
    adapter: Any  # peft's wrapper, or None if all the weights are trained

    def log_probs(self, rows: pd.DataFrame) -> Tensor:
        """Returns each prompt's log-probabilities of yes and of no, among all that the model could answer."""

    def save(self, folder: Path) -> None:
        """Writes the whole model as transformers does, or the adapter as peft does."""


def load_learner(candidate: Path, backend: str, training_set: TrainingSet, usage: Usage, device: str) -> Learner:
    """Loads a staged candidate. An encoder without a head, such as a pretrained BERT, becomes a classifier."""
    needs_head = backend != CLASSIFIER and is_encoder(loading.read_config(candidate))
    if training_set.training.layers and not needs_head:
        raise InputError("--layers is for a pretrained encoder that has no head yet, such as BERT. Leave it out.")
    torch.manual_seed(training_set.training.seed)
    if needs_head or backend == CLASSIFIER:
        return _Classifier(candidate, training_set.training, usage.words, device, needs_head)
    return _LanguageModel(candidate, training_set, usage, device)


class _LanguageModel:
    """A causal model, asked through the prefix tree."""

    def __init__(self, candidate: Path, training_set: TrainingSet, usage: Usage, device: str) -> None:
        training, config = training_set.training, load_model_config(candidate)
        # Training tolerates bfloat16's rounding, and its result is audited in float32 like any other candidate.
        # But a small update to a weight itself would be rounded away.
        arithmetic = torch.bfloat16 if device == "cuda" and not training.full else torch.float32
        self._encoder = Encoder(loading.load_tokenizer(candidate), config, usage.words)
        self._system, self._vocabulary = usage.system or "", config.get_text_config().vocab_size
        model, adapter = load_parts(candidate, training.precision, device, arithmetic, trainable=True)
        self.model, self.adapter = _made_trainable(model, adapter, training, "CAUSAL_LM")
        # One pass a step, for one backward.
        yes_no = YesNoModel(self.model, self._encoder.yes, self._encoder.no, budget=10**9)
        prompts = training_set.prompts
        longest_case = prompts["case_id"][prompts["prompt"].str.len().idxmax()]
        self._method = choose_method(yes_no, self._encode(prompts[prompts["case_id"] == longest_case]), arithmetic)

    def log_probs(self, rows: pd.DataFrame) -> Tensor:
        places, parts = zip(*self._method(self._encode(rows)), strict=True)
        return torch.cat(parts)[torch.tensor([row for own in places for row in own]).argsort()]

    def save(self, folder: Path) -> None:
        _save(self, folder, self._vocabulary)

    def _encode(self, rows: pd.DataFrame) -> list[Case]:
        return [
            self._encoder.encode([Prompt(_CASE, self._system, text) for text in own["prompt"]])
            for _, own in rows.groupby("case_id", sort=False)
        ]


class _Classifier:
    """A sequence classifier, asked in padded batches."""

    def __init__(self, candidate: Path, training: Training, words: Words, device: str, needs_head: bool) -> None:
        self._tokenizer, self._has_new_head = loading.load_tokenizer(candidate), needs_head
        self._vocabulary = loading.read_config(candidate).get_text_config().vocab_size
        adapter, new_modules = None, None
        if needs_head:
            model, new_modules = _with_new_head(candidate, training, words, device)
        else:
            model, adapter = classifier.load_parts(candidate, training.precision, device, trainable=True)
        self._sides = classifier.levels_of_labels(model.config, words)
        self.model, self.adapter = _made_trainable(model, adapter, training, "SEQ_CLS", new_modules)
        # The weights stay float32. A CPU without instructions for bfloat16 would be many times slower in it.
        self._in_bfloat16 = device == "cuda" or torch.cpu.get_capabilities().get("avx512_bf16", False)

    def log_probs(self, rows: pd.DataFrame) -> Tensor:
        prompts = [Prompt(_CASE, "", text) for text in rows["prompt"]]
        inputs = classifier.tokenize(self._tokenizer, self.model.config, prompts)
        loading.require_vocabulary(self.model, (one["input_ids"] for one in inputs))
        batches = list(self._batches(rows))
        logits = torch.cat([self._logits([inputs[row] for row in batch]) for batch in batches])
        in_order = logits[torch.tensor([row for batch in batches for row in batch]).argsort()]
        return classifier.yes_and_no(in_order, self._sides)

    def save(self, folder: Path) -> None:
        _save(self, folder, self._vocabulary)
        if self.adapter and self._has_new_head:  # peft does not save the labels' names
            self.model.config.save_pretrained(folder)

    def _batches(self, rows: pd.DataFrame) -> Iterator[list[int]]:
        """Puts a tier's prompts together, as they are about as long. Where padding would move tokens, each is alone."""
        tokenizer, pad_token = self._tokenizer, self.model.config.get_text_config().pad_token_id
        if pad_token is not None and (tokenizer.pad_token_id, tokenizer.padding_side) == (pad_token, "right"):
            yield from (places.tolist() for places in rows.groupby("tier").indices.values())
        else:
            yield from ([row] for row in range(len(rows)))

    def _logits(self, batch: list[classifier.Inputs]) -> Tensor:
        padded = self._tokenizer.pad(batch, padding=len(batch) > 1, pad_to_multiple_of=8)
        tensors = {name: torch.tensor(values, device=self.model.device) for name, values in padded.items()}
        device = self.model.device.type
        attention = sdpa_kernel(SDPBackend.MATH) if device == "cpu" else nullcontext()  # the fused one is slow there
        arithmetic = torch.autocast(device, torch.bfloat16, enabled=self._in_bfloat16)
        with attention, arithmetic, classifier.first_token_only(self.model):
            logits: Tensor = self.model(**tensors).logits
        return logits.float()


def _with_new_head(candidate: Path, training: Training, words: Words, device: str) -> tuple[Any, list[str]]:
    """Loads an encoder's first layers under a random head. Returns the model, and the names of its new modules."""
    if (candidate / "adapter").is_dir():
        raise InputError("The encoder's adapter has no head for a yes or a no. Merge it, or start from its base.")
    if training.quantization != "16bit":
        raise InputError("An encoder gets its head unquantized. Leave --quantization out.")
    config = loading.read_config(candidate)
    if training.layers:
        if training.layers > config.num_hidden_layers:
            raise InputError(f"--layers cannot be {training.layers}: the encoder has {config.num_hidden_layers}.")
        config.num_hidden_layers = training.layers
        if getattr(config, "layer_types", None):
            config.layer_types = config.layer_types[: training.layers]
    config.id2label, config.label2id = {0: words.no[0], 1: words.yes[0]}, {words.no[0]: 0, words.yes[0]: 1}
    config.problem_type = None
    loading.require_only_tensors(candidate)
    with loading.explaining_failure(candidate):
        model, report = AutoModelForSequenceClassification.from_pretrained(
            candidate / "base",
            config=config,
            dtype=torch.float32,
            device_map=device,
            ignore_mismatched_sizes=True,  # a head for another task
            **loading.weights_options(),
        )
    untrained = sorted({*report["missing_keys"], *(name for name, *_ in report["mismatched_keys"])})
    prefix = f"{model.base_model_prefix}."
    loading.require_whole([name for name in untrained if name.startswith(prefix) and ".pooler." not in name], [])
    return model, sorted({name.removeprefix(prefix).partition(".")[0] for name in untrained})


def _made_trainable(
    model: Any, adapter: Any, training: Training, task: str, new_modules: list[str] | None = None
) -> tuple[Any, Any]:
    """Opens all the weights to training; or the candidate's own adapter if it has one; or else a new one."""
    if training.full:
        model = adapter.merge_and_unload() if adapter else model
        return model.requires_grad_(True).eval(), None
    if adapter is None:
        torch.manual_seed(training.seed)
        config = LoraConfig(task_type=task, r=training.rank, lora_alpha=2 * training.rank, target_modules="all-linear")
        config.modules_to_save = new_modules
        if any(name.endswith(".router") for name, _ in model.named_modules()):
            config.exclude_modules = {"router"}  # Llama 4's is a linear layer with two outputs, on which peft fails
        adapter = get_peft_model(model, config)
    return model.eval(), adapter


def _save(learner: Learner, folder: Path, base_vocabulary: int) -> None:
    if learner.adapter is None:
        learner.model.save_pretrained(folder)
        return
    # "auto" would ask the hub about the base.
    grown = learner.adapter.get_input_embeddings().weight.shape[0] != base_vocabulary
    learner.adapter.save_pretrained(folder, save_embedding_layers=grown)
    (folder / "README.md").unlink(missing_ok=True)  # peft's empty model card
    (folder / "adapter_model.bin").unlink(missing_ok=True)  # the weights from before this training
