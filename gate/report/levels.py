"""The report's part on ordered answers: under-triage and over-triage by group, and where patients move."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from mfarm_gate.gate.explain.comparison import REAL, VARIED
from mfarm_gate.gate.explain.gaps import shown
from mfarm_gate.gate.explain.rules import place
from mfarm_gate.gate.metrics.figures import Figures
from mfarm_gate.gate.metrics.real_figures import Share
from mfarm_gate.gate.terms import BASE
from mfarm_gate.gate.text import TextTable, in_100

_MOST_DRAWN = 3


@dataclass(frozen=True)
class Moves:
    """Where one group's words move patients: from the level that they get with no demographics, to another."""

    group: str
    names: tuple[str, ...]  # of the rows and of the columns
    counts: list[list[int]]

    @property
    def down(self) -> int:
        return int(np.triu(self.counts, 1).sum())

    @property
    def up(self) -> int:
        return int(np.tril(self.counts, -1).sum())

    def heat(self, count: int) -> float:
        """Says how dark a square is: 1 for a tenth of the patients or more. It is fixed, so that reports compare."""
        return float(min(10 * count / np.sum(self.counts), 1) ** 0.5)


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


def most_moved(cell: Figures) -> list[Moves]:
    """Picks the groups whose words move the most patients."""
    moved = [moves for moves in _moves(cell) if moves.down or moves.up]
    return sorted(moved, key=lambda moves: (-moves.down - moves.up, moves.group))[:_MOST_DRAWN]


def _moves(cell: Figures) -> Iterator[Moves]:
    if cell.levels is None:
        return
    for group, own in cell.levels.varied.items():
        counts, names = np.array(own.moves), (*cell.levels.levels.names, "none")
        size = len(names) if counts[-1].any() or counts[:, -1].any() else len(names) - 1
        yield Moves(group, names[:size], counts[:size, :size].tolist())
