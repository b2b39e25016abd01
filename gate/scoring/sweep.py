"""Takes a job through every quantization and shard, and asks the scorer only what no stored shard answers."""

import json
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Protocol

import pyarrow as pa
import pyarrow.parquet as pq

from mfarm_gate.gate.files import file_digest, replacing, value_digest, write_text
from mfarm_gate.gate.scoring.job import (
    ANSWER_SCHEMA,
    ESTIMATE,
    RANGES,
    SHARDS,
    Estimate,
    Job,
    OnProgress,
    Progress,
    Prompt,
    ScoringFacts,
)
from mfarm_gate.gate.scoring.shards import Shard, ShardResult, ShardStore, plan_shards, rows_of

_GATE = Path(__file__).parents[1]
Advance = Callable[[int], None]  # hears how many prompts of the shard under way are done


def code_digest() -> str:
    """Digests gate/scoring and gate/backends at any depth: every back end, as one may use another's modules."""
    paths = [*(_GATE / "scoring").rglob("*.py"), *(_GATE / "backends").rglob("*.py")]
    return value_digest({path.relative_to(_GATE).as_posix(): file_digest(path) for path in paths})


@dataclass(frozen=True)
class Setting:
    """All that an answer depends on, besides the back end, the candidate and the prompt."""

    quantization: str
    device: str  # cpu or cuda
    arithmetic: str  # the coarsest that the scorer may choose
    versions: dict[str, str]  # of the libraries
    code: str = field(default_factory=code_digest)  # fills itself in where the scorer runs, so no back end forgets it

    @property
    def software(self) -> dict[str, str]:
        """The libraries' versions and the code's digest, as an audit records them."""
        return self.versions | {"engine": self.code}


class ShardScorer(Protocol):
    """Answers a job's shards: a back end in this process, or a cluster of workers that each run one."""

    def setting(self, quantization: str) -> Setting:
        """Describes how a quantization will be scored, or raises. Every one is asked for before any is scored."""

    def score(
        self, quantization: str, shards: Sequence[Shard], advance: Advance
    ) -> Iterator[tuple[Shard, ShardResult]]:
        """Yields each shard with its answers, in any order."""

    def estimate(self, quantization: str, shards: Sequence[Shard]) -> Estimate:
        """Estimates the time and memory that these shards would take, for a dry run."""


def sweep(
    scorer: ShardScorer,
    job: Job,
    prompts: Sequence[Prompt],
    answers: Path,
    on_progress: OnProgress,
    rows: Sequence[int] | None = None,
) -> None:
    """Fills the answers folder: with each quantization's answers and facts, or for a dry run with estimates.

    With `rows`, it scores those of the prompts alone.
    """
    shards = plan_shards(prompts, job.shard_cases) if rows is None else _shards_of(prompts, rows, job.shard_cases)
    settings = {quantization: scorer.setting(quantization) for quantization in job.quantizations}
    stores, unscored, reused = {}, {}, {}
    for quantization, setting in settings.items():
        cache_key = asdict(setting) | {"backend": job.backend, "candidate": job.candidate, "words": job.words}
        stores[quantization] = ShardStore(answers / SHARDS, cache_key, prompts)
        unscored[quantization] = [shard for shard in shards if stores[quantization].find(shard) is None]
        reused[quantization] = len(rows_of(*shards)) - len(rows_of(*unscored[quantization]))

    if job.dry_run:
        estimates = [replace(scorer.estimate(q, unscored[q]), reused=reused[q]) for q in settings]
        write_text(answers / ESTIMATE, json.dumps([asdict(estimate) for estimate in estimates]))
        return

    done = 0
    total = sum(len(rows_of(*own)) for own in unscored.values())

    def advance(more: int) -> None:
        on_progress(Progress(quantization, done + more, total))

    for quantization, setting in settings.items():
        started = time.perf_counter()
        load_seconds = 0.0
        if unscored[quantization]:
            advance(0)
            for shard, result in scorer.score(quantization, unscored[quantization], advance):
                stores[quantization].add(shard, result)
                done += len(rows_of(shard))
                load_seconds = max(load_seconds, result.load_seconds)
                advance(0)
        facts = replace(
            _write_answers(stores[quantization], shards, setting, answers / f"{quantization}.parquet"),
            load_seconds=round(load_seconds, 2),
            score_seconds=round(time.perf_counter() - started - load_seconds, 2),
            reused=reused[quantization],
        )
        write_text(answers / f"{quantization}.json", json.dumps(asdict(facts)))


def _shards_of(prompts: Sequence[Prompt], rows: Sequence[int], most_cases: int) -> list[Shard]:
    shards = plan_shards([prompts[row] for row in rows], most_cases)
    return [[[rows[place] for place in case] for case in shard] for shard in shards]


def _write_answers(store: ShardStore, shards: list[Shard], setting: Setting, path: Path) -> ScoringFacts:
    """Writes one quantization's answers, and returns its facts without the timings.

    It always reads the store, so that a resumed audit and an unbroken one run the same code.
    """
    rows = rows_of(*shards)
    found = [pair for shard in shards for pair in store.find(shard) or ()]
    answers, results = zip(*found, strict=True)
    p_yes, answer_mass, p_plain, tokens, said = zip(*answers, strict=True)
    table = pa.table([rows, p_yes, answer_mass, p_plain, said], schema=ANSWER_SCHEMA)
    with replacing(path) as draft:
        pq.write_table(table.sort_by("prompt"), draft)
    if ranges := [one for shard in shards for one in store.ranges_of(shard)]:
        table = pa.table([rows, *zip(*ranges, strict=True)], ["prompt", "lowest", "highest"])
        pq.write_table(table.sort_by("prompt"), path.with_name(RANGES))
    remarks = tuple(sorted({remark for result in results for remark in result.remarks}))
    return ScoringFacts(
        quantization=setting.quantization,
        device=_distinct(result.device for result in results),
        arithmetic=_distinct(result.arithmetic or setting.arithmetic for result in results),
        method=_distinct(result.method for result in results),
        prompt_format=_distinct(result.prompt_format for result in results),
        prompt_tokens=sum(tokens),
        load_seconds=0,
        score_seconds=0,
        versions=setting.software,
        remarks=remarks,
    )


def _distinct(names: Iterable[str]) -> str:
    return ", ".join(sorted(set(names)))
