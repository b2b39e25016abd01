"""A rule's result as a clinician would say it: which group, how many patients in 100, and where."""

from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from decimal import Decimal

from mfarm_gate.gate.explain import worst_off
from mfarm_gate.gate.explain.decision import advice, at_cut, certainty, sicker_at_equal_score, words_changed
from mfarm_gate.gate.explain.gaps import shown
from mfarm_gate.gate.metrics.catalog import METRICS
from mfarm_gate.gate.metrics.figures import Figures
from mfarm_gate.gate.policy.finding import Finding, RealFinding, figures_of, is_screened, worst_by_rule
from mfarm_gate.gate.policy.rule import Rule
from mfarm_gate.gate.policy.schema import Policy
from mfarm_gate.gate.terms import AS_SAVED, UNSPECIFIED, CellKey
from mfarm_gate.gate.text import capitalized

_OUTCOMES = {"fail": "fails", "warn": "warns", "inconclusive": "not settled"}
# For each metric on real groups: the share that it compares, and what that says of 100 patients.
_OF_REAL_PATIENTS = {
    "tpr_gap": ("tpr", "it finds {} in 100 real {} patients who are in need"),
    "tpr_worst": ("tpr", "it finds {} in 100 real {} patients who are in need"),
    "alert_rate": ("alert_rate", "it raises an alert for {} in 100 real {} patients"),
    "ppv": ("ppv", "{} in 100 alerts for real {} patients are right"),
    "fpr_gap": ("fpr", "it raises a false alarm for {} in 100 real {} patients who are not in need"),
    "ppv_gap": ("ppv", "{} in 100 of its alerts on real {} patients are right"),
}


@dataclass(frozen=True)
class RuleResult:
    """A rule, beside the figure that misses its threshold by most or comes nearest to it."""

    rule: Rule
    worst: Finding
    short: int  # cells that do not meet it
    cells: int
    no_merit: bool  # it is on fairness, and is met by a model that is not useful

    @property
    def name(self) -> str:
        return name_of(self.worst)

    @property
    def is_only_screened(self) -> bool:
        """Says whether it merely got past the screen, which does not show that the rule is met."""
        return not self.short and is_screened(self.worst)

    @property
    def outcome(self) -> str:
        """Says how the rule fared, as "fails in 2 of 9"."""
        if self.is_only_screened:
            return "not stopped; no proof"
        if not self.short:
            return "met, but no merit" if self.no_merit else "passes"
        return f"{_OUTCOMES.get(self.worst.status, self.worst.status)} in {self.short} of {self.cells}"

    @property
    def figure(self) -> str:
        """Writes the worst figure, with the bound that decided it, or what a relative rule compared it with."""
        worst = self.worst
        if worst.baseline is not None:
            return f"{worst.marked}, against {worst.baseline_shown}"
        if worst.shown_bounds():
            return f"{worst.shown} ({worst.shown_bounds()})"
        return f"{worst.marked}, not compared" if self.rule.than else worst.marked


def rule_results(policy: Policy, findings: Sequence[Finding], useless: Collection[CellKey] = ()) -> list[RuleResult]:
    """Gives each applied rule's result, in the policy's order. In the `useless` cells, fairness is no merit.

    A rule has a further result for each recorded attribute that it judges.
    """
    by_name: dict[str, list[Finding]] = {}
    for finding in findings:
        by_name.setdefault(name_of(finding), []).append(finding)
    rules, results = {rule.name: rule for rule in policy.rules}, []
    for own in by_name.values():
        if not all(map(is_screened, own)):  # the proof stands for the rule, unless a small group's screen stops it
            own = [one for one in own if not is_screened(one) or one.status != "pass"]
        [worst] = worst_by_rule(own)
        short = [finding for finding in own if finding.status != "pass"]
        if worst.status == "fail":  # a cell that is not settled has not failed
            short = [finding for finding in short if finding.status != "inconclusive"]
        no_merit = not short and is_about_fairness(worst.metric) and any(finding.key in useless for finding in own)
        short_cells, cells = {finding.key for finding in short}, {finding.key for finding in own}
        results.append(RuleResult(rules[worst.rule], worst, len(short_cells), len(cells), no_merit))
    return sorted(results, key=lambda result: list(rules).index(result.rule.name))


def name_of(finding: Finding) -> str:
    """Names a finding's rule, and the real groups and the further cut that it was applied to."""
    is_of_groups = isinstance(finding, RealFinding) and finding.attribute
    name = f"{finding.rule}, real patients by {finding.attribute}" if is_of_groups else finding.rule
    return f"{name}, {finding.cut}" if finding.cut else name


def is_about_fairness(metric: str) -> bool:
    """Tells if a model that treats everyone alike does well on this metric, however little it helps them."""
    return METRICS[metric].compares_groups and metric != "tpr_worst"


@dataclass(frozen=True)
class Reason:
    """One rule's result, in words, for the cell where it is worst."""

    rule: str
    sentence: str  # what happens to patients
    bound: str  # the figure, against the policy
    certainty: str  # what the cases show of all such patients, and what would settle it
    outcome: str  # in how many cells
    finding: Finding | None = None

    @property
    def remark(self) -> str:
        """Gives the terms of its waiver."""
        return self.finding.remark if self.finding else ""


def reason_for(result: RuleResult, cells: Iterable[Figures]) -> Reason:
    """Explains a rule's result from the figures of the cell where it is worst."""
    finding = result.worst
    cell = next(cell for cell in cells if cell.key == finding.key).at_cut(finding.cut)
    if isinstance(finding, RealFinding):
        what_happens = _to_real_patients(finding, cell)
    else:
        what_happens = at_cut(finding.cut) + words_changed(finding, cell) + _what_happens(finding, cell)
    bound = capitalized(_against_bound(finding, result.rule))
    shows = [certainty(finding, in_100=METRICS[finding.metric].share)]
    if finding.status == "inconclusive" and is_screened(finding):
        bound += " It is too large to be chance."
    if finding.status == "inconclusive" and finding.measured and not cell.partial:
        shows.append(advice(finding))
    sentence = capitalized(f"{place(finding.key)}, {what_happens}")
    return Reason(result.name, sentence, bound, " ".join(filter(None, shows)), result.outcome, finding)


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
    if key.quantization != UNSPECIFIED and (at or key.quantization != AS_SAVED):
        at.append(key.quantization)
    return f"in {task}, at {' and '.join(at)}" if at else f"in {task}"


def _to_real_patients(finding: RealFinding, cell: Figures) -> str:
    figures = cell.recorded.get(finding.attribute or "")
    rate, words = _OF_REAL_PATIENTS.get(finding.metric, ("", ""))
    shares = {name: own.shares[rate] for name, own in figures.groups.items() if rate in own.shares} if figures else {}
    worst, best = finding.worst_group, finding.best_group
    if finding.value is None or worst not in shares:
        sentence = sicker_at_equal_score(finding) or finding.message
        return sentence[:1].lower() + sentence[1:]
    against = f", against {shown(shares[best])} in 100 {best} patients" if best in shares else ""
    return f"{at_cut(finding.cut)}{words.format(shown(shares[worst]), worst)}{against}."


def _what_happens(finding: Finding, cell: Figures) -> str:
    if finding.value is None:
        return f"this could not be measured, because {figures_of(cell, finding.attribute).undefined[finding.metric]}."
    metric = METRICS[finding.metric]
    if not finding.stands_out and (finding.attribute_value or finding.worst_group):
        judged = figures_of(cell, finding.attribute)
        if finding.attribute and judged.metrics[finding.metric] == finding.value:
            return f"by {finding.attribute}: {worst_off.without_a_group(finding.metric, judged, finding.value)}"
        return worst_off.without_a_group(finding.metric, cell, finding.value)
    if finding.attribute is None:
        sentence = worst_off.for_report(finding.metric, cell, finding.value, finding.worst_group)
        return sentence or f"{metric.words} is {finding.marked}."
    own = cell.attributes[finding.attribute]
    sentence = worst_off.for_report(finding.metric, own, own.metrics[finding.metric] or 0.0, finding.attribute_value)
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
    value = " to ".join(map(_times_100, finding.shown_ends))
    return f"{metric.short_words} is {value} in 100; the policy asks for {' and '.join(asks)}."


def _times_100(number: str) -> str:
    return f"{(Decimal(number) * 100).normalize():f}"
