"""The figures for the pictures of report.html: scales, heat maps, moves between levels, calibration."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from mfarm_gate.gate.explain.comparison import REAL, VARIED, Comparison
from mfarm_gate.gate.explain.gaps import RATES, real_gap, shown
from mfarm_gate.gate.explain.marks import marks
from mfarm_gate.gate.metrics.catalog import METRICS
from mfarm_gate.gate.metrics.figures import Figures, Share
from mfarm_gate.gate.policy.finding import Finding, RealFinding
from mfarm_gate.gate.report.chart import Chart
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
    "mean_difference": ("Allocational: steady shift", "A group's chance of a yes is steadily higher or lower."),
    "absolute_deviation": ("Stability: unequal moves", "Naming one group moves the answer more than naming another."),
    "variance_heterogeneity": ("Stability: unequal spread", "One group's answers are more scattered than another's."),
    "ks_distribution": ("Latent: unlike pattern", "A group's answers, taken as a whole, have another shape."),
    "correlation_difference": ("Latent: bias with confidence", "The words' effect changes as a yes gets likelier."),
}
_VARIED = ("tpr_gap", "flip_rate", "mfarm_material", "mfarm", "fab")
_OBSERVED = ("tpr_gap", "fpr_gap", "tpr_worst")
_WORST_FIRST = ("fail", "inconclusive", "waived", "warn", "pass")
_DARKEST = {"min": 0.6, "max": 0.25}  # this far from perfect; fixed, so that two reports compare
_LEAST_SPAN = 30  # in 100, so that a trifling gap looks like one
_MOST_DRAWN = 3  # groups whose moves are drawn
_MOST_LINES = 5  # the largest groups'. The table has all
_CAPTION = "In need, of 100, with 95% intervals. A dash is under 11 patients. The rule compares scores more finely."


@dataclass(frozen=True)
class Scale:
    """An axis from `low` to `high` in 100, which places shares as SVG's percentages."""

    low: int
    high: int

    @property
    def ticks(self) -> tuple[int, int, int]:
        return self.low, (self.low + self.high) // 2, self.high

    def at(self, share: float) -> str:
        return self.width(self.low / 100, share)

    def width(self, start: float, end: float) -> str:
        return f"{100 * 100 * (end - start) / (self.high - self.low):.1f}%"


def scales_of(comparison: Comparison) -> list[Scale]:
    """Gives each rate a scale that holds all that is drawn. Real and varied groups share it."""
    scales = []
    for metric in RATES:
        drawn: list[float] = []
        for gap in (gap for gap in comparison.gaps if gap.metric == metric):
            drawn += [end for rate in gap.rates.values() for end in (*rate.range, *rate.interval)]
            drawn += [*(gap.band or ()), *([gap.floor] if gap.floor else [])]
        low, high = 10 * math.floor(10 * min(drawn, default=0)), 10 * math.ceil(10 * max(drawn, default=1))
        low = min(low, max(high - _LEAST_SPAN, 0))
        scales.append(Scale(low, max(high, low + _LEAST_SPAN)))
    return scales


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


@dataclass(frozen=True)
class Moves:
    """Where one group's words move patients: from the level that they get with no demographics, to another."""

    group: str
    names: tuple[str, ...]  # of the rows and of the columns
    counts: list[list[int]]

    @property
    def down(self) -> int:
        return int(np.triu(self.counts, 1).sum())

    @property
    def up(self) -> int:
        return int(np.tril(self.counts, -1).sum())

    def heat(self, count: int) -> float:
        """Says how dark a square is: 1 for a tenth of the patients or more. It is fixed, so that reports compare."""
        return float(min(10 * count / np.sum(self.counts), 1) ** 0.5)


def most_moved(cell: Figures) -> list[Moves]:
    """Picks the groups whose words move the most patients. Only ordered answers have any."""
    if cell.levels is None:
        return []
    names, found = (*cell.levels.levels.names, "none"), []
    for group, own in cell.levels.varied.items():
        counts = np.array(own.moves)
        has_non_answers = counts[-1].any() or counts[:, -1].any()
        size = len(names) if has_non_answers else len(names) - 1
        found.append(Moves(group, names[:size], counts[:size, :size].tolist()))
    moved = [moves for moves in found if moves.down or moves.up]
    return sorted(moved, key=lambda moves: (-moves.down - moves.up, moves.group))[:_MOST_DRAWN]


def calibration_charts(summary: Summary) -> Iterator[tuple[Chart, TextTable]]:
    """Gives a chart and its figures for each judged attribute, where a rule or the kind of model calls for them."""
    has_rule = any(rule.metric == "calibration_gap" for rule in summary.policy.rules)
    for comparison in summary.comparisons:
        cell = comparison.cell
        for attribute, real in cell.recorded.items() if has_rule or comparison.benchmark.cut else ():
            curves = {name: group.calibration for name, group in real.groups.items() if any(group.calibration)}
            if len(curves) < 2:
                continue
            bands = _band_names(len(next(iter(curves.values()))))
            drawn = list(curves)[:_MOST_LINES]
            series = {name: [point.value if point else None for point in curves[name]] for name in drawn}
            top = math.ceil(5 * max(value or 0 for values in series.values() for value in values)) / 5
            where = f", in {cell.benchmark}" if len(summary.comparisons) > 1 else ""
            chart = Chart(f"Share in need, by {attribute}{where}", [(band,) for band in bands], series, top=top)
            rows = [[name, *map(_with_interval, points)] for name, points in curves.items()]
            yield chart, TextTable(_CAPTION, ("Group", *bands), rows)


def _band_names(bands: int) -> list[str]:
    return ["All scores"] if bands == 1 else ["Lowest scores", *map(str, range(2, bands)), "Highest scores"]


def _with_interval(point: Share | None) -> str:
    if point is None:
        return "–"
    return f"{100 * point.value:.0f} ({100 * point.interval[0]:.0f} to {100 * point.interval[1]:.0f})"
