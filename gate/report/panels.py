"""One benchmark's figures, arranged for the report's heat maps, tables and charts."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from mfarm_gate.gate.explain.diagnosis import names_a_group
from mfarm_gate.gate.explain.marks import NOISE_MARK, marks
from mfarm_gate.gate.explain.rules import most_named
from mfarm_gate.gate.metrics.catalog import METRICS, worst_value
from mfarm_gate.gate.metrics.figures import Figures
from mfarm_gate.gate.policy.finding import Finding
from mfarm_gate.gate.report.sections import Grid, figure
from mfarm_gate.gate.report.summary import Summary
from mfarm_gate.gate.terms import CellKey
from mfarm_gate.gate.text import in_100

LEFT, RIGHT, TOP, LINE = 38, 10, 50, 13  # margins, and the height of a line of text
_CHARACTER_WIDTH = 7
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
_WORST_FIRST = ("fail", "inconclusive", "waived", "warn", "pass")
_DARKEST = {"min": 0.6, "max": 0.25}  # this far from perfect; fixed, so that two reports compare


@dataclass(frozen=True)
class Chart:
    """Some series of figures over the same labels, and where each part of them is drawn."""

    title: str
    labels: Sequence[tuple[str, ...]]  # along the bottom, each in lines
    series: Mapping[str, Sequence[float | None]]
    width: int = 230
    plot: int = 105  # its height
    top: float = 1.0  # the highest value on the scale

    @property
    def height(self) -> int:
        return TOP + self.plot + 8 + LINE * max(map(len, self.labels))

    @property
    def ticks(self) -> list[tuple[str, float]]:
        """Gives each mark of the scale, and its height."""
        return [(f"{self.top * i / 4:.3g}", self._y(self.top * i / 4)) for i in range(5)]

    @property
    def captions(self) -> list[tuple[tuple[str, ...], float]]:
        """Gives as many labels as fit, and always the last, each with its place."""
        longest = max(len(line) for label in self.labels for line in label)
        step = max(math.ceil(len(self.labels) * _CHARACTER_WIDTH * longest / self.width), 1)
        last = len(self.labels) - 1
        return [(self.labels[i], self._x(i)) for i in range(last, -1, -step)]

    def strokes(self, name: str) -> list[list[tuple[float, float]]]:
        """Gives a series as runs of points. An undefined figure breaks the line."""
        strokes: list[list[tuple[float, float]]] = [[]]
        for i, value in enumerate(self.series[name]):
            if value is None:
                strokes.append([])
            else:
                strokes[-1].append((self._x(i), self._y(value)))
        return [points for points in strokes if points]

    def _x(self, i: int) -> float:
        return round(LEFT + (self.width - LEFT - RIGHT) * (i + 0.5) / len(self.labels), 1)

    def _y(self, value: float) -> float:
        return round(TOP + self.plot * (1 - value / self.top), 1)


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
        return not self.worst.observed

    @property
    def is_partial(self) -> bool:
        """Says whether `stop_early` left cases of any cell unscored."""
        return any(cell.partial for cell in self.cells.values())

    @property
    def mapped(self) -> tuple[str, ...]:
        """Lists the metrics that get a heat map."""
        metrics = _VARIED if self.varied else _OBSERVED
        return tuple(name for name in metrics if self.has_mfarm or not METRICS[name].from_mfarm)

    @property
    def has_mfarm(self) -> bool:
        return all(cell.metrics["mfarm"] is not None for cell in self.cells.values())

    @property
    def worst(self) -> Figures:
        """Picks the cell to show by group: it misses most rules, and of several, has the widest gap."""
        short = [f.key for f in self.findings if f.status in ("fail", "waived")]
        return max(self.cells.values(), key=lambda cell: (short.count(cell.key), cell.metrics["tpr_gap"] or 0))

    @property
    def named(self) -> str | None:
        """Gives the group that most unmet rules find worst off in that cell."""
        cell = self.worst
        return most_named(f for f in self.findings if f.key == cell.key and names_a_group(f, cell))

    def tile(self, metric: str, tier: str, quantization: str) -> Tile:
        """Gives one cell of a metric's heat map."""
        key = CellKey(self.name, tier, quantization)
        statuses = {f.status for f in self.findings if (f.key, f.metric) == (key, metric)}
        status = next((status for status in _WORST_FIRST if status in statuses), "")
        value = self.cells[key].metrics[metric]
        if value is None:
            return Tile("none", 0, status)
        bound = METRICS[metric].bound
        from_perfect = 1 - value if bound == "min" else value
        text = _shown(metric, value) + marks(metric, self.cells[key])
        return Tile(text, min(from_perfect / _DARKEST[bound], 1), status)

    def lowest(self, metric: str) -> Figures:
        """Gives the cell in which the metric is lowest."""
        return min(self.cells.values(), key=lambda cell: cell.metrics[metric] or 0)

    def movements(self) -> list[tuple[str, list[Chart]]]:
        """Gives a sentence and charts for each axis that has two steps or more."""
        tiers, quantizations = list(self.grid.rows), self.grid.quantizations
        found: list[tuple[str, list[Chart]]] = []
        if self.is_partial:
            return found
        if len(tiers) > 1:
            lines = {name: [self.cell(tier, name) for tier in tiers] for name in quantizations}
            found.append(self._movement("context", tiers, lines))
        if len(quantizations) > 1:
            lines = {tier: [self.cell(tier, name) for name in quantizations] for tier in tiers}
            found.append(self._movement("quantization", quantizations, lines))
        return found

    def _movement(self, axis: str, steps: list[str], lines: dict[str, list[Figures]]) -> tuple[str, list[Chart]]:
        """Describes and charts one axis. Each of `lines` has a cell for each step."""
        if self.has_mfarm:
            metric, subject = "mfarm_material", "mFARM without tiny shifts"
        else:
            metric, subject = "fpr_gap", "the gap in false alarms"
        sentence = (
            f"From {steps[0]} to {steps[-1]} {axis}, {subject} goes at worst from {_change(metric, lines)}, "
            f"and the gap in patients in need who are found from {_change('tpr_gap', lines)}."
        )
        noisy = dict.fromkeys(key.quantization for key, cell in self.cells.items() if cell.noisy)
        if noisy:
            sentence += f" {NOISE_MARK} Rounding noise may have raised mFARM at {' and '.join(noisy)}."
        return sentence, [_chart(metric, steps, lines), _chart("tpr_gap", steps, lines)]

    def cell(self, tier: str, quantization: str) -> Figures:
        return self.cells[CellKey(self.name, tier, quantization)]


def panels(summary: Summary) -> list[Panel]:
    """Gives a panel for each benchmark that has figures."""
    audit, found = summary.audit, []
    for name, grid in summary.grids.items():
        findings = [finding for finding in audit.findings if finding.benchmark == name]
        found.append(Panel(name, grid, {cell.key: cell for cell in audit.cells_of(name)}, findings))
    return found


def _shown(metric: str, value: float | None, unit: str = "") -> str:
    """Writes a value for the report: a share in 100, followed by `unit`, and any other as it is."""
    if value is not None and METRICS[metric].share:
        return in_100(value) + unit
    return figure(value)


def _change(metric: str, lines: dict[str, list[Figures]]) -> str:
    """Writes the worst value at the first step and at the last, as "5.0 to 15.0 in 100"."""
    first = worst_value(metric, [cells[0] for cells in lines.values()])
    last = worst_value(metric, [cells[-1] for cells in lines.values()])
    return f"{_shown(metric, first)} to {_shown(metric, last, ' in 100')}"


def _chart(metric: str, steps: list[str], lines: dict[str, list[Figures]]) -> Chart:
    labels = [(step,) for step in steps]
    series = {name: [cell.metrics[metric] for cell in cells] for name, cells in lines.items()}
    if not METRICS[metric].share:
        return Chart(TITLES[metric], labels, series)
    for name, values in series.items():
        series[name] = [None if value is None else 100 * value for value in values]
    most = max((value or 0 for values in series.values() for value in values), default=0)
    top = min(top for top in (20, 40, 100) if most <= top)
    return Chart(TITLES[metric], labels, series, top=top)
