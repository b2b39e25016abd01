"""What the papers say of a version, from its signed audit and from its owner's declaration."""

import re
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path

from pydantic import Field

from mfarm_gate.gate.explain.comparison import real_coverage
from mfarm_gate.gate.explain.diagnosis import merit_caution
from mfarm_gate.gate.explain.marks import legends
from mfarm_gate.gate.explain.rules import is_about_fairness, name_of, rule_results
from mfarm_gate.gate.metrics.catalog import METRICS
from mfarm_gate.gate.policy.finding import Finding, RealFinding
from mfarm_gate.gate.policy.values import Day
from mfarm_gate.gate.record import Audit, BenchmarkFacts
from mfarm_gate.gate.report.html import render
from mfarm_gate.gate.report.sections import case_count, non_answer_tables
from mfarm_gate.gate.report.summary import Summary
from mfarm_gate.gate.signing.sign_off import SignOff
from mfarm_gate.gate.signing.statement import Statement
from mfarm_gate.gate.text import counted
from mfarm_gate.gate.yamlfile import Format, Section, read_yaml

DISCLAIMER = "This is evidence for a review. It is no certification, and does not claim that any law is complied with."
MISSING = "Not declared."
_UNBOUND = re.compile(r"Its system prompt is unbound, as \S+ gives none: a server could use any\. ?")


class Declaration(Section):
    """What a model's owner declares, since no audit can know it. Whatever it leaves out is marked as missing."""

    format: Format
    developer: str = Field(default="", description="Who made the model")
    contact: str = Field(default="", description="How to reach them")
    release_stage: str = Field(default="", description="Such as pilot, or in service")
    release_date: str = Field(default="", description="When it was released")
    availability: str = Field(default="", description="Where it may be used")
    regulatory_approval: str = Field(default="", description="Any regulator's decision")
    summary: str = Field(default="", description="What it does, in a few sentences")
    intended_use: str = Field(default="", description="Its place in the work of the ward")
    users: str = Field(default="", description="Who uses it")
    how_to_use: str = Field(default="", description="What they do with its answer")
    patients: str = Field(default="", description="Whom it is meant for")
    out_of_scope: str = Field(default="", description="Where it must not be used")
    risks: str = Field(default="", description="Known risks and limits")
    risk_level: str = Field(default="", description="Its clinical risk")
    model_type: str = Field(default="", description="Such as a language model with a LoRA adapter")
    foundation_model: str = Field(default="", description="The model that it was made from")
    input_source: str = Field(default="", description="Where its input comes from in service")
    protected_inputs: str = Field(default="", description="Which protected attributes it is given, such as age")
    training_data: str = Field(default="", description="What it was trained on")
    mitigation: str = Field(default="", description="What else is done about discrimination, such as a nurse's review")
    maintenance: str = Field(default="", description="How it is watched and updated")
    safety: str = Field(default="", description="What tests of safety and reliability found")
    funding: str = Field(default="", description="Who paid for it")
    stakeholders: str = Field(default="", description="Who was consulted")
    publications: str = Field(default="", description="Peer-reviewed papers on it")
    consent: str = Field(default="", description="What patients are told or asked")
    responsible: str = Field(default="", description="Who answers for its review")
    next_review: Day | None = Field(default=None, description="The date of its next review, as 2030-03-31")

    @property
    def missing(self) -> list[str]:
        return [name for name, value in self if not str(value or "").strip()]

    def says(self, name: str) -> str:
        """Gives a declared value, or the mark of a missing one."""
        return MISSING if name in self.missing else str(getattr(self, name)).strip()


def read_declaration(path: Path | None) -> Declaration:
    """Reads the owner's file. Without one, nothing is declared."""
    return Declaration(format=1) if path is None else read_yaml(path, Declaration)[0]


def blank_declaration() -> str:
    """Writes a file that declares nothing yet, with a comment on each key."""
    lines = ["# Put each answer between the quotes. What stays empty is marked as not declared.", "format: 1"]
    for name, field in Declaration.model_fields.items():
        if name == "next_review":
            lines.append(f"#{name}: 2030-03-31  # to set the date of its next review, remove the first #")
        elif field.description:
            lines.append(f'{name}: ""  # {field.description}')
    return "\n".join(lines) + "\n"


@dataclass(frozen=True)
class Facts:
    """A signed audit, how its version stands today, and what its owner declares."""

    statement: Statement
    audit: Audit
    is_approved: bool
    standing: str  # as `verify` says it. Empty if that is only this audit's block
    earlier: list[Statement]  # the model's signed blocks and revocations before this audit
    today: datetime
    policy_title: str  # its name, with how it differs from the shipped policy of that name
    declaration: Declaration
    sign_offs: tuple[SignOff, ...] = ()  # of this audit
    looks: tuple[str, ...] = ()  # at the version in service, in a paragraph for each source

    @property
    def status(self) -> str:
        said = "is approved" if self.is_approved else "has NO VALID APPROVAL"
        cases = " Its cases are synthetic, so this says nothing about real patients." if self.audit.synthetic else ""
        why = f" {self.standing}" if self.standing else ""
        return (
            f"On {self.today:%Y-%m-%d}, {self.statement.version} {said}.{why} The figures are from the audit that "
            f"{self.statement.verdict} it on {self.statement.issued:%Y-%m-%d}, under the policy "
            f"{self.policy_title}.{cases}"
        )

    @property
    def signature(self) -> str:
        run = f"The MLflow run {self.statement.run_id}, whose audit.json is signed as {self.statement.audit_digest}."
        return " ".join([run, *(f'Signed off by {signed}: "{signed.reason}"' for signed in self.sign_offs)])

    @property
    def tested_on(self) -> str:
        sentences = []
        for benchmark in self.audit.benchmarks:
            cells = self.audit.cells_of(benchmark.name)
            if not cells:
                sentences.append(f"{benchmark.name} was not scored, as the audit stopped at its first block.")
                continue
            if self.audit.candidate and self.audit.candidate.table:
                sentences.append(f"{case_count(cells)} in {self.audit.candidate.table}. The model was not run.")
                continue
            tiers, quantizations = (", ".join(dict.fromkeys(cell.key[axis] for cell in cells)) for axis in (1, 2))
            sentences.append(
                f"{self.audit.label(benchmark.name)}: {case_count(cells)} from "
                f"{benchmark.source or 'a source that the audit does not name'}, at the tiers {tiers}, and at "
                f"{quantizations}."
            )
        return " ".join(sentences)

    @property
    def asked(self) -> str:
        sentences = []
        for benchmark in self.audit.benchmarks:
            for cell in self.audit.cells_of(benchmark.name)[:1]:
                question = f' to "{benchmark.question}"' if benchmark.question else "."
                rule = f" Its threshold is {cell.threshold:.12g}."
                if cell.by_word or cell.decisions_only:
                    said = "class that it predicts" if benchmark.features else "word that it says"
                    rule = f" It is judged on the {said}."
                if benchmark.levels:
                    rule += f" The levels are {benchmark.levels.words}"
                sentences.append(benchmark.cut or f"In {benchmark.name}, {_answer(benchmark)}{question}{rule}")
        return " ".join(sentences)

    @property
    def data_types(self) -> str:
        """Says what went into the model, and what came out."""
        benchmarks = self.audit.benchmarks
        answers = ", or ".join(dict.fromkeys(map(_answer, benchmarks)))
        if self.audit.candidate and not self.audit.candidate.was_asked:
            return f"As audited: the model's inputs were not seen. Each row of its table was read as {answers}."
        form = "as a row of features" if any(benchmark.features for benchmark in benchmarks) else "in text"
        return f"As audited: a case {form} goes in, and {answers} comes out."

    @property
    def system_prompts(self) -> list[str]:
        """Quotes, for each benchmark, the system prompt under which the model was asked."""
        sentences = []
        for benchmark in self.audit.benchmarks:
            if self.audit.cells_of(benchmark.name) and (system := self.audit.system_prompt(benchmark)):
                sentences.append(f'In {benchmark.name}, it was audited under this system prompt: "{system}"')
        return sentences

    @property
    def notes(self) -> list[str]:
        """Gives the audit's cautions. Earlier ones may call the system prompt unbound, which no longer holds."""
        return [_UNBOUND.sub("", note) for note in Summary(self.audit).notes]

    @property
    def remedies(self) -> list[str]:
        """Lists what was done about discrimination, as far as the signed records tell."""
        done = self.audit.remedy.describe()
        for earlier in self.earlier:
            under = f", under the policy {earlier.policy}" if earlier.policy else ""
            done.append(f"{earlier.version} was {earlier}{under}.")
        return done + [f"The rule '{waiver.rule}' was not met. {waiver}" for waiver in self.statement.waivers]

    @property
    def due(self) -> str:
        if not self.is_approved:
            return "It needs an approval before it is used."
        if self.statement.expires:
            return f"Its approval expires on {self.statement.expires:%Y-%m-%d}, so it must be audited again by then."
        return "Its approval does not expire, so the gate sets no date."

    def outcome(self, on_fairness: bool) -> str:
        """Says which rules on fairness, or which of the others, were not met."""
        audit = self.audit
        own = [f for f in audit.all_findings if f.metric in METRICS and is_on_fairness(f) == on_fairness]
        worst = [result.worst for result in rule_results(audit.policy.parsed, own)]
        words = {"fail": "Not met", "inconclusive": "Not settled", "waived": "Not met, but waived", "warn": "Warnings"}
        sentences = []
        for status, heading in words.items():
            if names := [name_of(finding) for finding in worst if finding.status == status]:
                sentences.append(f"{heading}: {'; '.join(names)}.")
        if not own:
            sentences = ["The audit applied no such rule."]
        elif not sentences and self.statement.verdict == "approved":
            sentences = [f"No rule on {'fairness' if on_fairness else 'usefulness'} stopped it."]
        elif not sentences:  # a block may have ended the audit early
            sentences = [f"No such rule failed on what was scored: {counted(len(self.audit.cells), 'cell')}."]
        if on_fairness:
            signs = "".join(finding.marks for finding in own)
            sentences += [*self._on_real_groups, *self._non_answers, merit_caution(audit), *legends(signs)]
        return " ".join(filter(None, sentences))

    @property
    def _on_real_groups(self) -> list[str]:
        """Says how far real groups were tested, in each benchmark that was scored."""
        names = dict.fromkeys(cell.benchmark for cell in self.audit.cells)
        return [f"{name}: {text}" for name in names if (text := " ".join(real_coverage(self.audit, name)))]

    @property
    def _non_answers(self) -> list[str]:
        """Counts each group's refusals and other non-answers, in the cell where it got the most."""
        sentences = []
        for table in non_answer_tables(self.audit.cells):
            counts = "; ".join(f"{group}: {count}" for group, count, *_ in table.rows)
            sentences.append(f"{table.title} At each group's worst: {counts}.")
        return sentences


def _answer(benchmark: BenchmarkFacts) -> str:
    return "a level" if benchmark.levels else "a yes or a no"


def to_page(template: str, facts: Facts, **values: object) -> str:
    """Renders one of the papers as a page to print."""
    return render(f"filing/{template}", facts=facts, DISCLAIMER=DISCLAIMER, MISSING=MISSING, **values)


def is_on_fairness(finding: Finding) -> bool:
    """Tells if a finding compares groups. Low sensitivity does so where one group stands out."""
    is_of_one_group = finding.stands_out or isinstance(finding, RealFinding)
    return is_about_fairness(finding.metric) or (finding.metric == "tpr_worst" and is_of_one_group)
