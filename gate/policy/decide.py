"""Turns findings into a verdict. This is the only place that says `approved`."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta

from gate._wording import counted
from gate.errors import AuditError
from gate.metrics._figures import CellFigures
from gate.metrics.harms import ZERO
from gate.policy._apply import apply_rules
from gate.policy._verdicts import ACCEPTABLE_STATUSES
from gate.policy.context import Context
from gate.policy.coverage import _require_groups, require_coverage
from gate.policy.finding import Finding, Status
from gate.policy.load import PolicyFile
from gate.policy.schema import Policy, Waiver
from gate.words import UNSPECIFIED, CellKey, Verdict


@dataclass(frozen=True)
class Decision:
    """A verdict, and the findings that it rests on."""

    verdict: Verdict
    reason: str
    findings: tuple[Finding, ...] = ()
    waivers: tuple[Waiver, ...] = ()  # those that covered a finding
    expires: datetime | None = None  # an approval's last moment
    failure: type[BaseException] | None = None  # the kind of exception that made it an `error`


def decide(file: PolicyFile, cells: Sequence[CellFigures], context: Context | None = None) -> Decision:
    """Judges all the cells that the policy requires. It approves only if every finding passes, warns or is waived."""
    if not cells:
        raise AuditError("There is no cell to judge.")
    policy, context = file.policy, context or Context()
    keys = [cell.key for cell in cells]
    require_coverage(file, keys)
    for cell in cells:
        _require_groups(file, cell.key.benchmark, {group for own in cell.judged for group in own.groups})
    findings = apply_rules(policy, cells, context, keys)
    waivers, verdict = _waivers_used(policy, findings, context), _verdict_of(findings)
    if verdict == "blocked":
        return Decision(verdict, _why_blocked(policy, findings), findings, waivers)
    if verdict == "inconclusive":
        return Decision(verdict, _why_inconclusive(policy, findings), findings, waivers)
    if verdict != "approved":
        odd = next(finding for finding in findings if finding.status not in ACCEPTABLE_STATUSES)
        return Decision("error", f"{odd.rule} ({odd.key}) has the unknown status '{odd.status}'.")

    ends = [waiver.ends for waiver in waivers]
    if days := policy.promotion.days_for(keys):
        ends.append(context.now.replace(microsecond=0) + timedelta(days=days))
    reason = _why_approved(policy, len(cells), findings, waivers)
    return Decision("approved", reason, findings, waivers, min(ends, default=None))


def block_early(
    file: PolicyFile, cells: Sequence[CellFigures], context: Context, required: Collection[CellKey] = ()
) -> Decision | None:
    """Judges some of the `required` cells, which can be enough to block, and never to approve."""
    findings = apply_rules(file.policy, cells, context, required)
    if _verdict_of(findings) != "blocked":
        return None
    waivers = _waivers_used(file.policy, findings, context)
    return Decision("blocked", _why_blocked(file.policy, findings), findings, waivers)


def worst_by_rule(findings: Sequence[Finding], status: Status) -> list[Finding]:
    """Picks, for each rule with this status anywhere, the finding that misses its bound by most."""
    chosen = [f for f in findings if f.status == status]
    rules = dict.fromkeys(f.rule for f in chosen)
    return [max((f for f in chosen if f.rule == rule), key=lambda f: f.shortfall) for rule in rules]


def _verdict_of(findings: Sequence[Finding]) -> Verdict:
    unacceptable = {finding.status for finding in findings} - ACCEPTABLE_STATUSES
    if not unacceptable:
        return "approved"
    if "fail" in unacceptable:
        return "blocked"
    return "inconclusive" if unacceptable == {"inconclusive"} else "error"


def _waivers_used(policy: Policy, findings: Sequence[Finding], context: Context) -> tuple[Waiver, ...]:
    used = (policy.waiver(f.rule, context.model, context.number) for f in worst_by_rule(findings, "waived"))
    return tuple(filter(None, used))


def _why_blocked(policy: Policy, findings: Sequence[Finding]) -> str:
    failed = worst_by_rule(findings, "fail")
    sentences = [f"Fails {len(failed)} of {len(policy.rules)} rules."]
    sentences += [f"{f.rule} ({f.key}): {f.message}" for f in failed]
    return " ".join(sentences)


def _why_inconclusive(policy: Policy, findings: Sequence[Finding]) -> str:
    unsettled = [finding for finding in findings if finding.status == "inconclusive"]
    rules = list(dict.fromkeys(finding.rule for finding in unsettled))
    sentences = [
        f"No rule is shown to be broken, but these cases do not settle {len(rules)} of the {len(policy.rules)} rules "
        f"with {policy.confidence_words} confidence: {', '.join(map(repr, rules))}."
    ]
    for benchmark in dict.fromkeys(finding.key.benchmark for finding in unsettled):
        sentences.append(_cases_to_settle(benchmark, [f for f in unsettled if f.key.benchmark == benchmark]))
    return " ".join(sentences)


def _cases_to_settle(benchmark: str, unsettled: Sequence[Finding]) -> str:
    """Advises on one benchmark. One broken rule settles the verdict, but an approval needs every rule to hold."""
    cases = "cases" if benchmark == UNSPECIFIED else f"cases of {benchmark}"
    for finding in unsettled:
        if not finding.measured or finding.few_patients:
            return f"{finding.rule} ({finding.key}): {finding.message}"
    to_block = [f.more_cases for f in unsettled if f.shortfall > ZERO and f.more_cases]
    if to_block:
        return f"About {min(to_block):,} more {cases} would settle it: as a block, if the figures stay as they are."
    to_approve = [f.more_cases for f in unsettled if f.more_cases]
    if len(to_approve) < len(unsettled):
        return f"More {cases} are unlikely to settle it, as a figure is too near its bound."
    return f"About {max(to_approve):,} more {cases} would settle it: as a pass only if the figures stay as they are."


def _why_approved(policy: Policy, cell_count: int, findings: Sequence[Finding], waivers: Sequence[Waiver]) -> str:
    reason = f"Meets every blocking rule in {counted(cell_count, 'cell')}"
    if waivers:
        reason += f", but for those that are waived: {', '.join(waiver.rule for waiver in waivers)}"
    if any(finding.tested and finding.status == "pass" for finding in findings):
        reason += f". The rates that pass are shown to hold with {policy.confidence_words} confidence"
        if any(finding.baseline is not None for finding in findings):
            reason += ", but comparisons are judged as measured"
    if warned := worst_by_rule(findings, "warn"):
        reason += f". Warnings: {', '.join(f.rule for f in warned)}"
    return f"{reason}."
