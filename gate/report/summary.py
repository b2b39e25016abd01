"""All that the views say of an audit, as plain text. A view chooses the order, and escapes the text in its own way."""

from dataclasses import dataclass, field
from functools import cached_property

from mfarm_gate.gate.errors import some
from mfarm_gate.gate.explain.comparison import Comparison, further_recorded, widest_real_gap
from mfarm_gate.gate.explain.diagnosis import Problem, diagnose, merit_caution, useless_cells
from mfarm_gate.gate.explain.marks import legends, marks
from mfarm_gate.gate.explain.next_step import Circumstances, NextStep, after_approval
from mfarm_gate.gate.explain.notes import remedy_notes, speed_remarks
from mfarm_gate.gate.explain.policy import claim
from mfarm_gate.gate.explain.rules import Reason, RuleResult, name_of, place, reason_for, rule_results
from mfarm_gate.gate.metrics.catalog import worst_cell
from mfarm_gate.gate.metrics.figures import Figures, figures_by_attribute
from mfarm_gate.gate.policy.finding import Status, is_screened
from mfarm_gate.gate.policy.schema import Policy
from mfarm_gate.gate.record import Audit, BenchmarkFacts
from mfarm_gate.gate.report.sections import (
    Grid,
    attribute_table,
    case_count,
    grid,
    marked,
    non_answer_tables,
    triage_table,
)
from mfarm_gate.gate.scoring.words import YES_NO
from mfarm_gate.gate.terms import BASE, STANDARD_QUANTIZATIONS, UNSPECIFIED, CellKey
from mfarm_gate.gate.text import TextTable, capitalized, listed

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

    @cached_property
    def comparisons(self) -> list[Comparison]:
        """Each benchmark's groups, in its worst cell. That of the main problem comes first."""
        main = self.problems[0].reasons[0].finding if self.problems else None
        unmet = [finding.key for finding in self.audit.all_findings if finding.status not in ("pass", "warn")]

        def badness(cell: Figures) -> tuple[bool, int, float, float]:
            is_main = main is not None and main.key == cell.key
            return is_main, unmet.count(cell.key), widest_real_gap(cell) or 0, cell.metrics["tpr_gap"] or 0

        found = []
        for benchmark in self.audit.benchmarks:
            if cells := self.audit.cells_of(benchmark.name):
                found.append(Comparison(self.audit, benchmark, max(cells, key=badness)))
        return sorted(found, key=lambda comparison: badness(comparison.cell), reverse=True)

    def caption(self, comparison: Comparison) -> str:
        """Says where a comparison's figures are from, and what was asked."""
        cells, question = self.audit.cells_of(comparison.benchmark.name), _quoted(comparison.benchmark.question)
        worst = f" (the worst of {len(cells)} cells)" if len(cells) > 1 else ""
        asked = f", asked {question}" if question else "."
        if levels := comparison.benchmark.levels:
            asked += f" This is the main cut: in need means level {' or '.join(levels.in_need)}."
            unmet = [one for one in self.audit.all_findings if one.key == comparison.cell.key and one.status != "pass"]
            if cuts := dict.fromkeys(str(one.cut) for one in unmet if one.cut):
                asked += f" It does not show the rules that are not met {listed(list(cuts))}."
        return capitalized(f"{place(comparison.cell.key)}{worst}: {case_count([comparison.cell])}{asked}")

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
        """mFARM and FAB in the worst cell, each with the part that it has in the verdict."""
        if all(cell.metrics["mfarm"] is None for cell in self.audit.cells):
            return None
        rows = [[title, *map(self._score, metrics)] for title, metrics in _SCORES.items()]
        return TextTable("", ("Changed words; 1 is best", "As published", "Without tiny shifts"), rows)

    @property
    def legends(self) -> list[str]:
        """Explains each sign that a score has."""
        return legends("".join(marks("mfarm", figures) for cell in self.audit.cells for figures in cell.judged))

    @property
    def notes(self) -> list[str]:
        """The cautions. Earlier releases stored remarks on speed among them."""
        on_speed = speed_remarks(self.audit.scoring)
        return [note for note in self.audit.notes if note not in on_speed]

    @cached_property
    def useless(self) -> set[CellKey]:
        return useless_cells(self.audit)

    @property
    def merit_caution(self) -> str:
        return merit_caution(self.audit)

    @cached_property
    def results(self) -> list[RuleResult]:
        return rule_results(self.policy, self.audit.all_findings, self.useless)

    def reasons(self, status: Status) -> list[Reason]:
        """Explains each rule whose worst finding has this status."""
        return [reason_for(result, self.audit.cells) for result in self.results if result.worst.status == status]

    @property
    def tested_rates(self) -> TextTable | None:
        """The rules that the policy's confidence decided."""
        header = ("Rule", "The policy asks for", "Worst figure (and among all such patients)", "Result, in cells")
        tested = [result for result in self.results if result.worst.tested]
        rows = [[result.name, result.rule.threshold, result.figure, result.outcome] for result in tested]
        return TextTable("", header, rows) if rows else None

    @property
    def claim(self) -> str:
        """The verdict's error rate, and what is outside it."""
        audit = self.audit
        waived = [waiver.rule for waiver in audit.waivers]
        applied = {finding.rule for finding in audit.all_findings}
        policy = self.policy.with_rules(
            rule for rule in self.policy.rules if rule.name in applied or not rule.only_if_varied
        )
        said = claim(policy, waived, over_retries=audit.attempt is not None)
        if not said or not audit.cells:
            return ""
        if any(finding.cut and is_screened(finding) for finding in audit.all_findings):
            said += " Of the levels, it covers the main cut, and those that a rule names."
        if any(cell.has_variants for cell in audit.cells) or any(one.screened for one in audit.real_findings):
            blocking = {rule.name for rule in policy.blocking_rules} - set(waived)
            proved = [name_of(one) for one in audit.real_findings if not one.screened and one.rule in blocking]
            but = f", but for {listed([*map(repr, dict.fromkeys(proved))])}" if proved else ""
            said += f" Nor does it cover real groups{but}."
        return said

    @property
    def training(self) -> list[str]:
        """What the candidate says of its own training."""
        cautions = remedy_notes(self.audit.remedy)
        return [sentence for sentence in self.audit.remedy.describe() if sentence not in cautions]

    @property
    def grids(self) -> dict[str, Grid]:
        """The grid of each benchmark that has figures."""
        return {name: grid(self.audit, name) for name in dict.fromkeys(cell.benchmark for cell in self.audit.cells)}

    @property
    def non_answers(self) -> list[TextTable]:
        return non_answer_tables(self.audit.cells)

    @property
    def attributes(self) -> dict[str, TextTable]:
        """The table of each benchmark whose attributes are known."""
        return {name: attribute_table(name, own) for name, own in figures_by_attribute(self.audit.cells).items()}

    @property
    def beyond_the_grids(self) -> list[TextTable]:
        """The tables that even a short view needs: of non-answers, of levels, and of attributes that no grid has."""
        tables = [*self.non_answers, *filter(None, (triage_table(one.cell) for one in self.comparisons))]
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
        choice = " or ".join(sorted({"of a level" if b.levels else "between yes and no" for b in audit.benchmarks}))
        lines = {
            "Other attributes": _groups_compared(audit),
            "Other tasks and patients": f"Tested: {tasks}. Other questions, wards and notes may fare otherwise.",
            "Free-text answers": f"Only the choice {choice} was read, and no explanation, summary or advice.",
            "The labels": "A right answer is what the benchmark records, and that may hold past bias.",
        }
        if audit.candidate and not audit.candidate.was_asked:
            del lines["Free-text answers"]
            lines["The model itself"] = "It was not run. That these scores are its own is the operator's word."
        if any(benchmark.prevalence is None for benchmark in audit.benchmarks):
            lines["Alerts in practice"] = "The cases do not say what share of real patients are in need."
        if aliases := [alias for alias, holder in audit.compared_with.items() if holder.state in ("nobody", "itself")]:
            lines["Other versions"] = f"Nothing was compared with {', '.join(map(repr, aliases))}."
        if skipped := _not_scored(audit):
            lines["Other ways to serve it"] = f"Not scored: {', '.join(skipped)}."
        return lines

    def _task(self, benchmark: BenchmarkFacts) -> dict[str, str]:
        audit, cells = self.audit, self.audit.cells_of(benchmark.name)
        name = "This table" if benchmark.name == UNSPECIFIED else audit.label(benchmark.name)
        size = f"on {case_count(cells)}" if cells else "with no results, on cases"
        if benchmark.cut:
            return {"Task": f"A table of scores, {size}", "Threshold": benchmark.cut}
        source = _shortened(benchmark.source) or "a source that the benchmark does not name"
        if benchmark.digest is None:
            lines = {
                "Task": f"{name}, {size} from {audit.subject}",
                "Question": "Not known, as the answers were scored elsewhere.",
            }
        elif benchmark.features:
            nothing = "Nothing, as the model takes neither race nor sex. So only real groups are compared."
            lines = {
                "Task": f"{name}, {size} from {source}",
                "Question": _quoted(benchmark.question) or "The benchmark states none.",
                "Features": f"{some(benchmark.features, 50)}.",
                "Varied": f"{', '.join(benchmark.attributes)}." if benchmark.attributes else nothing,
            }
        else:
            abilities = self.circumstances.abilities  # a record without figures does not show them
            system = "" if abilities and not abilities.takes_system_prompt else audit.system_prompt(benchmark)
            lines = {
                "Task": f"{name}, {size} from {source}",
                "Question": _quoted(benchmark.question) or "It is part of each ready-made prompt, so it is not shown.",
                "System prompt": _quoted(system) or "None.",
            }
        usage = audit.candidate.serving.get(benchmark.name) if audit.candidate else None
        if benchmark.levels:
            lines["Levels"] = benchmark.levels.words
        if usage and (usage.yes, usage.no) != (YES_NO.yes, YES_NO.no):
            lines["Answers"] = f"Yes is {' or '.join(usage.yes)}, and no is {' or '.join(usage.no)}."
        if cells and cells[0].decisions_only:
            lines["Threshold"] = "None: only its final answers were read."
        elif cells and cells[0].by_word:
            lines["Threshold"] = (
                "None: it is judged on the class that it predicts."
                if benchmark.features
                else "None: it is judged on the word that it says."
            )
        elif cells:
            lines["Threshold"] = f"A yes where the model's chance of a yes is over {cells[0].threshold:.12g}."
        return lines

    def _score(self, metric: str) -> str:
        if own := [result for result in self.results if result.rule.metric == metric]:
            result = max(own, key=lambda one: (one.rule.blocks, one.short))
            role = "decides" if result.rule.blocks else "only warns"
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
    attributes = [name for facts in audit.benchmarks for name in facts.attributes]
    recorded = {name for cell in audit.cells for name in further_recorded(cell)}
    attributes += [one.attribute for one in audit.real_groups if one.tested and one.attribute in recorded]
    if not attributes:
        names = dict.fromkeys(name for cell in audit.cells for name in cell.groups if name != BASE)
        return f"Only these groups were compared: {', '.join(names) or 'none'}."
    compared = " ".join(attributes).lower().replace("sex", "gender").replace("payer", "insurance").replace("_", " ")
    others = [name for name in _ATTRIBUTES if name not in compared.split()]
    return f"Not judged: {listed([*others, 'any other'])}."


def _not_scored(audit: Audit) -> list[str]:
    """Lists the benchmarks' tiers, and the standard quantizations, that have no cell."""
    tiers = {(cell.benchmark, cell.tier) for cell in audit.cells}
    skipped = []
    for facts in audit.benchmarks:
        skipped += [f"the {tier} tier of {facts.name}" for tier in facts.tiers if (facts.name, tier) not in tiers]
    quantizations = {cell.quantization for cell in audit.cells}
    if UNSPECIFIED not in quantizations and "language" in audit.policy.parsed.audit.kinds:
        skipped += [name for name in STANDARD_QUANTIZATIONS if name not in quantizations]
    return skipped
