"""A candidate that is asked through its server. Its answers are kept only so that the same audit can resume."""

import shutil
import tempfile
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext, suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
import pandas as pd
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PublicKey
from pydantic import BaseModel

from mfarm_gate.gate.benchmark.folder import Benchmark, levels_of
from mfarm_gate.gate.candidate.approved import held_weights
from mfarm_gate.gate.candidate.bound import require_named_weights
from mfarm_gate.gate.candidate.identity import identify_server
from mfarm_gate.gate.candidate.interface import ScoringOptions
from mfarm_gate.gate.candidate.scorer import Scorer, Workload
from mfarm_gate.gate.candidate.server.client import BadRequest, Client
from mfarm_gate.gate.candidate.server.fingerprint import change_since, is_same_server, take_fingerprint, wording_of
from mfarm_gate.gate.candidate.server.record import Binding, Endpoint, EndpointRecord, Fingerprint
from mfarm_gate.gate.candidate.server.scorer import EndpointScorer
from mfarm_gate.gate.candidate.stage import CandidateFacts, changes_during_audit, manifest
from mfarm_gate.gate.candidate.target import Target
from mfarm_gate.gate.candidate.usage import SERVING, Usage
from mfarm_gate.gate.config import Config
from mfarm_gate.gate.errors import AuditError
from mfarm_gate.gate.files import value_digest, write_text
from mfarm_gate.gate.metrics.predictions import HIGHEST, LOWEST, Predictions
from mfarm_gate.gate.metrics.threshold import THRESHOLD
from mfarm_gate.gate.registry.ledger import Ledger
from mfarm_gate.gate.remedy.record import STAGED, Remedy, read_remedy
from mfarm_gate.gate.runners.cache import Cache, folder_of
from mfarm_gate.gate.scoring.job import CANDIDATE, RANGES, Job, OnProgress, Progress
from mfarm_gate.gate.scoring.sweep import sweep
from mfarm_gate.gate.signing.objections import weights_of
from mfarm_gate.gate.signing.statement import EndpointApproval, Identity, Statement, Version
from mfarm_gate.gate.workfolder import is_held, lease

RESUME_WITHIN = 24 * 3600  # seconds from an audit's first start


class _UnfinishedAudit(BaseModel):
    """Whose answers a folder of the cache holds."""

    started: float
    lease: str
    fingerprint: Fingerprint


@dataclass(frozen=True, kw_only=True)
class Server:
    """A `Candidate` that is asked through its server."""

    facts: CandidateFacts
    folder: Path
    remedy: Remedy  # never an instruction or offsets, which a server would not apply
    version: Version | None  # that gate.yaml binds to it
    config: Config = field(repr=False)
    client: Client = field(repr=False)
    record: EndpointRecord = field(repr=False)
    usages: Mapping[str, Usage] = field(repr=False)  # by benchmark
    cache_key: str  # names this audit's answers
    on_progress: OnProgress

    @classmethod
    def open(
        cls,
        target: Target,
        endpoint: Endpoint,
        options: ScoringOptions,
        work: Path,
        benchmarks: Sequence[Benchmark],
        purpose: object,
    ) -> "Server":
        """Reads how the model is used, and takes its server's fingerprint. Raises `AuditError` if either fails."""
        folder = work / "job" / CANDIDATE
        folder.mkdir(parents=True)
        settings = target.stage_unloaded(work, folder).with_levels(levels_of(benchmarks))
        require_named_weights(settings, endpoint.terms)
        remedy = read_remedy(folder / STAGED)
        _require_servable(settings, remedy, endpoint)
        client = Client(endpoint)
        usages = settings.usages({one.spec.name: one.spec.system for one in benchmarks})
        fingerprint = take_fingerprint(client, usages, {one.spec.name: wording_of(one) for one in benchmarks})

        def may_resume(earlier: Fingerprint) -> bool:
            return options.resume and change_since(earlier, client, usages) is None

        key = value_digest([endpoint.terms, settings.files, repr(target.version), purpose])
        if options.config.settings.cache_gb:
            key, fingerprint = _resume_or_start(key, fingerprint, work, may_resume)
        record = EndpointRecord(terms=endpoint.terms, settings_files=settings.files, fingerprint=fingerprint)
        facts = replace(
            settings,
            digest=value_digest([endpoint.terms, settings.files]),
            origins={"model": str(endpoint)},
            abilities=endpoint.abilities,
            endpoint=record,
        )
        return cls(
            facts=facts,
            folder=folder,
            remedy=remedy,
            version=target.version,
            config=options.config,
            client=client,
            record=record,
            usages=usages,
            cache_key=key,
            on_progress=options.on_progress,
        )

    def identity(self, systems: Mapping[str, str], earlier: Sequence[Statement]) -> Identity:
        """Names it after its version, and after each other one that it is known to serve."""
        endpoint = self.client.endpoint
        assert self.version and isinstance(endpoint, Binding)  # no verdict on a bare address is signed
        names = {self.version.key}
        for other in earlier:
            answers_as_then = other.endpoint is not None and is_same_server(other.endpoint, self.record)
            if (other.verdict == "blocked" and answers_as_then) or str(other.version) == endpoint.same_model_as:
                names |= weights_of(other)
        names |= held_weights(self.version, self.facts, self.config)
        return identify_server(names, self.record, self.facts, self.remedy, systems)

    def scorer(self, in_rounds: Workload | None = None) -> AbstractContextManager[Scorer]:
        return nullcontext(_ServerScorer(self))  # nothing is loaded, so small rounds cost no more

    def changes(self) -> list[str]:
        if changes := changes_during_audit(self.facts, manifest(self.folder)):
            return changes
        if change := change_since(self.record.fingerprint, self.client, self.usages):
            self.finish()  # the answers may be of two models
            return [f"{self.client.endpoint} changed during the audit: {change}. Audit it once it is at rest."]
        return []

    def finish(self) -> None:
        """Forgets the answers, as the next audit may meet another model there."""
        shutil.rmtree(folder_of(self.cache_key), ignore_errors=True)


class _ServerScorer(Scorer):
    """Asks the server from this process, in one job for each benchmark."""

    def __init__(self, server: Server) -> None:
        super().__init__(server.facts, server.remedy)
        self._server, self._cache = server, Cache(server.config.settings.cache_gb)
        self.runner = "endpoint"

    def _divide(self, prompts: pd.DataFrame) -> list[pd.DataFrame]:
        return [_in_asking_order(rows).reset_index(drop=True) for _, rows in prompts.groupby("benchmark", sort=False)]

    def _run(self, job: Workload, *, dry_run: bool) -> Path:
        server, messages = self._server, self._messages(job.prompts)
        usage, groups = self._facts.usage(job.prompts["benchmark"].iloc[0]), job.prompts["group"].tolist()
        fingerprint = server.record.fingerprint
        scorer = EndpointScorer(server.client, fingerprint, messages, groups, usage.words, usage.own_threshold)
        settings = Job(
            tuple(job.quantizations),
            candidate=server.cache_key,
            dry_run=dry_run,
            require_answers=True,
            backend="endpoint",
            words=usage.words,
        )
        answers = Path(tempfile.mkdtemp(prefix="answers-", dir=server.folder.parents[1]))
        with self._cache.lend(server.cache_key, answers, lambda: True) as keep:
            last_kept = 0.0

            def keep_and_report(progress: Progress) -> None:
                nonlocal last_kept
                if time.monotonic() > last_kept + 1:  # progress comes too often to list the shards each time
                    keep()
                    last_kept = time.monotonic()
                server.on_progress(progress)

            sweep(scorer, settings, messages, answers, keep_and_report)
        return answers

    def _read(self, answers: Path, job: Workload) -> Predictions:
        """Also keeps the range in which each P(yes) is known to lie. Both files are in the prompts' order."""
        read = super()._read(answers, job)
        ranges = pd.read_parquet(answers / RANGES)
        columns = {LOWEST: ranges["lowest"], HIGHEST: ranges["highest"]}
        return read.with_rows(read.rows.assign(**columns))


def require_own_answers(binding: Binding, version: Version, keys: Sequence[Ed25519PublicKey]) -> None:
    """Raises if the server still answers as it did when another version was approved under the same served name."""
    alike = []
    for approval in Ledger.last_approvals(version.name, keys):
        if not isinstance(approval, EndpointApproval) or approval.version == version:
            continue
        if approval.endpoint.terms["served_model"] == binding.served_model and _still_serves(approval, binding):
            alike.append(str(approval.version))
    if alike and binding.same_model_as not in alike:
        raise AuditError(
            f"{binding} answers as it did when {alike[0]} was approved, so it may still serve that version. Load "
            f"{version} there. If it is the same model, add `same_model_as: {alike[0]}` to its entry in gate.yaml."
        )


def _still_serves(approval: EndpointApproval, binding: Binding) -> bool:
    as_asked_then = binding.model_copy(update={"request": approval.endpoint.terms["request"]})
    try:
        return change_since(approval.endpoint.fingerprint, Client(as_asked_then), {}) is None
    except BadRequest as error:  # new server software could refuse them too, with the same model
        if binding.same_model_as == str(approval.version):
            return True
        raise AuditError(
            f"Whether {binding} still serves {approval.version} cannot be told. {error} "
            f"Serve {binding.model} under a name of its own."
        ) from None


def _require_servable(settings: CandidateFacts, remedy: Remedy, endpoint: Endpoint) -> None:
    """Raises on a remedy or a threshold that would be audited, but that the server's callers would not get."""
    if remedy.offsets:
        raise AuditError("The candidate has offsets, which its server does not apply. Register it without them.")
    if remedy.instruction:
        raise AuditError(f"Its server does not add the candidate's instruction. Move that to `system` in {SERVING}.")
    has_threshold = any(usage.own_threshold not in (None, THRESHOLD) for usage in settings.serving.usages)
    if has_threshold and not endpoint.abilities.gives_probabilities:
        raise AuditError(f"A final answer has no probability for a threshold to cut. Remove that from {SERVING}.")


def _resume_or_start(
    key: str, fingerprint: Fingerprint, work: Path, may_resume: Callable[[Fingerprint], bool]
) -> tuple[str, Fingerprint]:
    """Takes over the answers of this very audit, if it died lately and the server is as it was. Else it starts anew."""
    unfinished = _UnfinishedAudit(started=time.time(), lease=lease(work), fingerprint=fingerprint)
    earlier = None
    with suppress(OSError, ValueError):
        earlier = _UnfinishedAudit.model_validate_json((folder_of(key) / "audit").read_bytes())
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
    """Keeps a variant's tiers together, for the server's cache, and gives each case its own order of groups.

    In one fixed order, the rounding of a server's prefix cache could look like bias.
    """
    variants = pd.util.hash_pandas_object(prompts[["case_id", "group"]], index=False)
    return prompts.iloc[np.lexsort((prompts["prompt"].str.len(), variants))]
