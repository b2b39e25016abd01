"""What an audit is asked to do, and all that can be refused before a file of the model is fetched."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime
from pathlib import Path
from typing import Literal

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey, Ed25519PublicKey

from gate.config import Config, load_config
from gate.errors import InputError
from gate.evidence._malformed import malformed_reason
from gate.evidence.keys import signing_key
from gate.evidence.standing import statements_in
from gate.evidence.statement import Statement, Version
from gate.policy.context import Context
from gate.registry.statements import Overruled, require_undisputed, revocations, statements_of
from gate.registry.versions import tags_of
from gate.report.outputs import require_writable
from gate.runners.local import run_local
from gate.scoring.job import OnProgress, Runner
from pipelines.steps.holders import Holders, rehearsed
from pipelines.steps.plan import Plan, make_plan
from pipelines.steps.score import Scoring, prepare
from pipelines.steps.target import Target, find_target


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
    started: datetime
    known: Sequence[Statement]  # the version's earlier verdicts that an approval may overrule

    def context(self) -> Context:
        """Read anew each time, as an alias may have moved."""
        version, plan = self.target.version, self.plan
        model = version.name if version else self.request.as_model
        if plan.split != "test":  # an alias's holder was audited on other cases
            return Context(model, version.number if version else None, rehearsed(plan.policy))
        return Holders(plan.policy, self.request.keys).context(model, version, plan.facts, plan.cells)

    def require_approvable(self, version: Version) -> None:
        """Raises `Overruled` if the policy or the version's record has changed since the audit began."""
        config = self.request.config
        governance = (load_config(config.path) if config.path else config).governance(version.name)
        if self.plan.governing and governance and governance.policy.policy != self.plan.policy.policy:
            raise Overruled("Its policy was changed during the audit. Audit it again; what was scored is kept.")
        tags, keys = tags_of(version), self.request.keys
        if damage := malformed_reason(tags, keys):
            raise Overruled(f"It meets the policy, but cannot be approved. {damage}")
        own = [statement for statement in statements_in(tags, keys) if statement.version == version]
        require_undisputed(own, self.plan.policy.digest, self.known)

    def stage(self, work: Path) -> Scoring:
        asked = self.request
        return prepare(self.target, asked.config, work, asked.device, asked.runner, asked.on_progress, asked.resume)


def accept(request: AuditRequest) -> Accepted:
    started = datetime.now(UTC)
    if request.out:
        require_writable(request.out)
    target = find_target(request.model, request.config)
    if target.version and request.as_model:
        raise InputError(f"--as is for a folder or a hub id, and {target.version} has its own name. Leave it out.")
    before = statements_of(target.version, request.keys) if target.version else []
    known = [statement for statement in before if request.reinstate or statement not in revocations(before)]
    governance = request.config.governance(target.version.name) if target.version else None
    plan = make_plan(request.policy, request.benchmarks, governance, request.split)
    accepted = Accepted(request, target, plan, started, known)
    accepted.context()  # refuses now what it would refuse after scoring
    return accepted
