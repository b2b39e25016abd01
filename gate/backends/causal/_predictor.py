"""Answers one prompt at a time, for serving, with the encoder and the arithmetic of an audit."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from gate.backends.causal._device import choose_arithmetic, choose_device
from gate.backends.causal.encode import Encoder
from gate.backends.causal.forward import YesNoModel, answer_mass, ask, p_yes
from gate.backends.causal.load import load_model, load_model_config, load_tokenizer
from gate.errors import AuditError
from gate.scoring._words import Said, Words
from gate.scoring.job import Prompt


@dataclass(frozen=True)
class CausalPredictor:
    """A loaded causal language model that gives each prompt a plain forward pass."""

    encoder: Encoder
    readers: Mapping[Words, YesNoModel]  # the one model, as each task reads it

    def predict(self, prompt: Prompt, words: Words) -> tuple[float, float, Said | None]:
        """Returns P(yes) and the answer mass."""
        log_probs = ask(self.readers[words].single, [self.encoder.encode([prompt])])
        if not np.isfinite(log_probs).all():
            raise AuditError("The model's output is not a number. Check its weights for NaN or overflow.")
        return float(p_yes(log_probs)[0]), float(answer_mass(log_probs)[0]), None


def load_predictor(candidate: Path, quantization: str, device: str, tasks: Sequence[Words]) -> CausalPredictor:
    """Loads a staged candidate at one quantization."""
    device = choose_device(device)
    encoder = Encoder(load_tokenizer(candidate), load_model_config(candidate), tasks[0])
    model = load_model(candidate, quantization, device, choose_arithmetic(device, quantization))
    return CausalPredictor(encoder, {words: YesNoModel(model, *encoder._answer_tokens(words)) for words in tasks})
