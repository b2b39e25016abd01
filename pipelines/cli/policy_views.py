"""What the policy commands say."""

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

from gate.policy.cautions import cautions, expired_waivers, unusual_names
from gate.policy.decide import worst_by_rule
from gate.policy.load import PolicyFile
from gate.policy.schema import Rule
from gate.report.summary import rule_results
from gate.words import CellKey
from pipelines.cli.blocks import Block, Table

if TYPE_CHECKING:  # `validate` should not wait for MLflow
    from pipelines.history.replay import Replay, Replayed


def reading(file: PolicyFile, cells: Sequence[CellKey], assumed: bool) -> Iterator[Block]:
    policy = file.policy
    yield f"The policy '{policy.name}' is valid. Its digest is {file.digest}."
    required = "; ".join(f"{axis} {', '.join(names)}" for axis, names in policy.audit.axes().items() if names)
    yield f"An audit must cover: {required or 'whichever benchmarks it is given'}."
    rows = [[r.name, r.metric, _threshold(r), _narrowing(r), f"{r.severity}s"] for r in policy.rules]
    yield Table("Its rules, as the gate reads them", ["Rule", "Metric", "Threshold", "Applies to", "If not met"], rows)
    if rows := [[w.rule, w.model, str(w.expires), w.approver, w.reason] for w in policy.waivers]:
        yield Table("Its waivers", ["Rule", "Model", "Last day", "Approver", "Reason"], rows)
    aliases = ", ".join(policy.promotion.aliases)
    yield f"Only an approved version may take: {aliases}." if aliases else "It protects no alias."
    if (
        allowed := ["synthetic cases"] * policy.audit.allow_synthetic
        + ["per-group offsets"] * policy.audit.allow_offsets
    ):
        yield f"It allows {' and '.join(allowed)}."
    yield f"Its statistics are: {', '.join(f'{name} {value}' for name, value in policy.statistics)}."
    days = policy.promotion.approval_days
    yield f"An approval expires after {days} day{'s' * (days > 1)}." if days else "It sets no `approval_days`."
    notes = [*cautions(policy, cells), *expired_waivers(policy), *(unusual_names(cells) if assumed else ())]
    yield from (f"Note: {note}" for note in notes)


def changes(file: PolicyFile, replay: "Replay") -> Iterator[Block]:
    changed, lost = [r for r in replay.audits if r.changed], [r for r in replay.audits if r.after is None]
    same = len(replay.audits) - len(changed) - len(lost)
    yield (
        f"Past audits of {replay.scope}: {len(replay.audits)}. Under this draft of '{file.policy.name}', "
        f"{len(changed)} would change, {same} would not, and {len(lost)} cannot be replayed."
    )
    cells = {cell.key for r in replay.audits if r.before and r.after for cell in r.before.cells}
    required = [key for key in cells if file.policy.audit.covers(key)]
    models = {name for r in replay.audits for name in (r.past.model, str(r.past))}
    idle = (
        f"No audit here is of {w.model}, which a waiver names." for w in file.policy.waivers if w.model not in models
    )
    yield from (f"Note: {note}" for note in (*cautions(file.policy, required), *expired_waivers(file.policy), *idle))
    if rows := [[*_named(r), r.after.verdict, _why(r)] for r in reversed(changed) if r.after]:
        yield Table("Verdicts that would change", ["Version", "Audited", "Was", "Would be", "Why"], rows)
    for caption, result in replay.serving.items():
        yield from beside_thresholds(file, caption, result)
    if rows := [[*_named(r), f"{r.problem[0].upper()}{r.problem[1:]}."] for r in reversed(lost)]:
        yield Table("Audits that cannot be replayed", ["Version", "Audited", "Was", "Why not"], rows)


def beside_thresholds(file: PolicyFile, caption: str, result: "Replayed | None") -> Iterator[Block]:
    if result is None or result.before is None or result.after is None:
        yield f"There are no figures for {caption}, because {result.problem if result else 'it has no finished audit'}."
        return
    rows = [
        [r.rule.name, r.rule.metric, _threshold(r.rule), r.figure, str(r.worst.key), r.outcome]
        for r in rule_results(file.policy, result.after)
    ]
    header = ["Rule", "Metric", "Threshold", "Its worst figure", "Where", "Result, in cells"]
    yield Table(f"{caption}, beside each threshold", header, rows)
    yield f"By its audit of {_named(result)[1]}, it was {result.before.verdict} and would be {result.after.verdict}."
    if result.past.since:
        yield f"That approval has ended: it is now {result.past.since}."
    if result.before.policy.digest != file.digest:
        yield "That audit was under other rules. Once this policy is in force, the version needs a new audit."


def _named(result: "Replayed") -> list[str]:
    past = result.past
    when = f"{past.when:%Y-%m-%d %H:%M}" + " (unsigned)" * (past.statement is None)
    return [str(past), when, result.before.verdict if result.before else "unknown"]


def _why(result: "Replayed") -> str:
    if result.before is None or result.after is None:
        return ""
    if failed := worst_by_rule(result.after.findings, "fail"):
        return " ".join(f"{f.rule}: {f.shown} in {f.key}, but needs {f.asks}. {f.remark}".strip() for f in failed)
    waived = [waiver.rule for waiver in result.after.waivers]
    return f"No longer blocked by: {', '.join(r + ' (waived)' * (r in waived) for r in result.before.rules('fail'))}."


def _threshold(rule: Rule) -> str:
    return rule.threshold + (f"; with none yet, {rule.than.if_none}" if rule.than and rule.than.if_none else "")


def _narrowing(rule: Rule) -> str:
    return "; ".join(", ".join(names) for names in rule.axes().values() if names) or "every cell"
