"""What the policy commands say."""

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

from mfarm_gate.gate.explain.marks import legends
from mfarm_gate.gate.explain.policy import cautions, claim, cut_texts, expired_waivers, unusual_names, weakness_note
from mfarm_gate.gate.explain.rules import name_of, rule_results
from mfarm_gate.gate.policy.finding import worst_by_rule
from mfarm_gate.gate.policy.rule import Rule
from mfarm_gate.gate.policy.schema import Policy
from mfarm_gate.gate.terms import CellKey
from mfarm_gate.gate.text import TextTable, capitalized, counted
from mfarm_gate.pipelines.cli.views.blocks import Block

if TYPE_CHECKING:  # `validate` should not wait for MLflow
    from mfarm_gate.pipelines.history.replay import Replay, ReplayResult


def reading(policy: Policy, cells: Sequence[CellKey], assumed: bool) -> Iterator[Block]:
    """Says how the gate reads a policy. With `assumed`, the cells come from the policy, and not from benchmarks."""
    yield f"The policy '{policy.name}' is valid. Its digest is {policy.digest}."
    if policy.edits:
        yield f"It is an edited copy of the shipped policy of that name: {'; '.join(policy.edits)}."
    required = "; ".join(f"{axis} {', '.join(names)}" for axis, names in policy.audit.axes().items() if names)
    yield f"An audit must cover: {required or 'whichever benchmarks it is given'}."
    if policy.audit.groups:
        yield f"It requires these groups: {', '.join(policy.audit.groups)}."
    rows = [[rule.name, rule.metric, _threshold(rule), _narrowing(rule), f"{rule.severity}s"] for rule in policy.rules]
    yield TextTable(
        "Its rules, as the gate reads them", ["Rule", "Metric", "Threshold", "Applies to", "If not met"], rows
    )
    if policy.confidence:
        yield f"Its confidence is {policy.confidence_words}. {claim(policy)}"
    else:
        yield "It has no confidence: each figure is judged as it was measured, so near a bound chance decides."
    if policy.audit.stop_early:
        yield "An audit stops scoring once its verdict is clear."
    if policy.waivers:
        rows = [[one.rule, one.model, str(one.expires), one.approver, one.reason] for one in policy.waivers]
        yield TextTable("Its waivers", ["Rule", "Model", "Last day", "Approver", "Reason"], rows)
    aliases = ", ".join(policy.promotion.aliases)
    yield f"Only an approved version may take: {aliases}." if aliases else "It protects no alias."

    allowed = []
    if policy.audit.allow_synthetic:
        allowed.append("synthetic cases")
    if policy.audit.allow_offsets:
        allowed.append("per-group offsets")
    if allowed:
        yield f"It allows {' and '.join(allowed)}."
    statistics = ", ".join(f"{name} {value}" for name, value in policy.statistics.model_dump().items())
    yield f"Its statistics are: {statistics}."
    days = policy.promotion.days_for(cells)
    yield f"An approval expires after {counted(days, 'day')}." if days else "An approval never expires."

    notes = [*filter(None, [weakness_note(policy)]), *cautions(policy, cells), *expired_waivers(policy)]
    notes.extend(cut_texts(policy))
    if assumed:
        notes.extend(unusual_names(cells))
    for note in notes:
        yield f"Note: {note}"


def changes(policy: Policy, replay: "Replay") -> Iterator[Block]:
    """Says which past verdicts a draft policy would change, and which audits cannot be replayed."""
    changed = [result for result in replay.audits if result.changed]
    lost = [result for result in replay.audits if result.after is None]
    same = len(replay.audits) - len(changed) - len(lost)
    yield (
        f"Past audits of {replay.scope}: {len(replay.audits)}. Under this draft of '{policy.title}', "
        f"{len(changed)} would change, {same} would not, and {len(lost)} cannot be replayed."
    )
    for note in _replay_notes(policy, replay):
        yield f"Note: {note}"
    rows = [[*_named(result), result.after.verdict, _why(result)] for result in reversed(changed) if result.after]
    if rows:
        yield TextTable("Verdicts that would change", ["Version", "Audited", "Was", "Would be", "Why"], rows)
    for caption, serving in replay.serving.items():
        yield from beside_thresholds(policy, caption, serving)
    if lost:
        rows = [[*_named(result), f"{capitalized(result.problem)}."] for result in reversed(lost)]
        yield TextTable("Audits that cannot be replayed", ["Version", "Audited", "Was", "Why not"], rows)


def _replay_notes(policy: Policy, replay: "Replay") -> Iterator[str]:
    cells: set[CellKey] = set()
    models: set[str] = set()
    for result in replay.audits:
        models.update([result.past.model, str(result.past)])
        if result.before and result.after:
            cells.update(cell.key for cell in result.before.cells)
    if weakness := weakness_note(policy):
        yield weakness
    yield from cautions(policy, [key for key in cells if policy.audit.covers(key)])
    yield from expired_waivers(policy)
    for waiver in policy.waivers:
        if waiver.model not in models:
            yield f"No audit here is of {waiver.model}, which a waiver names."


def beside_thresholds(policy: Policy, caption: str, result: "ReplayResult | None") -> Iterator[Block]:
    """Lays out one replayed audit's worst figure for each rule, beside that rule's threshold."""
    if result is None or result.before is None or result.after is None:
        problem = result.problem if result else "it has no finished audit"
        yield f"There are no figures for {caption}, because {problem}."
        return
    rows = [
        [r.name, r.rule.metric, _threshold(r.rule), r.figure, str(r.worst.key), r.outcome]
        for r in rule_results(policy, (*result.after.findings, *result.after.real_findings))
    ]
    header = ["Rule", "Metric", "Threshold", "Its worst figure", "Where", "Result, in cells"]
    yield TextTable(f"{caption}, beside each threshold", header, rows)
    yield from legends("".join(finding.marks for finding in result.after.findings))
    yield f"By its audit of {_named(result)[1]}, it was {result.before.verdict} and would be {result.after.verdict}."
    if result.past.since:
        yield f"That approval has ended: it is now {result.past.since}."
    if result.before.policy.digest != policy.digest:
        yield "That audit was under other rules. Once this policy is in force, the version needs a new audit."


def _named(result: "ReplayResult") -> list[str]:
    """Returns the version, the time of its audit, and the verdict that it had."""
    past = result.past
    when = f"{past.when:%Y-%m-%d %H:%M}"
    if past.statement is None:
        when += " (unsigned)"
    return [str(past), when, result.before.verdict if result.before else "unknown"]


def _why(result: "ReplayResult") -> str:
    if result.before is None or result.after is None:
        return ""
    if failed := worst_by_rule((*result.after.findings, *result.after.real_findings), "fail"):
        return " ".join(f"{name_of(f)}: {f.marked} in {f.key}, but needs {f.asks}. {f.remark}".strip() for f in failed)
    if result.after.verdict == "inconclusive":
        return result.after.reason
    if result.before.verdict == "inconclusive":
        return f"No longer in doubt: {', '.join(result.before.rules('inconclusive'))}."
    waived = [waiver.rule for waiver in result.after.waivers]
    rules = [f"{rule} (waived)" if rule in waived else rule for rule in result.before.rules("fail")]
    return f"No longer blocked by: {', '.join(rules)}."


def _threshold(rule: Rule) -> str:
    if rule.than and rule.than.if_none:
        return f"{rule.threshold}; with none yet, {rule.than.if_none}"
    return rule.threshold


def _narrowing(rule: Rule) -> str:
    cells = "; ".join(", ".join(names) for names in rule.axes().values() if names) or "every cell"
    cells += f"; cut after level {', '.join(rule.cuts)}" if rule.cuts else ""
    return f"{cells}; by {', '.join(rule.attributes)} only" if rule.attributes else cells
