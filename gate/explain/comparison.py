"""Real groups beside varied ones, in one cell, with what each can and cannot tell. Every view opens with this.

Real groups hold different patients. Varied groups hold the same cases in other words. Their gaps are never mixed.
"""

from collections.abc import Iterator
from dataclasses import dataclass

from mfarm_gate.gate.explain.gaps import RATES, Breakdown, Gap, is_vague, of_own_groups, of_recorded, shown
from mfarm_gate.gate.metrics.figures import Answers, Figures, RealFigures
from mfarm_gate.gate.policy.finding import RealCoverage
from mfarm_gate.gate.record import Audit, BenchmarkFacts
from mfarm_gate.gate.text import TextTable, in_100, listed

REAL, VARIED = "Real patients", "Only the words changed"
_SHARES = {"tpr": "Found", "fpr": "False alarms", "alert_rate": "Alerts", "ppv": "Alerts that are right"}


def further_recorded(cell: Figures) -> dict[str, RealFigures]:
    """Gives the recorded attributes, but for one that the cell's own groups are already."""
    return {name: own for name, own in cell.recorded.items() if not (own.observed and cell.has_observed_groups)}


@dataclass(frozen=True)
class Comparison:
    """The groups of one cell of an audit."""

    audit: Audit
    benchmark: BenchmarkFacts
    cell: Figures

    @property
    def real(self) -> list[Breakdown]:
        """Breaks real patients down by each attribute that is judged or varied, or else by all that are recorded."""
        findings = [finding for finding in self.audit.real_findings if finding.key == self.cell.key]
        too_small = {coverage.attribute: coverage.too_small for coverage in self._coverage}
        recorded = {name: own for name, own in further_recorded(self.cell).items() if name not in self._only_shown}
        found = [of_recorded(name, own, findings, too_small.get(name, ())) for name, own in recorded.items()]
        found.sort(key=lambda breakdown: not any(gap.outside for gap in breakdown.gaps))
        own = self._own_groups if self.cell.has_observed_groups else []
        return [breakdown for breakdown in (*own, *found) if breakdown.groups]

    @property
    def varied(self) -> list[Breakdown]:
        return self._own_groups if self.cell.has_variants else []

    @property
    def gaps(self) -> list[Gap]:
        return [gap for breakdown in (*self.real, *self.varied) for gap in breakdown.gaps]

    @property
    def on_real(self) -> list[str]:
        """Says how far real groups were tested, and what was left unjudged."""
        sentences = list(real_coverage(self.audit, self.benchmark.name))
        unjudged = []
        for metric, rate in RATES.items():
            gaps = {name: self.cell.recorded[name].gaps.get(metric) for name in self._only_shown}
            if sizes := [f"{shown(gap)} by {name}" for name, gap in gaps.items() if gap and not is_vague(gap)]:
                unjudged.append(f"{_SHARES[rate]}: {listed(sizes)}.")
        if unjudged:
            sentences.append(" ".join(["No rule judges these gaps.", *unjudged]))
        return sentences

    @property
    def short_of_proof(self) -> str:
        """Says what an approval does not show of real groups. It is empty if they were held to the full proof."""
        states = {coverage.state for coverage in self._coverage if coverage.tested}
        where = f" in {self.benchmark.name}" if len(self.audit.benchmarks) > 1 else ""
        if "screen" in states:
            return f"Real groups were only screened for large gaps{where}."
        return "" if states or self.cell.has_observed_groups else f"Real groups were not tested{where}."

    @property
    def on_varied(self) -> list[str]:
        if self.audit.candidate and not self.audit.candidate.was_asked:
            return ["No words were changed: each case has one score."]
        if not self.cell.has_variants:
            return ["No words were changed: each case was asked about once."]
        if all(figures.alike for figures in self.cell.judged):
            return ["The model ignores the changed words. That says nothing of how it serves real patients."]
        return []

    @property
    def table(self) -> TextTable:
        """Gives the picture's gaps as text."""
        rows = []
        for side, breakdowns in ((REAL, self.real), (VARIED, self.varied)):
            for breakdown in breakdowns:
                texts = [". ".join(filter(None, [gap.ends, gap.in_short])) for gap in breakdown.gaps]
                rows.append([f"{side}, by {breakdown.attribute}", *texts])
        return TextTable("", ("Groups", "Found, of 100 in need", "False alarms, of 100 others"), rows)

    @property
    def alerts(self) -> str:
        """Says what a ward would see, if the share of its patients who are in need is known."""
        overall, prevalence = self.cell.overall, self.benchmark.prevalence
        if prevalence is None or "alert_rate" not in overall:
            return ""
        right = f", and {shown(overall['ppv'])} in 100 alerts would be right" if "ppv" in overall else ""
        return (
            f"In practice, {in_100(prevalence)} in 100 patients are in need. "
            f"It would raise {shown(overall['alert_rate'])} alerts for each 100 patients{right}."
        )

    @property
    def by_real_group(self) -> TextTable | None:
        """Gives all the figures of each recorded group that is large enough to have any."""
        columns = [name for name in _SHARES if name in RATES.values() or self.alerts]
        rows = []
        for attribute, figures in self.cell.recorded.items():
            for name, group in figures.groups.items():
                shares = [shown(group.shares[column]) if column in group.shares else "–" for column in columns]
                if group.shares:
                    rows.append([f"{attribute}: {name}", _cases(group.in_need), _cases(group.not_in_need), *shares])
        header = ("Real group", "Cases in need", "Other cases", *(_SHARES[column] for column in columns))
        title = "Rates are in 100. A range or a dash keeps a count of under 11 patients from being worked out."
        return TextTable(title, header, rows) if rows else None

    @property
    def _coverage(self) -> list[RealCoverage]:
        return [coverage for coverage in self.audit.real_groups if coverage.benchmark == self.benchmark.name]

    @property
    def _only_shown(self) -> list[str]:
        unjudged = {coverage.attribute for coverage in self._coverage if coverage.state == "not judged"}
        names = [name for name, own in self.cell.recorded.items() if name in unjudged and not own.varied_as]
        return names if len(names) < len(self.cell.recorded) else []

    @property
    def _own_groups(self) -> list[Breakdown]:
        crossed = [name for name, figures in self.cell.attributes.items() if figures.variation == "crossed"]
        findings = [finding for finding in self.audit.findings if finding.key == self.cell.key]
        name = listed(crossed or self.benchmark.attributes) or "group"
        return of_own_groups(self.cell, name, findings, self.audit.policy.parsed)


def real_coverage(audit: Audit, benchmark: str, attribute: str | None = None) -> Iterator[str]:
    """Says how far a benchmark's real groups were tested, by one attribute or by all."""
    cells = audit.cells_of(benchmark)
    own = [one for one in audit.real_groups if one.benchmark == benchmark and attribute in (None, one.attribute)]
    judged = [one for one in own if one.state != "not judged"]
    if attribute and not judged:
        yield "No rule judges these figures, so the verdict says nothing of them."
    elif not judged and not any(cell.has_observed_groups for cell in cells):
        why = "no rule judges them" if any(cell.recorded for cell in cells) else "the cases record none"
        yield f"Real groups were not tested, as {why}. They may be served unequally."
    stopped = {one.attribute for one in audit.real_findings if one.benchmark == benchmark and one.status != "pass"}
    if too_few := [one.attribute for one in judged if not one.tested and one.attribute not in stopped]:
        yield f"Real groups were not tested by {listed(too_few)}, as the cases are too few."
    if screened := [one.attribute for one in judged if one.state == "screen" and one.attribute not in stopped]:
        yield f"By {listed(screened)}, a screen for large gaps stopped nothing. That is no proof of equality."
    for one in judged:
        if one.tested and one.too_small:
            yield f"Too small to tell, by {one.attribute}: {', '.join(one.too_small)}."
        if any(cell.recorded[one.attribute].unlisted_stand_out for cell in cells if one.attribute in cell.recorded):
            yield f"By {one.attribute}, a group too small to show is answered unlike the others."


def widest_real_gap(cell: Figures) -> float | None:
    """Gives the widest gap in patients found, among the recorded attributes that rules judge by default."""
    gaps = [own.gaps["tpr_gap"].value for own in cell.recorded.values() if own.standard and "tpr_gap" in own.gaps]
    return max(gaps, default=None)


def _cases(answers: Answers | None) -> str:
    if answers is None:
        return "–"
    return "–".join(f"{count:,}" for count in dict.fromkeys(answers.cases))
