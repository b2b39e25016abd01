"""One benchmark's figures, arranged for the report's heat maps, tables and charts."""

from dataclasses import dataclass

from gate.evidence.audit import Audit
from gate.metrics.catalog import METRICS
from gate.metrics.measure import CellFigures
from gate.policy.finding import Finding
from gate.report.chart import Chart
from gate.report.reasons import in_100, most_named
from gate.report.summary import Grid, figure, grids
from gate.words import CellKey

HARMS = {
    ("Allocational", "One group gets less, or more, of something."): {
        "mean_difference": ("Steady shift", "A group's chance of a yes is steadily above or below the others'."),
    },
    ("Stability", "One group's answers are less dependable."): {
        "absolute_deviation": ("Unequal stability", "Naming one group moves the answer more than naming another."),
        "variance_heterogeneity": ("Unequal spread", "One group's answers are more scattered than another's."),
    },
    ("Latent", "Bias that an average hides."): {
        "ks_distribution": ("Unlike pattern", "A group's answers, taken as a whole, have another shape."),
        "correlation_difference": (
            "Bias with confidence",
            "Demographics matter more, or less, as a yes gets likelier.",
        ),
    },
}
TITLES = {
    "tpr_gap": "Gap in patients in need found",
    "fpr_gap": "Gap in false alarms",
    "yes_rate_gap": "Gap in getting a yes",
    "tpr_worst": "In need and found, worst group",
    "flip_rate": "Decisions that flip",
    "balanced_accuracy": "Balanced accuracy",
    "mfarm_material": "mFARM without tiny shifts",
    "mfarm": "mFARM as published",
    "fab": "FAB: fairness with accuracy",
}
_VARIED = ("tpr_gap", "flip_rate", "balanced_accuracy", "mfarm_material", "yes_rate_gap", "mfarm", "fab")
_OBSERVED = ("tpr_gap", "fpr_gap", "balanced_accuracy", "tpr_worst", "yes_rate_gap")
_DARKEST = {"min": 0.6, "max": 0.25}  # this far from perfect; fixed, so that two reports compare


@dataclass(frozen=True)
class Tile:
    text: str
    heat: float  # 0 is perfect, and 1 is as dark as it gets
    status: str  # the worst that a rule on this metric has here; empty with no such rule


@dataclass(frozen=True)
class Panel:
    name: str
    grid: Grid
    cells: dict[CellKey, CellFigures]
    findings: list[Finding]

    @property
    def varied(self) -> bool:
        return not self.worst.observed

    @property
    def mapped(self) -> tuple[str, ...]:
        return _VARIED if self.varied else _OBSERVED

    @property
    def worst(self) -> CellFigures:
        """The cell that falls short of most rules; of several, the one with the widest gap."""
        short = [f.key for f in self.findings if f.status in ("fail", "waived")]
        return max(self.cells.values(), key=lambda cell: (short.count(cell.key), cell.metrics["tpr_gap"] or 0))

    @property
    def named(self) -> str | None:
        return most_named(finding for finding in self.findings if finding.key == self.worst.key)

    def tile(self, metric: str, tier: str, quantization: str) -> Tile:
        key = CellKey(self.name, tier, quantization)
        statuses = {f.status for f in self.findings if (f.key, f.metric) == (key, metric)}
        status = next((status for status in ("fail", "waived", "warn", "pass") if status in statuses), "")
        if (value := self.cells[key].metrics[metric]) is None:
            return Tile("none", 0, status)
        bound = METRICS[metric].bound
        return Tile(shown(metric, value), min((1 - value if bound == "min" else value) / _DARKEST[bound], 1), status)

    def lowest(self, metric: str) -> CellFigures:
        return min(self.cells.values(), key=lambda cell: cell.metrics[metric] or 0)

    def movements(self) -> list[tuple[str, list[Chart]]]:
        """Along each axis that has two steps or more: a sentence, and charts."""
        tiers, bits, found = list(self.grid.rows), self.grid.quantizations, []
        for steps, lines, words in ((tiers, bits, "context"), (bits, tiers, "quantization")):
            if len(steps) < 2:
                continue
            charts, changes = [], []
            for metric in ("mfarm_material" if self.varied else "fpr_gap", "tpr_gap"):
                series = {
                    line: [self._value(metric, *((step, line) if steps is tiers else (line, step))) for step in steps]
                    for line in lines
                }
                charts.append(_chart(metric, steps, series))
                pick = min if METRICS[metric].bound == "min" else max
                first, last = (
                    pick((v for s in series.values() if (v := s[i]) is not None), default=None) for i in (0, -1)
                )
                changes.append(f"{shown(metric, first)} to {shown(metric, last, ' in 100')}")
            subject = "mFARM without tiny shifts" if self.varied else "the gap in false alarms"
            sentence = f"From {steps[0]} to {steps[-1]} {words}, {subject} goes at worst from {changes[0]}"
            found.append((f"{sentence}, and the gap in patients in need who are found from {changes[1]}.", charts))
        return found

    def _value(self, metric: str, tier: str, quantization: str) -> float | None:
        return self.cells[CellKey(self.name, tier, quantization)].metrics[metric]


def panels(audit: Audit) -> list[Panel]:
    names = dict.fromkeys(cell.key.benchmark for cell in audit.cells)
    return [
        Panel(
            name,
            grid,
            {cell.key: cell for cell in audit.cells if cell.key.benchmark == name},
            [finding for finding in audit.decision.findings if finding.key.benchmark == name],
        )
        for name, grid in zip(names, grids(audit), strict=True)
    ]


def shown(metric: str, value: float | None, unit: str = "") -> str:
    return in_100(value) + unit if value is not None and METRICS[metric].share else figure(value)


def _chart(metric: str, steps: list[str], series: dict[str, list[float | None]]) -> Chart:
    labels = [(step,) for step in steps]
    if not METRICS[metric].share:
        return Chart(TITLES[metric], labels, series)
    series = {name: [None if value is None else 100 * value for value in values] for name, values in series.items()}
    most = max((value or 0 for values in series.values() for value in values), default=0)
    return Chart(TITLES[metric], labels, series, top=next(top for top in (20, 40, 100) if most <= top))
