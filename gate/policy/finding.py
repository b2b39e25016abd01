"""A finding, and what it is made from beside the policy: a cell's figures, and whose verdict it is."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from decimal import ROUND_CEILING, ROUND_FLOOR, Decimal
from typing import Annotated, Literal

from pydantic import BaseModel, ConfigDict

from mfarm_gate.gate.levels import LevelCut
from mfarm_gate.gate.metrics.catalog import METRICS
from mfarm_gate.gate.metrics.cell import Standard
from mfarm_gate.gate.metrics.figures import IF_ANY, Figures, Interval
from mfarm_gate.gate.metrics.mfarm import ZERO
from mfarm_gate.gate.policy.attempt import Attempt
from mfarm_gate.gate.terms import UNSPECIFIED, CellKey

Status = Literal["pass", "warn", "fail", "waived", "inconclusive"]
BoundResult = Literal["met", "missed", "unsettled"]  # before the rule's severity and any waiver count


class Finding(BaseModel):
    """One rule, applied to one cell."""

    model_config = ConfigDict(frozen=True, use_attribute_docstrings=True)

    benchmark: str = UNSPECIFIED
    tier: str = UNSPECIFIED
    quantization: str = UNSPECIFIED
    rule: str
    metric: str = ""
    value: int | float | None = None
    """Null where the metric is undefined."""
    min: float | None = None
    """The lower bound. For a relative rule, what its margin comes to in this cell."""
    max: float | None = None
    """The upper bound, likewise."""
    status: Status
    worst_group: str | None = None
    """The group that is worst off. Null where all are alike."""
    asks: str = ""
    """The bound in words."""
    message: str = ""
    """The finding in sentences."""
    remark: str = ""
    """On its waiver."""
    baseline: int | float | None = None
    """The figure that a relative rule compares with."""
    measured: bool = True
    """False where `value`, or the figure to compare with, is undefined."""
    tested: bool = False
    """True where the policy's `confidence` covers it, so that `lower` and `upper` decided it, and not `value`."""
    lower: float | None = None
    """The least that a tested rate is shown to be, among all such patients."""
    upper: float | None = None
    """The most, likewise. Null for a ratio on which the cases put no ceiling."""
    more_cases: int | None = None
    """About how many more cases would settle an inconclusive finding. Null if 100 times as many would not."""
    few_patients: int | None = None
    """The number of patients, where an inconclusive finding lacks patients rather than cases."""
    marks: str = ""
    """For mFARM's scores: † if rounding noise may have raised it, and * if it is from only some of the cases."""
    attribute: str | None = None
    """The attribute whose figures were judged, or which accounts for the difference between crossed groups."""
    attribute_value: str | None = None
    """Its value that is worst off."""
    stands_out: bool = False
    """True if that value, or else `worst_group`, differs from another by more than noise. Only then is it named."""
    cut: Annotated[LevelCut | None, IF_ANY] = None
    """For ordered answers, the two levels that the cut lies between, unless it is the main one."""
    only_if_shown: Annotated[bool, IF_ANY] = False
    """True at such a cut if no rule names it. A pass is then no proof."""

    @property
    def key(self) -> CellKey:
        return CellKey(self.benchmark, self.tier, self.quantization)

    @property
    def limit(self) -> float | None:
        """Gives the bound that keeps bad models out."""
        return self.min if METRICS[self.metric].bound == "min" else self.max

    @property
    def shortfall(self) -> float:
        """Says how far the value is on the wrong side of its bound; under 0, how much room it has."""
        return shortfall(self.value, self.min, self.max) if self.measured else float("inf")

    @property
    def badness(self) -> tuple[bool, bool, float]:
        """Orders findings: a failure is worse than any other shortfall, and that than a pass.

        Among equals, the worst misses its bound by most, or comes nearest to it. For a pass under a confidence, that is
        measured from the end of its interval, which decided it.
        """
        distance = self.shortfall
        if self.status == "pass" and self.lower is not None and self.upper is not None:
            deciding = self.lower if METRICS[self.metric].bound == "min" else self.upper
            distance = shortfall(deciding, self.min, self.max)
        return self.status == "fail", self.status != "pass", distance

    @property
    def shown(self) -> str:
        """Writes the value to three decimals, or as many as show on which side of the bound it lies."""
        if self.value is None:
            return "undefined"
        if METRICS[self.metric].whole:
            return f"{self.value:.0f}"
        passes = shortfall(self.value, self.min, self.max) <= ZERO
        for digits in range(3, 13):
            low, high = self.min, self.max
            if self.baseline is not None:  # a relative rule's bound is shown to these digits too
                low, high = _rounded(low, digits), _rounded(high, digits)
            if (shortfall(round(self.value, digits), low, high) <= ZERO) == passes:
                break
        return f"{self.value:.{digits}f}"

    @property
    def shown_ends(self) -> list[str]:
        """Writes the value, or both ends of its range where a small count is withheld."""
        return [self.shown]

    @property
    def marked(self) -> str:
        """Writes the value with its signs."""
        return self.shown + self.marks

    @property
    def baseline_shown(self) -> str:
        """Writes the baseline to as many decimals as the value."""
        if self.baseline is None:
            return "undefined"
        decimals = self.shown_ends[0].partition(".")[2]
        return f"{self.baseline:.{len(decimals)}f}"

    @property
    def straddles_limit(self) -> bool:
        """Says whether the rule's limit lies between `lower` and `upper`, so that neither decided it."""
        if self.lower is None or self.upper is None or self.limit is None:
            return False
        return self.lower < self.limit < self.upper

    def shown_bounds(self, in_100: bool = False) -> str:
        """Writes the bound that decided it, as "at most 0.043", or both if neither did. Untested, it has none."""
        if self.lower is None or (limit := self.limit) is None:
            return ""
        if self.upper is None:  # the cases put no ceiling on a ratio
            return f"at least {_outward(self.lower, limit, ROUND_FLOOR):f}"
        lower, upper = _outward(self.lower, limit, ROUND_FLOOR), _outward(self.upper, limit, ROUND_CEILING)
        unit = ""
        if in_100:
            lower, upper, unit = lower.scaleb(2), upper.scaleb(2), " in 100"
        if self.straddles_limit:
            return f"between {lower:f} and {upper:f}{unit}"
        return f"at most {upper:f}{unit}" if self.upper <= limit else f"at least {lower:f}{unit}"


class RealFinding(Finding):
    """One rule, applied to one recorded attribute in one cell. Under the screen, a pass is no proof of equality."""

    standard: Standard
    """`screen` stops only what is shown to be wrong. `proof` passes only what is shown to be right."""
    best_group: str | None = None
    """For a gap, the group that `worst_group` is compared with."""
    range: Interval | None = None
    """Where a count is withheld, the least and the most that the figure is. `value` is then the middle."""
    excused: tuple[str, ...] = ()
    """The groups that the policy leaves out of a proof."""
    result: BoundResult
    """Its status before the rule's severity and any waiver. A replay relies on it where counts are withheld."""
    thresholds: tuple[float, float]
    """The p-values that brought a pass, or under the screen a stop, and a failure."""

    @property
    def screened(self) -> bool:
        return self.standard == "screen"

    @property
    def shown(self) -> str:
        return " to ".join(self.shown_ends)

    @property
    def shown_ends(self) -> list[str]:
        return list(dict.fromkeys(f"{end:.3f}" for end in self.range)) if self.range else [super().shown]


def is_screened(finding: Finding) -> bool:
    """Tells whether a finding stops only what is shown to be wrong, so that its pass proves nothing."""
    return finding.screened if isinstance(finding, RealFinding) else finding.only_if_shown


class RealCoverage(BaseModel):
    """How far one recorded attribute of one benchmark was tested."""

    model_config = ConfigDict(frozen=True, use_attribute_docstrings=True)

    benchmark: str
    attribute: str
    state: Literal["proof", "screen", "too few", "not judged"]
    """`too few`: it was screened, but its two largest groups could not show a gap of 0.15 four times in five."""
    too_small: tuple[str, ...] = ()
    """The groups that could hide such a gap from the largest, or that the policy excuses from the proof."""

    @property
    def tested(self) -> bool:
        return self.state in ("proof", "screen")


def worst_by_rule(findings: Iterable[Finding], status: Status | None = None) -> list[Finding]:
    """Picks each rule's worst finding, of all or of those with this status."""
    by_rule: dict[str, list[Finding]] = {}
    for finding in findings:
        if status in (None, finding.status):
            by_rule.setdefault(finding.rule, []).append(finding)
    return [max(own, key=lambda finding: finding.badness) for own in by_rule.values()]


def shortfall(value: float | None, low: float | None, high: float | None) -> float:
    """Says how far a value is outside its bounds; under 0, how much room it has. Undefined, it is endlessly far."""
    if value is None:
        return float("inf")
    misses = []
    if low is not None:
        misses.append(low - value)
    if high is not None:
        misses.append(value - high)
    return max(misses, default=0.0)


def _outward(bound: float, limit: float, rounding: str) -> Decimal:
    """Rounds a bound away from the estimate, to as many decimals as keep it on its side of the limit."""
    for digits in range(3, 13):
        rounded = Decimal(f"{bound:.12f}").quantize(Decimal(1).scaleb(-digits), rounding)
        if (float(rounded) > limit, float(rounded) < limit) == (bound > limit, bound < limit):
            break
    return rounded


def _rounded(bound: float | None, digits: int) -> float | None:
    return None if bound is None else round(bound, digits)


@dataclass(frozen=True)
class Holder:
    """The version that holds an alias which a rule compares with. Only `nobody` means that there is none yet."""

    state: Literal["found", "nobody", "itself", "unknown"]
    version: str = ""
    cells: Mapping[CellKey, Figures] = field(default_factory=dict)
    runs: tuple[str, ...] = ()  # the audits that `cells` come from
    problem: str = "its holder was not looked up"  # why a cell is missing; completes "because ..."
    approved: bool = True  # was its last signed verdict an approval?
    stands_in: bool = False  # no version holds the alias, and this is the one that was approved last


@dataclass(frozen=True)
class Context:
    """Whose verdict it is, when, and which versions its rules compare with."""

    model: str | None = None  # its name in the registry; without one, no waiver applies
    number: int | None = None
    holders: Mapping[str, Holder] = field(default_factory=dict)  # by alias, or by fixed version
    now: datetime = field(default_factory=lambda: datetime.now(UTC))
    earlier: Sequence[RealFinding] = ()  # of the audit whose stored figures are judged again
    attempt: Attempt | None = None  # None where no error budget is shared


def figures_of(cell: Figures, attribute: str | None) -> Figures:
    """Gives an attribute's figures. Where the cell has none to judge, every metric is undefined."""
    if attribute is None:
        return cell
    figures = cell.attributes.get(attribute)
    if figures is None or figures.variation == "placebo":
        reason = f"its audit has no figures by {attribute}. Audit that version again"
        return replace(cell, metrics=dict.fromkeys(METRICS), undefined=dict.fromkeys(METRICS, reason), attributes={})
    return figures.with_metrics(METRICS)  # pooled figures have only the metrics that compare groups
