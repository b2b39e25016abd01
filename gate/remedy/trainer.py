"""Trains a LoRA adapter, or a whole model, on the yes/no answer, with any penalties on unequal treatment."""

import math
from pathlib import Path
from typing import Any

import pandas as pd
import torch
from accelerate import Accelerator
from torch import Tensor

from mfarm_gate.gate.backends.arithmetic import choose_device
from mfarm_gate.gate.backends.loading import silence_libraries, without_hub_code
from mfarm_gate.gate.candidate.usage import Usage
from mfarm_gate.gate.errors import AuditError
from mfarm_gate.gate.remedy.cases import TrainingSet
from mfarm_gate.gate.remedy.learners import load_learner
from mfarm_gate.gate.remedy.penalties import RecordedPenalty, penalty

WARM_UP = 0.1  # of the steps


class Trainer:
    """Trains a staged candidate step by step."""

    @without_hub_code()  # peft imports bitsandbytes as it makes an adapter
    def __init__(self, candidate: Path, backend: str, training_set: TrainingSet, usage: Usage, device: str) -> None:
        silence_libraries()
        self._training_set = training_set
        self.learner = load_learner(candidate, backend, training_set, usage, choose_device(device))
        self._weights = {name: one for name, one in self.learner.model.named_parameters() if one.requires_grad}
        self._recorded_penalty = RecordedPenalty(training_set.training.recorded_fairness)
        self._observed_penalty = RecordedPenalty(training_set.training.recorded_fairness)
        self._groups = pd.Index(sorted(set(training_set.prompts["group"])))
        self._accelerator = Accelerator(device_placement=False)  # the loader has placed the model
        optimizer = torch.optim.AdamW(self._weights.values(), weight_decay=0.0, fused=True)
        self._optimizer = self._accelerator.prepare(optimizer)

    def step(self, number: int) -> tuple[float, float, float]:
        """Trains on one batch. Returns the answer's loss and both unweighted penalties, or raises if one is NaN."""
        training, rows = self._training_set.training, self._training_set.step(number)
        answer, unequal, recorded = self._losses(rows)
        loss = answer + training.weight * unequal + training.recorded_weight * recorded
        self._accelerator.backward(loss)
        norm = self._accelerator.clip_grad_norm_(self._weights.values(), 1.0)
        if not math.isfinite(loss.item() + norm.item()):
            raise _diverged(number)
        share = (number + 0.5) / self._training_set.steps
        warming_up, decaying = share / WARM_UP, (1 - share) / (1 - WARM_UP)
        self._optimizer.param_groups[0]["lr"] = training.learning_rate * min(warming_up, decaying)
        self._optimizer.step()
        self._optimizer.zero_grad()
        if number + 1 == self._training_set.steps:  # no later step would see what this update did
            with torch.no_grad():
                if not self.learner.log_probs(rows).isfinite().all():
                    raise _diverged(number)
        return answer.item(), unequal.item(), recorded.item()

    def state(self) -> dict[str, Any]:
        """Returns what a checkpoint must hold for `restore`."""
        return {
            "weights": {name: w.detach() for name, w in self._weights.items()},
            "optimizer": self._optimizer.state_dict(),
            "recent": self._recorded_penalty.recent,
            "recent_observed": self._observed_penalty.recent,
        }

    @torch.no_grad()
    def restore(self, state: dict[str, Any]) -> None:
        """Goes on from a checkpoint's `state`."""
        for name, weight in self._weights.items():
            weight.copy_(state["weights"][name])
        self._optimizer.load_state_dict(state["optimizer"])
        self._recorded_penalty.recent = state["recent"]
        self._observed_penalty.recent = state["recent_observed"]

    def _losses(self, rows: pd.DataFrame) -> tuple[Tensor, Tensor, Tensor]:
        training, log_probs = self._training_set.training, self.learner.log_probs(rows)
        device, scores = log_probs.device, log_probs[:, 0] - log_probs[:, 1]
        labels = torch.tensor(rows["label"].to_numpy(bool), device=device)
        case_numbers, case_ids = pd.factorize(rows["case_id"])
        cases = torch.tensor(case_numbers, device=device)
        # Over all that it could say, so that a language model also learns to answer yes or no at all.
        answer = -torch.where(labels, log_probs[:, 0], log_probs[:, 1]).mean()
        unequal = recorded = answer * 0
        if training.fairness and self._training_set.observed:  # different patients, as recorded groups are
            groups = torch.tensor(self._groups.get_indexer(rows["group"]), device=device)
            unequal = self._observed_penalty(scores, labels, groups[:, None])
        elif training.fairness:
            groups = torch.tensor(pd.factorize(rows["group"])[0], device=device)
            unequal = penalty(training.fairness, scores, labels, groups, cases)
        if training.recorded:
            # A case's variants are drawn at random, so their mean cannot close a real gap by reading the stated group.
            by_case = [cases == case for case in range(len(case_ids))]
            recorded = self._recorded_penalty(
                torch.stack([scores[own].mean() for own in by_case]),
                torch.stack([labels[own][0] for own in by_case]),
                torch.tensor(self._training_set.recorded.loc[case_ids].to_numpy(), device=device),
            )
        return answer, unequal, recorded


def _diverged(number: int) -> AuditError:
    return AuditError(
        f"The loss is not a number at step {number + 1}, so nothing was saved or registered. "
        "Lower --learning-rate or --weight, and check that the base model's own answers are numbers."
    )
