"""Scores through a model's server. Its answers are kept only so that the same audit can resume."""

import shutil
import tempfile
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
import pandas as pd
from pydantic import BaseModel

from mfarm_gate.gate.benchmark.folder import Benchmark
from mfarm_gate.gate.candidate.server.client import Client
from mfarm_gate.gate.candidate.server.files import require_named_weights, tasks_of, with_server
from mfarm_gate.gate.candidate.server.fingerprint import change_since, take_fingerprint
from mfarm_gate.gate.candidate.server.groups import Task, wording_of
from mfarm_gate.gate.candidate.server.record import Endpoint, Fingerprint
from mfarm_gate.gate.candidate.server.scorer import EndpointScorer
from mfarm_gate.gate.candidate.target import Target
from mfarm_gate.gate.candidate.usage import SERVING
from mfarm_gate.gate.candidate.weights import Answers, StagedModel
from mfarm_gate.gate.errors import AuditError
from mfarm_gate.gate.files import value_digest, write_text
from mfarm_gate.gate.metrics.decision_columns import HIGHEST, LOWEST
from mfarm_gate.gate.metrics.threshold import THRESHOLD
from mfarm_gate.gate.remedy.record import STAGED, read_remedy
from mfarm_gate.gate.runners.cache import Cache, folder_of
from mfarm_gate.gate.runners.local import run_local
from mfarm_gate.gate.scoring.job import CANDIDATE, RANGES, Job, OnProgress, Progress
from mfarm_gate.gate.scoring.sweep import sweep
from mfarm_gate.gate.workfolder import is_held, lease

RESUME_WITHIN = 24 * 3600  # seconds from an audit's first start


class _Unfinished(BaseModel):
    """Whose answers a folder of the cache holds."""

    started: float
    lease: str
    fingerprint: Fingerprint


@dataclass(frozen=True, kw_only=True)
class ServedModel(StagedModel):
    """A model whose server answers in place of a runner."""

    client: Client = field(repr=False)
    fingerprint: Fingerprint = field(repr=False)
    tasks: Mapping[str, Task] = field(repr=False)  # by benchmark
    audit_key: str  # names this audit's answers in the cache

    def require_unchanged(self) -> None:
        """Raises if the server no longer answers as it did when the audit began."""
        super().require_unchanged()
        if change := change_since(self.fingerprint, self.client, self.tasks):
            self._finish()
            raise AuditError(f"{self.client.endpoint} changed during the audit: {change}. Audit it once it is at rest.")

    def _finish(self) -> None:
        """Forgets the answers, as the next audit may meet another model there."""
        shutil.rmtree(folder_of(self.audit_key), ignore_errors=True)

    def _takes_requests(self, prompts: pd.DataFrame) -> bool:
        return False  # nothing is loaded, so a round costs no more as a job of its own

    def _jobs(self, prompts: pd.DataFrame) -> list[pd.DataFrame]:
        return [_in_asking_order(rows) for _, rows in prompts.groupby("benchmark", sort=False)]

    def _answer(
        self, prompts: pd.DataFrame, quantizations: Sequence[str], *, dry_run: bool = False
    ) -> tuple[Path, str | None]:
        usage, asked = self.candidate.usage(prompts["benchmark"].iloc[0]), self._as_asked(prompts)
        groups = prompts["group"].tolist()
        scorer = EndpointScorer(self.client, self.fingerprint, asked, groups, usage.words, usage.own_threshold)
        job = Job(
            tuple(quantizations), candidate=self.audit_key, dry_run=dry_run, backend="endpoint", words=usage.words
        )
        answers = Path(tempfile.mkdtemp(prefix="answers-", dir=self.folder.parent))
        with self.cache.lend(self.audit_key, answers, lambda: True) as keep:
            kept = 0.0

            def keep_and_report(progress: Progress) -> None:
                nonlocal kept
                if time.monotonic() > kept + 1:  # progress comes too often to list the shards each time
                    keep()
                    kept = time.monotonic()
                self.on_progress(progress)

            sweep(scorer, job, asked, answers, keep_and_report)
        return answers, "endpoint"

    def _read(self, answers: Path, prompts: pd.DataFrame, quantizations: Sequence[str], runner: str | None) -> Answers:
        """Also keeps the range in which each P(yes) is known to lie. Both files are in the prompts' order."""
        read = super()._read(answers, prompts, quantizations, runner)
        ranges = pd.read_parquet(answers / RANGES)
        columns = {LOWEST: ranges["lowest"], HIGHEST: ranges["highest"]}
        return replace(read, predictions=read.predictions.assign(**columns))


def open_server(
    target: Target,
    endpoint: Endpoint,
    audit: object,
    work: Path,
    cache: Cache,
    on_progress: OnProgress,
    benchmarks: Sequence[Benchmark],
) -> ServedModel:
    """Reads how the model is used, and tries its server. `audit` is whatever else tells this audit from another."""
    staged = work / "job" / CANDIDATE
    staged.mkdir(parents=True)
    settings = target.stage_for_server(work, staged)
    require_named_weights(settings, endpoint)
    remedy = read_remedy(staged / STAGED)
    if remedy.offsets:
        raise AuditError("The candidate has offsets, which its server does not apply. Register it without them.")
    if remedy.instruction:
        raise AuditError(f"Its server does not add the candidate's instruction. Move that to `system` in {SERVING}.")
    if endpoint.read == "answer" and any(
        usage.own_threshold not in (None, THRESHOLD) for usage in settings.serving.usages
    ):
        raise AuditError(f"A final answer has no probability for a threshold to cut. Remove that from {SERVING}.")
    client = Client(endpoint)
    tasks = tasks_of(settings, {one.spec.name: one.spec.system for one in benchmarks})
    fingerprint = take_fingerprint(client, tasks, {one.spec.name: wording_of(one) for one in benchmarks})
    key = value_digest([endpoint.terms, settings.files, repr(target.version), audit])
    if cache.limit_gb:
        key, fingerprint = _resume_or_start(
            key, fingerprint, work, lambda earlier: cache.resume and change_since(earlier, client, tasks) is None
        )
    candidate = with_server(settings, endpoint, fingerprint)
    return ServedModel(
        *(staged.parent, candidate, remedy, "auto", run_local, replace(cache, resume=True), on_progress),
        client=client,
        fingerprint=fingerprint,
        tasks=tasks,
        audit_key=key,
    )


def _resume_or_start(
    key: str, fingerprint: Fingerprint, work: Path, may_resume: Callable[[Fingerprint], bool]
) -> tuple[str, Fingerprint]:
    """Takes over the answers of this very audit, if it died lately and the server is as it was. Else it starts anew."""
    unfinished = _Unfinished(started=time.time(), lease=lease(work), fingerprint=fingerprint)
    earlier = None
    with suppress(OSError, ValueError):
        earlier = _Unfinished.model_validate_json((folder_of(key) / "audit").read_bytes())
    if earlier and is_held(earlier.lease):  # it is still running, so it is another audit
        key = value_digest([key, unfinished.lease])
    elif earlier and time.time() < earlier.started + RESUME_WITHIN and may_resume(earlier.fingerprint):
        unfinished = earlier.model_copy(update={"lease": unfinished.lease})
    else:
        shutil.rmtree(folder_of(key), ignore_errors=True)
    folder_of(key).parent.mkdir(0o700, exist_ok=True)
    folder_of(key).mkdir(exist_ok=True)
    write_text(folder_of(key) / "audit", unfinished.model_dump_json())
    return key, unfinished.fingerprint


def _in_asking_order(prompts: pd.DataFrame) -> pd.DataFrame:
    """Keeps a variant's tiers together, for the server's cache, and gives each case its own order of groups."""
    variants = pd.util.hash_pandas_object(prompts[["case_id", "group"]], index=False)
    return prompts.iloc[np.lexsort((prompts["prompt"].str.len(), variants))]
