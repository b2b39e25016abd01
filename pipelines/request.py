"""What an audit is asked to do, and all that can be refused before a file of the model is fetched."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey, Ed25519PublicKey

from gate.config import Config
from gate.errors import InputError
from gate.evidence.keys import signing_key
from gate.policy.context import Context
from gate.report.outputs import require_writable
from gate.runners.local import run_local
from gate.scoring.job import OnProgress, Runner
from pipelines.holders import Holders, rehearsed
from pipelines.plan import Plan, make_plan
from pipelines.score import Scoring, prepare
from pipelines.target import Target, find_target


@dataclass(frozen=True)
class AuditRequest:
    model: str
    policy: str | None = None  # this and the benchmarks default to gate.yaml's
    benchmarks: Sequence[Path] = ()
    config: Config = field(default_factory=Config)
    out: Path | None = None
    device: str = "auto"
    runner: Runner = run_local
    on_progress: OnProgress = lambda _: None
    key: Ed25519PrivateKey | None = field(default_factory=signing_key, repr=False)
    reinstate: bool = True  # may it approve a revoked version? False wherever no person asked for this audit
    as_model: str | None = None  # for a folder or a hub id: the registered model whose aliases and waivers apply
    resume: bool = True  # False scores again what earlier audits did
    fail_fast: bool = False
    split: Literal["test", "validation"] = "test"  # on the validation split it is a rehearsal, and records nothing

    @property
    def keys(self) -> list[Ed25519PublicKey]:
        return self.config.trusted_keys(self.key)


@dataclass(frozen=True)
class Accepted:
    """A request in which nothing was found wrong."""

    request: AuditRequest
    target: Target
    plan: Plan

    def context(self) -> Context:
        """Read anew each time, as an alias may have moved."""
        version, plan = self.target.version, self.plan
        model = version.name if version else self.request.as_model
        if plan.split != "test":  # an alias's holder was audited on other cases
            return Context(model, version.number if version else None, rehearsed(plan.policy))
        return Holders(plan.policy, self.request.keys).context(model, version, plan.facts, plan.cells)

    def stage(self, work: Path) -> Scoring:
        asked = self.request
        return prepare(self.target, asked.config, work, asked.device, asked.runner, asked.on_progress, asked.resume)


def accept(request: AuditRequest) -> Accepted:
    if request.out:
        require_writable(request.out)
    target = find_target(request.model, request.config)
    if target.version and request.as_model:
        raise InputError(f"--as is for a folder or a hub id, and {target.version} has its own name. Leave it out.")
    governance = request.config.governance(target.version.name) if target.version else None
    accepted = Accepted(request, target, make_plan(request.policy, request.benchmarks, governance, request.split))
    accepted.context()  # refuses now what it would refuse after scoring
    return accepted
