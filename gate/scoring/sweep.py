"""Takes a job through every quantization and shard, and asks its scorers only what no shard answers yet. No torch."""

import json
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Protocol

import pyarrow as pa
import pyarrow.parquet as pq

from gate.files import replacing, write_text
from gate.scoring.job import ANSWER_SCHEMA, ESTIMATE, SHARDS, Estimate, Job, OnProgress, Progress, Prompt, ScoringFacts
from gate.scoring.shards import Answered, Shard, Store, plan_shards

Advance = Callable[[int], None]  # hears how many prompts of the shard under way are done


@dataclass(frozen=True)
class Setting:
    """With the candidate and the prompt, all that an answer depends on."""

    quantization: str
    device: str  # cpu or cuda
    arithmetic: str
    versions: dict[str, str]  # of the libraries, and a digest of the scoring code


class Scorers(Protocol):
    """One process, or many."""

    def setting(self, quantization: str) -> Setting: ...

    def score(self, quantization: str, shards: Sequence[Shard], advance: Advance) -> Iterator[tuple[Shard, Answered]]:
        """In any order."""

    def estimate(self, quantization: str, shards: Sequence[Shard]) -> Estimate: ...


def sweep(scorers: Scorers, job: Job, prompts: Sequence[Prompt], answers: Path, on_progress: OnProgress) -> None:
    shards, settings = plan_shards(prompts), {q: scorers.setting(q) for q in job.quantizations}
    stores = {q: Store(answers / SHARDS, asdict(settings[q]) | {"candidate": job.candidate}, prompts) for q in settings}
    left = {q: [shard for shard in shards if stores[q].find(shard) is None] for q in settings}
    reused = {q: len(prompts) - _size(*left[q]) for q in settings}
    if job.dry_run:
        estimates = [replace(scorers.estimate(q, left[q]), reused=reused[q]) for q in settings]
        write_text(answers / ESTIMATE, json.dumps(list(map(asdict, estimates))))
        return

    done, total = 0, sum(_size(*own) for own in left.values())

    def advance(more: int) -> None:
        on_progress(Progress(quantization, done + more, total))

    for quantization, setting in settings.items():
        started, loading = time.perf_counter(), 0.0
        if left[quantization]:
            advance(0)
            for shard, answered in scorers.score(quantization, left[quantization], advance):
                stores[quantization].add(shard, answered)
                done, loading = done + _size(shard), max(loading, answered.load_seconds)
                advance(0)
        facts = replace(
            _assemble(stores[quantization], shards, setting, answers / f"{quantization}.parquet"),
            load_seconds=round(loading, 2),
            score_seconds=round(time.perf_counter() - started - loading, 2),
            reused=reused[quantization],
        )
        write_text(answers / f"{quantization}.json", json.dumps(asdict(facts)))


def _assemble(store: Store, shards: list[Shard], setting: Setting, path: Path) -> ScoringFacts:
    """Always from the store, so that a resumed audit and an unbroken one take the same road."""
    rows = [row for shard in shards for case in shard for row in case]
    answers, origins = zip(*(pair for shard in shards for pair in store.find(shard) or ()), strict=True)
    *columns, tokens = zip(*answers, strict=True)
    with replacing(path) as draft:
        pq.write_table(pa.table([rows, *columns], schema=ANSWER_SCHEMA).sort_by("prompt"), draft)
    device, method, prompt_format = (
        ", ".join(sorted({getattr(origin, name) for origin in origins}))
        for name in ("device", "method", "prompt_format")
    )
    remarks = tuple(sorted({remark for origin in origins for remark in origin.remarks}))
    return ScoringFacts(
        setting.quantization,
        device,
        "float32" if "no tf32" in remarks else setting.arithmetic,
        method,
        prompt_format,
        sum(tokens),
        load_seconds=0,
        score_seconds=0,
        versions=setting.versions,
        remarks=remarks,
    )


def _size(*shards: Shard) -> int:
    return sum(len(case) for shard in shards for case in shard)
