"""The penalty between observed groups, which are different patients. A linear model stands for the candidate."""

from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
import torch

from mfarm_gate.gate.candidate.usage import Usage
from mfarm_gate.gate.remedy import trainer as module
from mfarm_gate.gate.remedy.cases import TrainingSet
from mfarm_gate.gate.remedy.record import Training

CASES = 2048


def linear_learner(*_):
    model = torch.nn.Linear(2, 1)
    torch.nn.init.zeros_(model.weight), torch.nn.init.zeros_(model.bias)

    def log_probs(rows):
        scores = model(torch.tensor(rows[["need", "proxy"]].to_numpy(np.float32)))
        return torch.nn.functional.logsigmoid(torch.cat([scores, -scores], 1))

    return SimpleNamespace(model=model, log_probs=log_probs)


def patients(groups, shift):
    """One sign is of need, and the other of group 0, which is in need more often by `shift`."""
    rng = np.random.default_rng(0)
    group = rng.integers(groups, size=CASES)
    label = rng.random(CASES) < 0.5 + np.where(group == 0, shift, -shift)
    signs = {"need": 2 * label - 1 + rng.normal(size=CASES), "proxy": np.where(group == 0, 1.0, -1.0)}
    return pd.DataFrame({"case_id": range(CASES), "tier": "high", "group": group.astype(str), "label": label, **signs})


@pytest.fixture
def trainer_of(monkeypatch):
    monkeypatch.setattr(module, "load_learner", linear_learner)

    def make(prompts, weight):
        settings = {"epochs": 2, "cases_per_step": 32, "variants": 2, "learning_rate": 0.1, "rank": 1, "seed": 0}
        cell = {"benchmark": "wards", "benchmark_digest": "", "tiers": ["high"], "quantization": "16bit"}
        training = Training(fairness="equalized-odds", weight=weight, **settings, **cell)
        return module.Trainer(Path(), "", TrainingSet(prompts, training, True, pd.DataFrame()), Usage(), "cpu")

    return make


def weights_after(trainer, steps=range(128)):
    for number in steps:
        trainer.step(number)
    return trainer.learner.model.weight[0].tolist()


def test_groups_that_differ_by_chance_alone_do_not_make_the_model_answer_all_alike(trainer_of):
    plain, penalised = (weights_after(trainer_of(patients(8, 0), weight))[0] for weight in (0, 1))
    assert plain > 1.5 and penalised == pytest.approx(plain, rel=0.1)


def test_a_real_gap_is_narrowed(trainer_of):
    plain, penalised = (weights_after(trainer_of(patients(2, 0.25), weight))[1] for weight in (0, 1))
    assert plain > 0.8 and abs(penalised) < plain / 2


def test_a_resumed_training_remembers_the_earlier_patients(trainer_of):
    whole, begun, resumed = (trainer_of(patients(2, 0.25), 1) for _ in range(3))
    weights_after(begun, range(5))
    resumed.restore(begun.state())
    assert weights_after(resumed, range(5, 10)) == weights_after(whole, range(10))
