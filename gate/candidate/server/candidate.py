"""A candidate that is asked through its server. Its answers are kept only so that the same audit can resume."""

import shutil
import tempfile
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext, suppress
from dataclasses import replace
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
from mfarm_gate.gate.candidate.usage import SERVING
from mfarm_gate.gate.errors import AuditError
from mfarm_gate.gate.files import value_digest, write_text
from mfarm_gate.gate.metrics.predictions import HIGHEST, LOWEST, Predictions
from mfarm_gate.gate.metrics.threshold import THRESHOLD
from mfarm_gate.gate.registry.ledger import Ledger
from mfarm_gate.gate.remedy.record import STAGED, Remedy, read_remedy
from mfarm_gate.gate.runners.cache import Cache, folder_of
from mfarm_gate.gate.scoring.job import CANDIDATE, RANGES, Job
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


class Server(Scorer):
    """A `Candidate` that is asked through its server. Nothing is loaded for it, so it is its own scorer."""

    def __init__(
        self,
        target: Target,
        endpoint: Endpoint,
        options: ScoringOptions,
        work: Path,
        benchmarks: Sequence[Benchmark],
        purpose: object,
    ) -> None:
        """Reads how the model is used, and takes its server's fingerprint. Raises `AuditError` if either fails."""
        self._version, self._options, self._work = target.version, options, work
        self.folder = work / "job" / CANDIDATE
        self.folder.mkdir(parents=True)
        settings = target.stage_unloaded(work, self.folder).with_levels(levels_of(benchmarks))
        require_named_weights(settings, endpoint.terms)
        remedy = read_remedy(self.folder / STAGED)
        _require_servable(settings, remedy, endpoint)

        self._client = Client(endpoint)
        self._usages = settings.usages({one.spec.name: one.spec.system for one in benchmarks})
        wordings = {one.spec.name: wording_of(one) for one in benchmarks}
        fingerprint = take_fingerprint(self._client, self._usages, wordings)
        self._cache_key = value_digest([endpoint.terms, settings.files, repr(target.version), purpose])
        if options.config.settings.cache_gb:
            self._cache_key, fingerprint = _resume_or_start(self._cache_key, fingerprint, work, self._may_resume)

        self._record = EndpointRecord(terms=endpoint.terms, settings_files=settings.files, fingerprint=fingerprint)
        facts = replace(
            settings,
            digest=value_digest([endpoint.terms, settings.files]),
            origins={"model": str(endpoint)},
            abilities=endpoint.abilities,
            endpoint=self._record,
        )
        super().__init__(facts, remedy, runner="endpoint")

    def identity(self, systems: Mapping[str, str], earlier: Sequence[Statement]) -> Identity:
        """Names it after its version, and after each other one that it is known to serve."""
        endpoint = self._client.endpoint
        assert self._version and isinstance(endpoint, Binding)  # no verdict on a bare address is signed
        names = {self._version.key, *held_weights(self._version, self.facts, self._options.config)}
        for other in earlier:
            answers_as_then = other.endpoint is not None and is_same_server(other.endpoint, self._record)
            if (other.verdict == "blocked" and answers_as_then) or str(other.version) == endpoint.same_model_as:
                names |= weights_of(other)
        return identify_server(names, self._record, self.facts, self.remedy, systems)

    def scorer(self, in_rounds: Workload | None = None) -> AbstractContextManager[Scorer]:
        return nullcontext(self)

    def changes(self) -> list[str]:
        if changes := changes_during_audit(self.facts, manifest(self.folder)):
            return changes
        if change := change_since(self._record.fingerprint, self._client, self._usages):
            self.finish()  # the answers may be of two models
            return [f"{self._client.endpoint} changed during the audit: {change}. Audit it once it is at rest."]
        return []

    def finish(self) -> None:
        """Forgets the answers, as the next audit may meet another model there."""
        shutil.rmtree(folder_of(self._cache_key), ignore_errors=True)

    def _may_resume(self, earlier: Fingerprint) -> bool:
        return self._options.resume and change_since(earlier, self._client, self._usages) is None

    def _divide(self, prompts: pd.DataFrame) -> list[pd.DataFrame]:
        """Makes one job of each benchmark."""
        return [_in_asking_order(rows).reset_index(drop=True) for _, rows in prompts.groupby("benchmark", sort=False)]

    def _run(self, job: Workload, *, dry_run: bool) -> Path:
        messages, groups = self._messages(job.prompts), job.prompts["group"].tolist()
        usage, fingerprint = self.facts.usage(job.prompts["benchmark"].iloc[0]), self._record.fingerprint
        scorer = EndpointScorer(self._client, fingerprint, messages, groups, usage.words, usage.own_threshold)
        settings = Job(
            tuple(job.quantizations),
            candidate=self._cache_key,
            dry_run=dry_run,
            require_answers=True,
            backend="endpoint",
            words=usage.words,
        )
        answers = Path(tempfile.mkdtemp(prefix="answers-", dir=self._work))
        cache = Cache(self._options.config.settings.cache_gb)
        # Progress comes too often to list the shards each time.
        with cache.lend(self._cache_key, answers, self._options.on_progress, lambda: True, pause=1) as report:
            sweep(scorer, settings, messages, answers, report)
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
