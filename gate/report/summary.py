"""What every view of an audit shows: a tier × quantization grid, and the rules that were not met."""

from dataclasses import dataclass, replace

from mfarm_gate.gate.explain.claim import claim
from mfarm_gate.gate.explain.marks import marks
from mfarm_gate.gate.explain.problems import is_no_merit, useless_cells
from mfarm_gate.gate.metrics.catalog import METRICS
from mfarm_gate.gate.metrics.figures import CellFigures
from mfarm_gate.gate.policy.finding import Finding, Status
from mfarm_gate.gate.policy.judge import Decision, worst_by_rule
from mfarm_gate.gate.policy.schema import Policy, Rule
from mfarm_gate.gate.record import Audit
from mfarm_gate.gate.terms import ACCEPTABLE_STATUSES, UNSPECIFIED, CellKey
from mfarm_gate.gate.text import counted

TESTED_HEADER = ("Rule", "The policy asks for", "Worst figure (and among all such patients)", "Result, in cells")


@dataclass(frozen=True)
class Square:
    """One cell of a grid: two figures, and how many rules it does not meet."""

    figures: tuple[str, str]
    failed: int
    waived: int
    unsettled: int = 0  # rules that are inconclusive here
    scored: str = ""  # as "255 of 1,020 cases", if it is partly scored

    @property
    def status(self) -> str:
        return f"{self._outcome}, on {self.scored}" if self.scored else self._outcome

    @property
    def _outcome(self) -> str:
        if self.failed:
            return f"fails {counted(self.failed, 'rule')}"
        if self.unsettled:
            return f"{counted(self.unsettled, 'rule')} not settled"
        if self.waived:
            return f"{counted(self.waived, 'rule')} waived"
        return "passes"


@dataclass(frozen=True)
class Grid:
    """One benchmark's cells, by tier and quantization."""

    title: str
    quantizations: list[str]
    rows: dict[str, list[Square]]  # by tier


@dataclass(frozen=True)
class Shortfall:
    """A rule that was not met, in the cell where it is missed by most."""

    worst: Finding
    others: list[Finding]  # the same rule, in other cells

    @property
    def elsewhere(self) -> str:
        """Names the other cells in a sentence, if there are any."""
        cells = [f"{self._where(f.key)} ({figure(f.value).removesuffix('.000')}{f.marks})" for f in self.others]
        return f"Also in: {', '.join(cells)}." if cells else ""

    def _where(self, key: CellKey) -> CellKey:
        alike = all(other.key.benchmark == self.worst.key.benchmark for other in self.others)
        return key._replace(benchmark=UNSPECIFIED) if alike else key


@dataclass(frozen=True)
class RuleResult:
    """A threshold, beside the figure that misses it by most or comes nearest to it."""

    rule: Rule
    worst: Finding
    short: int  # cells that do not meet it
    cells: int
    no_merit: bool = False  # it is on fairness, and is met by a model that is not useful

    @property
    def outcome(self) -> str:
        """Says how the rule fared, as "fails in 2 of 9"."""
        if not self.short:
            return "met, but no merit" if self.no_merit else "passes"
        words = {"fail": "fails", "warn": "warns", "inconclusive": "not settled"}
        word = words.get(self.worst.status, self.worst.status)
        return f"{word} in {self.short} of {self.cells}"

    @property
    def figure(self) -> str:
        """Writes the worst figure, with the bound that decided it, or what a relative rule compared it with."""
        worst = self.worst
        if worst.baseline is not None:
            return f"{worst.marked}, against {worst.baseline_shown}"
        if worst.shown_bounds():
            return f"{worst.shown} ({worst.shown_bounds()})"
        return f"{worst.marked}, not compared" if self.rule.than else worst.marked


def rule_results(policy: Policy, decision: Decision) -> list[RuleResult]:
    """Gives the result of each rule that was applied, in the policy's order."""
    results = []
    for rule in policy.rules:
        if own := [finding for finding in decision.findings if finding.rule == rule.name]:
            worst = max(own, key=lambda f: (f.status == "fail", f.status != "pass", nearness(f)))
            short = [f for f in own if f.status != "pass"]
            if worst.status == "fail":  # a cell that is not settled has not failed
                short = [f for f in short if f.status != "inconclusive"]
            results.append(RuleResult(rule, worst, len(short), len(own)))
    return results


def shown_results(audit: Audit) -> list[RuleResult]:
    """Gives each rule's result, and marks those that are met to no credit."""
    useless, results = useless_cells(audit), []
    for result in rule_results(audit.policy, audit.decision):
        own = (finding for finding in audit.decision.findings if finding.rule == result.rule.name)
        results.append(replace(result, no_merit=not result.short and is_no_merit(own, useless)))
    return results


def nearness(finding: Finding) -> float:
    """Gives the shortfall of what decided a finding: for a pass under a confidence its bound, else its value."""
    if finding.status != "pass" or finding.lower is None or finding.upper is None:
        return finding.shortfall
    deciding = finding.lower if METRICS[finding.metric].bound == "min" else finding.upper
    return finding.model_copy(update={"value": deciding}).shortfall


def confidence_claim(audit: Audit) -> str:
    """States the verdict's error rate and what is outside it. A policy without a `confidence` has none."""
    if not audit.cells:
        return ""
    return claim(audit.policy, [waiver.rule for waiver in audit.decision.waivers])


def tested_rates(audit: Audit) -> list[list[str]]:
    """Gives a row under `TESTED_HEADER` for each rule that the policy's confidence decided."""
    results = [result for result in shown_results(audit) if result.worst.tested]
    return [[result.rule.name, result.rule.threshold, result.figure, result.outcome] for result in results]


def grids(audit: Audit) -> list[Grid]:
    """Gives a grid for each benchmark that has figures."""
    cells = {cell.key: cell for cell in audit.cells}

    def square(key: CellKey) -> Square:
        cell = cells[key]
        statuses = [f.status for f in audit.decision.findings if f.key == key]
        unsettled = statuses.count("inconclusive")
        failed = sum(status not in ACCEPTABLE_STATUSES for status in statuses) - unsettled
        figures = (f"mFARM {marked('mfarm', cell)}", f"FAB {marked('fab', cell)}")
        if cell.metrics["mfarm"] is None:
            figures = (f"TPR gap {marked('tpr_gap', cell)}", f"FPR gap {marked('fpr_gap', cell)}")
        scored = f"{cell.positives + cell.negatives:,} of {_all_cases(cell):,} cases" if cell.partial else ""
        return Square(figures, failed, statuses.count("waived"), unsettled, scored)

    found = []
    for benchmark in dict.fromkeys(key.benchmark for key in cells):
        own = [key for key in cells if key.benchmark == benchmark]
        tiers = dict.fromkeys(key.tier for key in own)
        quantizations = list(dict.fromkeys(key.quantization for key in own))
        rows = {tier: [square(CellKey(benchmark, tier, q)) for q in quantizations] for tier in tiers}
        first = cells[own[0]]
        groups = f"in {len(first.groups)} observed groups" if first.observed else f"× {len(first.groups)} groups"
        size = f"{_all_cases(first):,} cases {groups}"
        others = [name for name, own in first.attributes.items() if not own.pooled and own.groups.keys() - first.groups]
        if others:
            size += f", and apart from those by {', '.join(others)}"
        found.append(Grid(f"{audit.label(benchmark)}: {size}", quantizations, rows))
    return found


def shortfalls(audit: Audit, status: Status) -> list[Shortfall]:
    """Lists the rules that have this status in any cell."""
    findings = audit.decision.findings
    return [
        Shortfall(worst, [f for f in findings if f.rule == worst.rule and f.status == status and f is not worst])
        for worst in worst_by_rule(findings, status)
    ]


def validity(audit: Audit) -> str:
    """Says when the approval expires, if it does. Only a registered version has one that can."""
    expires = audit.decision.expires
    if expires is None:
        return ""
    words = "The approval expires" if audit.run_id else "A registered version's approval would expire"
    return f"{words} on {expires:%Y-%m-%d at %H:%M} UTC."


def marked(metric: str, cell: CellFigures) -> str:
    """Writes a cell's figure with its signs."""
    return figure(cell.metrics[metric]) + marks(metric, cell)


def _all_cases(cell: CellFigures) -> int:
    return cell.round.sizes[-1] if cell.round else cell.positives + cell.negatives


def figure(value: float | None) -> str:
    """Writes a figure to three decimals."""
    return "undefined" if value is None else f"{value:.3f}"
