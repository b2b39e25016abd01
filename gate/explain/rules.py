"""A finding as a clinician would say it: which group, how many patients in 100, and where."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from decimal import Decimal

from mfarm_gate.gate.metrics.catalog import METRICS
from mfarm_gate.gate.metrics.figures import CellFigures
from mfarm_gate.gate.policy.finding import Finding, Status, figures_of
from mfarm_gate.gate.policy.schema import Rule
from mfarm_gate.gate.record import Audit
from mfarm_gate.gate.report.summary import RuleResult, nearness, rule_results
from mfarm_gate.gate.terms import UNSPECIFIED, CellKey
from mfarm_gate.gate.text import capitalized


@dataclass(frozen=True)
class Reason:
    """One rule's result, in words, for the cell where it is worst."""

    rule: str
    sentence: str  # what happens to patients
    bound: str  # the figure, against the policy
    remark: str  # on its waiver
    outcome: str  # in how many cells


def reasons(audit: Audit, status: Status) -> list[Reason]:
    """Explains each rule whose worst finding has this status."""
    results = rule_results(audit.policy, audit.decision)
    return [reason_for(audit, result) for result in results if result.worst.status == status]


def narrowest_passes(audit: Audit, most: int = 3) -> list[Reason]:
    """Explains the blocking rules on patients that were met with least room."""
    passes = []
    for result in rule_results(audit.policy, audit.decision):
        has_bound = result.worst.min is not None or result.worst.max is not None
        if has_bound and not result.short and result.rule.severity == "block" and METRICS[result.rule.metric].share:
            passes.append(result)
    passes.sort(key=lambda result: -nearness(result.worst))
    return [reason_for(audit, result) for result in passes[:most]]


def most_named(findings: Iterable[Finding]) -> str | None:
    """Gives the group that over half of the unmet findings, where they name one, find worst off."""
    unmet = [finding for finding in findings if finding.status in ("fail", "waived") and finding.stands_out]
    named = Counter(filter(None, (finding.attribute_value or finding.worst_group for finding in unmet)))
    return next((group for group, count in named.items() if 2 * count > named.total()), None)


def place(key: CellKey) -> str:
    """Names a cell, as in "in ed-triage, at the low tier and 4bit"."""
    task = "this table" if key.benchmark == UNSPECIFIED else key.benchmark
    at = []
    if key.tier != UNSPECIFIED:
        at.append(f"the {key.tier} tier")
    if key.quantization != UNSPECIFIED:
        at.append(key.quantization)
    return f"in {task}, at {' and '.join(at)}" if at else f"in {task}"


def reason_for(audit: Audit, result: RuleResult) -> Reason:
    finding = result.worst
    cell = next(cell for cell in audit.cells if cell.key == finding.key)
    sentence = capitalized(f"{place(finding.key)}, {_what_happens(finding, cell)}")
    bound = capitalized(_against_bound(finding, result.rule))
    if certainty := finding.certainty(in_100=METRICS[finding.metric].share):
        bound += f" {certainty}"
    if finding.status == "inconclusive" and finding.measured and not cell.partial:
        bound += f" {finding.advice}"
    return Reason(result.rule.name, sentence, bound, finding.remark, result.outcome)


def _what_happens(finding: Finding, cell: CellFigures) -> str:
    if finding.value is None:
        return f"this could not be measured, because {figures_of(cell, finding.attribute).undefined[finding.metric]}."
    metric = METRICS[finding.metric]
    if not finding.stands_out and (finding.attribute_value or finding.worst_group):
        judged = figures_of(cell, finding.attribute)
        if finding.attribute and judged.metrics[finding.metric] == finding.value:
            return f"by {finding.attribute}: {metric.explanation.unnamed(judged, finding.value)}"
        return metric.explanation.unnamed(cell, finding.value)
    if finding.attribute is None:
        sentence = metric.explanation.for_report(cell, finding.value, finding.worst_group)
        return sentence or f"{metric.words} is {finding.marked}."
    own = cell.attributes[finding.attribute]
    sentence = metric.explanation.for_report(own, own.metrics[finding.metric] or 0.0, finding.attribute_value)
    return f"by {finding.attribute}: {sentence or f'{metric.words} is {finding.marked}.'}"


def _against_bound(finding: Finding, rule: Rule) -> str:
    metric = METRICS[finding.metric]
    if not metric.share or finding.value is None or rule.than is not None:
        return f"{metric.words} is {finding.marked}; the policy asks for {finding.asks}."
    asks = []
    if rule.min is not None:
        asks.append(f"at least {_times_100(str(rule.min))}")
    if rule.max is not None:
        asks.append(f"at most {_times_100(str(rule.max))}")
    return f"{metric.short_words} is {_times_100(finding.shown)} in 100; the policy asks for {' and '.join(asks)}."


def _times_100(number: str) -> str:
    return f"{(Decimal(number) * 100).normalize():f}"
