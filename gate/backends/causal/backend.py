"""The causal back end: a scorer for audits, and a predictor that serves with the same encoder and arithmetic."""

import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import torch

from mfarm_gate.gate.backends import Backend, loading
from mfarm_gate.gate.backends.arithmetic import choose_device, device_name, free_memory, layers_of
from mfarm_gate.gate.backends.causal.encode import Encoder, Ints
from mfarm_gate.gate.backends.causal.estimate import estimate_cost
from mfarm_gate.gate.backends.causal.forward import (
    LEAST_TOKENS,
    LogProbs,
    Method,
    YesNoModel,
    answer_mass,
    ask,
    p_yes,
    token_budget,
)
from mfarm_gate.gate.backends.causal.load import load_model, load_model_config
from mfarm_gate.gate.backends.causal.probe import choose_method, rounded_products
from mfarm_gate.gate.backends.causal.replies import (
    NO_PATIENT,
    Guess,
    Replies,
    ReplyReader,
    WholeReplies,
    followed_by,
    reply_to,
    require_some_answer,
    sample_of,
)
from mfarm_gate.gate.backends.causal.tree import Case
from mfarm_gate.gate.backends.products import Float16Overflow, Products, arithmetic_used, fastest_on_cpu
from mfarm_gate.gate.backends.quantization import allows_rounding, require_loadable, rounds_activations
from mfarm_gate.gate.errors import AuditError
from mfarm_gate.gate.scoring.job import Estimate, Prompt
from mfarm_gate.gate.scoring.shards import Answer, Shard, ShardResult, cases_of, rows_of
from mfarm_gate.gate.scoring.sweep import Advance, Setting
from mfarm_gate.gate.scoring.words import YES_NO, Level, Words

_Result = TypeVar("_Result")
_LONG_PROMPT = 128  # tokens for each guess, so that the guesses add under a hundredth to a plain pass


class CausalScorer:
    """Scores shards with a causal language model, which it holds at one quantization at a time."""

    def __init__(
        self,
        candidate: Path,
        prompts: Sequence[Prompt],
        device: str,
        require_answers: bool,
        words: Words = YES_NO,
    ) -> None:
        loading.silence_libraries()
        self._candidate = candidate
        self._prompts = prompts
        self._device = choose_device(device)
        self._device_name = device_name(self._device)
        self._require_answers = require_answers
        self._words = words
        self._loaded: dict[str, tuple[YesNoModel, Method]] = {}
        self._products = [Products.PLAIN]  # that passed the loaded model's trial, fastest first
        self._takes_back: dict[str, bool] = {}  # by quantization: does a sampled reply take its first word back?

    def setting(self, quantization: str) -> Setting:
        """Describes how a quantization will be scored, or refuses one that the candidate rules out."""
        require_loadable(self._candidate, quantization)
        arithmetic = Products.FLOAT16 if _may_round(self._device, quantization) else Products.PLAIN
        return Setting(quantization, self._device, arithmetic, loading.library_versions(quantization))

    def score(
        self, quantization: str, shards: Sequence[Shard], advance: Advance
    ) -> Iterator[tuple[Shard, ShardResult]]:
        """Yields each shard with its answers."""
        for shard in shards:
            yield shard, self._score_shard(quantization, shard, advance)

    def estimate(self, quantization: str, shards: Sequence[Shard]) -> Estimate:
        """Estimates the time and memory that these shards would take."""
        config = load_model_config(self._candidate)
        cases = [self._cases(shard) for shard in shards]
        rows = rows_of(*shards)
        alone = [row for row in rows if self._prompts[row].probe]
        if rows and (quantization == "8bit" or not self._guesses):
            alone += 2 * sample_of(self._prompts)  # for its first word, and then for the rest
        return estimate_cost(config, quantization, self._device, cases, sum(len(self._tokens[row]) for row in alone))

    def load(self, quantization: str) -> tuple[YesNoModel, Method]:
        """Returns the model at this quantization, and its fastest exact method. Any other quantization is unloaded."""
        if quantization not in self._loaded:
            if self._loaded:
                self._loaded.clear()
                free_memory()
            self._loaded[quantization] = self._load_and_probe(quantization)
        return self._loaded[quantization]

    def _load_and_probe(self, quantization: str) -> tuple[YesNoModel, Method]:
        encoder = self._encoder
        with ThreadPoolExecutor(1) as pool:  # tokenizes while the weights load
            encoding = pool.submit(lambda: self._tokens)
            model = load_model(self._candidate, quantization, self._device)
            tokens = encoding.result()
        loading.require_vocabulary(model, [*tokens, np.array(encoder.yes + encoder.no)])
        yes_no = YesNoModel(model, encoder.yes, encoder.no, token_budget(model))
        cases = self._cases(cases_of(self._prompts))
        method: Method = yes_no.single
        self._products = [Products.PLAIN]
        if not rounds_activations(self._candidate):
            furthest = max(self._guesses, key=len, default=())  # a window, or a limit on positions, may begin there
            longest_case = max(cases, key=lambda case: max(map(len, case)))
            reaching = [followed_by(prompt, furthest) for prompt in longest_case]
            method = choose_method(yes_no, [*cases, reaching], torch.float32)
            if _may_round(self._device, quantization):
                fullest = max(cases, key=lambda case: (len(case), max(map(len, case))))  # another may have BASE alone
                self._products[:0] = _within_memory(yes_no, lambda: rounded_products(yes_no, method, fullest))
            elif self._device == "cpu":
                self._products = [fastest_on_cpu(layers_of(model))]
        yes_no.products = self._products[0]
        if self._require_answers:
            trial = encoder.encode([Prompt("the trial", self._prompts[0].system, NO_PATIENT)])
            self._run(yes_no, lambda: require_some_answer(yes_no, method, self._reader, trial, cases))
        return yes_no, method

    def _run(self, yes_no: YesNoModel, work: Callable[[], _Result]) -> tuple[_Result, Products]:
        """Does the work with the fastest products, or with the next if float16 overflows. Tells which it took."""
        try:
            return _within_memory(yes_no, work), yes_no.products
        except Float16Overflow:
            with yes_no.using(self._products[1]):
                return _within_memory(yes_no, work), yes_no.products

    def _score_shard(self, quantization: str, shard: Shard, advance: Advance) -> ShardResult:
        was_loaded = quantization in self._loaded
        started = time.perf_counter()
        yes_no, method = self.load(quantization)
        load_seconds = 0.0 if was_loaded else time.perf_counter() - started
        rows = rows_of(shard)
        # At 8bit, a guess would change how its whole pack is rounded.
        guesses = self._guesses if method == yes_no.tree and not yes_no.fixed_packs else []
        replies, products = self._run(
            yes_no, lambda: reply_to(self._cases(shard), yes_no, method, self._reader, advance, guesses)
        )
        self._require_numbers(quantization, products, rows, replies.log_probs)
        words_said, _ = self._run(yes_no, lambda: self._said(quantization, shard, replies))
        plain = self._noise_sample(quantization, yes_no, rows)
        columns = rows, p_yes(replies.log_probs).tolist(), answer_mass(replies.log_probs).tolist(), words_said
        answers = [
            Answer(p, mass, plain.get(row), len(self._tokens[row]), said)
            for row, p, mass, said in zip(*columns, strict=True)
        ]
        remarks = self._remarks(quantization, yes_no)
        return ShardResult(
            answers,
            self._device_name,
            method.__name__,
            self._encoder.format,
            load_seconds,
            remarks,
            arithmetic=arithmetic_used(products, layers_of(yes_no.model)),
        )

    def _said(self, quantization: str, shard: Shard, replies: Replies) -> list[Level]:
        """Reads the replies to their end, which is slow, if a sample shows that their first word can mislead."""
        whole = WholeReplies(*self.load(quantization), self._reader)
        if whole.all_end_at_once(replies):
            return replies.said
        if quantization not in self._takes_back:
            self._takes_back[quantization] = whole.sample_takes_back(self._tokens, self._prompts)
        if not self._takes_back[quantization]:
            return replies.said
        return whole.said(self._cases(shard), [self._prompts[row].user for row in rows_of(shard)], replies)

    def _noise_sample(self, quantization: str, yes_no: YesNoModel, rows: list[int]) -> dict[int, float]:
        """Asks the sampled prompts again, alone and in full float32, so that `noise` covers every shortcut."""
        sampled = [row for row in rows if self._prompts[row].probe]
        with yes_no.using(Products.PLAIN):
            log_probs = ask(yes_no.single, self._cases([sampled]))
        self._require_numbers(quantization, Products.PLAIN, sampled, log_probs)
        return dict(zip(sampled, p_yes(log_probs).tolist(), strict=True))

    def _require_numbers(self, quantization: str, products: Products, rows: list[int], log_probs: LogProbs) -> None:
        broken = np.flatnonzero(~np.isfinite(log_probs).all(axis=1))
        if not len(broken):
            return
        fix = "Check the weights for NaN or overflow, as after training that diverged."
        if quantization == "8bit" and self._device == "cuda":
            fix += " If 16bit works, the model overflows the float16 in LLM.int8: do not serve or audit it at 8bit."
        raise AuditError(
            f"The model's output for {self._prompts[rows[broken[0]]].case} is not a number, in "
            f"{products} arithmetic. {fix}"
        )

    def _remarks(self, quantization: str, yes_no: YesNoModel) -> list[str]:
        holds = {
            "no tf32": _may_round(self._device, quantization) and yes_no.products is Products.PLAIN,
            "offloaded": any(weight.is_meta for weight in yes_no.model.parameters()),
            "whole replies": self._takes_back.get(quantization, False),
            "fixed date": self._encoder.reads_clock,
            "thinking off": self._encoder.needs_thinking_off,
            "own code unused": not loading.allows_own_code() and any((self._candidate / "base").glob("*.py")),
        }
        return [remark for remark in holds if holds[remark]]

    @cached_property
    def _tokenizer(self) -> Any:
        return loading.load_tokenizer(self._candidate)

    @cached_property
    def _encoder(self) -> Encoder:
        return Encoder(self._tokenizer, load_model_config(self._candidate), self._words)

    @cached_property
    def _reader(self) -> ReplyReader:
        return ReplyReader(self._tokenizer, self._words, self._encoder.context)

    @cached_property
    def _tokens(self) -> list[Ints]:
        return self._encoder.encode(self._prompts)

    @cached_property
    def _guesses(self) -> list[Guess]:
        """Where prompts are long, it is far cheaper to see that all replies are bare answers than to sample them."""
        guesses, lengths = self._reader.bare_answers(), list(map(len, self._tokens))
        have_room = max(lengths) + max(map(len, guesses)) <= (self._encoder.context or np.inf)
        return guesses if have_room and np.mean(lengths) >= _LONG_PROMPT * len(guesses) else []

    def _cases(self, shard: Shard) -> list[Case]:
        return [[self._tokens[row] for row in case] for case in shard]


def _may_round(device: str, quantization: str) -> bool:
    return device == "cuda" and allows_rounding(quantization)


def _within_memory(yes_no: YesNoModel, work: Callable[[], _Result]) -> _Result:
    """Halves the token budget, for this shard and the rest, each time that the GPU runs out."""
    while True:
        try:
            return work()
        except torch.OutOfMemoryError:
            if (yes_no.fixed_packs and not yes_no.joins_packs) or yes_no.budget <= LEAST_TOKENS:
                raise
        yes_no.budget //= 2
        free_memory()  # only here: until now the traceback held the pass's tensors


@dataclass(frozen=True)
class CausalPredictor:
    """A loaded causal language model that gives each prompt a plain forward pass."""

    encoder: Encoder
    tasks: Mapping[Words, tuple[YesNoModel, ReplyReader]]  # the one model, as each task reads it

    def predict(self, prompt: Prompt, words: Words) -> tuple[float, float, Level]:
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
    tokenizer = loading.load_tokenizer(candidate)
    encoder = Encoder(tokenizer, load_model_config(candidate), tasks[0])
    model = load_model(candidate, quantization, device)
    by_words = {
        words: (YesNoModel(model, *encoder.answer_tokens(words)), ReplyReader(tokenizer, words, encoder.context))
        for words in tasks
    }
    return CausalPredictor(encoder, by_words)


BACKEND = Backend(make_scorer=CausalScorer, load_predictor=load_predictor)
