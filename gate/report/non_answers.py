"""How often each group got neither a yes nor a no, as rows of text for every view of an audit."""

from collections.abc import Sequence
from dataclasses import dataclass

from gate._wording import in_100
from gate.metrics._figures import CellFigures, GroupFigures
from gate.words import BASE, UNSPECIFIED, CellKey

NON_ANSWER_HEADER = ("Group", "Non-answers", "In 100", "In the cell")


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
            tables.append(NonAnswerTable(benchmark, [_row(name, *worst[name]) for name in names]))
    return tables


def _row(name: str, group: GroupFigures, key: CellKey) -> list[str]:
    count = f"{group.non_answers or 0:,} of {group.cases:,}"
    where = str(key) if group.non_answers else "all"
    return ["No demographics" if name == BASE else name, count, in_100(group.non_answer_rate), where]
