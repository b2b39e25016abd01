"""What a verdict depends on besides the policy and the candidate's own figures."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Literal

from gate.metrics._figures import CellFigures
from gate.words import CellKey


@dataclass(frozen=True)
class Holder:
    """The version that holds an alias which a rule compares with. Only `nobody` means that there is none yet."""

    state: Literal["found", "nobody", "itself", "unknown"]
    version: str = ""
    cells: Mapping[CellKey, CellFigures] = field(default_factory=dict)
    runs: tuple[str, ...] = ()  # the audits that `cells` come from
    problem: str = "its holder was not looked up"  # why a cell is missing; completes "because ..."
    approved: bool = True  # was its last signed verdict an approval?
    stands_in: bool = False  # no version holds the alias, and this is the one that was approved last


@dataclass(frozen=True)
class Context:
    """Whose verdict it is, when, and which versions its rules compare with."""

    model: str | None = None  # its name in the registry; without one, no waiver applies
    number: int | None = None
    holders: Mapping[str, Holder] = field(default_factory=dict)  # by alias
    now: datetime = field(default_factory=lambda: datetime.now(UTC))
