"""Judges past audits again under another policy, as an audit today would. Loads no model and writes nothing."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from mfarm_gate.gate.config import Config, matches
from mfarm_gate.gate.errors import AuditError, InputError, some
from mfarm_gate.gate.explain.decision import decision_of
from mfarm_gate.gate.metrics.figures import TOO_NEW, Figures
from mfarm_gate.gate.policy.assessment import Assessment
from mfarm_gate.gate.policy.coverage import require_allowed
from mfarm_gate.gate.policy.finding import Context
from mfarm_gate.gate.policy.judge import Decision, Judgement, judge
from mfarm_gate.gate.policy.schema import Policy
from mfarm_gate.gate.record import Audit, Unusable
from mfarm_gate.gate.registry.past import PastAudit, PastRecord, past_audits, read_all
from mfarm_gate.gate.registry.versions import aliases_of, find_version
from mfarm_gate.gate.signing.statement import Version
from mfarm_gate.pipelines.audit.benchmarks import required_cells
from mfarm_gate.pipelines.audit.holders import Holders, measured_under


@dataclass(frozen=True)
class ReplayResult:
    """One past audit, and what the other policy makes of it."""

    past: PastAudit
    before: Audit | None = None
    after: Decision | None = None  # None if it cannot be replayed
    problem: str = ""  # why not; completes "because ..."

    @property
    def changed(self) -> bool:
        """Says whether the verdict would be another."""
        return self.before is not None and self.after is not None and self.before.verdict != self.after.verdict


@dataclass(frozen=True)
class Replay:
    """What a policy would have made of past audits."""

    scope: str  # whose audits, in words
    audits: list[ReplayResult]  # oldest first
    serving: dict[str, ReplayResult | None]  # the last audit of each version that holds a protected alias, by a caption


def replay(policy: Policy, config: Config, patterns: Sequence[str] = ()) -> Replay:
    """Judges again every past audit of the models that match `patterns`, or that the policy would govern."""
    audits = [audit for audit in past_audits(config) if audit.run_id]
    scope, models = _scope(policy, config, patterns, {audit.model for audit in audits})
    judge = _Judge(policy, config)
    results = [judge.again(fetched) for fetched in read_all(audit for audit in audits if audit.model in models)]
    return Replay(scope, results, _serving(policy, results))


def _serving(policy: Policy, results: Sequence[ReplayResult]) -> dict[str, ReplayResult | None]:
    """Finds the last audit of each version that holds a protected alias."""
    serving = {}
    for model in sorted({result.past.model for result in results if result.past.version}):
        held = {alias: n for alias, n in sorted(aliases_of(model).items()) if policy.promotion.protects(alias)}
        for number in dict.fromkeys(held.values()):
            version = find_version(f"models:/{model}/{number}")
            last = _last([result.past for result in results], version)
            aliases = [repr(alias) for alias in held if held[alias] == number]
            caption = f"{version}, which holds {' and '.join(aliases)}"
            serving[caption] = next((result for result in results if result.past is last), None)
    return serving


def compare(policy: Policy, config: Config, model: str) -> ReplayResult:
    """Judges one version's last audit under the policy."""
    version = find_version(model)
    last = _last(past_audits(config, version.name), version)
    if last is None:
        raise InputError(f"{version} has no finished audit, so it has no figures. Run `mfarm-gate audit` on it.")
    result = _Judge(policy, config).again(next(read_all([last])))
    if result.after is None:
        raise InputError(f"The last audit of {version} cannot be judged under this policy, because {result.problem}.")
    return result


def _last(audits: Sequence[PastAudit], version: Version) -> PastAudit | None:
    """Picks the version's last finished audit, and a signed one before any other."""
    own = [audit for audit in audits if audit.version == version and audit.run_id and audit.state == "FINISHED"]
    return max(own, key=lambda audit: (audit.statement is not None, audit.when), default=None)


def _scope(policy: Policy, config: Config, patterns: Sequence[str], audited: set[str]) -> tuple[str, set[str]]:
    """Chooses the models to replay, and says in words which they are."""
    if patterns:
        found = {pattern: {name for name in audited if matches(name, pattern)} for pattern in patterns}
        if idle := [pattern for pattern, names in found.items() if not names]:
            raise InputError(
                f"No audited model matches '{idle[0]}'. Audited are: {some(sorted(audited), 10) or 'none'}."
            )
        return f"the models that match {', '.join(patterns)}", set().union(*found.values())

    def is_drafted(other: Policy) -> bool:
        return other.name == policy.name or other.lines.path.name == policy.lines.path.name

    if not any(is_drafted(governance.policy) for governance in config.governances()):
        return "every model", audited
    governed = set()
    for name in audited:
        governance = config.governance(name)
        if governance and is_drafted(governance.policy):
            governed.add(name)
    return "the models that gate.yaml puts under this policy", governed


def _left_open(judgement: Judgement) -> Assessment | None:
    """Finds an assessment whose withheld counts could change the verdict."""
    if judgement.verdict == "blocked":
        return None
    unsettled = [one for one in judgement.assessments if one.status == "inconclusive"]
    is_stopped_anyway = judgement.untested or any("met" not in one.may_be for one in unsettled)
    return next((one for one in unsettled if "missed" in one.may_be or not is_stopped_anyway), None)


class _Judge:
    """Judges stored audits under one policy."""

    def __init__(self, policy: Policy, config: Config) -> None:
        self.policy, self._config = policy, config
        self._holders = Holders(policy, config.trusted_keys(), self._holder_audit)
        self._holder_audits: dict[str, Audit] = {}

    def again(self, fetched: PastRecord) -> ReplayResult:
        past, before = fetched.past, fetched.stored
        if before is None:
            return ReplayResult(past, problem=fetched.problem)
        try:
            return ReplayResult(past, before, self._decide(past, before))
        except Unusable as error:
            return ReplayResult(past, before, problem=str(error))
        except InputError as error:
            return ReplayResult(past, before, problem=f"an audit would be refused: {str(error).rstrip('.')}")

    def _decide(self, past: PastAudit, before: Audit) -> Decision:
        if before.verdict == "error":
            raise Unusable("it ended in an error, which no policy changes")
        try:
            require_allowed(self.policy, offsets=before.remedy.offsets is not None)
        except AuditError:  # its advice is for a new audit
            raise InputError("it has per-group offsets, which the policy does not allow") from None
        observed = {cell.benchmark for cell in before.cells if not cell.has_variants}
        required = required_cells(self.policy, before.benchmarks, observed)
        scored = {cell.key for cell in before.cells}
        if missing := [str(key) for key in required if key not in scored]:
            raise Unusable(f"the policy requires {some(missing)}, which it never scored")
        context = self._holders.context(past.model, past.version, before.benchmarks, required)
        cells = {cell.key: cell for cell in self._measured(past, before).cells}
        for rule in self.policy.rules:
            if rule.attributes and any(rule.covers(key) and not cells[key].attributes for key in required):
                raise Unusable(f"the policy judges by attribute, and {TOO_NEW}")
        attempt = before.attempt if self.policy.confidence and self.policy.audit.budget_retries else None
        context = replace(context, earlier=before.real_findings, attempt=attempt)
        return self._decide_on([cells[key] for key in required], context)

    def _decide_on(self, cells: list[Figures], context: Context) -> Decision:
        partial = {cell.key for cell in cells if cell.partial}
        if not self.policy.audit.stop_early:
            if partial:
                raise Unusable("it stopped early, and the policy judges all the cases")
            cells = [replace(cell, round=None) for cell in cells]
        judgement = judge(self.policy, cells, context)
        if doubt := _left_open(judgement):
            raise Unusable(f"'{doubt.reading.rule.name}' turns on counts of real groups that are too small to keep")
        decision = decision_of(self.policy, judgement)
        unsettled = {finding.key for finding in decision.findings if finding.status == "inconclusive"}
        unsettled |= {finding.key for finding in decision.real_findings if not finding.screened}
        if decision.verdict != "blocked" and unsettled & partial:
            raise Unusable("it stopped early, and the policy needs more of the cases")
        return decision

    def _measured(self, past: PastAudit, stored: Audit) -> Audit:
        governance = self._config.governance(past.model)
        return measured_under(self.policy, past, stored, governance.benchmarks if governance else ())

    def _holder_audit(self, past: PastAudit) -> Audit:
        if past.run_id not in self._holder_audits:
            self._holder_audits[past.run_id] = self._measured(past, past.read())
        return self._holder_audits[past.run_id]
