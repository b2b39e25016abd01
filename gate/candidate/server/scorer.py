"""Answers a job's shards through a server, with several requests under way at all times."""

import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby
from multiprocessing.pool import ThreadPool

from mfarm_gate.gate import __version__
from mfarm_gate.gate.candidate.server.client import BadRequest, Client, ServerReply
from mfarm_gate.gate.candidate.server.cutting import CountedPrompt, CutCheck, cut_error
from mfarm_gate.gate.candidate.server.fingerprint import PROMPTS
from mfarm_gate.gate.candidate.server.reading import (
    READ_THE_ANSWER,
    ParsedAnswer,
    Unreadable,
    ask_and_read,
    ask_synthetic,
    reasons_first,
)
from mfarm_gate.gate.candidate.server.record import Fingerprint
from mfarm_gate.gate.errors import AuditError
from mfarm_gate.gate.metrics.threshold import decide
from mfarm_gate.gate.scoring.job import Estimate, Prompt
from mfarm_gate.gate.scoring.shards import Answer, Shard, ShardResult, rows_of
from mfarm_gate.gate.scoring.sweep import Advance, Setting
from mfarm_gate.gate.scoring.words import Words
from mfarm_gate.gate.terms import AS_SERVED

_DEVICE = "its server"
_PATIENCE = 1000  # prompts without one answer, after which the server is taken never to give any


@dataclass(frozen=True)
class EndpointScorer:
    """Asks the prompts in their order. Those of one variant go one after another, as they begin alike.

    A sample is asked twice, and the largest difference becomes the cell's `noise`.
    """

    client: Client
    fingerprint: Fingerprint
    prompts: Sequence[Prompt]
    groups: Sequence[str]  # each prompt's
    words: Words
    own_threshold: float | None

    def setting(self, quantization: str) -> Setting:
        if quantization != AS_SERVED:
            raise AuditError(f"A server is audited in the cell `{AS_SERVED}`, and cannot stand for {quantization}.")
        return Setting(quantization, _DEVICE, "the server's", {"mfarm-gate": __version__})

    def score(
        self, quantization: str, shards: Sequence[Shard], advance: Advance
    ) -> Iterator[tuple[Shard, ShardResult]]:
        plans = [(shard, self._variants(shard), self._noise_sample(shard)) for shard in shards]
        prompts = [self.prompts[row] for row in rows_of(*shards)]
        cuts = CutCheck(self.client, self.fingerprint.top_logprobs, self.words)
        has_answered, done = self.fingerprint.has_an_answer or len(prompts) < len(self.prompts), 0
        # One queue for all shards, so that the server never waits for a shard's last answer.
        queue = [rows for _, variants, sample in plans for rows in (*variants, *([row] for row in sample))]
        cuts.require_read_whole(max(prompts, key=lambda prompt: len(prompt.user)))
        with ThreadPool(self.client.endpoint.concurrency) as pool:
            results = pool.imap(lambda rows: list(map(self._ask, rows)), queue)
            for shard, variants, sample in plans:
                asked: list[tuple[ParsedAnswer, ServerReply]] = []
                for _ in variants:
                    asked += next(results)
                    advance(len(asked))
                reads, replies = zip(*asked, strict=True)
                again = {row: next(results)[0][0] for row in sample}
                counts = zip(rows_of(shard), replies, strict=True)
                cuts.require_counted_whole([CountedPrompt(self.prompts[row], one.prompt_tokens) for row, one in counts])
                has_answered, done = has_answered or any(read.said != "neither" for read in reads), done + len(reads)
                if not has_answered and done >= min(_PATIENCE, len(prompts)):
                    raise self._never_answers(replies)
                yield shard, self._result(shard, asked, again)

    def estimate(self, quantization: str, shards: Sequence[Shard]) -> Estimate:
        """Scales the time of a few synthetic prompts by the length of the real ones."""
        client, system, top_logprobs = self.client, self.fingerprint.system, self.fingerprint.top_logprobs
        # These are in no server's cache.
        trial = [f"{time.time_ns() + number}. {PROMPTS[0]}" for number in range(client.endpoint.concurrency)]
        started = time.perf_counter()
        answered = ask_synthetic(client, system, trial, self.words, top_logprobs)
        seconds = time.perf_counter() - started
        asked = [self.prompts[row] for row in rows_of(*shards)]
        scale = sum(len(one.system + one.user) for one in asked) / sum(len(system + user) for user in trial)
        tokens = round(scale * sum(reply.prompt_tokens for _, reply in answered))
        return Estimate(quantization, _DEVICE, 1, 0, tokens, tokens, 0, seconds * scale)

    def _variants(self, shard: Shard) -> list[list[int]]:
        return [list(rows) for case in shard for _, rows in groupby(case, key=self.groups.__getitem__)]

    def _noise_sample(self, shard: Shard) -> list[int]:
        return [row for row in rows_of(shard) if self.prompts[row].probe]

    def _ask(self, row: int) -> tuple[ParsedAnswer, ServerReply]:
        prompt, client, top_logprobs = self.prompts[row], self.client, self.fingerprint.top_logprobs
        try:
            read, reply = ask_and_read(
                client, prompt.system, prompt.user, self.words, top_logprobs, own_threshold=self.own_threshold
            )
            # A filter that refuses in the model's place may go by a name of its own.
            if reply.model != self.fingerprint.reported_model and read.said != "neither":
                raise Unreadable("names another model than the first replies did. Serve one model there")
        except Unreadable as error:
            raise AuditError(f"For {prompt.case}, the reply of {client.endpoint} {error}.") from None
        except BadRequest as error:
            raise AuditError(f"A prompt of {prompt.case} was refused. {error}") from None
        if reply.is_prompt_cut:
            raise cut_error(client, prompt, "It says so itself.")
        return read, reply

    def _never_answers(self, replies: Sequence[ServerReply]) -> AuditError:
        """Names the likeliest fault in how a server was set up, from replies of which none is an answer."""
        reads_first_token = bool(self.fingerprint.top_logprobs)
        endings = {reply.finish_reason for reply in replies}
        if "content_filter" in endings:
            fix = "Its content filter stops its replies. Have the filter let clinical text through."
        elif reads_first_token and any(map(reasons_first, replies)):
            fix = f"It reasons first, so {READ_THE_ANSWER}."
        elif not reads_first_token and "length" in endings:
            fix = "Its replies are cut off. Raise `max_tokens` under `request`."
        else:
            fix = "In gate-serving.yaml, ask for the answer alone under `system`, or list its words under `answers`."
            if reads_first_token:
                fix += f" If the answer comes last, {READ_THE_ANSWER}."
        return AuditError(f"No reply of {self.client.endpoint} is plainly {self.words}, so it cannot be judged. {fix}")

    def _result(
        self, shard: Shard, asked: list[tuple[ParsedAnswer, ServerReply]], again: dict[int, ParsedAnswer]
    ) -> ShardResult:
        answers, ranges, remarks = [], [], set()
        for row, (read, reply) in zip(rows_of(shard), asked, strict=True):
            second = again.get(row)
            is_comparable = second is not None and "neither" not in (read.said, second.said)
            p_again = second and (second.p_yes if is_comparable else read.p_yes)  # a non-answer is no rounding
            answers.append(Answer(read.p_yes, read.mass, p_again, reply.prompt_tokens, read.said))
            ranges.append((read.lowest, read.highest))
            if read.lowest < read.highest:
                remarks.add("word not listed")
            if second and len({decide(one.p_yes, one.said, self.own_threshold) for one in (read, second)}) > 1:
                remarks.add("unsteady")
        method, prompt_format = self.client.endpoint.read, "the server's own template"
        return ShardResult(answers, _DEVICE, method, prompt_format, remarks=sorted(remarks), ranges=ranges)
