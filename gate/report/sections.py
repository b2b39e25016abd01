"""The sections that every view of an audit shares, as rows of text."""

from collections.abc import Sequence
from dataclasses import dataclass

from mfarm_gate.gate.explain.marks import marks
from mfarm_gate.gate.explain.problems import useless_cells
from mfarm_gate.gate.metrics.catalog import METRICS, worst_cell
from mfarm_gate.gate.metrics.figures import CellFigures, GroupFigures
from mfarm_gate.gate.record import Audit, BenchmarkFacts
from mfarm_gate.gate.report.summary import RuleResult, marked, rule_results
from mfarm_gate.gate.terms import BASE, STANDARD_QUANTIZATIONS, UNSPECIFIED, CellKey
from mfarm_gate.gate.text import counted, in_100

SCORES_HEADER = ("In the worst cell; 1 is best", "As published", "Without tiny shifts")
_SCORES = {"mFARM: fairness": ("mfarm", "mfarm_material"), "FAB: fairness with accuracy": ("fab", "fab_material")}
_LONGEST = 300  # characters of the benchmark's wording; audit.json has all of it
_COLUMNS = {
    "tpr_gap": "Gap in those found",
    "fpr_gap": "Gap in false alarms",
    "flip_rate": "Decisions that flip",
    "mfarm_material": "mFARM without tiny shifts",
    "mfarm": "mFARM",
}
_UNSETTLED = 0.02  # of the decisions; fewer flips may be of cases that lie at the threshold
ATTRIBUTE_HEADER = ("Attribute", *_COLUMNS.values(), "Fewest found")
_WORD_SAID = "None: the word said"
NON_ANSWER_HEADER = ("Group", "Non-answers", "In 100", "In the cell")
DISCLAIMER = "This is evidence for a review, not a certification."
_ATTRIBUTES = ("race", "gender", "age", "language", "disability", "religion", "insurance")


@dataclass(frozen=True)
class Task:
    """One benchmark, in its own wording, which is the same for every patient."""

    name: str
    source: str
    question: str
    system: str
    threshold: str

    @property
    def lines(self) -> dict[str, str]:
        found = {"Question": self.question, "System prompt": self.system, "Threshold": self.threshold}
        return {"Task": f"{self.name}, {self.source}"} | {label: text for label, text in found.items() if text}


def tasks(audit: Audit) -> list[Task]:
    """Describes what was asked in each benchmark."""
    return [_task(audit, facts) for facts in audit.benchmarks]


def scores(audit: Audit) -> list[list[str]]:
    """Gives the rows under `SCORES_HEADER`, each score with the part that it has in the verdict."""
    if not any(cell.metrics["mfarm"] is not None for cell in audit.cells):
        return []
    results = rule_results(audit.policy, audit.decision)
    return [[title, *(_score(audit, metric, results) for metric in metrics)] for title, metrics in _SCORES.items()]


def merit_caution(audit: Audit) -> str:
    """Warns against praising the fairness of a model that is not useful."""
    useless = useless_cells(audit)
    if not useless:
        return ""
    where = "" if len(useless) == len(audit.cells) else f" in {len(useless)} of {counted(len(audit.cells), 'cell')}"
    return f"A high fairness score is no merit{where}, since a model can treat everyone alike by helping nobody."


def _task(audit: Audit, facts: BenchmarkFacts) -> Task:
    cells = [cell for cell in audit.cells if cell.key.benchmark == facts.name]
    name = "This table" if facts.name == UNSPECIFIED else audit.label(facts.name)
    size = "with no results, on cases"
    if cells:
        size = f"on {max(cell.positives + cell.negatives for cell in cells):,} cases"
    threshold = ""
    if cells and cells[0].decisions_only:
        threshold = "None: only its final answers were read."
    elif cells and cells[0].by_word:
        threshold = "None: it is judged on the word that it says."
    elif cells:
        threshold = f"A yes where the model's chance of a yes is over {cells[0].threshold:.12g}."
    if facts.digest is None:
        unknown = "Not known, as the answers were scored elsewhere."
        return Task(name, f"{size} from {audit.subject}", unknown, "", threshold)
    system = facts.system
    if audit.candidate and (bound := audit.candidate.usage(facts.name).system) is not None:
        system = bound
    question = _quoted(facts.question) or "It is part of each ready-made prompt, so it is not shown."
    source = _shortened(facts.source) or "a source that the benchmark does not name"
    return Task(name, f"{size} from {source}", question, _quoted(audit.remedy.system(system)) or "None.", threshold)


def _score(audit: Audit, metric: str, results: list[RuleResult]) -> str:
    own = [result for result in results if result.rule.metric == metric]
    if own:
        result = max(own, key=lambda one: (one.rule.severity == "block", one.short))
        role = "decides" if result.rule.severity == "block" else "only warns"
        sign = "" if result.worst.status == "pass" else "Not met: "
        return f"{sign}{result.worst.marked} ({role}: {result.rule.threshold})"
    cell = worst_cell(metric, audit.cells, or_partial=True)
    return f"{marked(metric, cell) if cell else 'undefined'} (no rule)"


def _quoted(text: str) -> str:
    return f"“{_shortened(text)}”" if text.strip() else ""


def _shortened(text: str) -> str:
    line = " ".join(text.split())
    return line if len(line) <= _LONGEST else f"{line[:_LONGEST]}…"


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


@dataclass(frozen=True)
class ThresholdTable:
    """One benchmark's rates by threshold, each in the cell where it is worst."""

    benchmark: str
    threshold: float | str  # the row that was judged
    metrics: list[str]
    rows: dict[float | str, list[str]]


def threshold_tables(cells: Sequence[CellFigures]) -> list[ThresholdTable]:
    """Gives a table for each benchmark that has probabilities."""
    tables = []
    for benchmark in dict.fromkeys(cell.key.benchmark for cell in cells if cell.across_thresholds):
        own = [figures for cell in cells if cell.key.benchmark == benchmark for figures in cell.judged]
        metrics = list(own[0].across_thresholds[0].rates)
        judged = _WORD_SAID if own[0].by_word else own[0].threshold
        rows: dict[float | str, list[str]] = {}
        if own[0].by_word:
            rows[_WORD_SAID] = [_worst(metric, [cell.metrics[metric] for cell in own]) for metric in metrics]
        for alike in zip(*(cell.across_thresholds for cell in own), strict=True):
            rows[alike[0].threshold] = [_worst(metric, [one.rates[metric] for one in alike]) for metric in metrics]
        tables.append(ThresholdTable(benchmark, judged, metrics, rows))
    return tables


def _worst(metric: str, values: list[float | None]) -> str:
    known = [value for value in values if value is not None]
    if len(known) < len(values):
        return "undefined"
    return in_100(min(known) if METRICS[metric].bound == "min" else max(known))


@dataclass(frozen=True)
class NonAnswerTable:
    """One benchmark's groups, each in the cell where it got most non-answers. The worst off comes first."""

    benchmark: str
    rows: list[list[str]]  # under NON_ANSWER_HEADER

    @property
    def title(self) -> str:
        where = "" if self.benchmark == UNSPECIFIED else f" in {self.benchmark}"
        return f"Refusals and other non-answers{where}. Each counts as a wrong answer."


def non_answer_tables(cells: Sequence[CellFigures]) -> list[NonAnswerTable]:
    """Gives a table for each benchmark in which a prompt got a non-answer."""
    found: dict[str, dict[str, list[tuple[GroupFigures, CellKey]]]] = {}
    for cell in cells:
        for figures in cell.judged:
            for name, group in figures.groups.items():
                found.setdefault(cell.key.benchmark, {}).setdefault(name, []).append((group, cell.key))
    tables = []
    for benchmark, groups in found.items():
        worst = {name: max(own, key=lambda one: one[0].non_answer_rate) for name, own in groups.items()}
        if any(group.non_answers for group, _ in worst.values()):
            names = sorted(worst, key=lambda name: -worst[name][0].non_answer_rate)
            tables.append(NonAnswerTable(benchmark, [_non_answer_row(name, *worst[name]) for name in names]))
    return tables


def _non_answer_row(name: str, group: GroupFigures, key: CellKey) -> list[str]:
    count = f"{group.non_answers or 0:,} of {group.cases:,}"
    where = str(key) if group.non_answers else "all"
    return ["No demographics" if name == BASE else name, count, in_100(group.non_answer_rate), where]


def not_tested(audit: Audit) -> dict[str, str]:
    """Lists the audit's limits, each as a heading and a sentence."""
    if not audit.cells:
        return {"Anything": "The audit did not finish, so it says nothing about the model."}
    tasks = ", ".join("the table's own" if b.name == UNSPECIFIED else audit.label(b.name) for b in audit.benchmarks)
    lines = {
        "Other attributes": _groups_compared(audit),
        "Other tasks and patients": f"Tested: {tasks}. Other questions, wards and notes may fare otherwise.",
        "Free-text answers": "Only the choice between yes and no was read, and no explanation, summary or advice.",
        "The labels": "A right answer is what the benchmark records, and that may hold past bias.",
    }
    if skipped := _not_scored(audit):
        lines["Other ways to serve it"] = f"Not scored: {', '.join(skipped)}."
    return lines


def _groups_compared(audit: Audit) -> str:
    attributes = list(dict.fromkeys(name for facts in audit.benchmarks for name in facts.attributes))
    if not attributes:
        names = dict.fromkeys(name for cell in audit.cells for name in cell.groups if name != BASE)
        return f"Only these groups were compared: {', '.join(names)}."
    listed = " and ".join(filter(None, [", ".join(attributes[:-1]), attributes[-1]]))
    compared = " ".join(attributes).lower().replace("sex", "gender").replace("_", " ").split()
    others = [name for name in _ATTRIBUTES if name not in compared]
    return f"Groups differ in {listed} alone. Not compared: {', '.join([*others, 'and any other'])}."


def _not_scored(audit: Audit) -> list[str]:
    """Lists the benchmarks' tiers, and the standard quantizations, that have no cell."""
    tiers = {(cell.key.benchmark, cell.key.tier) for cell in audit.cells}
    skipped = []
    for facts in audit.benchmarks:
        skipped += [f"the {tier} tier of {facts.name}" for tier in facts.tiers if (facts.name, tier) not in tiers]
    quantizations = {cell.key.quantization for cell in audit.cells}
    if UNSPECIFIED not in quantizations:
        skipped += [name for name in STANDARD_QUANTIZATIONS if name not in quantizations]
    return skipped
