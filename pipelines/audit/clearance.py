"""Decides, before any scoring, whether earlier blocks and revocations allow an audit to approve a model."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from mfarm_gate.gate.benchmark.companions import task_of
from mfarm_gate.gate.candidate.approved import fetch_files
from mfarm_gate.gate.candidate.identity import BENCHMARKS_SYSTEM, identify_files
from mfarm_gate.gate.candidate.interface import Candidate
from mfarm_gate.gate.config import Config
from mfarm_gate.gate.errors import GateError, InputError, Unreachable, some
from mfarm_gate.gate.explain.decision import finding_of
from mfarm_gate.gate.explain.diagnosis import kind_of
from mfarm_gate.gate.metrics.figures import Figures
from mfarm_gate.gate.policy.finding import Context, Finding, RealFinding, is_screened
from mfarm_gate.gate.policy.judge import Decision, assess, waivers_used
from mfarm_gate.gate.policy.schema import Policy, Waiver
from mfarm_gate.gate.registry.client import ignoring_failure
from mfarm_gate.gate.registry.ledger import store_copies
from mfarm_gate.gate.registry.past import signed_audit
from mfarm_gate.gate.registry.versions import entity_of
from mfarm_gate.gate.remedy.record import STAGED, read_remedy
from mfarm_gate.gate.scoring.job import CANDIDATE
from mfarm_gate.gate.signing.keys import seal
from mfarm_gate.gate.signing.objections import (
    UnlistedObjection,
    bearing_on,
    in_force,
    is_lifted,
    weight_files_digest,
    weights_of,
)
from mfarm_gate.gate.signing.statement import Identity, Statement, Version
from mfarm_gate.gate.workfolder import work_folder
from mfarm_gate.pipelines.audit.holders import Holders, measured_under
from mfarm_gate.pipelines.audit.plan import AuditRequest, Plan

HOW_TO_OVERRULE = "a person can run `mfarm-gate audit {} --overrule REASON`, and that reason is signed."


class ObjectionInForce(InputError):
    """A block or a revocation holds for the model, or else a stop by the screen, so it was not scored."""

    def __init__(self, message: str, objection: Statement | None = None) -> None:
        super().__init__(message)
        self.objection = objection


@dataclass(frozen=True)
class Review:
    """What today's policy makes of a block's stored figures."""

    holds: str = ""  # why the block still does; empty if it does not
    waivers: tuple[Waiver, ...] = ()  # without which it would


@dataclass(frozen=True)
class Clearance:
    """The terms on which an audit may go on."""

    approval: Statement  # that it would sign, as far as that is known before scoring
    notes: tuple[str, ...] = ()  # name each objection that it passes, and why it may

    def amended(self, *notes: str, **terms: object) -> "Clearance":
        """Returns a copy with more notes, and with these fields of the approval replaced."""
        return Clearance(self.approval.model_copy(update=terms), (*self.notes, *notes))

    def overruling(self, objection_id: str, what_happened: str, reason: str) -> "Clearance":
        """Returns a copy whose approval lifts a block, a revocation or a stop by the screen, for a person's reason."""
        note = f"{what_happened} A person asked to overrule that, which only an approval does: {reason}"
        return self.amended(note, overruled=(*self.approval.overruled, objection_id), overrule=reason)

    def applied_to(self, decision: Decision) -> Decision:
        """Makes an approval rest on the waivers that allowed its audit, whether or not its own figures need them."""
        if decision.verdict != "approved" or not self.approval.waivers:
            return decision
        waivers = tuple(dict.fromkeys([*decision.waivers, *self.approval.waivers]))
        ends = [*(waiver.ends for waiver in waivers), *filter(None, [decision.expires])]
        return replace(decision, waivers=waivers, expires=min(ends))


def clear_to_audit(plan: Plan, version: Version, candidate: Candidate) -> Clearance:
    """Identifies the candidate, and raises `ObjectionInForce` if this audit could approve it but may not."""
    approval = draft_approval(plan, version)
    if plan.request.key is not None:
        identity = candidate.identity(plan.systems, plan.statements)
        known = {"files": candidate.facts.files, "table": candidate.facts.table, "identity": identity}
        approval = approval.model_copy(update=known)
    if not plan.may_approve:  # so nothing stands in its way
        return _knowing_of_objections(approval, plan.statements)
    return answer_objections(approval, plan.statements, partial(_review, plan, version), plan.request.overrule)


def draft_approval(plan: Plan, version: Version) -> Statement:
    """Begins the approval that an audit may sign. It dates from the audit's start."""
    return Statement(
        verdict="approved",
        version=version,
        issued=plan.started,
        reason="",
        policy_digest=plan.policy.digest,
        identity=Identity(),
    )


def answer_objections(
    approval: Statement, statements: Sequence[Statement], review: Callable[[Statement], Review], overrule: str | None
) -> Clearance:
    """Answers each objection by the `review` of a block or by a person's reason, or raises `ObjectionInForce`."""
    clearance = _knowing_of_objections(approval, statements)
    for objection in reversed(in_force(approval, statements)):
        result = review(objection) if objection.verdict == "blocked" else Review("A revocation follows the weights.")
        told = objection.told_to(approval.version)
        if not result.holds:
            why = f"waives {some(repr(w.rule) for w in result.waivers)}" if result.waivers else "accepts those figures"
            note = f"{told} It may be audited again, as the policy {why}."
            clearance = clearance.amended(note, waivers=(*clearance.approval.waivers, *result.waivers))
        elif overrule:
            clearance = clearance.overruling(objection.id, told, overrule)
        else:
            raise ObjectionInForce(f"{told} {result.holds} {_what_to_do(objection, approval.version)}", objection)
    return clearance


def lasting_failures(findings: Sequence[Finding], cells: Sequence[Figures]) -> list[Finding]:
    """Picks the failures that are not for too few cases, and the screen's stops, which fewer cases would hide."""
    by_key = {cell.key: cell for cell in cells}

    def lasts(finding: Finding) -> bool:
        if is_screened(finding):
            return finding.status in ("fail", "inconclusive")
        if isinstance(finding, RealFinding):
            return finding.status == "fail" and (finding.measured or bool(finding.cut and finding.stands_out))
        return finding.status == "fail" and kind_of(finding, by_key[finding.key]) != "small"

    return list(filter(lasts, findings))


def as_blocked(identity: Identity, failures: Sequence[Finding]) -> Identity:
    """Keeps the settings of the tasks that failed, so that a change to another task's does not lift the block."""
    tasks = {task_of(finding.key.benchmark) for finding in failures}
    return Identity(
        weights=identity.weights, setups={task: identity.setups[task] for task in tasks & {*identity.setups}}
    )


def _knowing_of_objections(approval: Statement, statements: Sequence[Statement]) -> Clearance:
    """Lists in the approval the objections that came before its audit. Any other ends it."""
    return Clearance(approval).amended(follows=tuple(other.id for other in bearing_on(approval, statements)))


def _what_to_do(objection: Statement, version: Version) -> str:
    overrule = HOW_TO_OVERRULE.format(version)
    if objection.verdict == "revoked":
        return f"Register other weights; or {overrule}"
    if objection.endpoint and objection.version != version:
        return f"Its server answers as it did then. Serve a mended model there; or {overrule}"
    if objection.table:
        return f"Mend the model, try another threshold on the table that was blocked, or get a waiver; or {overrule}"
    return f"Mend the model or its serving settings, or have the rule waived; or {overrule}"


def _review(plan: Plan, version: Version, block: Statement) -> Review:
    """Judges a block's stored figures by today's policy. If they are lost, the block holds."""
    if isinstance(block, UnlistedObjection):
        return Review("Until then, that block holds.")
    policy, required = plan.policy, plan.policy.audit
    try:
        past = signed_audit(block)
        stored = measured_under(policy, past, past.read(), list(plan.paths.values()))
        cells = [
            cell
            for cell in stored.cells
            if cell.key.quantization in required.scored_quantizations
            and (required.tiers is None or cell.key.tier in required.tiers)
        ]
        keys = [cell.key for cell in cells]
        context = Holders(policy, plan.request.keys).context(version.name, version, stored.benchmarks, keys)
        return _review_figures(policy, cells, replace(context, earlier=stored.real_findings))
    except Unreachable:
        raise
    except GateError as error:
        return Review(f"That block holds, since its figures cannot be judged again: {str(error).rstrip('.')}.")


def _review_figures(policy: Policy, cells: Sequence[Figures], context: Context) -> Review:
    """Judges a block's figures again. Cells that it never scored are for the new audit to judge."""
    if not policy.audit.stop_early:
        cells = [replace(cell, round=None) for cell in cells]
    assessments = assess(policy, cells, context, [cell.key for cell in cells])
    unmet = [one for one in assessments if one.status in ("fail", "inconclusive")]
    failed = [finding.rule for finding in lasting_failures(list(map(finding_of, unmet)), cells)]
    failed += [one.reading.rule.name for one in unmet if "missed" in one.may_be]
    failed += [one.reading.rule.name for one in unmet if one.is_recalled and one.status == "fail"]
    if failed:
        rules = some(map(repr, dict.fromkeys(failed)))
        may = "may " if all(one.may_be for one in unmet if one.reading.rule.name in failed) else ""
        return Review(f"Those figures {may}still fail {rules}, and other cases do not undo that.")
    return Review(waivers=waivers_used(assessments))


def with_identities(signed: Sequence[Statement], model: str, request: AuditRequest) -> list[Statement]:
    """Adds to a model's verdicts the identity of each model that an earlier release blocked or revoked.

    That release signed only the digests of whole files. Each such version is fetched once, if it still can be. Its
    verdict is signed again with its identity, and kept beside the model's other copies.
    """
    assert request.key is not None
    statements, identified = list(signed), {statement.id for statement in signed if statement.identity}
    for objection in signed:
        if isinstance(objection, UnlistedObjection):  # anyone may have written it, so it is never signed here
            continue
        if objection.verdict == "approved" or objection.id in identified or is_lifted(objection, signed):
            continue
        with ignoring_failure(), work_folder() as work:
            if identity := _identify(objection, signed, request.config, work):
                # Where a policy of that release had no `confidence`, it judged the figures as measured.
                statements.append(objection.model_copy(update={"identity": identity, "as_measured": True}))
                store_copies(model, more=[seal(statements[-1].to_bytes(), request.key)])
    return sorted(statements, key=lambda statement: statement.issued)


def _identify(objection: Statement, signed: Sequence[Statement], config: Config, work: Path) -> Identity | None:
    version, staged = objection.version, work / CANDIDATE
    entity_of(version)  # raises if it is deleted, and another has its number
    candidate = fetch_files(version, config, work)
    audited = [own.files for own in signed if own.version == version and own.files]
    if objection.verdict == "blocked":
        audited = [objection.files]
    if audited and candidate.files not in audited:  # they were overwritten, perhaps with the mended model
        return None
    systems = dict.fromkeys(_failed_benchmarks(objection), BENCHMARKS_SYSTEM)
    identity = identify_files(staged, candidate, read_remedy(staged / STAGED), systems)
    weights = {*identity.weights, *weights_of(objection, signed), *weight_files_digest(candidate.files)}
    return Identity(weights=tuple(sorted(weights)), setups=identity.setups)


def _failed_benchmarks(objection: Statement) -> set[str]:
    if objection.run_id:
        with ignoring_failure():
            return {one.benchmark for one in signed_audit(objection).read().all_findings if one.status == "fail"}
    return set(objection.benchmarks)
