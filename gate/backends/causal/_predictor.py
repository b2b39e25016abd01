"""Answers one prompt at a time, for serving, with the encoder and the arithmetic of an audit."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from gate.backends.causal._device import choose_arithmetic, choose_device
from gate.backends.causal.encode import Encoder
from gate.backends.causal.forward import YesNoModel, answer_mass, p_yes
from gate.backends.causal.load import load_model, load_model_config, load_tokenizer
from gate.backends.causal.spoken import ReplyReader, reply_to
from gate.backends.causal.whole_reply import WholeReplies
from gate.errors import AuditError
from gate.scoring._words import Said, Words
from gate.scoring.job import Prompt


@dataclass(frozen=True)
class CausalPredictor:
    """A loaded causal language model that gives each prompt a plain forward pass."""

    encoder: Encoder
    tasks: Mapping[Words, tuple[YesNoModel, ReplyReader]]  # the one model, as each task reads it

    def predict(self, prompt: Prompt, words: Words) -> tuple[float, float, Said]:
        """Returns P(yes), the answer mass, and what the model's whole reply says."""
        yes_no, reader = self.tasks[words]
        cases = [self.encoder.encode([prompt])]
        replies = reply_to(cases, yes_no, yes_no.single, reader)
        if not np.isfinite(replies.log_probs).all():
            raise AuditError("The model's output is not a number. Check its weights for NaN or overflow.")
        [said] = WholeReplies(yes_no, yes_no.single, reader).said(cases, [prompt.user], replies)
        return float(p_yes(replies.log_probs)[0]), float(answer_mass(replies.log_probs)[0]), said


def load_predictor(candidate: Path, quantization: str, device: str, tasks: Sequence[Words]) -> CausalPredictor:
    """Loads a staged candidate at one quantization."""
    device = choose_device(device)
    tokenizer = load_tokenizer(candidate)
    encoder = Encoder(tokenizer, load_model_config(candidate), tasks[0])
    model = load_model(candidate, quantization, device, choose_arithmetic(device, quantization))
    by_words = {
        words: (YesNoModel(model, *encoder.answer_tokens(words)), ReplyReader(tokenizer, words, encoder.context))
        for words in tasks
    }
    return CausalPredictor(encoder, by_words)
