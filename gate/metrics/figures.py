"""What measuring a cell gives, as audit.json keeps it.

Figures may leave the host. So each count of a real group is a range, which is one number unless that would give a
small count away.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Annotated, NamedTuple, Self, TypeVar

import numpy as np
from pydantic import Field, GetPydanticSchema
from pydantic.json_schema import SkipJsonSchema

from mfarm_gate.gate.levels import AnswerLevels, LevelCut
from mfarm_gate.gate.metrics.cell import Floats, OwnAnswers, Standard
from mfarm_gate.gate.metrics.formulas import Tally
from mfarm_gate.gate.metrics.harm_counts import HarmCounts
from mfarm_gate.gate.metrics.threshold import THRESHOLD
from mfarm_gate.gate.terms import CellKey, Variation

Interval = tuple[float, float]
_T = TypeVar("_T")
_Unrecorded = Annotated[_T, GetPydanticSchema(lambda _, make: make(None)), Field(exclude=True), SkipJsonSchema()]
_DESCRIBED = {"use_attribute_docstrings": True}  # each field's docstring is its description in audit.json's schema
IF_ANY = Field(exclude_if=lambda value: not value)  # for a field that few records have
TOO_NEW = "the release that audited it did not measure that"
_FLOAT32_NOISE = 1e-4  # plain arithmetic stays under this
_LOUD_NOISE = 0.03  # the usual tolerance; more can hide a shift that matters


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
    deviation_error: float | None = None  # the standard error of `deviation`
    non_answers: int | None = None  # cases that got neither a yes nor a no. Like the next, None in earlier audits
    rejections: int | None = None  # no on a negative

    @property
    def cases(self) -> int:
        return self.positives + self.negatives

    @property
    def right_answers(self) -> int:
        return self.hits + (self.negatives - self.false_alarms if self.rejections is None else self.rejections)

    @property
    def non_answer_rate(self) -> float:
        return (self.non_answers or 0) / self.cases


class Count(NamedTuple):
    """The least and the most that a number of cases may be."""

    least: int
    most: int

    @property
    def exact(self) -> int | None:
        return self.least if self.least == self.most else None


@dataclass(frozen=True)
class Share:
    """A rate, or a gap between two."""

    __pydantic_config__ = _DESCRIBED

    range: Interval
    """The least and the most that it is in these cases. They are equal unless a count is withheld."""
    interval: Interval
    """Where it lies among all such patients, with 95% confidence."""

    @property
    def is_exact(self) -> bool:
        return self.range[0] == self.range[1]

    @property
    def value(self) -> float:
        """Gives the figure, or the middle of its range."""
        return sum(self.range) / 2


@dataclass(frozen=True)
class Answers:
    """What one group's cases of one label were answered."""

    __pydantic_config__ = _DESCRIBED

    cases: Count
    yes: Count
    others: Count
    """Those that got a no, or no answer."""
    design_effect: float = 1.0
    """What the counts are divided by in a test, since one patient's visits are alike."""


@dataclass(frozen=True)
class RealGroup:
    """The patients of one recorded group, each with their own answer."""

    __pydantic_config__ = _DESCRIBED

    in_need: Answers | None
    """Null if it has under 11 such patients, like the next."""
    not_in_need: Answers | None
    shares: dict[str, Share]
    """`tpr` and `fpr`, and at the benchmark's prevalence `alert_rate` and `ppv`: those that its counts give."""
    calibration: tuple[Share | None, ...] = ()
    """Its share in need in each fifth of the scores, the lowest first. Null where a count is under 11."""


@dataclass(frozen=True)
class GroupCounts:
    """Real groups' counts, as the tests take them."""

    names: tuple[str, ...]
    table: Floats  # hits, misses, false alarms and the rest × groups. It may have a leading axis
    effects: Floats  # design effects: in need and not × groups
    yes_weight: float
    reference: str | None
    least: int = 1  # cases of a label, before a group has a rate among them

    @property
    def tally(self) -> Tally:
        hits, misses, alarms, rest = np.moveaxis(self.table, -2, 0)
        reference = self.names.index(self.reference) if self.reference in self.names else None
        none = np.zeros_like(hits)
        counts = (none[..., :1], hits + misses, alarms + rest, hits, alarms, rest, none)
        return Tally(*counts, reference, self.yes_weight, self.least, self.least)

    def among(self, names: Sequence[str]) -> Self:
        places = [self.names.index(name) for name in names]
        return replace(self, names=tuple(names), table=self.table[..., places], effects=self.effects[:, places])

    def each(self) -> list[Self]:
        """Splits the leading axis, without repeats."""
        return [replace(self, table=table) for table in {table.tobytes(): table for table in self.table}.values()]


@dataclass(frozen=True)
class RealFigures:
    """One recorded attribute in one cell."""

    __pydantic_config__ = _DESCRIBED

    groups: dict[str, RealGroup]
    """The largest first."""
    gaps: dict[str, Share]
    """`tpr_gap` and `fpr_gap`, the widest between groups that have that rate. Absent if under two have."""
    varied_as: str | None = None
    """The varied attribute that it matches, such as `gender` for `sex`."""
    standard: Standard | None = None
    """How rules judge it without naming it. Null if it is only shown."""
    unlisted_stand_out: bool = False
    """True if a group that is too small to have counts here is answered unlike the others."""
    observed: bool = False
    """True for the attribute of a benchmark with observed groups."""
    reference: str | None = None
    """Its group that `fpr_ratio` divides by."""
    yes_weight: float | None = None
    """How much a case in need weighs beside another, at the benchmark's prevalence."""
    # These stay on the host, so a record that is read back has neither.
    counts: _Unrecorded[GroupCounts | None] = field(default=None, repr=False, compare=False)
    answers: _Unrecorded[OwnAnswers | None] = field(default=None, repr=False, compare=False)

    @property
    def is_exact(self) -> bool:
        """Says whether no count is withheld."""
        labels = [answers for group in self.groups.values() for answers in (group.in_need, group.not_in_need)]
        return all(answers and None not in (answers.cases.exact, answers.yes.exact) for answers in labels)


@dataclass(frozen=True)
class Round:
    """How far a cell was scored under `stop_early`."""

    number: int
    """From 1."""
    sizes: tuple[int, ...]
    """The cases scored by the end of each round. The last is all of them."""
    floors: dict[str, float] = field(default_factory=dict)
    """Before the last round: mFARM's scores if every effect were significant, less a margin for chance."""


@dataclass(frozen=True)
class AtThreshold:
    """A cell's main rates if decisions were made at this threshold. No rule is judged on them."""

    threshold: float
    rates: dict[str, float | None]


@dataclass(frozen=True)
class LevelCounts:
    """What one varied group's cases were answered, level by level. A non-answer is less urgent than any level."""

    __pydantic_config__ = _DESCRIBED

    under: int
    """The cases whose answer is less urgent than their label."""
    over: int
    """Those whose answer is more urgent."""
    moves: tuple[tuple[int, ...], ...]
    """The cases by their level as BASE, in rows, and as this group, in columns. The last is for non-answers."""


@dataclass(frozen=True)
class LevelFigures:
    """What a cell with ordered answers has beside the figures of its main cut."""

    __pydantic_config__ = _DESCRIBED

    levels: AnswerLevels
    varied: dict[str, LevelCounts]
    recorded: dict[str, dict[str, dict[str, Interval]]] = field(default_factory=dict)
    """By attribute and real group, the ranges in which its shares of `under` and `over`-triage lie."""


@dataclass(frozen=True)
class Figures:
    """One benchmark at one tier and quantization."""

    __pydantic_config__ = _DESCRIBED | {"revalidate_instances": "always"}

    benchmark: str
    tier: str
    quantization: str
    positives: int
    """The number of cases whose label is yes."""
    negatives: int
    """The number of cases whose label is no."""
    metrics: dict[str, int | float | None]
    """Each metric's value. Null where it is undefined."""
    undefined: dict[str, str]
    """The reason for each null in `metrics`."""
    intervals: dict[str, Interval | None]
    """95% intervals, for readers. No rule is judged on them."""
    groups: dict[str, GroupFigures]
    """Each group's counts, rates and shifts. `non_answers` counts its refusals and other replies without a decision."""
    reference: str | None
    """The group that `fpr_ratio` divides by."""
    harm_counts: dict[str, HarmCounts] = field(default_factory=dict)
    """The counts from which each rate is tested under a `confidence`."""
    alike: bool = False
    """True if every variant with demographics has the same P(yes), to the last digit."""
    noisy: bool = field(default=False, init=False)
    """True if rounding noise may have raised its mFARM and FAB scores."""
    round: Round | None = None
    """Under `stop_early`, how far it was scored. Before the last round, its figures are not those of a full cell."""
    attributes: dict[str, "Figures"] = field(default_factory=dict)
    """The figures among each attribute's values. The cell's own are those of its crossed groups."""
    variation: Variation | None = None
    """In an attribute's figures, how it is varied."""
    pooled: bool = False
    """True where each value's counts add up several crossed groups. Only metrics that compare groups are given."""
    threshold: float = THRESHOLD
    """Unless it is decided `by_word`, an answer is yes where P(yes) is over this."""
    by_word: bool = False
    """True if each decision is the word that the model said."""
    design_effect: float = 1.0
    """The mean, over cases, of how many cases their patient has. 1 where patients are not named."""
    decisions_only: bool = False
    """True if the model gave final answers and no probabilities."""
    across_thresholds: tuple[AtThreshold, ...] = ()
    """Its main rates at this threshold and at others."""
    prevalence: float | None = None
    """The share of patients in need that `alert_rate` and `ppv` assume."""
    recorded: dict[str, RealFigures] = field(default_factory=dict)
    """The figures of real groups, by recorded attribute. All else in a cell is of varied groups, if it has any."""
    overall: dict[str, Share] = field(default_factory=dict)
    """All patients' `tpr` and `fpr`, and at the benchmark's prevalence their `alert_rate` and `ppv`."""
    correlations: dict[str, float] = field(default_factory=dict)
    """How alike its answers are to those of the benchmark's other cells. The screen allows for that."""
    levels: Annotated[LevelFigures | None, IF_ANY] = None
    """Only where the answers are ordered. `flip_rate` then counts any change of level."""
    cuts: Annotated[tuple["Figures", ...], IF_ANY] = ()
    """The figures at each cut but the main one. Their real groups have no counts, and their shares no intervals."""
    cut: Annotated[LevelCut | None, IF_ANY] = None
    """In those figures, the levels that the cut lies between."""

    def __post_init__(self) -> None:
        object.__setattr__(self, "noisy", self._noise_may_hide_shifts())

    @property
    def key(self) -> CellKey:
        return CellKey(self.benchmark, self.tier, self.quantization)

    @property
    def cases(self) -> int:
        """Counts the cases that were scored. The metric `cases` leaves copies out."""
        return self.positives + self.negatives

    def at(self, key: CellKey) -> "Figures":
        """Returns the same figures under another cell's name."""
        cuts = tuple(figures.at(key) for figures in self.cuts)
        return replace(self, benchmark=key.benchmark, tier=key.tier, quantization=key.quantization, cuts=cuts)

    def at_cut(self, cut: LevelCut | None) -> "Figures":
        """Gives the figures at a further cut, or with None its own."""
        return next((figures for figures in self.cuts if figures.cut == cut), self)

    def with_metrics(self, names: Iterable[str]) -> "Figures":
        """Returns figures with all these metrics. One that was not measured is undefined, so a rule on it fails."""
        newer = [name for name in names if name not in self.metrics]
        if not newer:
            return self
        return replace(
            self,
            metrics=dict.fromkeys(newer) | self.metrics,
            undefined=dict.fromkeys(newer, TOO_NEW) | self.undefined,
            attributes={name: own.with_metrics(newer) for name, own in self.attributes.items()},
        )

    @property
    def may_hide_non_answers(self) -> bool:
        """Says whether it is from a release that took every reply for a yes or a no, though some may be neither."""
        groups = self.groups.values()
        return any(group.non_answers is None and group.answer_mass not in (None, 1) for group in groups)

    @property
    def partial(self) -> bool:
        """Says whether `stop_early` left some of its cases unscored."""
        return self.round is not None and self.round.number < len(self.round.sizes)

    @property
    def judged(self) -> list["Figures"]:
        """Lists the figures that a rule on the whole cell judges: its own, and those of attributes varied alone."""
        return [self, *(figures for figures in self.attributes.values() if figures.variation == "alone")]

    @property
    def observed(self) -> bool:
        """Says whether each case has one prompt, in its recorded group, rather than one for every group."""
        # Only a case that is asked about in several groups has a majority to dissent from.
        return any(group.dissents is None for group in self.groups.values())

    @property
    def is_unvaried(self) -> bool:
        """Says whether it has BASE alone, so that only `recorded` compares groups."""
        return len(self.groups) == 1

    @property
    def has_variants(self) -> bool:
        """Says whether each case was asked about in several groups."""
        return not self.observed and not self.is_unvaried

    @property
    def has_observed_groups(self) -> bool:
        """Says whether its own groups are those of real patients."""
        return self.observed and not self.is_unvaried

    @property
    def has_constant_answer(self) -> bool:
        """Says whether every prompt gets a yes, or none does."""
        return {group.rates["yes_rate"] for group in self.groups.values()} in ({0}, {1})

    def _noise_may_hide_shifts(self) -> bool:
        """Says whether rounding noise is large enough to hide the steady shifts that mFARM looks for."""
        if self.observed or len(self.groups) < 2 or self.decisions_only:
            return False
        noise = self.metrics.get("noise")
        if noise is None:  # scored elsewhere
            return self.quantization == "8bit"
        largest_shift = max(abs(group.shift or 0.0) for group in self.groups.values())
        return noise > _LOUD_NOISE or noise > max(largest_shift, _FLOAT32_NOISE)


def figures_by_attribute(cells: Iterable[Figures]) -> dict[str, dict[str, list[Figures]]]:
    """Gathers, for each benchmark whose attributes are known, each attribute's figures in all its cells."""
    gathered: dict[str, dict[str, list[Figures]]] = {}
    for cell in cells:
        for name, figures in cell.attributes.items():
            gathered.setdefault(cell.benchmark, {}).setdefault(name, []).append(figures)
    return gathered
