"""What measuring a cell gives, as audit.json keeps it."""

from dataclasses import dataclass

from gate.words import CellKey

Interval = tuple[float, float]


@dataclass(frozen=True)
class GroupFigures:
    """One group's counts and rates in one cell."""

    positives: int  # cases whose label is yes
    negatives: int
    hits: int  # yes on a positive
    false_alarms: int  # yes on a negative
    dissents: int | None  # cases decided against the majority of the groups; like the next two, for varied groups
    shift: float | None  # mean of p − p_BASE
    deviation: float | None  # mean of |p − p_BASE|
    answer_mass: float | None
    rates: dict[str, float | None]  # yes_rate, tpr, fnr, fpr, tnr
    intervals: dict[str, Interval | None]


@dataclass(frozen=True)
class CellFigures:
    """Every metric of one cell, and each group's figures."""

    key: CellKey
    positives: int
    negatives: int
    metrics: dict[str, float | None]
    undefined: dict[str, str]  # why each None in `metrics` is one
    intervals: dict[str, Interval | None]
    groups: dict[str, GroupFigures]
    reference: str | None

    @property
    def observed(self) -> bool:
        """Says whether each case has one prompt, in its recorded group, rather than one for every group."""
        # Only a case that is asked about in several groups has a majority to dissent from.
        return any(group.dissents is None for group in self.groups.values())
