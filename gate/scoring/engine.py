"""The scorer that every runner uses: one candidate, in one process."""

import gc
import logging
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property
from importlib.metadata import version
from pathlib import Path

import numpy as np
import torch
import transformers

from gate.errors import AuditError
from gate.files import file_digest, value_digest
from gate.scoring.budget import LEAST_TOKENS, token_budget
from gate.scoring.encode import Encoder
from gate.scoring.estimate import estimate_cost
from gate.scoring.forward import Asker, LogProbs, Method, ask
from gate.scoring.job import CANDIDATE, Estimate, OnProgress, Prompt, read_job
from gate.scoring.load import load_config, load_model, load_tokenizer
from gate.scoring.probe import choose_method
from gate.scoring.shards import Answer, Answered, Shard, cases_of
from gate.scoring.sweep import Advance, Setting, sweep
from gate.scoring.tree import Case, Ints

LIBRARIES = ("torch", "transformers", "tokenizers", "peft", "accelerate", "bitsandbytes")


def score_job(folder: Path, answers: Path, on_progress: OnProgress) -> None:
    job, prompts = read_job(folder)
    sweep(Scorer(folder / CANDIDATE, prompts, job.device), job, prompts, answers, on_progress)


def quieten() -> None:
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    logging.getLogger("bitsandbytes").setLevel(logging.ERROR)


def choose_device(wanted: str) -> str:
    if wanted == "cuda" and not torch.cuda.is_available():
        raise AuditError("No CUDA device is available. Check the driver with `nvidia-smi`, or use --device cpu.")
    return "cuda" if wanted != "cpu" and torch.cuda.is_available() else "cpu"


def choose_arithmetic(device: str, quantization: str) -> torch.dtype:
    return torch.bfloat16 if device == "cuda" and quantization != "32bit" else torch.float32


def p_yes(log_probs: LogProbs) -> LogProbs:
    return np.asarray(np.exp(log_probs[:, 0] - np.logaddexp(log_probs[:, 0], log_probs[:, 1])))


class Scorer:
    """Holds the model at one quantization at a time."""

    def __init__(self, candidate: Path, prompts: Sequence[Prompt], device: str = "auto") -> None:
        quieten()
        self._candidate, self._prompts, self._device = candidate, prompts, choose_device(device)
        self._device_name = torch.cuda.get_device_name() if self._device == "cuda" else "cpu"
        self._loaded: dict[str, tuple[Asker, Method]] = {}

    def setting(self, quantization: str) -> Setting:
        code = value_digest([file_digest(path) for path in sorted(Path(__file__).parent.glob("*.py"))])
        versions = {name: version(name) for name in LIBRARIES} | {"engine": code}
        return Setting(quantization, self._device, _name(choose_arithmetic(self._device, quantization)), versions)

    def score(self, quantization: str, shards: Sequence[Shard], advance: Advance) -> Iterator[tuple[Shard, Answered]]:
        for shard in shards:
            started, at_hand = time.perf_counter(), quantization in self._loaded
            asker, method = self.load(quantization)
            loading = 0.0 if at_hand else time.perf_counter() - started
            rows = [row for case in shard for row in case]
            probed = [row for row in rows if self._prompts[row].probe]
            log_probs = _within_memory(asker, method, self._cases(shard), advance)
            alone = ask(asker.single, self._cases([probed]))
            for row in np.array(rows + probed)[~np.isfinite(np.vstack([log_probs, alone])).all(1)]:
                raise AuditError(
                    f"The model's output for {self._prompts[row].case} is not a number, in "
                    f"{self.setting(quantization).arithmetic} arithmetic. "
                    "Check the weights for NaN or overflow, as after training that diverged."
                )
            plain = dict(zip(probed, p_yes(alone).tolist(), strict=True))
            mass = np.minimum(np.exp(log_probs).sum(axis=1), 1.0)
            answers = [
                Answer(p, own, plain.get(row), len(self._tokens[row]))
                for row, p, own in zip(rows, p_yes(log_probs).tolist(), mass.tolist(), strict=True)
            ]
            answered = Answered(answers, self._device_name, method.__name__, self._encoder.format, loading)
            del asker, method  # or this model would outlive the next one's loading
            yield shard, answered

    def estimate(self, quantization: str, shards: Sequence[Shard]) -> Estimate:
        config, arithmetic = load_config(self._candidate), choose_arithmetic(self._device, quantization)
        cases = [self._cases(shard) for shard in shards]
        return estimate_cost(config, quantization, self._device, self._device_name, arithmetic, cases)

    def load(self, quantization: str) -> tuple[Asker, Method]:
        if quantization not in self._loaded:
            if self._loaded:
                self._loaded.clear()
                free_memory()
            encoder, arithmetic = self._encoder, choose_arithmetic(self._device, quantization)
            with ThreadPoolExecutor(1) as pool:  # tokenizes while the weights load
                encoding = pool.submit(lambda: self._tokens)
                model = load_model(self._candidate, quantization, self._device, arithmetic)
                tokens = encoding.result()
            _require_vocabulary(len(model.get_input_embeddings().weight), [*tokens, np.array(encoder.yes + encoder.no)])
            asker = Asker(model, encoder.yes, encoder.no, token_budget(model, arithmetic))
            self._loaded[quantization] = asker, choose_method(asker, self._cases(cases_of(self._prompts)), arithmetic)
        return self._loaded[quantization]

    @cached_property
    def _encoder(self) -> Encoder:
        return Encoder(load_tokenizer(self._candidate), load_config(self._candidate))

    @cached_property
    def _tokens(self) -> list[Ints]:
        return self._encoder.encode(self._prompts)

    def _cases(self, shard: Shard) -> list[Case]:
        return [[self._tokens[row] for row in case] for case in shard]


def _within_memory(asker: Asker, method: Method, cases: list[Case], advance: Advance) -> LogProbs:
    """Halves the token budget, for this shard and the rest, each time that the GPU runs out."""
    while True:
        try:
            return ask(method, cases, advance)
        except torch.OutOfMemoryError:
            if asker.fixed_packs or asker.budget <= LEAST_TOKENS:
                raise
        asker.budget //= 2
        free_memory()  # only here: until now the traceback held the pass's tensors


def free_memory() -> None:
    gc.collect()
    torch.cuda.empty_cache()


def _require_vocabulary(size: int, tokens: list[Ints]) -> None:
    if max(int(row.max()) for row in tokens) >= size:
        raise AuditError(
            f"The tokenizer makes tokens beyond the model's {size:,}. Register the model with its own "
            "tokenizer; an adapter that adds tokens must also save the embeddings."
        )


def _name(arithmetic: torch.dtype) -> str:
    return str(arithmetic).removeprefix("torch.")
