"""What an audit is asked to do, and all that can be refused before a file of the model is fetched."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from pathlib import Path
from typing import Literal

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey, Ed25519PublicKey

from mfarm_gate.gate.candidate.server.binding import Trial, find_model, require_own_answers, require_served_cell
from mfarm_gate.gate.candidate.server.candidate import open_server
from mfarm_gate.gate.candidate.server.record import Binding, Endpoint
from mfarm_gate.gate.candidate.target import Target
from mfarm_gate.gate.candidate.weights import StagedModel, stage_model
from mfarm_gate.gate.config import Config, SiteSuite, load_config
from mfarm_gate.gate.errors import InputError
from mfarm_gate.gate.policy.capacity import Capacity
from mfarm_gate.gate.policy.finding import Context
from mfarm_gate.gate.record import Audit
from mfarm_gate.gate.registry.ledger import Disputed, Ledger
from mfarm_gate.gate.report.files import require_writable
from mfarm_gate.gate.runners.cache import Cache
from mfarm_gate.gate.runners.local import run_local
from mfarm_gate.gate.scoring.job import OnProgress, Runner
from mfarm_gate.gate.signing.keys import signing_key
from mfarm_gate.gate.signing.statement import Statement
from mfarm_gate.gate.validation.site import require_runnable, run_site_suites
from mfarm_gate.pipelines.audit.evidence import Evidence
from mfarm_gate.pipelines.audit.holders import Holders, rehearsed
from mfarm_gate.pipelines.audit.plan import Plan, capacities, make_plan


@dataclass(frozen=True)
class AuditRequest:
    """What to audit, and how."""

    model: str
    policy: str | None = None  # this and the benchmarks default to gate.yaml's
    benchmarks: Sequence[Path] = ()
    config: Config = field(default_factory=Config)
    out: Path | None = None
    device: str = "auto"
    runner: Runner = run_local
    on_progress: OnProgress = lambda _: None
    key: Ed25519PrivateKey | None = field(default_factory=signing_key, repr=False)
    overrule: str | None = None  # a person's reason to audit a model that a block or a revocation holds for
    unattended: bool = False  # no person asked for this audit
    as_model: str | None = None  # for a folder or a hub id: the registered model whose aliases and waivers apply
    resume: bool = True  # False scores again what earlier audits did
    fail_fast: bool = False
    split: Literal["test", "validation"] = "test"  # on the validation split it is a rehearsal, and records nothing
    on_notice: Callable[[str], None] = lambda _: None  # hears, before any scoring, whether an approval is possible
    trial: Trial = field(default_factory=Trial)  # where `model` is a server's address

    @property
    def keys(self) -> list[Ed25519PublicKey]:
        """The keys whose signatures this audit believes: the trusted ones, and its own."""
        return self.config.trusted_keys(self.key)

    @property
    def can_sign(self) -> bool:
        """Says whether it has a key that is not distrusted. Where no keys are set up, none is."""
        trusted = self.config.trusted_keys()
        return self.key is not None and (not trusted or self.key.public_key() in trusted)


@dataclass(frozen=True)
class PlannedAudit:
    """A request in which nothing was found wrong, with its model and its prompts."""

    request: AuditRequest
    target: Target
    plan: Plan
    started: datetime
    known: Sequence[Statement]  # the verdicts on all its model's versions, as the audit began
    capacities: Sequence[Capacity] = ()  # whether each benchmark could approve a flawless model
    endpoint: Endpoint | None = None  # if a server answers for the model
    suites: tuple[SiteSuite, ...] = ()  # the site's own

    @property
    def is_governed(self) -> bool:
        """Says whether gate.yaml lists the model."""
        return self.target.version is not None and self.request.config.governs(self.target.version.name)

    def first_evidence(self) -> Evidence:
        """Gathers what is known before the model is fetched."""
        plan = self.plan
        too_small = [capacity.words for capacity in self.capacities if not capacity.could_approve]
        notes = (*too_small, *plan.notes)
        return Evidence(
            audit=Audit.begin(self.target.name, plan.policy, plan.facts, notes, plan.split, self.started),
            policy=plan.policy,
            required=plan.cells,
            validations=(*plan.validations, *run_site_suites(self.suites, "prompts", plan.prompts)),
            real_ids=plan.real_ids,
            round_sizes=plan.round_sizes,
            paths=plan._paths,
        )

    def context(self) -> Context:
        """Looks up what relative rules compare with. It reads anew each time, as an alias may have moved."""
        version, plan = self.target.version, self.plan
        model = version.name if version else self.request.as_model
        if plan.split != "test":  # an alias's holder was audited on other cases
            return Context(model, version.number if version else None, rehearsed(plan.policy))
        return Holders(plan.policy, self.request.keys).context(model, version, plan.facts, plan.cells)

    def require_approvable(self, approval: Statement) -> None:
        """Raises `Disputed` if the policy or the version's record has changed since the audit began."""
        config, version = self.request.config, approval.version
        if config.path:
            config = load_config(config.path)
        governance = config.governance(version.name)
        if self.plan.governing and governance and not governance.policy.is_same_as(self.plan.policy):
            raise Disputed("Its policy was changed during the audit. Audit it again; what was scored is kept.")
        if not {suite.digest for suite in config._suites()} <= {suite.digest for suite in self.suites}:
            raise Disputed("A suite was added or edited during the audit. Audit it again; what was scored is kept.")
        binding = config._binding(str(version))
        if self.endpoint and (binding is None or binding.terms != self.endpoint.terms):
            raise Disputed("Its entry under `endpoints` was changed during the audit. Audit it again.")
        Ledger.read(version, self.request.keys).require_approvable(approval)

    def stage(self, work: Path) -> StagedModel:
        """Fetches the model's files into `work`, and digests them."""
        request, plan = self.request, self.plan
        if self.endpoint:
            audit = [plan.policy.digest, plan.split, [facts.digest for facts in plan.facts]]
            cache = Cache(request.config.settings.cache_gb, request.resume)
            if self.target.version and isinstance(self.endpoint, Binding):
                require_own_answers(self.endpoint, self.target.version, request.keys)
            return open_server(self.target, self.endpoint, audit, work, cache, request.on_progress, plan.benchmarks)
        return stage_model(
            self.target, request.config, work, request.device, request.runner, request.on_progress, request.resume
        )


def plan_audit(request: AuditRequest, *, is_dry_run: bool = False) -> PlannedAudit:
    """Finds the model and renders the prompts. It raises on a wrong request, and records nothing."""
    started = datetime.now(UTC)
    if request.out:
        require_writable(request.out)
    target, endpoint = find_model(request.model, request.config, request.trial)
    if target.version and request.as_model:
        raise InputError(f"--as is for a folder or a hub id, and {target.version} has its own name. Leave it out.")
    known, governance = [], None
    if target.version:
        known = Ledger.read(target.version, request.keys).with_archive()
        governance = request.config.governance(target.version.name)
    plan = make_plan(request.policy, request.benchmarks, governance, request.split)
    require_served_cell(plan.policy, target, endpoint)
    suites = request.config._suites()
    require_runnable(suites)
    planned = PlannedAudit(request, target, plan, started, known, endpoint=endpoint, suites=suites)
    if not is_dry_run:
        _require_can_count(planned)
    context = planned.context()  # refuses now what it would refuse after scoring
    found = capacities(plan.policy, plan.benchmarks, plan.cells, context, plan.split)
    for capacity in found:
        request.on_notice(capacity.words)
    return replace(planned, capacities=found)


def _require_can_count(planned: PlannedAudit) -> None:
    """Refuses an audit whose `approved` would seem to count and would not, and an overrule that cannot be signed."""
    request, version = planned.request, planned.target.version
    is_recorded = version is not None and planned.plan.split == "test"
    must_count = is_recorded and (request.unattended or (planned.is_governed and planned.plan.governing))
    if must_count and not planned.plan.governing:
        raise InputError(
            f"gate.yaml asks another policy or other benchmarks of {version}, so this job would pass and approve "
            "nothing. Leave --policy and --benchmark out, or run this trial without --github."
        )
    if must_count and not request.can_sign and (planned.is_governed or request.config.trusted_keys()):
        cause = "GATE_SIGNING_KEY is not set" if request.key is None else "GATE_SIGNING_KEY is not a trusted key"
        raise InputError(
            f"{cause}, so no verdict on {version} would count. Set it to the gate.key of a key under `public_keys`; "
            "`mfarm-gate keygen` makes one. To try the model without a key, add --split validation, or audit its "
            "folder."
        )
    if request.overrule is None:
        return
    if not 0 < len(request.overrule.strip()) <= 1000:
        raise InputError("--overrule must say why, in at most 1,000 characters.")
    if request.unattended:
        raise InputError("Only a person can overrule a verdict. Run `mfarm-gate audit --overrule` without --github.")
    if not (is_recorded and planned.plan.governing and request.can_sign):
        raise InputError(
            "--overrule needs an audit that can be signed: of a registered version, on gate.yaml's policy and "
            "benchmarks, on the test split, and with a trusted GATE_SIGNING_KEY."
        )
