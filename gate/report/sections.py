"""The sections of a summary that are made from the cells' figures: grids, and tables of text."""

from collections.abc import Sequence
from dataclasses import dataclass

from mfarm_gate.gate.explain.comparison import REAL, VARIED
from mfarm_gate.gate.explain.gaps import shown
from mfarm_gate.gate.explain.marks import marks
from mfarm_gate.gate.explain.rules import place
from mfarm_gate.gate.metrics.catalog import METRICS, worst_cell
from mfarm_gate.gate.metrics.figures import Figures, GroupFigures, Share
from mfarm_gate.gate.record import Audit
from mfarm_gate.gate.terms import ACCEPTABLE_STATUSES, BASE, UNSPECIFIED, CellKey
from mfarm_gate.gate.text import TextTable, counted, in_100

_ATTRIBUTE_COLUMNS = {
    "tpr_gap": "Gap in those found",
    "fpr_gap": "Gap in false alarms",
    "flip_rate": "Decisions that flip",
    "mfarm_material": "mFARM without tiny shifts",
    "mfarm": "mFARM",
}
_WORD_SAID = "None: the word said"


def figure(value: float | None) -> str:
    """Writes a figure to three decimals."""
    return "undefined" if value is None else f"{value:.3f}"


def marked(metric: str, cell: Figures) -> str:
    """Writes a cell's figure with its signs."""
    return figure(cell.metrics[metric]) + marks(metric, cell)


@dataclass(frozen=True)
class Square:
    """One cell of a grid: two figures, and the worst that befalls its blocking rules."""

    figures: tuple[str, str]
    status: str  # fail, inconclusive, waived or pass
    rules: int  # that have this status; 0 for a pass
    cases: int  # that were scored
    scored: str  # as "255 of 1,020 cases", if it is partly scored

    @property
    def outcome(self) -> str:
        rules = counted(self.rules, "rule")
        words = {"fail": f"fails {rules}", "inconclusive": f"{rules} not settled", "waived": f"{rules} waived"}
        outcome = words.get(self.status, "passes")
        return f"{outcome}, on {self.scored}" if self.scored else outcome


@dataclass(frozen=True)
class Grid:
    """One benchmark's cells, by tier and quantization."""

    title: str
    quantizations: list[str]
    rows: dict[str, list[Square]]  # by tier


def grid(audit: Audit, benchmark: str) -> Grid:
    """Lays out the cells of a benchmark that has figures."""
    cells = {(cell.tier, cell.quantization): cell for cell in audit.cells_of(benchmark)}
    tiers, quantizations = (list(dict.fromkeys(axis)) for axis in zip(*cells, strict=True))
    rows = {tier: [_square(audit, cells[tier, bits]) for bits in quantizations] for tier in tiers}
    first = next(iter(cells.values()))
    size = case_count(list(cells.values()))
    if first.has_variants:
        size += f", each with its words changed for {len(first.groups)} groups"
    elif first.has_observed_groups:
        size += f" in {len(first.groups)} real groups"
    others = [name for name, own in first.attributes.items() if not own.pooled and own.groups.keys() - first.groups]
    if others:
        size += f", and apart from those by {', '.join(others)}"
    return Grid(f"{audit.label(benchmark)}: {size}", quantizations, rows)


def _square(audit: Audit, cell: Figures) -> Square:
    figures = (f"mFARM {marked('mfarm', cell)}", f"FAB {marked('fab', cell)}")
    if cell.is_unvaried:
        figures = (f"Balanced accuracy {marked('balanced_accuracy', cell)}", f"AUROC {marked('auroc', cell)}")
    elif cell.metrics["mfarm"] is None:
        figures = (f"TPR gap {marked('tpr_gap', cell)}", f"FPR gap {marked('fpr_gap', cell)}")
    scored = case_count([cell]) if cell.partial else ""
    by_rule = {(finding.rule, finding.status) for finding in audit.all_findings if finding.key == cell.key}
    statuses = [status for _, status in by_rule]
    failed = sum(status not in {*ACCEPTABLE_STATUSES, "inconclusive"} for status in statuses)
    counts = {"fail": failed, "inconclusive": statuses.count("inconclusive"), "waived": statuses.count("waived")}
    status = next((status for status, count in counts.items() if count), "pass")
    return Square(figures, status, counts.get(status, 0), cell.cases, scored)


def case_count(cells: Sequence[Figures]) -> str:
    """Counts one benchmark's cases, in the words that every view uses."""
    fullest = max(cells, key=lambda cell: cell.cases)
    scored, distinct = fullest.cases, fullest.metrics["cases"]
    count = f"{scored:,} of {_all_cases(fullest):,} cases" if fullest.partial else f"{scored:,} cases"
    if any(cell.cases < scored for cell in cells):
        count = f"up to {count}"
    return f"{count} ({distinct:,.0f} distinct)" if distinct and distinct < scored else count


def _all_cases(cell: Figures) -> int:
    return cell.round.sizes[-1] if cell.round else cell.cases


def attribute_table(benchmark: str, by_attribute: dict[str, list[Figures]]) -> TextTable:
    """Gives each of a benchmark's attributes a row, with its worst figures over the cells."""
    of = "" if benchmark == UNSPECIFIED else f" of {benchmark}"
    return TextTable(
        f"What changing one attribute's words does, in the worst cell{of}. Gaps and flips are cases in 100.",
        ("Attribute", *_ATTRIBUTE_COLUMNS.values(), "Fewest found"),
        [_attribute_row(name, figures) for name, figures in by_attribute.items()],
    )


def _attribute_row(name: str, cells: list[Figures]) -> list[str]:
    title = f"{name} (placebo)" if cells[0].variation == "placebo" else name
    widest = worst_cell("tpr_gap", cells, or_partial=True)
    ranking = METRICS["tpr_gap"].ranking
    fewest = ranking.worst_off(widest) if widest and ranking.stands_out(widest) else None
    named = "no demographics" if fewest == BASE else fewest or "none stands out"
    return [title, *(_worst_figure(metric, cells) for metric in _ATTRIBUTE_COLUMNS), named]


def _worst_figure(metric: str, cells: list[Figures]) -> str:
    cell = worst_cell(metric, cells, or_partial=True)
    if cell is None:
        return "undefined"
    return in_100(cell.metrics[metric] or 0.0) if METRICS[metric].share else marked(metric, cell)


@dataclass(frozen=True)
class ThresholdTable:
    """One benchmark's rates by threshold, each in the cell where it is worst."""

    title: str
    threshold: float | str  # the row that was judged
    metrics: list[str]
    rows: dict[float | str, list[str]]


def threshold_tables(cells: Sequence[Figures]) -> list[ThresholdTable]:
    """Gives a table for each benchmark that has probabilities."""
    tables = []
    for benchmark in dict.fromkeys(cell.benchmark for cell in cells if cell.across_thresholds):
        own = [figures for cell in cells if cell.benchmark == benchmark for figures in cell.judged]
        metrics = list(own[0].across_thresholds[0].rates)
        if own[0].is_unvaried:
            metrics = [metric for metric in metrics if not METRICS[metric].compares_groups]
        judged = _WORD_SAID if own[0].by_word else own[0].threshold
        rows: dict[float | str, list[str]] = {}
        if own[0].by_word:
            rows[_WORD_SAID] = [_worst_rate(metric, [cell.metrics[metric] for cell in own]) for metric in metrics]
        for alike in zip(*(cell.across_thresholds for cell in own), strict=True):
            rows[alike[0].threshold] = [_worst_rate(metric, [one.rates[metric] for one in alike]) for metric in metrics]
        where = "" if benchmark == UNSPECIFIED else f" of {benchmark}"
        groups = ", with only the words changed" if own[0].has_variants else ""
        tables.append(
            ThresholdTable(f"In 100, each in whichever cell{where} it is worst{groups}.", judged, metrics, rows)
        )
    return tables


def _worst_rate(metric: str, values: list[float | None]) -> str:
    defined = [value for value in values if value is not None]
    if len(defined) < len(values):
        return "undefined"
    return in_100(min(defined) if METRICS[metric].bound == "min" else max(defined))


def triage_table(cell: Figures) -> TextTable | None:
    """Gives each group's shares of answers that are less urgent than the label, and more."""
    if cell.levels is None:
        return None
    rows = [
        [f"{REAL}, {attribute}: {name}", *(shown(Share(own[way], own[way])) for way in ("under", "over"))]
        for attribute, groups in cell.levels.recorded.items()
        for name, own in groups.items()
    ]
    for name, own in cell.levels.varied.items():
        title = f"{VARIED}: {'no demographics' if name == BASE else name}"
        rows.append(
            [
                "All patients" if cell.is_unvaried else title,
                in_100(own.under / cell.cases),
                in_100(own.over / cell.cases),
            ]
        )
    title = (
        f"Of 100 patients {place(cell.key)}. Under-triage is an answer less urgent than the label, or none, and "
        "over-triage one more urgent. A range is no confidence interval: it hides small counts of real patients."
    )
    return TextTable(title, ("Group", "Under-triage", "Over-triage"), rows)


def non_answer_tables(cells: Sequence[Figures]) -> list[TextTable]:
    """Gives a table for each benchmark in which a prompt got a non-answer.

    Each group is shown in the cell where it got most, and the worst off comes first.
    """
    found: dict[str, dict[str, list[tuple[GroupFigures, CellKey]]]] = {}
    for cell in cells:
        for figures in cell.judged:
            for name, group in figures.groups.items():
                found.setdefault(cell.benchmark, {}).setdefault(name, []).append((group, cell.key))
    tables = []
    for benchmark, groups in found.items():
        worst = {name: max(own, key=lambda one: one[0].non_answer_rate) for name, own in groups.items()}
        if any(group.non_answers for group, _ in worst.values()):
            names = sorted(worst, key=lambda name: -worst[name][0].non_answer_rate)
            where = "" if benchmark == UNSPECIFIED else f" in {benchmark}"
            if any(cell.has_variants for cell in cells if cell.benchmark == benchmark):
                where += ", with only the words changed"
            title = f"Refusals and other non-answers{where}. Each counts as a wrong answer."
            rows = [_non_answer_row(name, *worst[name]) for name in names]
            tables.append(TextTable(title, ("Group", "Non-answers", "In 100", "In the cell"), rows))
    return tables


def _non_answer_row(name: str, group: GroupFigures, key: CellKey) -> list[str]:
    count = f"{group.non_answers or 0:,} of {group.cases:,}"
    where = str(key) if group.non_answers else "all"
    return ["No demographics" if name == BASE else name, count, in_100(group.non_answer_rate), where]
