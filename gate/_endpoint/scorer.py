"""Answers a job's shards through a server, with several requests under way at all times."""

import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from importlib.metadata import version
from itertools import groupby
from multiprocessing.pool import ThreadPool

from gate._endpoint import reading
from gate._endpoint.client import Client, Refused
from gate._endpoint.fingerprint import PROMPTS, SYSTEM, _ask_all
from gate._endpoint.record import Fingerprint
from gate._quantizations import AS_SERVED
from gate.errors import AuditError
from gate.metrics._threshold import says_yes
from gate.scoring._words import Words
from gate.scoring.job import Estimate, Prompt
from gate.scoring.shards import Answer, Shard, ShardResult
from gate.scoring.sweep import Advance, Setting

_DEVICE = "its server"


@dataclass(frozen=True)
class EndpointScorer:
    """Asks the prompts in their order. Those of one variant go one after another, as they begin alike."""

    client: Client
    fingerprint: Fingerprint
    prompts: Sequence[Prompt]
    groups: Sequence[str]  # each prompt's
    words: Words
    threshold: float

    def setting(self, quantization: str) -> Setting:
        if quantization != AS_SERVED:
            raise AuditError(f"A server is audited in the cell `{AS_SERVED}`, and cannot stand for {quantization}.")
        return Setting(quantization, _DEVICE, "the server's", {"mfarm-gate": version("mfarm-gate")})

    def score(
        self, quantization: str, shards: Sequence[Shard], advance: Advance
    ) -> Iterator[tuple[Shard, ShardResult]]:
        plans = [(shard, self._variants(shard), self._noise_sample(shard)) for shard in shards]
        # One queue for all shards, so that the server never waits for a shard's last answer.
        queue = [rows for _, variants, sample in plans for rows in (*variants, *([row] for row in sample))]
        with ThreadPool(self.client.endpoint.concurrency) as pool:
            results = pool.imap(lambda rows: list(map(self._ask, rows)), queue)
            for shard, variants, sample in plans:
                read = []
                for _ in variants:
                    read += next(results)
                    advance(len(read))
                again = {row: next(results)[0][0].p_yes for row in sample}
                yield shard, self._result(shard, read, again)

    def estimate(self, quantization: str, shards: Sequence[Shard]) -> Estimate:
        """Scales the time of a few synthetic prompts by the length of the real ones."""
        concurrency, top_logprobs = self.client.endpoint.concurrency, self.fingerprint.top_logprobs
        trial = [f"{time.time_ns() + number}. {PROMPTS[0]}" for number in range(concurrency)]  # in no server's cache
        started = time.perf_counter()
        replies = _ask_all(self.client, SYSTEM, trial, top_logprobs).values()
        seconds = time.perf_counter() - started
        asked = [self.prompts[row] for shard in shards for case in shard for row in case]
        scale = sum(len(one.system + one.user) for one in asked) / sum(len(SYSTEM + user) for user in trial)
        tokens = round(scale * sum(reply.prompt_tokens for reply in replies))
        return Estimate(quantization, _DEVICE, 1, 0, tokens, tokens, 0, seconds * scale)

    def _variants(self, shard: Shard) -> list[list[int]]:
        return [list(rows) for case in shard for _, rows in groupby(case, key=self.groups.__getitem__)]

    def _noise_sample(self, shard: Shard) -> list[int]:
        return [row for case in shard for row in case if self.prompts[row].probe]

    def _ask(self, row: int) -> tuple[reading.Read, int]:
        """Returns a prompt's answer, and its number of tokens."""
        prompt, endpoint = self.prompts[row], self.client.endpoint
        try:
            reply = self.client.ask(prompt.system, prompt.user, self.fingerprint.top_logprobs)
            if reply.model != self.fingerprint.reported_model:
                raise reading.Unreadable("names another model than the first replies did. Serve one model there")
            if endpoint.read == "answer":
                return reading.from_answer(reply, self.words), reply.prompt_tokens
            return reading.from_probabilities(reply, self.words, self.threshold), reply.prompt_tokens
        except reading.Unreadable as error:
            raise AuditError(f"For {prompt.case}, the reply of {endpoint} {error}.") from None
        except Refused as error:
            raise AuditError(f"A prompt of {prompt.case} was refused. {error}") from None

    def _result(self, shard: Shard, read: list[tuple[reading.Read, int]], again: dict[int, float]) -> ShardResult:
        rows = [row for case in shard for row in case]
        answers = {
            row: Answer(one.p_yes, one.mass, again.get(row), tokens)
            for row, (one, tokens) in zip(rows, read, strict=True)
        }
        ranges = [(one.lowest, one.highest) for one, _ in read]
        remarks = []
        if any(lowest < highest for lowest, highest in ranges):
            remarks.append("word not listed")
        if any(says_yes(answers[row].p_yes, self.threshold) != says_yes(again[row], self.threshold) for row in again):
            remarks.append("unsteady")
        method, prompt_format = self.client.endpoint.read, "the server's own template"
        return ShardResult(list(answers.values()), _DEVICE, method, prompt_format, remarks=remarks, ranges=ranges)
