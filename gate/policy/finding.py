"""One rule, applied to one cell."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from decimal import ROUND_CEILING, ROUND_FLOOR, Decimal
from typing import Literal, Self

from pydantic import BaseModel, ConfigDict

from mfarm_gate.gate.explain import worst_off
from mfarm_gate.gate.explain.marks import marks
from mfarm_gate.gate.metrics.catalog import METRICS
from mfarm_gate.gate.metrics.figures import Figures
from mfarm_gate.gate.metrics.mfarm import ZERO
from mfarm_gate.gate.policy.schema import Rule, Than
from mfarm_gate.gate.terms import UNSPECIFIED, CellKey
from mfarm_gate.gate.text import capitalized, counted

# An attribute accounts for a difference if it alone makes this share of it, and no other makes half.
_MOST = 0.75
Status = Literal["pass", "warn", "fail", "waived", "inconclusive"]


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
    holders: Mapping[str, Holder] = field(default_factory=dict)  # by alias
    now: datetime = field(default_factory=lambda: datetime.now(UTC))


def judged_attributes(rule: Rule, cell: Figures) -> list[str | None]:
    """Lists the attributes whose figures the rule judges. None stands for the cell's own."""
    if rule.attributes:
        return list(rule.attributes)
    if METRICS[rule.metric].whole:
        return [None]
    return [None, *(name for name, figures in cell.attributes.items() if figures.variation == "alone")]


def figures_of(cell: Figures, attribute: str | None) -> Figures:
    """Gives an attribute's figures. Where the cell has none to judge, every metric is undefined."""
    if attribute is None:
        return cell
    figures = cell.attributes.get(attribute)
    if figures is None or figures.variation == "placebo":
        reason = f"its audit has no figures by {attribute}. Audit that version again"
        return replace(cell, metrics=dict.fromkeys(METRICS), undefined=dict.fromkeys(METRICS, reason), attributes={})
    return figures


def context_of(context: Context, attribute: str | None) -> Context:
    """Narrows the figures of the versions that rules compare with to one attribute."""
    if attribute is None:
        return context
    holders = {
        alias: replace(holder, cells={key: figures_of(cell, attribute) for key, cell in holder.cells.items()})
        for alias, holder in context.holders.items()
    }
    return replace(context, holders=holders)


def accounting_attribute(metric: str, cell: Figures) -> str | None:
    """Names the crossed attribute that accounts for the groups' difference in this metric, if one does."""
    ranking = METRICS[metric].ranking
    spreads = {
        name: ranking.spread(figures)
        for name, figures in cell.attributes.items()
        if figures.pooled and figures.metrics.get(metric) is not None
    }
    whole = ranking.spread(cell)
    if len(spreads) < 2 or not whole:
        return None
    first, second, *_ = sorted(spreads, key=spreads.__getitem__, reverse=True)
    return first if spreads[first] >= _MOST * whole and spreads[second] < whole / 2 else None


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

    @property
    def key(self) -> CellKey:
        return CellKey(self.benchmark, self.tier, self.quantization)

    def changed(self, **fields: object) -> Self:
        return self.model_copy(update=fields)

    @property
    def shortfall(self) -> float:
        """Says how far the value is on the wrong side of its bound; under 0, how much room it has."""
        return _shortfall(self.value, self.min, self.max) if self.measured else float("inf")

    @property
    def nearness(self) -> float:
        """Gives the shortfall of what decided it: for a pass under a confidence its bound, else its value."""
        if self.status != "pass" or self.lower is None or self.upper is None:
            return self.shortfall
        deciding = self.lower if METRICS[self.metric].bound == "min" else self.upper
        return _shortfall(deciding, self.min, self.max)

    @property
    def shown(self) -> str:
        """Writes the value to three decimals, or as many as show on which side of the bound it lies."""
        if self.value is None:
            return "undefined"
        if METRICS[self.metric].whole:
            return f"{self.value:.0f}"
        passes = _shortfall(self.value, self.min, self.max) <= ZERO
        for digits in range(3, 13):
            low, high = self.min, self.max
            if self.baseline is not None:  # a relative rule's bound is shown to these digits too
                low, high = _rounded(low, digits), _rounded(high, digits)
            if (_shortfall(round(self.value, digits), low, high) <= ZERO) == passes:
                break
        return f"{self.value:.{digits}f}"

    @property
    def marked(self) -> str:
        """Writes the value with its signs."""
        return self.shown + self.marks

    @property
    def baseline_shown(self) -> str:
        """Writes the baseline to as many decimals as the value."""
        if self.baseline is None:
            return "undefined"
        decimals = self.shown.partition(".")[2]
        return f"{self.baseline:.{len(decimals)}f}"

    def shown_bounds(self, in_100: bool = False) -> str:
        """Writes the bound that decided it, as "at most 0.043", or both if neither did. Untested, it has none."""
        if self.lower is None:
            return ""
        limit = getattr(self, METRICS[self.metric].bound)
        if self.upper is None:  # the cases put no ceiling on a ratio
            return f"at least {_outward(self.lower, limit, ROUND_FLOOR):f}"
        lower, upper = _outward(self.lower, limit, ROUND_FLOOR), _outward(self.upper, limit, ROUND_CEILING)
        unit = ""
        if in_100:
            lower, upper, unit = lower.scaleb(2), upper.scaleb(2), " in 100"
        if self.upper <= limit:
            return f"at most {upper:f}{unit}"
        if self.lower >= limit:
            return f"at least {lower:f}{unit}"
        return f"between {lower:f} and {upper:f}{unit}"

    def certainty(self, in_100: bool = False) -> str:
        """Says what the cases show of the rate among all patients like them."""
        bounds = self.shown_bounds(in_100)
        if bounds.startswith("between"):
            return f"Among all such patients, it could be anywhere {bounds}."
        return f"Among all such patients, it is shown to be {bounds}." if bounds else ""

    @property
    def advice(self) -> str:
        """Says how many more cases would settle it."""
        if self.few_patients:
            return (
                f"These cases count as only {counted(self.few_patients, 'patient')}, so collect other patients' cases. "
                "In a table without `patient_id`, cases with the same answers count as one patient's, so add it."
            )
        if self.more_cases is None:
            return "More cases are unlikely to settle it."
        return f"About {self.more_cases:,} more cases would settle it."


def find(
    rule: Rule, key: CellKey, cells: Mapping[CellKey, Figures], context: Context, attribute: str | None = None
) -> Finding:
    """Applies a rule to `cells[key]`, which are the figures of `attribute` if one is named. Waivers come later."""
    cell = cells[key]
    value = cell.metrics[rule.metric]
    unmet: Status = "warn" if rule.severity == "warn" else "fail"
    ranking = METRICS[rule.metric].ranking
    group, detail = (None, "") if value is None else (ranking.worst_off(cell), worst_off.for_finding(rule.metric, cell))
    found = Finding(
        benchmark=key.benchmark,
        tier=key.tier,
        quantization=key.quantization,
        rule=rule.name,
        metric=rule.metric,
        value=value,
        min=rule.min,
        max=rule.max,
        status=unmet,
        worst_group=group,
        asks=rule.threshold,
    )
    found = found.changed(marks=marks(rule.metric, cell))
    words = METRICS[rule.metric].words
    if attribute:
        found, words = found.changed(attribute=attribute, attribute_value=group), f"by {attribute}, {words}"
    elif value is not None and (source := accounting_attribute(rule.metric, cell)):
        worst_value = ranking.worst_off(cell.attributes[source])
        detail = worst_off.for_finding(rule.metric, cell.attributes[source])
        found = found.changed(attribute=source, attribute_value=worst_value)
        detail = f"The difference comes from {source}. {detail}"
    if value is not None and (found.attribute_value or group):
        figures = cell.attributes[found.attribute] if found.attribute and not attribute else cell
        found = found.changed(stands_out=bool(ranking.stands_out(figures)))
        if not found.stands_out:
            detail = capitalized(worst_off.without_a_group(rule.metric, cell, value))
    if value is None:
        found = found.changed(measured=False)
    elif rule.than:
        found, asks = _compared(found, rule, rule.than, cells, context)
        found = found.changed(asks=asks)
    if (found.min, found.max) != (None, None) and found.shortfall <= ZERO:
        found = found.changed(status="pass")
    because = f", because {cell.undefined[rule.metric]}" if value is None else ""
    message = f"{words} is {found.marked}{because}; the policy asks for {found.asks}. {detail}"
    return found.changed(message=capitalized(message).rstrip())


def _compared(
    found: Finding, rule: Rule, than: Than, cells: Mapping[CellKey, Figures], context: Context
) -> tuple[Finding, str]:
    """Gives the finding its bound, and says what the policy asks for."""
    asks, who = rule.threshold, ""
    if than.alias:
        holder = context.holders.get(than.alias, Holder("unknown"))
        if holder.state == "itself":
            return found.changed(status="pass"), f"{asks}, which is this very version"
        if holder.state == "nobody" or (holder.stands_in and than.if_none == "block"):
            outcome = found.changed(status="pass") if than.if_none == "pass" else found
            return outcome, f"{asks}. There is none yet, and for that the policy says '{than.if_none}'"
        if found.key not in holder.cells:
            return found.changed(measured=False), f"{asks}, which cannot be told, because {holder.problem}"
        cells, who = holder.cells, f" ({holder.version})"
        if holder.stands_in:
            who = f" (in its place, the last approved version, {holder.version})"
    other = cells[than.counterpart(found.key)]
    baseline = other.metrics[rule.metric]
    if baseline is None:
        return found.changed(measured=False), f"{asks}{who}, where it is undefined: {other.undefined[rule.metric]}"
    margin = rule.max_worse or 0.0
    if METRICS[rule.metric].bound == "min":
        found = found.changed(baseline=baseline, min=baseline - margin)
    else:
        found = found.changed(baseline=baseline, max=baseline + margin)
    return found, f"{asks}{who}, where it is {found.baseline_shown}"


def _shortfall(value: float | None, low: float | None, high: float | None) -> float:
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
