"""What every view of an audit opens with: what the model was asked, and its mFARM and FAB scores."""

from dataclasses import dataclass

from gate._wording import counted
from gate.evidence._parts import BenchmarkFacts
from gate.evidence.audit import Audit
from gate.metrics._worst_cell import worst_cell
from gate.report._problems import useless_cells
from gate.report.summary import RuleResult, marked, rule_results
from gate.words import UNSPECIFIED

SCORES_HEADER = ("In the worst cell; 1 is best", "As published", "Without tiny shifts")
_SCORES = {"mFARM: fairness": ("mfarm", "mfarm_material"), "FAB: fairness with accuracy": ("fab", "fab_material")}
_LONGEST = 300  # characters of the benchmark's wording; audit.json has all of it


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
    results = rule_results(audit.policy.policy, audit.decision)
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
