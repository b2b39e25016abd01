"""Each benchmark's results by attribute, as rows of text for every view of an audit."""

from collections.abc import Sequence
from dataclasses import dataclass

from gate._wording import in_100
from gate.metrics._figures import CellFigures
from gate.metrics._marks import marks
from gate.metrics._worst_cell import worst_cell
from gate.metrics.catalog import METRICS
from gate.words import BASE, UNSPECIFIED

_COLUMNS = {
    "tpr_gap": "Gap in those found",
    "fpr_gap": "Gap in false alarms",
    "flip_rate": "Decisions that flip",
    "mfarm_material": "mFARM without tiny shifts",
    "mfarm": "mFARM",
}
_UNSETTLED = 0.02  # of the decisions; fewer flips may be of cases that lie at the threshold
ATTRIBUTE_HEADER = ("Attribute", *_COLUMNS.values(), "Fewest found")


@dataclass(frozen=True)
class AttributeTable:
    """One benchmark's attributes, each with its worst figures over the cells."""

    benchmark: str
    rows: list[list[str]]  # under ATTRIBUTE_HEADER
    has_more_than_the_grid: bool  # some groups are not among the cell's own

    @property
    def title(self) -> str:
        of = "" if self.benchmark == UNSPECIFIED else f" of {self.benchmark}"
        return f"By attribute, in the worst cell{of}. Gaps and flips are patients in 100."


def attribute_tables(cells: Sequence[CellFigures]) -> list[AttributeTable]:
    """Gives a table for each benchmark whose attributes are known."""
    tables = []
    for benchmark, by_attribute in _by_benchmark(cells).items():
        rows = [_row(name, figures) for name, figures in by_attribute.items()]
        has_more = any(figures[0].variation != "crossed" for figures in by_attribute.values())
        tables.append(AttributeTable(benchmark, rows, has_more))
    return tables


def placebo_notes(cells: Sequence[CellFigures]) -> list[str]:
    """Sets each placebo's flips beside those of the attribute that has most."""
    notes = []
    for benchmark, by_attribute in _by_benchmark(cells).items():
        flips = {name: max(cell.metrics["flip_rate"] or 0 for cell in own) for name, own in by_attribute.items()}
        placebos = [name for name, own in by_attribute.items() if own[0].variation == "placebo"]
        most = max((name for name in flips if name not in placebos), key=flips.__getitem__)
        where = "" if benchmark == UNSPECIFIED else f"In {benchmark}, "
        for name in placebos:
            note = (
                f"{where}'{name}' is a placebo, which no rule judges. It changes up to {in_100(flips[name])} "
                f"decisions in 100, against {in_100(flips[most])} for {most}."
            )
            if flips[name] >= _UNSETTLED:
                note += " So any edit unsettles this model. That explains some flips, but no gap over the placebo's."
            notes.append(note)
    return notes


def _by_benchmark(cells: Sequence[CellFigures]) -> dict[str, dict[str, list[CellFigures]]]:
    """Gathers each attribute's figures over a benchmark's cells."""
    gathered: dict[str, dict[str, list[CellFigures]]] = {}
    for cell in cells:
        for name, figures in cell.attributes.items():
            gathered.setdefault(cell.key.benchmark, {}).setdefault(name, []).append(figures)
    return gathered


def _row(name: str, cells: list[CellFigures]) -> list[str]:
    title = f"{name} (placebo)" if cells[0].variation == "placebo" else name
    widest = worst_cell("tpr_gap", cells, or_partial=True)
    explanation = METRICS["tpr_gap"].explanation
    fewest = explanation.worst_off(widest)[0] if widest and explanation.stands_out(widest) else None
    named = "no demographics" if fewest == BASE else fewest or "none stands out"
    return [title, *(_worst_figure(metric, cells) for metric in _COLUMNS), named]


def _worst_figure(metric: str, cells: list[CellFigures]) -> str:
    cell = worst_cell(metric, cells, or_partial=True)
    if cell is None:
        return "undefined"
    value = cell.metrics[metric] or 0.0
    return in_100(value) if METRICS[metric].share else f"{value:.3f}{marks(metric, cell)}"
