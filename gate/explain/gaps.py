"""Patients found and false alarms by group, beside the policy's limits, in one shape for real and varied groups."""

import math
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, replace

from mfarm_gate.gate.metrics.figures import Figures, Interval, RealFigures, Share
from mfarm_gate.gate.metrics.mfarm import ZERO
from mfarm_gate.gate.policy.finding import Finding, RealFinding, is_screened
from mfarm_gate.gate.policy.schema import Policy
from mfarm_gate.gate.terms import BASE
from mfarm_gate.gate.text import in_100

RATES = {"tpr_gap": "tpr", "fpr_gap": "fpr"}
_VAGUE = 0.5  # a range this wide tells a reader nothing


def shown(share: Share) -> str:
    """Writes a share in 100, or its range where a count is withheld."""
    if share.is_exact:
        return in_100(share.value)
    low, high = share.range
    return f"{math.floor(100 * (low + ZERO))}–{math.ceil(100 * (high - ZERO))}"


def is_vague(share: Share) -> bool:
    return share.range[1] - share.range[0] >= _VAGUE


@dataclass(frozen=True)
class Gap:
    """One rate in each of some groups, and how the difference between them was judged."""

    metric: str  # one of RATES
    rates: dict[str, Share]  # of the groups that have one
    widest: Share | None  # between any two of them
    findings: Sequence[Finding]  # of the rules that judge these groups
    too_small: Collection[str] = ()

    @property
    def finding(self) -> Finding | None:
        own = [finding for finding in self._on_gap if self._is_of_these(finding)]
        return max(own, key=lambda finding: finding.badness, default=None)

    @property
    def size(self) -> Share | None:
        """Gives the gap that was judged. Among real groups, that is not always the widest, which may be chance."""
        finding = self.finding
        if self.widest and isinstance(finding, RealFinding) and finding.value is not None:
            return replace(self.widest, range=finding.range or (finding.value, finding.value))
        return self.widest

    @property
    def status(self) -> str:
        """Gives the finding's status. A screen that stops nothing has none, as it has shown nothing."""
        finding = self.finding
        return "" if finding is None or (finding.status == "pass" and is_screened(finding)) else finding.status

    @property
    def floor(self) -> float | None:
        """Gives the lowest rate that the rules allow."""
        floors = [one.min for one in self.findings if (one.metric, self.metric) == ("tpr_worst", "tpr_gap") and one.min]
        return max(floors, default=None)

    @property
    def band(self) -> Interval | None:
        """Gives a stretch as wide as the strictest limit, from whichever end holds more of the groups."""
        if not self._on_gap or self.widest is None:
            return None
        limit = min(finding.max or 0.0 for finding in self._on_gap)
        rates = [self.rates[name].value for name in self._anchors]
        top, bottom = (max(max(rates) - limit, 0.0), max(rates)), (min(rates), min(min(rates) + limit, 1.0))
        best_first = (top, bottom) if self.metric == "tpr_gap" else (bottom, top)
        return max(best_first, key=lambda band: sum(band[0] - ZERO <= rate <= band[1] + ZERO for rate in rates))

    @property
    def outside(self) -> list[str]:
        """Lists the groups that are beyond the limit of a rule which is not met."""
        finding, band = self.finding, self.band
        if finding is None or band is None or finding.status == "pass":
            return []
        if isinstance(finding, RealFinding) and finding.worst_group:  # another may be beyond it by chance
            return [finding.worst_group]
        return [name for name, rate in self.rates.items() if not band[0] - ZERO <= rate.value <= band[1] + ZERO]

    @property
    def in_short(self) -> str:
        """Gives the gap in 100, and what came of it, as "Gap 12.0: over the limit"."""
        proofs = [one for one in self._on_gap if isinstance(one, RealFinding) and one.excused and one.upper is not None]
        if self.status or not proofs:
            return self._judged
        bound = min(proofs, key=lambda one: one.upper or 0.0).shown_bounds(in_100=True).removesuffix(" in 100")
        return f"{self._judged}. Without the small groups, {bound}"

    @property
    def _judged(self) -> str:
        finding = self.finding
        if self.size is None or (is_vague(self.size) and not self.status):
            return "Too few to tell"
        gap = f"Gap {shown(self.size)}"
        if finding and finding.status != "pass":
            outcome = "over the limit" if finding.shortfall > ZERO else "not settled"
            return f"{gap}: {'waived' if finding.status == 'waived' else outcome}"
        if finding and self.status and finding.upper is not None:
            return f"{gap}, {finding.shown_bounds(in_100=True).removesuffix(' in 100')}"
        if self.status or self.size.interval == self.size.range:
            return gap
        if finding and finding.shortfall > ZERO:  # or the screen would have stopped it
            return f"{gap}, maybe by chance. Could be {self.could_be}"
        return f"{gap}, could be {self.could_be}"

    @property
    def could_be(self) -> str:
        """Gives the most that the gap could be among all such patients, in 100 and rounded up."""
        finding = self.finding
        most = self.widest.interval[1] if self.widest else 1.0
        if finding and finding.upper is not None:
            most = finding.upper
        return in_100(math.ceil(1000 * (most - ZERO)) / 1000)

    @property
    def ends(self) -> str:
        """Gives the lowest rate and the highest, each with its group unless several have it."""
        if self.widest is None:
            return ""
        names = sorted(self._pair or self.rates, key=lambda name: self.rates[name].value)
        ends = []
        for end in dict.fromkeys(shown(self.rates[name]) for name in (names[0], names[-1])):
            name, *others = (name for name in names if shown(self.rates[name]) == end)
            who = "" if others else f" ({'none stated' if name == BASE else name})"
            ends.append(end + who)
        return " to ".join(ends) if len(ends) > 1 else f"{ends[0]} in each"

    @property
    def _pair(self) -> list[str]:
        """Names the two real groups that the finding compares, the worse off first."""
        finding = self.finding
        pair = [finding.worst_group, finding.best_group] if isinstance(finding, RealFinding) else []
        return [name for name in pair if name and name in self.rates] if set(pair) <= set(self.rates) else []

    @property
    def _on_gap(self) -> list[Finding]:
        return [finding for finding in self.findings if finding.metric == self.metric and finding.max is not None]

    def _is_of_these(self, finding: Finding) -> bool:
        """Tells these groups' finding from another's: a rule on varied groups keeps only its worst attribute's."""
        return isinstance(finding, RealFinding) or finding.value == (self.widest and self.widest.value)

    @property
    def _anchors(self) -> list[str]:
        """Lists the groups by which the band is placed."""
        if self._pair and self.status not in ("", "pass"):
            return self._pair[1:]
        return [name for name in self.rates if name not in self.too_small] or list(self.rates)


@dataclass(frozen=True)
class Breakdown:
    """One cell's figures by one attribute, or by several together."""

    attribute: str
    gaps: list[Gap]  # in the order of RATES

    @property
    def groups(self) -> list[str]:
        return list(dict.fromkeys(name for gap in self.gaps for name in gap.rates))


def of_recorded(name: str, figures: RealFigures, findings: Iterable[Finding], too_small: Collection[str]) -> Breakdown:
    """Breaks a cell down by one recorded attribute. `findings` are the cell's, on real groups."""
    own = [finding for finding in findings if finding.attribute == name and finding.cut is None]
    gaps = []
    for metric, rate in RATES.items():
        rates = {group: one.shares[rate] for group, one in figures.groups.items() if rate in one.shares}
        gaps.append(Gap(metric, rates, figures.gaps.get(metric), own, too_small))
    return Breakdown(name, gaps)


def real_gap(cell: Figures, attribute: str, metric: str, findings: Iterable[Finding]) -> Gap:
    """Gives one gap between a recorded attribute's groups. `findings` are the audit's."""
    own = [finding for finding in findings if isinstance(finding, RealFinding) and finding.key == cell.key]
    return of_recorded(attribute, cell.recorded[attribute], own, ()).gaps[list(RATES).index(metric)]


def of_own_groups(cell: Figures, name: str, findings: Iterable[Finding], policy: Policy) -> list[Breakdown]:
    """Breaks a cell down by its own groups, and by each single attribute on which a rule of its own is not met."""
    rules = {rule.name: rule for rule in policy.rules if rule.than is None}
    findings = [finding for finding in findings if finding.rule in rules and finding.cut is None]
    on_all = [finding for finding in findings if not rules[finding.rule].attributes]
    found = [_of_figures(name, cell, on_all)]
    for attribute, figures in cell.attributes.items():
        own = [finding for finding in findings if attribute in (rules[finding.rule].attributes or ())]
        own += on_all if figures.variation == "alone" else []
        if any(finding.attribute == attribute and finding.status != "pass" for finding in own):
            found.append(_of_figures(attribute, figures, own))
    return found


def _of_figures(name: str, figures: Figures, findings: Sequence[Finding]) -> Breakdown:
    gaps = []
    for metric, rate in RATES.items():
        shares = {group: _share(one.rates[rate], one.intervals.get(rate)) for group, one in figures.groups.items()}
        widest = _share(figures.metrics[metric], figures.intervals.get(metric))
        gaps.append(Gap(metric, {group: share for group, share in shares.items() if share}, widest, findings))
    return Breakdown(name, gaps)


def _share(value: float | None, interval: Interval | None) -> Share | None:
    return None if value is None else Share((value, value), interval or (value, value))
