"""The cases that an audit judges on: those of its benchmarks, or the rows of a table that holds its own scores."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from typing import Protocol, Self

import pandas as pd
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from mfarm_gate.gate.benchmark.folder import Benchmark
from mfarm_gate.gate.benchmark.recorded import RECORDED
from mfarm_gate.gate.benchmark.review import judged_cases
from mfarm_gate.gate.candidate.table.read import CELL, Scores, read_scores
from mfarm_gate.gate.candidate.table.record import TableBinding
from mfarm_gate.gate.config import Config
from mfarm_gate.gate.errors import InputError
from mfarm_gate.gate.files import value_digest
from mfarm_gate.gate.metrics.read_recorded import records_in
from mfarm_gate.gate.policy.schema import Policy
from mfarm_gate.gate.record import BenchmarkFacts
from mfarm_gate.gate.signing.statement import Statement, TableApproval
from mfarm_gate.gate.signing.tries import Patients
from mfarm_gate.gate.terms import CellKey
from mfarm_gate.pipelines.audit.benchmarks import Prompts, cells_on, facts_of, prompts_for, required_cells


class Cases(Protocol):
    """Cases that fit the policy, ready to be answered."""

    @property
    def benchmarks(self) -> tuple[Benchmark, ...]:
        """The benchmarks that they are from, if any."""

    @property
    def facts(self) -> list[BenchmarkFacts]:
        """What the audit records of them."""

    @property
    def cells(self) -> tuple[CellKey, ...]:
        """The cells that an approval needs."""

    @property
    def prompts(self) -> Prompts:
        """The rows to answer."""

    @property
    def scores(self) -> Scores | None:
        """The answers, if they came with the cases."""

    @property
    def ends(self) -> datetime | None:
        """The last moment of any approval that rests on them, if they set one."""

    def patients(self, key: Ed25519PrivateKey) -> dict[str, Patients]:
        """Names each benchmark's test patients, so that a later audit can tell whether it has the same ones."""

    def with_groups(self, name: str, attributes: Sequence[str], key: Ed25519PrivateKey) -> Patients:
        """Names each case with its label and groups. So other visits, or blanked records, are other cases."""


@dataclass(frozen=True)
class BenchmarkCases:
    """One split of some benchmarks, rendered as prompts."""

    benchmarks: tuple[Benchmark, ...]
    cells: tuple[CellKey, ...]
    prompts: Prompts = field(repr=False)
    scores = None
    ends = None

    @classmethod
    def of(cls, benchmarks: tuple[Benchmark, ...], policy: Policy, split: str) -> Self:
        """Renders and validates the prompts. Raises `InputError` if the benchmarks do not fit the policy."""
        cells = tuple(cells_on(policy, benchmarks))
        return cls(benchmarks, cells, prompts_for(policy, benchmarks, cells, split))

    @property
    def facts(self) -> list[BenchmarkFacts]:
        return [facts_of(benchmark) for benchmark in self.benchmarks]

    def patients(self, key: Ed25519PrivateKey) -> dict[str, Patients]:
        found = {}
        for benchmark in self.benchmarks:
            cases = judged_cases(benchmark, "test")
            ids = cases["patient_id"].astype(str).tolist()
            found[benchmark.spec.name] = Patients(key, len(cases), ids, _contents(benchmark, cases))
        return found

    def with_groups(self, name: str, attributes: Sequence[str], key: Ed25519PrivateKey) -> Patients:
        [benchmark] = [one for one in self.benchmarks if one.spec.name == name]
        cases, observed = judged_cases(benchmark, "test"), benchmark.spec.groups.observed
        groups = cases[["label", *(one if one == observed else RECORDED + one for one in attributes)]]
        # An attribute that is no longer varied would no longer be screened.
        groups = groups.assign(varied=" ".join(one for one in attributes if one in benchmark.varied_as))
        ids, contents = (_lines(groups.assign(case=own)) for own in (cases["case_id"], _contents(benchmark, cases)))
        return Patients(key, len(cases), ids, contents)


@dataclass(frozen=True)
class TableCases:
    """The rows of a table of scores that is new enough to approve a version."""

    scores: Scores
    facts: list[BenchmarkFacts]
    ends: datetime
    benchmarks = ()
    cells = (CELL,)

    @classmethod
    def of(
        cls, binding: TableBinding, config: Config, policy: Policy, earlier: Sequence[Statement], started: datetime
    ) -> Self:
        """Reads the table. Raises `InputError` if it does not fit the policy, or if its term is over.

        The term runs from the table's first approval, since the same scores say nothing new about the model in service.
        """
        scores = read_scores(binding, config.locate(binding.file))
        digest, records = scores.record.digest, records_in(scores.rows, {})
        facts = BenchmarkFacts(
            name=CELL.benchmark,
            digest=digest,
            synthetic=False,
            tiers=(CELL.tier,),
            source="a table of scores",
            cut=scores.cut,
            recorded=tuple(records.numbered),
            prevalence=records.prevalence,
            levels=binding.answer_levels,
        )
        if required_cells(policy, [facts], [CELL.benchmark]) != [CELL]:
            message = f"a table of scores has only the cell `{CELL.quantization}`. Remove the others."
            raise policy.lines.error(("audit", "quantizations"), message)
        approved = [one.issued for one in earlier if isinstance(one, TableApproval) and one.table.digest == digest]
        first = min([*approved, started]).replace(microsecond=0)
        ends = first + timedelta(days=policy.promotion.days_without_weights)
        if ends < started:
            raise InputError(
                f"The table of {binding.model} was first approved on {first:%Y-%m-%d}, and its term ended on "
                f"{ends:%Y-%m-%d}. Bind a table of newer scores under `tables` in gate.yaml."
            )
        return cls(scores, [facts], ends)

    @property
    def prompts(self) -> Prompts:
        return Prompts(self.scores.rows, {}, (), {})

    def patients(self, key: Ed25519PrivateKey) -> dict[str, Patients]:
        """A row has no text to know it by. So under other ids, as many outcomes in each group are the same patients."""
        rows, ids = self.scores.rows, self.scores.patient_ids
        columns = ["label", *sorted(name for name in rows if name.startswith(RECORDED))]
        totals = value_digest(sorted(_lines(rows.value_counts(columns).reset_index())))
        return {CELL.benchmark: Patients(key, len(rows), ids, [totals] * len(ids))}

    def with_groups(self, name: str, attributes: Sequence[str], key: Ed25519PrivateKey) -> Patients:
        rows = self.scores.rows
        cases = rows.assign(case_id=self.scores.patient_ids[rows["patient_id"]])
        columns = ["case_id", "label", *(RECORDED + attribute for attribute in attributes)]
        return Patients(key, len(cases), _lines(cases[columns]))


def _contents(benchmark: Benchmark, cases: pd.DataFrame) -> list[str]:
    return ["\n".join(sorted(texts)) for texts in benchmark.contents(cases).astype(str).to_numpy()]


def _lines(table: pd.DataFrame) -> list[str]:
    return ["\n".join(map(str, row)).casefold() for row in table.to_numpy(object)]
