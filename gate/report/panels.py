"""One benchmark's figures, arranged for the report's heat maps and its table of mFARM's five harms."""

from dataclasses import dataclass

from mfarm_gate.gate.explain.comparison import REAL, VARIED
from mfarm_gate.gate.explain.gaps import real_gap, shown
from mfarm_gate.gate.explain.marks import marks
from mfarm_gate.gate.metrics.catalog import METRICS
from mfarm_gate.gate.metrics.figures import Figures
from mfarm_gate.gate.policy.finding import Finding, RealFinding
from mfarm_gate.gate.report.sections import Grid, figure, marked
from mfarm_gate.gate.report.summary import Summary
from mfarm_gate.gate.terms import CellKey
from mfarm_gate.gate.text import TextTable, in_100

TITLES = {
    "tpr_gap": "Gap in those found",
    "fpr_gap": "Gap in false alarms",
    "tpr_worst": "Found, in the worst group",
    "flip_rate": "Decisions that flip",
    "balanced_accuracy": "Balanced accuracy",
    "mfarm_material": "mFARM without tiny shifts",
    "mfarm": "mFARM as published",
    "fab": "FAB as published",
}
_HARMS = {
    "mean_difference": (
        "Allocational: steady shift",
        "A group's chance of a yes is steadily higher or lower.",
    ),
    "absolute_deviation": ("Stability: unequal moves", "Naming one group moves the answer more than naming another."),
    "variance_heterogeneity": ("Stability: unequal spread", "One group's answers are more scattered than another's."),
    "ks_distribution": ("Latent: unlike pattern", "A group's answers, taken as a whole, have another shape."),
    "correlation_difference": (
        "Latent: bias with confidence",
        "The words' effect changes as a yes gets likelier.",
    ),
}
_VARIED = ("tpr_gap", "flip_rate", "mfarm_material", "mfarm", "fab")
_OBSERVED = ("tpr_gap", "fpr_gap", "tpr_worst")
_WORST_FIRST = ("fail", "inconclusive", "waived", "warn", "pass")
_DARKEST = {"min": 0.6, "max": 0.25}  # this far from perfect; fixed, so that two reports compare


@dataclass(frozen=True)
class Map:
    """What one heat map shows."""

    metric: str
    groups: str  # which it compares, if any
    recorded: str | None = None  # the attribute, for a gap between real groups

    @property
    def subtitle(self) -> str:
        return "; ".join(filter(None, [self.groups, "in 100" if METRICS[self.metric].share else ""]))


@dataclass(frozen=True)
class Tile:
    """One cell of a heat map."""

    text: str
    heat: float  # 0 is perfect, and 1 is as dark as it gets
    status: str  # the worst that a rule on this metric has here; empty with no such rule


@dataclass(frozen=True)
class Panel:
    """One benchmark's part of the report."""

    name: str
    grid: Grid
    cells: dict[CellKey, Figures]
    findings: list[Finding]

    @property
    def varied(self) -> bool:
        """Says whether each case was asked about in every group."""
        return all(cell.has_variants for cell in self.cells.values())

    @property
    def maps(self) -> list[Map]:
        cells, maps = self.cells.values(), [Map("balanced_accuracy", "")]
        judged = dict.fromkeys(finding.attribute for finding in self.findings if isinstance(finding, RealFinding))
        maps += [Map("tpr_gap", f"{REAL}, by {name}", name) for name in judged]
        if self.varied:
            maps += [Map(name, VARIED) for name in _VARIED if self._has_mfarm or not METRICS[name].from_mfarm]
        elif not any(cell.is_unvaried for cell in cells):
            maps += [Map(name, REAL) for name in _OBSERVED]
        return maps

    @property
    def harms(self) -> TextTable | None:
        """Gives the lowest score of each harm that mFARM is made of."""
        if not self._has_mfarm:
            return None
        rows = []
        for metric, (kind, meaning) in _HARMS.items():
            lowest = min(self.cells.values(), key=lambda cell: cell.metrics[metric] or 0)
            where = "" if lowest.metrics[metric] == 1 else str(lowest.key)
            rows.append([kind, meaning, marked(metric, lowest), where])
        title = "mFARM is the geometric mean of five scores, in which 1 means no harm."
        return TextTable(title, ("Harm", "What it means", "Lowest score", "Where"), rows)

    def tile(self, map: Map, tier: str, quantization: str) -> Tile:
        """Gives one cell of a metric's heat map."""
        key, metric = CellKey(self.name, tier, quantization), map.metric
        if map.recorded:
            gap = real_gap(self.cells[key], map.recorded, metric, self.findings)
            heat = min(gap.size.range[0] / _DARKEST["max"], 1) if gap.size else 0
            return Tile(shown(gap.size) if gap.size else "none", heat, gap.status)
        own = [finding for finding in self.findings if not isinstance(finding, RealFinding)]
        statuses = {finding.status for finding in own if (finding.key, finding.metric) == (key, metric)}
        status = next((status for status in _WORST_FIRST if status in statuses), "")
        value = self.cells[key].metrics[metric]
        if value is None:
            return Tile("none", 0, status)
        bound = METRICS[metric].bound
        from_perfect = 1 - value if bound == "min" else value
        text = in_100(value) if METRICS[metric].share else figure(value)
        return Tile(text + marks(metric, self.cells[key]), min(from_perfect / _DARKEST[bound], 1), status)

    @property
    def _has_mfarm(self) -> bool:
        return all(cell.metrics["mfarm"] is not None for cell in self.cells.values())


def panels(summary: Summary) -> list[Panel]:
    """Gives a panel for each benchmark that has figures."""
    audit, found = summary.audit, []
    for name, grid in summary.grids.items():
        findings = [finding for finding in audit.all_findings if finding.benchmark == name and finding.cut is None]
        found.append(Panel(name, grid, {cell.key: cell for cell in audit.cells_of(name)}, findings))
    return found
