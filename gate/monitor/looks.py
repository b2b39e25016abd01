"""Makes a look of each calendar month that has ended, under a policy's limits and an approval's audit."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import datetime

import pandas as pd

from mfarm_gate.gate.benchmark.recorded import varied_as
from mfarm_gate.gate.explain import monitoring as words
from mfarm_gate.gate.metrics.figures import Figures, RealFigures, RealGroup
from mfarm_gate.gate.metrics.small_counts import FEWEST
from mfarm_gate.gate.monitor.breach import LABEL_OF, Limit, find_breaches, labels_follow_decisions
from mfarm_gate.gate.monitor.drift import Baseline, audit_baseline, find_drift, first_month_baseline
from mfarm_gate.gate.monitor.log import UNLABELLED, threshold_of
from mfarm_gate.gate.monitor.record import Look, Result
from mfarm_gate.gate.monitor.tally import EVERYONE, Tally, public_count, tally
from mfarm_gate.gate.policy.rule import Rule
from mfarm_gate.gate.policy.screen import judged_attributes
from mfarm_gate.gate.record import Audit, BenchmarkFacts
from mfarm_gate.gate.signing.statement import ServiceTerms
from mfarm_gate.gate.terms import CellKey

_MOST_MONTHS = 120
_MOST_FINDINGS = 4  # in one look


@dataclass(frozen=True)
class Terms:
    """What the visits of one cell are held to."""

    cell: Figures  # as it was audited
    limits: Sequence[Limit]
    baseline: Baseline

    @classmethod
    def of(cls, cell: Figures, benchmark: BenchmarkFacts, rules: Sequence[Rule]) -> "Terms":
        """Applies the blocking rules to the groups that an audit would, had its cases recorded race and sex."""
        varied = varied_as(("race", "sex"), benchmark.attributes)
        unrecorded = {name: RealFigures({}, {}, other, "screen") for name, other in varied.items()}
        cell, limits = replace(cell, recorded=unrecorded | cell.recorded), []
        for rule in rules:
            if _is_limit(rule, cell.key):
                # If all patients together are under a floor, some group is.
                everyone = [EVERYONE] if rule.metric == "tpr_worst" else []
                limits += [Limit(rule, attribute) for attribute in (*judged_attributes(rule, cell), *everyone)]
        return cls(cell, limits, audit_baseline(cell, benchmark.prevalence))


@dataclass(frozen=True)
class Looks:
    """What a log shows."""

    looks: tuple[Look, ...]  # oldest first
    breach: str  # the first, in words; if it can be, one that is not in doubt
    is_in_doubt: bool  # in every breach, having a label depends on the decision
    notes: list[str]


def terms_of(audit: Audit, rules: Sequence[Rule]) -> list[Terms]:
    """Gives the terms of each of an audit's cells, in their order."""
    benchmarks = {benchmark.name: benchmark for benchmark in audit.benchmarks}
    return [Terms.of(cell, benchmarks[cell.benchmark], rules) for cell in audit.cells]


def terms_to_sign(audit: Audit, rules: Sequence[Rule]) -> tuple[ServiceTerms, ...]:
    """Gives an audit's terms in short, without their baseline."""
    terms, signed = terms_of(audit, rules), []
    for benchmark in audit.benchmarks:
        own = [one for one in terms if one.cell.benchmark == benchmark.name]
        judged: dict[str, tuple[str, ...]] = {}
        for limit in (limit for one in own for limit in one.limits):
            judged[limit.rule.name] = tuple(dict.fromkeys([*judged.get(limit.rule.name, ()), limit.attribute]))
        thresholds = tuple((one.cell.key, threshold_of(one.cell)) for one in own)
        signed.append(ServiceTerms(thresholds=thresholds, groups=groups_of(own), judged=judged))
    return tuple(signed)


def terms_as_signed(signed: ServiceTerms, rules: Sequence[Rule]) -> Iterator[Terms]:
    """Undoes `terms_to_sign` for one benchmark. The log's first month is then the baseline."""
    unlisted = RealGroup(None, None, {})
    recorded = {name: RealFigures(dict.fromkeys(groups, unlisted), {}) for name, groups in signed.groups.items()}
    for key, threshold in signed.thresholds:
        cell = Figures(*key, 0, 0, {}, {}, {}, {}, None, recorded=recorded)
        cell = replace(cell, by_word=True) if threshold is None else replace(cell, threshold=threshold)
        own = [rule for rule in rules if _is_limit(rule, key)]
        yield Terms(cell, [Limit(rule, name) for rule in own for name in signed.judged.get(rule.name, ())], {})


def groups_of(terms: Sequence[Terms]) -> dict[str, tuple[str, ...]]:
    """Names each attribute that is followed, with the groups that the audit knew."""
    groups: dict[str, tuple[str, ...]] = {}
    for own in terms:
        for attribute, figures in own.cell.recorded.items():
            groups[attribute] = tuple(dict.fromkeys([*groups.get(attribute, ()), *figures.groups]))
    return groups


def _is_limit(rule: Rule, key: CellKey) -> bool:
    is_at_main_cut = rule.metric in LABEL_OF and not rule.cuts
    return is_at_main_cut and rule.blocks and rule.than is None and rule.covers(key)


def look_at(visits: pd.DataFrame, terms: Sequence[Terms], now: datetime) -> Looks:
    """Judges the months that have ended, in UTC, as far back as ten years."""
    month, present = 12 * visits["time"].dt.year + visits["time"].dt.month - 1, 12 * now.year + now.month - 1
    visits = visits.assign(month=month)[month.between(present - _MOST_MONTHS, present - 1)]
    looks: list[Look] = []
    notes: list[str] = []
    breaches, cells = [], visits["cell"].nunique()
    for place, own in visits.groupby("cell"):
        first, last = own["month"].min(), own["month"].max()
        months = [f"{number // 12}-{number % 12 + 1:02}" for number in range(first, last + 1)]
        cell = _CellInService(terms[place], months, tally(own.assign(month=own["month"] - first), len(months)))
        found = [
            (one.is_in_doubt, months[one.months[-1]], words.breach(one, cell.tallies[one.limit.attribute], months))
            for one in find_breaches(cell.limits, cell.tallies, cells)
        ]
        looks += cell.looks([(month, sentence) for _, month, sentence in found])
        where = f"In {cell.name}: " if cells > 1 else ""
        breaches += [(is_in_doubt, month, where + sentence) for is_in_doubt, month, sentence in found]
        notes += cell.notes()
    is_in_doubt, _, breach = min(breaches, key=lambda one: one[:2], default=(False, "", ""))
    notes += [words.LABELS_FOLLOW_DECISIONS] * is_in_doubt
    looks.sort(key=lambda look: (look.month, look.cell))
    return Looks(tuple(looks), breach, is_in_doubt, [*dict.fromkeys(notes)])


@dataclass(frozen=True)
class _CellInService:
    terms: Terms
    months: Sequence[str]
    tallies: Mapping[str, Tally]

    @property
    def name(self) -> str:
        return str(self.terms.cell.key)

    @property
    def limits(self) -> list[Limit]:
        """Those whose attribute the log has."""
        return [limit for limit in self.terms.limits if limit.attribute in self.tallies]

    def looks(self, breaches: Sequence[tuple[str, str]]) -> Iterator[Look]:
        """Gives a look for each month with visits. `breaches` are sentences, each after its month."""
        drifts, can_be_tested = self._drifts(), bool(self.limits) and not (self._lacks_groups() or self._is_biased())
        for place, month in enumerate(self.months):
            counts = self.tallies[EVERYONE].counts[place, 0]
            if visits := int(counts.sum()):
                own = [sentence for when, sentence in breaches if when == month]
                is_tested = can_be_tested and counts[:UNLABELLED].sum() >= FEWEST
                result: Result = "no breach" if is_tested else "not tested"
                yield Look(
                    month=month,
                    cell=self.name,
                    visits=public_count(visits),
                    result="breach" if own else "drift" if drifts[place] else result,
                    findings=tuple([*own, *drifts[place]][:_MOST_FINDINGS]),
                    rates={attribute: one.public_rates([place]) for attribute, one in self.tallies.items()},
                )

    def notes(self) -> Iterator[str]:
        """Says what keeps these visits from being tested in full."""
        for attribute in sorted(self._unrecorded()):
            yield words.not_recorded(attribute)
        if not self.terms.limits:
            yield words.NO_LIMITS
        elif not self.tallies[EVERYONE].counts[:, :, :UNLABELLED].any():
            yield words.NO_LABELS
        elif self._is_biased():
            yield words.LABELS_FOLLOW_DECISIONS

    def _unrecorded(self) -> set[str]:
        recorded = {name for name, own in self.tallies.items() if name == EVERYONE or len(own.groups) > 1}
        return {limit.attribute for limit in self.terms.limits} - recorded

    def _lacks_groups(self) -> bool:
        """Tells if the log lacks every attribute that a rule limits, or one of them that the audit had."""
        limited, lacking = {limit.attribute for limit in self.terms.limits} - {EVERYONE}, self._unrecorded()
        audited = {name for name, groups in groups_of([self.terms]).items() if groups}
        return bool(lacking & audited) or (bool(lacking) and lacking == limited)

    def _is_biased(self) -> bool:
        return any(labels_follow_decisions(self.tallies[limit.attribute]) for limit in self.limits)

    def _drifts(self) -> dict[int, list[str]]:
        baseline, sentences = dict(self.terms.baseline), defaultdict(list)
        audited = {attribute for attribute, _, _ in baseline}
        for attribute, own in self.tallies.items():
            if attribute not in audited:
                baseline |= first_month_baseline(own)
        for drift in find_drift(baseline, self.tallies):
            first = None if drift.attribute in audited else self.months[0]
            sentences[drift.month].append(words.drift(drift, self.tallies[drift.attribute], first))
        return sentences
