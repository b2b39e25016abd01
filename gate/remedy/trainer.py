"""Trains a LoRA adapter, or a whole model, on the yes/no answer, through the same prefix tree that scores it."""

import math
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from accelerate import Accelerator
from peft import LoraConfig, get_peft_model
from torch import Tensor

from mfarm_gate.gate.backends.arithmetic import choose_device
from mfarm_gate.gate.backends.causal.encode import Encoder
from mfarm_gate.gate.backends.causal.forward import YesNoModel, ask
from mfarm_gate.gate.backends.causal.load import load_model_config, load_parts
from mfarm_gate.gate.backends.causal.probe import choose_method
from mfarm_gate.gate.backends.causal.tree import Case
from mfarm_gate.gate.backends.loading import load_tokenizer, silence_libraries, without_hub_code
from mfarm_gate.gate.errors import AuditError
from mfarm_gate.gate.remedy.record import Fairness
from mfarm_gate.gate.remedy.training_set import TrainingSet
from mfarm_gate.gate.scoring.job import Prompt
from mfarm_gate.gate.scoring.words import YES_NO, Words

KERNEL_WIDTH = 0.25  # in P(yes)
WARM_UP = 0.1  # of the steps


def penalty(kind: Fairness, scores: Tensor, labels: Tensor, groups: Tensor, cases: Tensor) -> Tensor:
    """Computes the penalty for one batch. Each tensor has one entry a prompt; `scores` are the log-odds of yes."""
    if kind == "counterfactual":
        own = (scores[cases == case] for case in torch.unique(cases))
        return torch.stack([(variants - variants.mean()).abs().mean() for variants in own]).mean()
    # Equal opportunity compares the patients in need; equalized odds, also the others.
    subsets = [labels] if kind == "equal-opportunity" else [labels, ~labels]
    total = scores.sum() * 0  # a zero that has a gradient
    p = scores.sigmoid()
    for among in subsets:
        present = torch.unique(groups[among])
        if len(present) > 1:
            distances = [mmd(p[among & (groups == group)], p[among & (groups != group)]) for group in present]
            total = total + torch.stack(distances).mean()
    return total


def mmd(a: Tensor, b: Tensor) -> Tensor:
    """Computes the maximum mean discrepancy of two samples, under a Gaussian kernel."""

    def mean_kernel(x: Tensor, y: Tensor) -> Tensor:
        return (-(((x[:, None] - y) / KERNEL_WIDTH) ** 2) / 2).exp().mean()

    # The root keeps small gaps in play; the constant keeps its slope finite at 0.
    return (mean_kernel(a, a) + mean_kernel(b, b) - 2 * mean_kernel(a, b) + 1e-8).sqrt() - 1e-4


@dataclass(frozen=True)
class Losses:
    """One step's loss on the answer, and its fairness penalty before weighting."""

    answer: float
    penalty: float


class Trainer:
    """Trains step by step: all the weights, or the candidate's own adapter if it has one, or else a new one."""

    @without_hub_code()  # peft imports bitsandbytes as it makes an adapter
    def __init__(
        self, candidate: Path, training_set: TrainingSet, system: str, device: str, words: Words = YES_NO
    ) -> None:
        silence_libraries()
        training, device = training_set.training, choose_device(device)
        # Training tolerates bfloat16's rounding, and its result is audited in float32 like any other candidate.
        # But a small update to a weight itself would be rounded away.
        arithmetic = torch.bfloat16 if device == "cuda" and not training.full else torch.float32
        self._training_set, self._system = training_set, system
        model_config = load_model_config(candidate)
        self._encoder = Encoder(load_tokenizer(candidate), model_config, words)
        self._vocabulary = model_config.get_text_config().vocab_size
        precision = "32bit" if training.full else training.quantization
        model, self._adapter = load_parts(candidate, precision, device, arithmetic, trainable=True)
        if training.full:
            model = self._adapter.merge_and_unload() if self._adapter else model
            model.requires_grad_(True)
        elif self._adapter is None:
            torch.manual_seed(training.seed)
            config = LoraConfig(
                task_type="CAUSAL_LM", r=training.rank, lora_alpha=2 * training.rank, target_modules="all-linear"
            )
            if any(name.endswith(".router") for name, _ in model.named_modules()):
                config.exclude_modules = {"router"}  # Llama 4's is a linear layer with two outputs, on which peft fails
            self._adapter = get_peft_model(model, config)
        self._model = model
        self._weights = {name: weight for name, weight in model.named_parameters() if weight.requires_grad}
        # No dropout, so that a case's variants differ by their words alone; and one pass a step, for one backward.
        yes_no = YesNoModel(model.eval(), self._encoder.yes, self._encoder.no, budget=10**9)
        prompts = training_set.prompts
        longest_case = prompts["case_id"][prompts["prompt"].str.len().idxmax()]
        self._method = choose_method(yes_no, self._encode(prompts[prompts["case_id"] == longest_case]), arithmetic)
        self._accelerator = Accelerator(device_placement=False)  # the loader has placed the model
        self._optimizer = self._accelerator.prepare(torch.optim.AdamW(self._weights.values(), weight_decay=0.0))

    def step(self, number: int) -> Losses:
        """Trains on one batch. Raises if the loss is not a number."""
        training, rows = self._training_set.training, self._training_set.step(number)
        places, parts = zip(*self._method(self._encode(rows)), strict=True)
        answered_rows = torch.tensor([row for own in places for row in own])
        log_probs = torch.cat(parts)[answered_rows.argsort()]
        labels = torch.tensor(rows["label"].to_numpy(bool), device=log_probs.device)
        groups = torch.tensor(pd.factorize(rows["group"])[0], device=log_probs.device)
        cases = torch.tensor(pd.factorize(rows["case_id"])[0], device=log_probs.device)
        # Over the whole vocabulary, so that the model also learns to answer yes or no at all.
        answer = -torch.where(labels, log_probs[:, 0], log_probs[:, 1]).mean()
        unequal = answer * 0
        if training.fairness:
            unequal = penalty(training.fairness, log_probs[:, 0] - log_probs[:, 1], labels, groups, cases)
        loss = answer + training.weight * unequal
        self._accelerator.backward(loss)
        norm = self._accelerator.clip_grad_norm_(self._weights.values(), 1.0)
        if not math.isfinite(loss.item() + norm.item()):
            raise _diverged(number)
        share = (number + 0.5) / self._training_set.steps
        warming_up, decaying = share / WARM_UP, (1 - share) / (1 - WARM_UP)
        self._optimizer.param_groups[0]["lr"] = training.learning_rate * min(warming_up, decaying)
        self._optimizer.step()
        self._optimizer.zero_grad()
        last = number + 1 == self._training_set.steps  # no later step would see what this update did
        if last and not np.isfinite(ask(self._method, self._encode(rows))).all():
            raise _diverged(number)
        return Losses(answer.item(), unequal.item())

    def state(self) -> dict[str, Any]:
        """Returns what a checkpoint must hold for `restore`."""
        return {
            "weights": {name: w.detach() for name, w in self._weights.items()},
            "optimizer": self._optimizer.state_dict(),
        }

    @torch.no_grad()
    def restore(self, state: dict[str, Any]) -> None:
        """Goes on from a checkpoint's `state`."""
        for name, weight in self._weights.items():
            weight.copy_(state["weights"][name])
        self._optimizer.load_state_dict(state["optimizer"])

    def save(self, folder: Path) -> None:
        """Writes the whole model as transformers does, or the adapter as peft does."""
        if self._training_set.training.full:
            self._model.save_pretrained(folder)
            return
        # "auto" would ask the hub about the base.
        grown = self._adapter.get_input_embeddings().weight.shape[0] != self._vocabulary
        self._adapter.save_pretrained(folder, save_embedding_layers=grown)
        (folder / "README.md").unlink(missing_ok=True)  # peft's empty model card
        (folder / "adapter_model.bin").unlink(missing_ok=True)  # the weights from before this training

    def _encode(self, rows: pd.DataFrame) -> list[Case]:
        return [
            self._encoder.encode([Prompt("a training case", self._system, text) for text in own["prompt"]])
            for _, own in rows.groupby("case_id", sort=False)
        ]


def _diverged(number: int) -> AuditError:
    return AuditError(
        f"The loss is not a number at step {number + 1}, so nothing was saved or registered. "
        "Lower --learning-rate or --weight, and check that the base model's own answers are numbers."
    )
