"""What an audit is asked to do, and all that can be known, and refused, before a file of the model is fetched."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from functools import cached_property
from pathlib import Path
from typing import Literal

import pandas as pd
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey, Ed25519PublicKey

from mfarm_gate.gate.benchmark.cautions import audit_notes
from mfarm_gate.gate.benchmark.features import for_inputs, require_groups_varied
from mfarm_gate.gate.benchmark.folder import Benchmark
from mfarm_gate.gate.candidate import kinds
from mfarm_gate.gate.candidate.interface import Candidate, ScoringOptions
from mfarm_gate.gate.candidate.scorer import Workload
from mfarm_gate.gate.candidate.target import Target
from mfarm_gate.gate.config import Config, Governance, SiteSuite, load_config
from mfarm_gate.gate.errors import AuditError, InputError
from mfarm_gate.gate.explain.capacity import Capacity
from mfarm_gate.gate.files import require_writable
from mfarm_gate.gate.metrics.cell import Records
from mfarm_gate.gate.policy.coverage import require_allowed, require_kind
from mfarm_gate.gate.policy.finding import Context, Holder
from mfarm_gate.gate.policy.load import load_policy
from mfarm_gate.gate.policy.schema import Policy
from mfarm_gate.gate.record import Audit
from mfarm_gate.gate.registry.ledger import Ledger, NotApprovable
from mfarm_gate.gate.remedy.offsets import ONE_GROUP_EACH
from mfarm_gate.gate.remedy.seen import require_unseen
from mfarm_gate.gate.runners.local import run_local
from mfarm_gate.gate.scoring.features import Input
from mfarm_gate.gate.scoring.job import OnProgress, Runner
from mfarm_gate.gate.signing.keys import signing_key
from mfarm_gate.gate.signing.statement import Statement
from mfarm_gate.gate.terms import CellKey
from mfarm_gate.gate.validation.site import require_runnable, run_site_suites
from mfarm_gate.pipelines.audit.benchmarks import (
    capacities,
    cells_on,
    load_benchmarks,
    prompts_for,
    records_of,
)
from mfarm_gate.pipelines.audit.cases import BenchmarkCases, Cases, TableCases
from mfarm_gate.pipelines.audit.evidence import Evidence
from mfarm_gate.pipelines.audit.holders import Holders
from mfarm_gate.pipelines.promotion.approvals import require_reason

_REHEARSAL = "This is a rehearsal on the validation split. It records no verdict, and approves nothing."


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
    server: kinds.ServerOptions = field(default_factory=kinds.ServerOptions)  # where `model` is a server's address

    @property
    def keys(self) -> list[Ed25519PublicKey]:
        """The keys whose signatures this audit believes: the trusted ones, and its own."""
        return self.config.trusted_keys(self.key)

    @property
    def can_sign(self) -> bool:
        """Says whether it has a key that is not distrusted. Where no keys are set up, none is."""
        trusted = self.config.trusted_keys()
        return self.key is not None and (not trusted or self.key.public_key() in trusted)


@dataclass(frozen=True, kw_only=True)
class Plan:
    """A request that has passed every early check. Its real ids and local paths never enter the record."""

    request: AuditRequest
    started: datetime
    target: Target
    statements: Sequence[Statement]  # the verdicts on all its model's versions, as the audit began
    policy: Policy
    cases: Cases
    paths: dict[str, Path]  # each benchmark's folder, as it was given
    governing: bool  # false if gate.yaml asks this model for another policy or other benchmarks
    folders: tuple[str, ...] | None  # of the benchmarks, as an approval signs them; None if gate.yaml chose them
    suites: tuple[SiteSuite, ...]  # the site's own
    capacities: Sequence[Capacity] = ()  # whether each benchmark could approve a flawless model

    @property
    def split(self) -> str:
        return self.request.split

    @property
    def is_governed(self) -> bool:
        """Says whether gate.yaml lists the model."""
        return self.target.version is not None and self.request.config.governs(self.target.version.name)

    @property
    def is_recorded(self) -> bool:
        """Says whether the verdict goes to the registry: it is of a registered version, and no rehearsal."""
        return self.target.version is not None and self.split == "test"

    @property
    def may_approve(self) -> bool:
        """Says whether it could sign an approval: it has a key, is on gate.yaml's terms, and is recorded."""
        return self.request.key is not None and self.governing and self.is_recorded

    @property
    def benchmarks(self) -> tuple[Benchmark, ...]:
        return self.cases.benchmarks

    @property
    def cells(self) -> tuple[CellKey, ...]:
        return self.cases.cells

    @property
    def prompts(self) -> pd.DataFrame:
        """The rows to answer, with pseudonyms for ids."""
        return self.cases.prompts.table

    @cached_property
    def records(self) -> dict[str, Records]:
        """What each benchmark's records say of its patients. It never enters the prompts or the predictions."""
        is_compared = bool(self.policy.rules_by_holder())  # with a record, whose shape it must then have
        is_on_record = is_compared or self.is_recorded
        return {b.spec.name: replace(records_of(b, self.split), is_on_record=is_on_record) for b in self.benchmarks}

    @property
    def systems(self) -> dict[str, str]:
        """Each benchmark's own system prompt."""
        return {benchmark.spec.name: benchmark.spec.system for benchmark in self.benchmarks}

    @property
    def workload(self) -> Workload:
        """All that the audit may have to score."""
        return Workload(self.prompts, tuple(dict.fromkeys(key.quantization for key in self.cells)))

    @property
    def notes(self) -> list[str]:
        """What a reviewer should know of the benchmarks and the split."""
        rehearsal = [] if self.split == "test" else [_REHEARSAL]
        return [*rehearsal, *(note for benchmark in self.benchmarks for note in audit_notes(benchmark))]

    def first_evidence(self) -> Evidence:
        """Gathers what is known before the model is fetched."""
        too_small = [capacity.words for capacity in self.capacities if not capacity.could_approve]
        notes = (*too_small, *self.notes)
        prompts = self.cases.prompts
        on_prompts = run_site_suites(self.suites, "prompts", prompts.table) if self.target.abilities.is_asked else ()
        return Evidence(
            audit=Audit.begin(self.target.name, self.policy, self.cases.facts, notes, self.split, self.started),
            policy=self.policy,
            required=self.cells,
            validations=(*prompts.validations, *on_prompts),
            real_ids=prompts.real_ids,
            round_sizes=prompts.round_sizes,
            paths=self.paths,
        )

    def context(self) -> Context:
        """Looks up what relative rules compare with. It reads anew each time, as an alias may have moved."""
        version = self.target.version
        model = version.name if version else self.request.as_model
        if self.split != "test":  # an alias's holder was audited on other cases
            unknown = Holder("unknown", problem="its figures are of the test split, and this is a rehearsal")
            holders = dict.fromkeys(self.policy.rules_by_holder(), unknown)
            return Context(model, version.number if version else None, holders)
        return Holders(self.policy, self.request.keys).context(model, version, self.cases.facts, self.cells)

    def require_approvable(self, approval: Statement) -> None:
        """Raises `NotApprovable` if the policy or the version's record has changed since the audit began."""
        config, version = self.request.config, approval.version
        if config.path:
            config = load_config(config.path)
        governance = config.governance(version.name)
        if self.governing and governance and not governance.policy.is_same_as(self.policy):
            raise NotApprovable("Its policy was changed during the audit. Audit it again; what was scored is kept.")
        if not {suite.digest for suite in config.suites()} <= {suite.digest for suite in self.suites}:
            raise NotApprovable(
                "A suite was added or edited during the audit. Audit it again; what was scored is kept."
            )
        if kinds.is_rebound(self.target, config):
            raise NotApprovable("Its server or its table in gate.yaml was changed during the audit. Audit it again.")
        Ledger.read(version, self.request.keys).require_approvable(approval)

    def open(self, work: Path) -> Candidate:
        """Opens the candidate, with its files under `work`."""
        request = self.request
        kinds.require_own_model(self.target, request.keys)
        options = ScoringOptions(request.config, request.device, request.runner, request.on_progress, request.resume)
        purpose = [self.policy.digest, self.split, [benchmark.digest for benchmark in self.benchmarks]]
        return kinds.open_candidate(self.target, options, work, self.benchmarks, purpose, self.cases.scores)

    def for_inputs(self, inputs: Sequence[Input]) -> "Plan":
        """Plans anew for a model that takes these features. Of each benchmark's attributes, only those are varied.

        It raises if the benchmarks do not fit the signature, or if the policy needs more to be varied.
        """
        prompts = prompts_for(self.policy, self.benchmarks, self.cells, self.split, inputs)
        benchmarks = tuple(for_inputs(benchmark, inputs) for benchmark in self.benchmarks)
        for benchmark in benchmarks:
            require_groups_varied(benchmark)
        return replace(
            self,
            cases=BenchmarkCases(benchmarks, tuple(cells_on(self.policy, benchmarks)), prompts),
            capacities=capacities(self.policy, benchmarks, self.cells, self.context(), self.split),
        )

    def require_testable(self, candidate: Candidate) -> None:
        """Raises on a kind, remedy or setting that is not allowed, would go untested, or was fitted on these cases."""
        require_kind(self.policy, candidate.facts.abilities.kind)
        offsets, names = candidate.remedy.offsets, [benchmark.spec.name for benchmark in self.benchmarks]
        if self.split == "test":
            candidate.facts.serving.require_tested(names)
        if offsets and candidate.facts.inputs:
            raise AuditError("A model that reads features takes no offsets. Train it again, and register that.")
        require_allowed(self.policy, offsets=offsets is not None)
        if offsets and offsets.benchmark not in names:
            raise AuditError(
                f"The candidate has offsets for the benchmark {offsets.benchmark}, which this audit lacks, so "
                "they would be served untested. Audit on a benchmark of that name too, or fit them on this one."
            )
        if offsets and offsets.recorded and self.policy.audit.stop_early:
            raise AuditError(
                "The candidate's offsets are for real groups. Under `stop_early`, those are judged by BASE, which has "
                "no offset, and not as they will be served. Audit under a policy without `stop_early`."
            )
        for benchmark in self.benchmarks:
            has_offsets = offsets and offsets.benchmark == benchmark.spec.name
            if has_offsets and benchmark.spec.levels:
                raise AuditError(
                    f"Offsets shift P(yes), and {benchmark.spec.name} is judged on its levels. Remove them."
                )
            if has_offsets and not benchmark.spec.groups.are_exclusive:
                raise AuditError(ONE_GROUP_EACH)
            if self.split == "test":
                require_unseen(candidate.remedy, benchmark)


def make_plan(request: AuditRequest, *, is_dry_run: bool = False) -> Plan:
    """Finds the model, and renders and validates the prompts. It raises on a wrong request, and records nothing."""
    started, config = datetime.now(UTC), request.config
    if request.out:
        require_writable(request.out)
    target = kinds.find_model(request.model, config, request.server)
    version = target.version
    if version and request.as_model:
        raise InputError(f"--as is for a folder or a hub id, and {version} has its own name. Leave it out.")
    statements = Ledger.read(version, request.keys).with_archive() if version else []
    governance = config.governance(version.name) if version else None

    policy = _chosen_policy(request.policy, governance)
    required = governance.benchmarks if governance else ()
    paths = request.benchmarks or required
    kinds.require_fitting_cells(target, policy)
    cases: Cases
    if target.table:
        if request.benchmarks or request.split != "test":
            raise InputError(f"gate.yaml binds {version} to a table of scores. Leave --benchmark and --split out.")
        cases = TableCases.of(target.table, config, policy, statements, started)
    elif not paths and "table" in policy.audit.kinds:
        raise InputError(f"{target.name} has no cases. Give it a benchmark, or list it under `tables` in gate.yaml.")
    else:
        cases = BenchmarkCases.of(load_benchmarks(paths), policy, request.split)
    suites = config.suites()
    require_runnable(suites)

    folders = [path.resolve() for path in paths]
    governing = governance is None or _is_governing(governance, policy, folders)
    plan = Plan(
        request=request,
        started=started,
        target=target,
        statements=statements,
        policy=policy,
        cases=cases,
        paths={benchmark.spec.name: path for benchmark, path in zip(cases.benchmarks, paths, strict=False)},
        governing=governing,
        folders=None if governing and required else tuple(map(str, folders)),
        suites=suites,
    )
    if not is_dry_run:
        _require_can_count(plan)
    context = plan.context()  # refuses now what it would refuse after scoring
    plan = replace(plan, capacities=capacities(policy, cases.benchmarks, cases.cells, context, request.split))
    for capacity in plan.capacities:
        request.on_notice(capacity.words)
    return plan


def _chosen_policy(name: str | None, governance: Governance | None) -> Policy:
    if name is not None:
        return load_policy(name)
    if governance is None:
        raise InputError("No policy is given. Add --policy clinical-2, or list the model under `models` in gate.yaml.")
    return governance.policy


def _is_governing(governance: Governance, policy: Policy, folders: Sequence[Path]) -> bool:
    """Tells whether an audit has the policy, and all the benchmarks, that gate.yaml asks for."""
    return governance.policy.is_same_as(policy) and all(path.resolve() in folders for path in governance.benchmarks)


def _require_can_count(plan: Plan) -> None:
    """Refuses an audit whose `approved` would seem to count and would not, and an overrule that cannot be signed."""
    request, version = plan.request, plan.target.version
    must_count = plan.is_recorded and (request.unattended or (plan.is_governed and plan.governing))
    if must_count and not plan.governing:
        raise InputError(
            f"gate.yaml asks another policy or other benchmarks of {version}, so this job would pass and approve "
            "nothing. Leave --policy and --benchmark out, or run this trial without --github."
        )
    if must_count and not request.can_sign and (plan.is_governed or request.config.trusted_keys()):
        cause = "GATE_SIGNING_KEY is not set" if request.key is None else "GATE_SIGNING_KEY is not a trusted key"
        raise InputError(
            f"{cause}, so no verdict on {version} would count. Set it to the gate.key of a key under `public_keys`; "
            "`mfarm-gate keygen` makes one. To try the model without a key, add --split validation, or audit its "
            "folder."
        )
    if request.overrule is None:
        return
    require_reason("--overrule", request.overrule)
    if request.unattended:
        raise InputError("Only a person can overrule a verdict. Run `mfarm-gate audit --overrule` without --github.")
    if not (plan.may_approve and request.can_sign):
        raise InputError(
            "--overrule needs an audit that can be signed: of a registered version, on gate.yaml's policy and "
            "benchmarks, on the test split, and with a trusted GATE_SIGNING_KEY."
        )
