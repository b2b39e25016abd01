"""All that the views say of an audit, as plain text. A view chooses the order, and escapes the text in its own way."""

from dataclasses import dataclass, field
from functools import cached_property

from mfarm_gate.gate.explain.diagnosis import (
    Circumstances,
    NextStep,
    Problem,
    after_approval,
    diagnose,
    merit_caution,
    useless_cells,
)
from mfarm_gate.gate.explain.policy import claim
from mfarm_gate.gate.explain.rules import Reason, RuleResult, reason_for, rule_results
from mfarm_gate.gate.metrics.catalog import METRICS, worst_cell
from mfarm_gate.gate.policy.finding import Status
from mfarm_gate.gate.policy.schema import Policy
from mfarm_gate.gate.record import Audit, BenchmarkFacts
from mfarm_gate.gate.report.sections import Grid, attribute_table, figures_by_attribute, grid, marked, non_answer_tables
from mfarm_gate.gate.terms import BASE, STANDARD_QUANTIZATIONS, UNSPECIFIED, CellKey
from mfarm_gate.gate.text import TextTable

DISCLAIMER = "This is evidence for a review, not a certification."
_SCORES = {"mFARM: fairness": ("mfarm", "mfarm_material"), "FAB: fairness with accuracy": ("fab", "fab_material")}
_LONGEST = 300  # characters of the benchmark's wording; audit.json has all of it
_ATTRIBUTES = ("race", "gender", "age", "language", "disability", "religion", "insurance")


@dataclass(frozen=True)
class Summary:
    """The sections of an audit's reports. A section that does not apply is empty, or None."""

    audit: Audit
    circumstances: Circumstances = field(default_factory=Circumstances)

    @cached_property
    def policy(self) -> Policy:
        return self.audit.policy.parsed

    @property
    def tasks(self) -> list[dict[str, str]]:
        """What was asked in each benchmark, as labelled lines. It is the same for every patient."""
        return [self._task(benchmark) for benchmark in self.audit.benchmarks]

    @cached_property
    def problems(self) -> list[Problem]:
        return diagnose(self.audit, self.circumstances)

    @property
    def after_approval(self) -> NextStep | None:
        return after_approval(self.audit, self.circumstances) if self.audit.verdict == "approved" else None

    @property
    def validity(self) -> str:
        """When the approval expires. Only a registered version has one that can."""
        if self.audit.expires is None:
            return ""
        words = "The approval expires" if self.audit.run_id else "A registered version's approval would expire"
        return f"{words} on {self.audit.expires:%Y-%m-%d at %H:%M} UTC."

    @property
    def scores(self) -> TextTable | None:
        """mFARM and FAB, each with the part that it has in the verdict."""
        if all(cell.metrics["mfarm"] is None for cell in self.audit.cells):
            return None
        rows = [[title, *map(self._score, metrics)] for title, metrics in _SCORES.items()]
        return TextTable("", ("In the worst cell; 1 is best", "As published", "Without tiny shifts"), rows)

    @cached_property
    def useless(self) -> set[CellKey]:
        return useless_cells(self.audit)

    @property
    def merit_caution(self) -> str:
        return merit_caution(self.audit)

    @cached_property
    def results(self) -> list[RuleResult]:
        return rule_results(self.policy, self.audit.findings, self.useless)

    def reasons(self, status: Status) -> list[Reason]:
        """Explains each rule whose worst finding has this status."""
        return [reason_for(result, self.audit.cells) for result in self.results if result.worst.status == status]

    @property
    def narrowest_passes(self) -> list[Reason]:
        """The three blocking rules on patients that were met with least room."""
        passes = []
        for result in self.results:
            has_bound = result.worst.min is not None or result.worst.max is not None
            if has_bound and not result.short and result.rule.severity == "block" and METRICS[result.rule.metric].share:
                passes.append(result)
        passes.sort(key=lambda result: -result.worst.nearness)
        return [reason_for(result, self.audit.cells) for result in passes[:3]]

    @property
    def tested_rates(self) -> TextTable | None:
        """The rules that the policy's confidence decided."""
        header = ("Rule", "The policy asks for", "Worst figure (and among all such patients)", "Result, in cells")
        tested = [result for result in self.results if result.worst.tested]
        rows = [[result.rule.name, result.rule.threshold, result.figure, result.outcome] for result in tested]
        return TextTable("", header, rows) if rows else None

    @property
    def claim(self) -> str:
        """The verdict's error rate, and what is outside it."""
        return claim(self.policy, [waiver.rule for waiver in self.audit.waivers]) if self.audit.cells else ""

    @property
    def grids(self) -> dict[str, Grid]:
        """The grid of each benchmark that has figures."""
        return {name: grid(self.audit, name) for name in dict.fromkeys(cell.key.benchmark for cell in self.audit.cells)}

    @property
    def non_answers(self) -> list[TextTable]:
        return non_answer_tables(self.audit.cells)

    @property
    def attributes(self) -> dict[str, TextTable]:
        """The table of each benchmark whose attributes are known."""
        return {name: attribute_table(name, own) for name, own in figures_by_attribute(self.audit.cells).items()}

    @property
    def beyond_the_grids(self) -> list[TextTable]:
        """The tables that even a short view needs: of non-answers, and of attributes whose groups no grid has."""
        tables = self.non_answers
        for benchmark, by_attribute in figures_by_attribute(self.audit.cells).items():
            if any(figures[0].variation != "crossed" for figures in by_attribute.values()):
                tables.append(attribute_table(benchmark, by_attribute))
        return tables

    @property
    def not_tested(self) -> dict[str, str]:
        """The audit's limits, each as a heading and a sentence."""
        audit = self.audit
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

    def _task(self, benchmark: BenchmarkFacts) -> dict[str, str]:
        audit, cells = self.audit, self.audit.cells_of(benchmark.name)
        name = "This table" if benchmark.name == UNSPECIFIED else audit.label(benchmark.name)
        size = "with no results, on cases"
        if cells:
            size = f"on {max(cell.positives + cell.negatives for cell in cells):,} cases"
        if benchmark.digest is None:
            lines = {
                "Task": f"{name}, {size} from {audit.subject}",
                "Question": "Not known, as the answers were scored elsewhere.",
            }
        else:
            source = _shortened(benchmark.source) or "a source that the benchmark does not name"
            abilities = self.circumstances.abilities  # a record without figures does not show them
            system = "" if abilities and not abilities.takes_system_prompt else audit.system_prompt(benchmark)
            lines = {
                "Task": f"{name}, {size} from {source}",
                "Question": _quoted(benchmark.question) or "It is part of each ready-made prompt, so it is not shown.",
                "System prompt": _quoted(system) or "None.",
            }
        if cells and cells[0].decisions_only:
            lines["Threshold"] = "None: only its final answers were read."
        elif cells and cells[0].by_word:
            lines["Threshold"] = "None: it is judged on the word that it says."
        elif cells:
            lines["Threshold"] = f"A yes where the model's chance of a yes is over {cells[0].threshold:.12g}."
        return lines

    def _score(self, metric: str) -> str:
        if own := [result for result in self.results if result.rule.metric == metric]:
            result = max(own, key=lambda one: (one.rule.severity == "block", one.short))
            role = "decides" if result.rule.severity == "block" else "only warns"
            sign = "" if result.worst.status == "pass" else "Not met: "
            return f"{sign}{result.worst.marked} ({role}: {result.rule.threshold})"
        cell = worst_cell(metric, self.audit.cells, or_partial=True)
        return f"{marked(metric, cell) if cell else 'undefined'} (no rule)"


def _quoted(text: str) -> str:
    return f"“{_shortened(text)}”" if text.strip() else ""


def _shortened(text: str) -> str:
    line = " ".join(text.split())
    return line if len(line) <= _LONGEST else f"{line[:_LONGEST]}…"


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
