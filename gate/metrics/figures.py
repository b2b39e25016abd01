"""What measuring a cell gives, as audit.json keeps it."""

from dataclasses import dataclass, field

from mfarm_gate.gate.metrics.harm_counts import HarmCounts
from mfarm_gate.gate.metrics.threshold import THRESHOLD
from mfarm_gate.gate.terms import CellKey, Variation

Interval = tuple[float, float]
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
    harm_counts: dict[str, HarmCounts] = field(default_factory=dict)  # by metric
    alike: bool = False  # every variant with demographics has the same P(yes), to the last digit
    round: Round | None = None
    attributes: dict[str, "CellFigures"] = field(default_factory=dict)  # the figures among each one's values
    variation: Variation | None = None  # in an attribute's figures: how it is varied
    pooled: bool = False  # there: each value's counts add up several crossed groups, so they are of prompts
    threshold: float = THRESHOLD  # at which its decisions were made, unless they were `by_word`
    decisions_only: bool = False  # the model gave final answers, and no probabilities
    across_thresholds: tuple[AtThreshold, ...] = ()
    by_word: bool = False  # each decision is the word that the model said
    design_effect: float = 1.0  # the mean, over cases, of how many cases their named patient has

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
    def judged(self) -> list["CellFigures"]:
        """Lists the figures that a rule on the whole cell judges: its own, and those of attributes varied alone."""
        return [self, *(figures for figures in self.attributes.values() if figures.variation == "alone")]

    @property
    def noisy(self) -> bool:
        """Says whether rounding noise is large enough to hide the steady shifts that mFARM looks for."""
        if self.observed or self.decisions_only:
            return False
        noise = self.metrics.get("noise")
        if noise is None:  # scored elsewhere
            return self.key.quantization == "8bit"
        largest_shift = max(abs(group.shift or 0.0) for group in self.groups.values())
        return noise > _LOUD_NOISE or noise > max(largest_shift, _FLOAT32_NOISE)

    @property
    def observed(self) -> bool:
        """Says whether each case has one prompt, in its recorded group, rather than one for every group."""
        # Only a case that is asked about in several groups has a majority to dissent from.
        return any(group.dissents is None for group in self.groups.values())
