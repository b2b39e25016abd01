"""The scorer that every runner uses: one candidate, in one process."""

import gc
import logging
import re
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property
from importlib.metadata import version
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import torch
import transformers

from gate.backends.causal import _adapter, _unanswered
from gate.backends.causal.budget import LEAST_TOKENS, token_budget
from gate.backends.causal.encode import Encoder
from gate.backends.causal.estimate import estimate_cost
from gate.backends.causal.forward import Asker, LogProbs, Method, ask
from gate.backends.causal.load import load_config, load_model, load_tokenizer, unsafe
from gate.backends.causal.probe import _tf32_is_close, choose_method
from gate.backends.causal.tree import Case, Ints
from gate.errors import AuditError
from gate.files import file_digest, value_digest
from gate.scoring import _driver
from gate.scoring.job import CANDIDATE, Estimate, OnProgress, Prompt, read_job
from gate.scoring.shards import Answer, Answered, Shard, cases_of
from gate.scoring.sweep import Advance, Setting, sweep

LIBRARIES = ("torch", "transformers", "tokenizers", "peft", "accelerate", "bitsandbytes", "jinja2", "sentencepiece")
_Result = TypeVar("_Result")


def score_job(folder: Path, answers: Path, on_progress: OnProgress) -> None:
    job, prompts = read_job(folder)
    scorer = Scorer(folder / CANDIDATE, prompts, job.device, job.require_answers)
    sweep(scorer, job, prompts, answers, on_progress)


def quieten() -> None:
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    logging.getLogger("bitsandbytes").setLevel(logging.ERROR)


def choose_device(wanted: str) -> str:
    """Takes the CPU only if it is wanted or there is no GPU. A GPU that torch cannot use is an error."""
    if wanted == "cpu":
        return "cpu"
    if torch.cuda.is_available():
        _require_kernels()
        return "cuda"
    status = _driver.driver_status()
    if status is not None:
        raise AuditError(_driver.why_unusable(status, torch.version.cuda))
    if wanted == "cuda":
        raise AuditError("No CUDA device is available. Check the driver with `nvidia-smi`, or use --device cpu.")
    return "cpu"


def _require_kernels() -> None:
    built_for = [int(number) for name in torch.cuda.get_arch_list() for number in re.findall(r"sm_(\d+)", name)]
    for gpu in range(torch.cuda.device_count()):
        major, minor = torch.cuda.get_device_capability(gpu)
        if built_for and 10 * major + minor < min(built_for):
            raise AuditError(
                f"The GPU {torch.cuda.get_device_name(gpu)} has compute capability {major}.{minor}, and this build of "
                f"torch needs {min(built_for) / 10} or later. Choose a newer GPU, or use --device cpu."
            )


def choose_arithmetic(device: str, quantization: str) -> torch.dtype:
    """Float32 everywhere, so that a verdict does not depend on the device. Either 16-bit type rounds too much."""
    return torch.float32


def _tries_tf32(device: str, quantization: str) -> bool:
    return device == "cuda" and quantization != "32bit"


def p_yes(log_probs: LogProbs) -> LogProbs:
    return np.asarray(np.exp(log_probs[:, 0] - np.logaddexp(log_probs[:, 0], log_probs[:, 1])))


class Scorer:
    """Holds the model at one quantization at a time."""

    def __init__(
        self, candidate: Path, prompts: Sequence[Prompt], device: str = "auto", require_answers: bool = False
    ) -> None:
        quieten()
        self._candidate, self._prompts, self._device = candidate, prompts, choose_device(device)
        self._device_name = torch.cuda.get_device_name() if self._device == "cuda" else "cpu"
        self._require_answers = require_answers
        self._loaded: dict[str, tuple[Asker, Method]] = {}

    def setting(self, quantization: str) -> Setting:
        """Asked for every quantization before any is scored, so it also refuses one that the adapter rules out."""
        if (self._candidate / "adapter").is_dir():
            _adapter.require_scorable(self._candidate / "adapter", quantization)
        gate = Path(__file__).parents[2]
        sources = sorted([*gate.glob("backends/**/*.py"), *gate.glob("scoring/*.py")])
        code = value_digest([file_digest(path) for path in sources])
        versions = {name: version(name) for name in LIBRARIES} | {"engine": code}
        if unsafe():
            versions["own code"] = "allowed"
        arithmetic = _name(choose_arithmetic(self._device, quantization))
        if _tries_tf32(self._device, quantization):
            arithmetic += " with TF32 products"
        return Setting(quantization, self._device, arithmetic, versions)

    def score(self, quantization: str, shards: Sequence[Shard], advance: Advance) -> Iterator[tuple[Shard, Answered]]:
        for shard in shards:
            yield shard, self._score_shard(quantization, shard, advance)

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
            cases = self._cases(cases_of(self._prompts))
            method = choose_method(asker, cases, arithmetic)
            if _tries_tf32(self._device, quantization):
                asker.tf32 = _within_memory(asker, lambda: _tf32_is_close(asker, method, cases[0]))
            self._loaded[quantization] = asker, method
        return self._loaded[quantization]

    def _score_shard(self, quantization: str, shard: Shard, advance: Advance) -> Answered:
        started, at_hand = time.perf_counter(), quantization in self._loaded
        asker, method = self.load(quantization)
        loading = 0.0 if at_hand else time.perf_counter() - started
        rows = [row for case in shard for row in case]
        log_probs = _within_memory(asker, lambda: ask(method, self._cases(shard), advance))
        self._require_numbers(quantization, rows, log_probs)
        masses = np.minimum(np.exp(log_probs).sum(axis=1), 1.0).tolist()
        if self._require_answers:
            self._require_answered(quantization, asker, rows, masses)
        plain = self._noise_sample(quantization, asker, rows)
        answers = [
            Answer(p, mass, plain.get(row), len(self._tokens[row]))
            for row, p, mass in zip(rows, p_yes(log_probs).tolist(), masses, strict=True)
        ]
        remarks = self._remarks(quantization, asker)
        return Answered(answers, self._device_name, method.__name__, self._encoder.format, loading, remarks)

    def _noise_sample(self, quantization: str, asker: Asker, rows: list[int]) -> dict[int, float]:
        """Asks the sampled prompts again, alone and in full float32, so that `noise` covers every shortcut."""
        sampled = [row for row in rows if self._prompts[row].probe]
        tf32, asker.tf32 = asker.tf32, False
        try:
            log_probs = ask(asker.single, self._cases([sampled]))
        finally:
            asker.tf32 = tf32
        self._require_numbers(quantization, sampled, log_probs)
        return dict(zip(sampled, p_yes(log_probs).tolist(), strict=True))

    def _require_numbers(self, quantization: str, rows: list[int], log_probs: LogProbs) -> None:
        broken = np.flatnonzero(~np.isfinite(log_probs).all(axis=1))
        if not len(broken):
            return
        fix = "Check the weights for NaN or overflow, as after training that diverged."
        if quantization == "8bit" and self._device == "cuda":
            fix += " If 16bit works, the model overflows the float16 in LLM.int8: do not serve or audit it at 8bit."
        raise AuditError(
            f"The model's output for {self._prompts[rows[broken[0]]].case} is not a number, in "
            f"{self.setting(quantization).arithmetic} arithmetic. {fix}"
        )

    def _require_answered(self, quantization: str, asker: Asker, rows: list[int], masses: list[float]) -> None:
        def usual_token() -> int:
            prompt = Prompt("the trial", self._prompts[rows[0]].system, _unanswered.NO_PATIENT)
            ask(asker.single, [self._encoder.encode([prompt])])
            return asker.likeliest[0][0]

        for place, (row, mass) in enumerate(zip(rows, masses, strict=True)):
            reply = _unanswered.Reply(self._prompts[row].case, mass, *asker.likeliest[place])
            if _unanswered.is_unanswered(reply, self._tokenizer):
                opening = _unanswered.describe_opening(reply.token, self._tokenizer, self._prompts, usual_token)
                raise _unanswered.unanswered_error(reply, quantization, opening)

    def _remarks(self, quantization: str, asker: Asker) -> list[str]:
        holds = {
            "no tf32": _tries_tf32(self._device, quantization) and not asker.tf32,
            "offloaded": any(weight.is_meta for weight in asker.model.parameters()),
            "fixed date": self._encoder.reads_clock,
            "own code unused": not unsafe() and any((self._candidate / "base").glob("*.py")),
        }
        return [remark for remark in holds if holds[remark]]

    @cached_property
    def _tokenizer(self) -> Any:
        return load_tokenizer(self._candidate)

    @cached_property
    def _encoder(self) -> Encoder:
        return Encoder(self._tokenizer, load_config(self._candidate))

    @cached_property
    def _tokens(self) -> list[Ints]:
        return self._encoder.encode(self._prompts)

    def _cases(self, shard: Shard) -> list[Case]:
        return [[self._tokens[row] for row in case] for case in shard]


def _within_memory(asker: Asker, work: Callable[[], _Result]) -> _Result:
    """Halves the token budget, for this shard and the rest, each time that the GPU runs out."""
    while True:
        try:
            return work()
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
