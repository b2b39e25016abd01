"""The figures in the papers. Each label says whether it is of real patients, or of changed words."""

from collections.abc import Sequence
from dataclasses import dataclass

from mfarm_gate.gate.explain.comparison import REAL, VARIED
from mfarm_gate.gate.explain.gaps import RATES, real_gap
from mfarm_gate.gate.explain.marks import marks
from mfarm_gate.gate.metrics.catalog import METRICS, worst_cell
from mfarm_gate.gate.metrics.figures import Figures, Share
from mfarm_gate.gate.record import Audit, BenchmarkFacts
from mfarm_gate.gate.terms import UNSPECIFIED
from mfarm_gate.gate.text import capitalized, in_100

_IN_PRACTICE = {
    "alert_rate": ("share of patients who get an alert", max),
    "ppv": ("share of alerts that are right", min),
}


@dataclass(frozen=True)
class LabelledFigure:
    """A metric's value in a benchmark's worst cell. None is undefined."""

    label: str
    value: float | None
    marks: str = ""

    def __str__(self) -> str:
        return "no figure" if self.value is None else f"{self.value:.3f}{self.marks}"


def own_figures(metrics: Sequence[str], cells: Sequence[Figures], of: str = "") -> list[LabelledFigure]:
    """Labels the worst value of each metric that applies to these cells' own groups. `of` follows its name."""
    found = []
    for name in metrics:
        metric = METRICS[name]
        words = metric.words.removeprefix("the ") + of
        if not metric.compares_groups:
            words = capitalized(words)
        elif cells[0].has_variants:
            words = f"{VARIED}: {words}"
        elif cells[0].has_observed_groups and not metric.paired:
            words = f"{REAL}: {words}"
        else:
            continue
        if cell := worst_cell(name, cells, or_partial=True):
            found.append(LabelledFigure(f"{words}, {_at_worst(cell)}", cell.metrics[name], marks(name, cell)))
        else:
            found.append(LabelledFigure(words, None))
    return found


def real_figures(audit: Audit, benchmark: str, attribute: str) -> list[LabelledFigure]:
    """Labels the widest gaps between one recorded attribute's groups, with the most that each could be."""
    found = []
    for metric in RATES:
        words = f"{REAL}, by {attribute}: {METRICS[metric].words.removeprefix('the ')} in {benchmark}"
        gaps = []
        for cell in audit.cells_of(benchmark):
            gap = real_gap(cell, attribute, metric, audit.real_findings)
            gaps += [(gap.size, gap, cell)] if gap.size else []
        if not gaps:
            found.append(LabelledFigure(f"{words}, for which the groups are too small", None))
            continue
        widest, gap, cell = max(gaps, key=lambda one: one[0].value)
        rates = f"Of 100: {gap.ends}. Among all such patients, the gap could be {gap.could_be} in 100"
        found.append(LabelledFigure(f"{words}, {_at_worst(cell)}{_if_rough(widest)}. {rates}", widest.value))
    return found


def alert_figures(audit: Audit, benchmark: BenchmarkFacts) -> list[LabelledFigure]:
    """Labels what a ward would see, at the real share of patients in need."""
    found = []
    for name, (words, worst) in _IN_PRACTICE.items():
        shares = [(cell.overall[name], cell) for cell in audit.cells_of(benchmark.name) if name in cell.overall]
        if shares and benchmark.prevalence is not None:
            share, cell = worst(shares, key=lambda one: one[0].value)
            label = f"Where {in_100(benchmark.prevalence)} in 100 are in need: {words} in {benchmark.name}"
            found.append(LabelledFigure(f"{label}, {_at_worst(cell)}{_if_rough(share)}", share.value))
    return found


def _at_worst(cell: Figures) -> str:
    partly = ", on part of the cases" if cell.partial else ""
    where = " / ".join(part for part in cell.key[1:] if part != UNSPECIFIED)
    return f"at its worst ({where}{partly})"


def _if_rough(share: Share) -> str:
    return "" if share.is_exact else f", as the middle of {share.range[0]:.3f} to {share.range[1]:.3f}"
