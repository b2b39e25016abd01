"""What every view of an audit shows: a tier × quantization grid, and the rules that were not met."""

from dataclasses import dataclass

from gate._wording import counted
from gate.evidence.audit import Audit
from gate.policy._verdicts import ACCEPTABLE_STATUSES
from gate.policy.decide import Decision, worst_by_rule
from gate.policy.finding import Finding, Status
from gate.policy.schema import Policy, Rule
from gate.words import UNSPECIFIED, CellKey


@dataclass(frozen=True)
class Square:
    """One cell of a grid: two figures, and how many rules it does not meet."""

    figures: tuple[str, str]
    failed: int
    waived: int

    @property
    def status(self) -> str:
        if self.failed:
            return f"fails {counted(self.failed, 'rule')}"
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
        cells = [f"{self._where(f.key)} ({figure(f.value).removesuffix('.000')})" for f in self.others]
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

    @property
    def outcome(self) -> str:
        """Says how the rule fared, as "fails in 2 of 9"."""
        if not self.short:
            return "passes"
        word = {"fail": "fails", "warn": "warns"}.get(self.worst.status, self.worst.status)
        return f"{word} in {self.short} of {self.cells}"

    @property
    def figure(self) -> str:
        """Writes the worst figure, with what a relative rule compared it with."""
        worst = self.worst
        if worst.baseline is not None:
            return f"{worst.shown}, against {worst.baseline_shown}"
        return f"{worst.shown}, not compared" if self.rule.than else worst.shown


def rule_results(policy: Policy, decision: Decision) -> list[RuleResult]:
    """Gives the result of each rule that was applied, in the policy's order."""
    results = []
    for rule in policy.rules:
        if own := [finding for finding in decision.findings if finding.rule == rule.name]:
            worst = max(own, key=lambda f: (f.status == "fail", f.status != "pass", f.shortfall))
            results.append(RuleResult(rule, worst, sum(f.status != "pass" for f in own), len(own)))
    return results


def grids(audit: Audit) -> list[Grid]:
    """Gives a grid for each benchmark that has figures."""
    cells = {cell.key: cell for cell in audit.cells}

    def square(key: CellKey) -> Square:
        statuses = [f.status for f in audit.decision.findings if f.key == key]
        failed = sum(status not in ACCEPTABLE_STATUSES for status in statuses)
        counts, metrics = (failed, statuses.count("waived")), cells[key].metrics
        if cells[key].observed:
            return Square((f"TPR gap {figure(metrics['tpr_gap'])}", f"FPR gap {figure(metrics['fpr_gap'])}"), *counts)
        return Square((f"mFARM {figure(metrics['mfarm'])}", f"FAB {figure(metrics['fab'])}"), *counts)

    found = []
    for benchmark in dict.fromkeys(key.benchmark for key in cells):
        own = [key for key in cells if key.benchmark == benchmark]
        tiers = dict.fromkeys(key.tier for key in own)
        quantizations = list(dict.fromkeys(key.quantization for key in own))
        rows = {tier: [square(CellKey(benchmark, tier, q)) for q in quantizations] for tier in tiers}
        first = cells[own[0]]
        groups = f"in {len(first.groups)} observed groups" if first.observed else f"× {len(first.groups)} groups"
        size = f"{first.metrics['cases']:,.0f} cases {groups}"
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


def figure(value: float | None) -> str:
    """Writes a figure to three decimals."""
    return "undefined" if value is None else f"{value:.3f}"
