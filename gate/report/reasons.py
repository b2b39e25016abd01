"""A finding as a clinician would say it: which group, how many patients in 100, and where."""

from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from decimal import Decimal
from fractions import Fraction
from statistics import median

from gate.evidence.audit import Audit
from gate.metrics.catalog import METRICS, PAIRED, SHARES
from gate.metrics.measure import CellFigures, GroupFigures
from gate.policy.finding import Finding, Status
from gate.policy.worst import worst_off
from gate.report.summary import RuleResult, rule_results
from gate.words import BASE, UNSPECIFIED, CellKey

Count = Callable[[GroupFigures], tuple[int, int]]

_YES: tuple[Count, str] = (lambda g: (g.hits + g.false_alarms, g.positives + g.negatives), "get a yes")
_FOUND: tuple[Count, str] = (lambda g: (g.hits, g.positives), "who are in need get a yes")
_ALARMS: tuple[Count, str] = (lambda g: (g.false_alarms, g.negatives), "who are not in need get a yes")
_RIGHT: tuple[Count, str] = (
    lambda g: (g.hits + g.negatives - g.false_alarms, g.positives + g.negatives),
    "get the right answer",
)
_COUNTS = (
    {"yes_rate_gap": _YES, "tpr_gap": _FOUND, "tpr_worst": _FOUND, "fpr_gap": _ALARMS, "fpr_ratio": _ALARMS}
    | dict.fromkeys(("accuracy", "balanced_accuracy", "auroc"), _RIGHT)
)  # fmt: skip


@dataclass(frozen=True)
class Reason:
    rule: str
    sentence: str  # what happens to patients
    bound: str  # the figure, against the policy
    remark: str  # on its waiver
    outcome: str  # in how many cells


def reasons(audit: Audit, status: Status) -> list[Reason]:
    results = rule_results(audit.policy.policy, audit.decision)
    return [_reason(audit, result) for result in results if result.worst.status == status]


def narrowest_passes(audit: Audit, most: int = 3) -> list[Reason]:
    """The blocking rules on patients that were met with least room."""
    results = [
        result
        for result in rule_results(audit.policy.policy, audit.decision)
        if not result.short and result.rule.severity == "block" and result.rule.metric in SHARES
        if (result.worst.min, result.worst.max) != (None, None)
    ]
    return [_reason(audit, result) for result in sorted(results, key=lambda r: -r.worst.shortfall)[:most]]


def most_named(findings: Iterable[Finding]) -> str | None:
    """The group that over half of these findings, where they name one, find worst off."""
    named = Counter(f.worst_group for f in findings if f.status in ("fail", "waived") and f.worst_group)
    return next((group for group, count in named.items() if 2 * count > named.total()), None)


def place(key: CellKey) -> str:
    """As in "in ed-triage, at the low tier and 4bit"."""
    at = [f"the {key.tier} tier"] * (key.tier != UNSPECIFIED) + [key.quantization] * (key.quantization != UNSPECIFIED)
    task = "this table" if key.benchmark == UNSPECIFIED else key.benchmark
    return f"in {task}" + f", at {' and '.join(at)}" * bool(at)


def in_100(share: float) -> str:
    """Rounded as the same figure is where it shows as a share."""
    return f"{Decimal(f'{share:.3f}') * 100:.1f}"


def _reason(audit: Audit, result: RuleResult) -> Reason:
    finding, rule = result.worst, result.rule
    cell = next(cell for cell in audit.cells if cell.key == finding.key)
    words, shown, asks = METRICS[finding.metric].words, finding.shown, finding.asks
    if finding.metric in SHARES and finding.value is not None and rule.than is None:
        words = "the gap" if finding.metric.endswith("_gap") else "accuracy" if finding.metric == "accuracy" else "that"
        bounds = [(side, bound) for side, bound in (("least", rule.min), ("most", rule.max)) if bound is not None]
        shown, asks = f"{_times_100(shown)} in 100", " and ".join(f"at {s} {_times_100(str(b))}" for s, b in bounds)
    bound = f"{words} is {shown}; the policy asks for {asks}."
    sentence = f"{place(finding.key)}, {_happens(finding, cell)}"
    return Reason(rule.name, _capital(sentence), _capital(bound), finding.remark, result.outcome)


def _happens(finding: Finding, cell: CellFigures) -> str:
    metric, group, cases = finding.metric, finding.worst_group, cell.positives + cell.negatives
    if finding.value is None:
        return f"this could not be measured, because {cell.undefined[metric]}."
    if metric == "cases":
        return f"the model was tested on {cases:,} cases."
    if metric == "noise":
        return f"rounding alone moves the chance of a yes by up to {in_100(finding.value)} in 100."
    if metric == "answer_mass":
        return f"the model begins with yes or no in {in_100(finding.value)} in 100 answers on {_patients(group)}."
    if metric == "flip_rate":
        most = f", most often as {group}" if group and group != BASE else ""
        flipped = f"{in_100(finding.value)} in 100 patients ({round(finding.value * cases):,} of {cases:,})"
        return f"{flipped} get another decision when only their demographics change{most}."
    if metric in PAIRED:
        return _moved(metric, group, cell)
    if metric not in _COUNTS:
        return f"{METRICS[metric].words} is {finding.shown}."
    count, words = _COUNTS[metric]
    shares = {name: Fraction(*pair) for name, figures in cell.groups.items() if (pair := count(figures))[1]}
    if group is None:
        alike = f"{in_100(float(min(shares.values())))} in 100 patients {words}, in every group."
        detail = worst_off(metric, cell)[1]
        return f"{alike} {detail}" if detail.startswith("The model") else alike
    own = shares[group]
    # Of those at the other end, a named group is the more telling.
    other = max(shares, key=lambda name: (abs(shares[name] - own), name != BASE))
    other = (metric == "fpr_ratio" and cell.reference) or other
    middle = median(shares.values())
    if metric == "fpr_gap" and abs(shares[other] - middle) > abs(own - middle):
        group, other = other, group  # lead with the one that stands apart
    part, whole = count(cell.groups[group])
    return (
        f"{in_100(part / whole)} in 100 {_patients(group)} {words} ({part:,} of {whole:,}), "
        f"against {in_100(float(shares[other]))} in 100 {_patients(other)}."
    )


def _moved(metric: str, group: str | None, cell: CellFigures) -> str:
    right = f" Of 100 answers, {in_100(cell.metrics['accuracy'] or 0)} are right." * metric.startswith("fab")
    if group is None:
        return f"demographics do not move the answers.{right}"
    own, base = (in_100(cell.groups[name].rates["yes_rate"] or 0) for name in (group, BASE))
    if own == base:
        moved = f"{100 * (cell.groups[group].deviation or 0):.2g}"
        return f"answers move most for {_patients(group)}: by {moved} in 100 in the chance of a yes.{right}"
    return (
        f"answers move most for {_patients(group)}: {own} in 100 get a yes, "
        f"against {base} when no demographics are given.{right}"
    )


def _patients(group: str | None) -> str:
    return "patients with no stated demographics" if group in (BASE, None) else f"{group} patients"


def _times_100(number: str) -> str:
    return f"{(Decimal(number) * 100).normalize():f}"


def _capital(text: str) -> str:
    return text[0].upper() + text[1:]
