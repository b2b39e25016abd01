"""Makes the findings of a judgement, each with its message. verdict.py words the reason for the verdict.

A finding on real groups takes its figures from the record's ranges, so it tells no more than the record does.
"""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from mfarm_gate.gate.explain import worst_off
from mfarm_gate.gate.explain.marks import marks
from mfarm_gate.gate.explain.verdict import verdict_reason
from mfarm_gate.gate.levels import LevelCut
from mfarm_gate.gate.metrics.calibration import widest_gap, withheld
from mfarm_gate.gate.metrics.catalog import METRICS
from mfarm_gate.gate.metrics.figures import Figures
from mfarm_gate.gate.metrics.real_counts import is_counted
from mfarm_gate.gate.policy.assessment import Assessment, Reading
from mfarm_gate.gate.policy.confidence import RuleTest
from mfarm_gate.gate.policy.finding import Finding, RealFinding
from mfarm_gate.gate.policy.judge import Decision, Judgement, waivers_used
from mfarm_gate.gate.policy.schema import Policy
from mfarm_gate.gate.policy.screen import RealTest
from mfarm_gate.gate.terms import ACCEPTABLE_STATUSES
from mfarm_gate.gate.text import capitalized, counted

# An attribute accounts for a difference if it alone makes this share of it, and no other makes half.
_MOST = 0.75
_ON_THE_SCREEN = {
    "unsettled": "That gap is over the limit, and too large to be chance.",
    "met": "The screen stops nothing here, which is no proof that the rule holds.",
}
_SHARE_OF = {"tpr_gap": "tpr", "tpr_worst": "tpr", "fpr_gap": "fpr", "yes_rate_gap": "yes_rate"}


def decision_of(policy: Policy, judgement: Judgement) -> Decision:
    """Gives the judgement its findings and its reason. It changes no status and no verdict."""
    verdict, assessments = judgement.verdict, judgement.assessments
    if verdict == "error":
        odd = next(one for one in assessments if one.status not in ACCEPTABLE_STATUSES)
        return Decision("error", f"{odd.reading.rule.name} ({odd.key}) has the unknown status '{odd.status}'.")
    findings = tuple(map(finding_of, assessments))
    return Decision(
        verdict,
        verdict_reason(policy, judgement, findings),
        findings=tuple(finding for finding in findings if not isinstance(finding, RealFinding)),
        waivers=waivers_used(assessments),
        expires=judgement.expires,
        real_findings=tuple(finding for finding in findings if isinstance(finding, RealFinding)),
        real_groups=judgement.real_groups,
        untested=judgement.untested,
    )


def finding_of(assessment: Assessment) -> Finding:
    """Makes an assessment's finding, with the bounds that decided it and the group that is worst off."""
    return _real_finding(assessment, assessment.real) if assessment.real else _own_finding(assessment)


def _shared_fields(assessment: Assessment) -> dict[str, Any]:
    """Gives the fields that a finding takes straight from its assessment, whichever groups it is of."""
    reading, (low, high) = assessment.reading, assessment.reading.limits
    return assessment.key._asdict() | {
        "rule": reading.rule.name,
        "metric": reading.rule.metric,
        "min": low,
        "max": high,
        "status": assessment.status,
        "remark": _on_waiver(assessment),
        "baseline": reading.baseline_value,
        "cut": assessment.cut,
    }


def _own_finding(assessment: Assessment) -> Finding:
    """Makes a finding on the cell's own groups, which are varied or observed."""
    reading = assessment.reading
    rule, worst = reading.rule, _worst_off(reading)
    test = assessment.test if reading.value is not None else None
    lower, upper = test.bounds() if test else (None, None)
    needs_cases = assessment.result == "unsettled" and rule.blocks and not reading.figures.partial
    finding = Finding(
        **_shared_fields(assessment),
        value=reading.value,
        worst_group=worst.group,
        measured=reading.measured,
        tested=assessment.test is not None,
        lower=lower,
        upper=upper,
        more_cases=test.more_cases() if test and needs_cases else None,
        few_patients=test.few_patients() if test and needs_cases else None,
        marks=marks(rule.metric, reading.figures),
        attribute=worst.attribute,
        attribute_value=worst.attribute_value,
        stands_out=worst.stands_out,
        only_if_shown=assessment.only_if_shown,
    )

    # The words come last, as they quote the finding's own figures.
    asks = _asks(reading, finding)
    subject = words_changed(finding, reading.figures) + (f"by {reading.attribute}, " if reading.attribute else "")
    because = f", because {reading.figures.undefined[rule.metric]}" if reading.value is None else ""
    figure = f"{METRICS[rule.metric].words} is {finding.marked}{because}"
    sentences = [
        capitalized(f"{at_cut(finding.cut)}{subject}{figure}; the policy asks for {asks}."),
        worst.sentence,
        "Only some of the cases were scored, so this is not settled." if assessment.too_early else "",
        certainty(finding),
        _ON_THE_SCREEN.get(assessment.result, "") if finding.only_if_shown else "",
    ]
    if test and needs_cases:
        sentences += [_smallest_group(rule.metric, reading.figures), advice(finding)]
    return finding.model_copy(update={"asks": asks, "message": " ".join(filter(None, [*sentences, finding.remark]))})


def at_cut(cut: LevelCut | None) -> str:
    """Begins a sentence on a figure at a further cut. The main cut needs no such words."""
    return f"at the cut {cut}, where a yes is any level down to {cut.above}, " if cut else ""


def words_changed(finding: Finding, cell: Figures) -> str:
    """Begins a sentence on a figure that compares varied groups, so that it is not taken for one of real patients."""
    compares_variants = cell.has_variants and METRICS[finding.metric].compares_groups and finding.value is not None
    return "with only the words changed, " if compares_variants else ""


def certainty(finding: Finding, in_100: bool = False) -> str:
    """Says what the cases show of a tested rate among all patients like them."""
    if finding.lower is None:
        return ""
    claim = "could be anywhere" if finding.straddles_limit else "is shown to be"
    return f"Among all such patients, it {claim} {finding.shown_bounds(in_100)}."


def advice(finding: Finding) -> str:
    """Says how many more cases would settle an inconclusive finding."""
    if finding.few_patients:
        return (
            f"These cases count as only {counted(finding.few_patients, 'patient')}, so collect other patients' cases. "
            "In a table without `patient_id`, cases with the same answers count as one patient's, so add it."
        )
    if finding.more_cases is None:
        return "More cases are unlikely to settle it."
    return f"About {finding.more_cases:,} more cases would settle it."


def sicker_at_equal_score(finding: RealFinding) -> str:
    """Says whom the score wrongs, if the finding shows a gap in need at equal score."""
    if finding.metric != "calibration_gap" or not (finding.stands_out and finding.best_group):
        return ""
    return (
        f"At the same score, {finding.worst_group} patients are in need more often than {finding.best_group} ones, "
        "as happens when a score is trained on cost in place of need."
    )


class _WorstOff(NamedTuple):
    """Who a figure is worst for. The fields are those of `Finding`."""

    group: str | None
    attribute: str | None
    attribute_value: str | None
    stands_out: bool
    sentence: str


def _worst_off(reading: Reading) -> _WorstOff:
    if reading.value is None:
        return _WorstOff(None, reading.attribute, None, False, "")
    metric, figures = reading.rule.metric, reading.figures
    ranking = METRICS[metric].ranking
    group = ranking.worst_off(figures)
    source = None if reading.attribute else _accounting_attribute(metric, figures)
    if source:
        figures = figures.attributes[source]
    attribute = reading.attribute or source
    attribute_value = ranking.worst_off(figures) if attribute else None
    has_worst = bool(attribute_value or group)
    stands_out = has_worst and bool(ranking.stands_out(figures))
    if has_worst and not stands_out:
        sentence = capitalized(worst_off.without_a_group(metric, reading.figures, reading.value))
    elif source:
        sentence = f"The difference comes from {source}. {worst_off.for_finding(metric, figures)}".rstrip()
    else:
        sentence = worst_off.for_finding(metric, figures)
    return _WorstOff(group, attribute, attribute_value, stands_out, sentence)


def _accounting_attribute(metric: str, cell: Figures) -> str | None:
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


def _asks(reading: Reading, finding: Finding) -> str:
    """Completes "the policy asks for ..."."""
    rule, baseline = reading.rule, reading.baseline
    if baseline is None or rule.than is None:
        return rule.threshold
    holder = baseline.holder
    if baseline.state == "itself":
        return f"{rule.threshold}, which is this very version"
    if baseline.state == "nobody":
        return f"{rule.threshold}. There is none yet, and for that the policy says '{rule.than.if_none}'"
    if baseline.figures is None:
        return f"{rule.threshold}, which cannot be told, because {holder and holder.problem}"
    who = ""
    if holder and rule.than.alias:
        in_its_place = "in its place, the last approved version, " if holder.stands_in else ""
        who = f" ({in_its_place}{holder.version})"
    if finding.baseline is None:
        return f"{rule.threshold}{who}, where it is undefined: {baseline.figures.undefined[rule.metric]}"
    return f"{rule.threshold}{who}, where it is {finding.baseline_shown}"


def _smallest_group(metric: str, figures: Figures) -> str:
    cases_each = figures.harm_counts[metric].cases_each
    if not (figures.observed and cases_each) or METRICS[metric].needs == "prevalence":
        return ""
    cases, name = min(zip(cases_each, figures.groups, strict=True))
    return f"The smallest group is {name}, with {cases:,.0f} of the cases that this rate is among."


def _on_waiver(assessment: Assessment) -> str:
    if assessment.waiver is None:
        return ""
    if assessment.waiver_expired:
        return f"Its waiver expired on {assessment.waiver.expires}."
    if assessment.status != "waived":
        return "Its waiver cannot cover a figure that is undefined."
    return str(assessment.waiver)


def _real_finding(assessment: Assessment, real: RealTest) -> RealFinding:
    """Makes a finding on one recorded attribute's groups."""
    rule, figures = real.rule, assessment.reading.figures
    screened = real.screened[0] if real.standard == "screen" and real.screened else None
    stopped = screened.groups if screened and assessment.result != "met" else ()
    if assessment.cut:  # the record has no counts there, and only rough shares
        ends, groups = [], stopped or real.groups_behind(figures)
        values = _rough_values(real, groups, is_past_limit=bool(stopped) or assessment.result == "missed")
    else:
        ends, groups = _extremes(assessment, real, stopped), stopped
        values = [end.metrics[rule.metric] or 0.0 for end in ends]
        if ends and not stopped:
            groups = real.groups_behind(ends[-1] if is_counted(rule.metric) else figures)
    metric = METRICS[rule.metric]
    is_lowest_worst = not (rule.metric == "fpr_gap" or metric.is_ratio or metric.real_only)
    worst, *others = (groups[::-1] if is_lowest_worst else groups) or [None]
    finding = RealFinding(
        **_shared_fields(assessment),
        value=(values[0] + values[-1]) / 2 if values else None,
        range=(values[0], values[-1]) if values and values[0] != values[-1] else None,
        asks=rule.threshold,
        measured=bool(values),
        attribute=real.attribute,
        attribute_value=worst,
        worst_group=worst,
        best_group=others[0] if others else None,
        stands_out=screened.stands_out if screened else assessment.result == "missed",
        standard=real.standard,
        excused=tuple(real.excused),
        result=assessment.result,
        thresholds=real.thresholds,
        **_real_bounds(assessment, real, ends),
    )
    return finding.model_copy(update={"message": _real_message(finding, assessment.reading)})


def _extremes(assessment: Assessment, real: RealTest, stopped: tuple[str, ...]) -> list[Figures]:
    """Gives the figures at the least and the most that the record allows, or none if it has no such figure."""
    metric, exact = real.rule.metric, assessment.reading.figures
    if real.standard == "proof" or not is_counted(metric):
        if assessment.reading.value is None:
            return []
        if metric == "calibration_gap":
            counts = withheld(exact.harm_counts[metric])
            return [
                replace(exact, metrics=exact.metrics | {metric: widest_gap(end)}, harm_counts={metric: end})
                for end in counts
            ]
        if real.recorded.is_exact or not is_counted(metric):
            return [exact]
    ends = real.extremes(stopped)
    if real.standard == "screen" or metric not in exact.harm_counts:
        return ends
    # A proof takes a patient's visits to be wholly alike, so its design effects are larger than the record's.
    effect = math.ceil(10 * max(exact.harm_counts[metric].design_effect)) / 10
    harms = [replace(end.harm_counts[metric], design_effect=(effect,) * len(end.groups)) for end in ends]
    return [replace(end, harm_counts={metric: own}) for end, own in zip(ends, harms, strict=True)]


def _rough_values(real: RealTest, groups: Sequence[str], is_past_limit: bool) -> list[float]:
    """Gives the least and the most that a figure is, by the record's shares of its one or two `groups`."""
    rate = _SHARE_OF.get(real.rule.metric, "")
    shares = [real.recorded.groups[name].shares.get(rate) for name in groups]
    ranges = [share.range for share in shares if share]
    if not groups or len(ranges) < len(groups):
        return []
    (low, high), *other = ranges
    if other:
        low, high = max(low - other[0][1], 0.0), high - other[0][0]
    if is_past_limit and real.rule.limit is not None:
        is_floor = METRICS[real.rule.metric].bound == "min"
        low, high = (low, min(high, real.rule.limit)) if is_floor else (max(low, real.rule.limit), high)
    return [round(low, 9), round(high, 9)]


def _real_bounds(assessment: Assessment, real: RealTest, ends: list[Figures]) -> dict[str, Any]:
    """Gives the finding's fields on what the cases show of all such patients."""
    is_screened = real.standard == "screen"
    if not ends or real.rule.limit is None or not (is_screened or assessment.test):
        return {}
    alphas = replace(real.alphas, attempt=None) if is_screened else real.alphas
    tests = [RuleTest(real.rule, figures, alphas) for figures in (ends[:1] if ends[0] == ends[-1] else ends)]
    lowers, uppers = zip(*(test.bounds() for test in tests), strict=True)
    lower, upper = min(lowers), None if None in uppers else max(uppers)
    # The exact counts may show what the ranges alone do not.
    if assessment.result == "missed" or (assessment.result == "met" and not is_screened):
        is_over_limit = (assessment.result == "missed") == (METRICS[real.rule.metric].bound == "max")
        if is_over_limit:
            lower = max(lower, real.rule.limit)
        else:
            upper = min(upper or real.rule.limit, real.rule.limit)
    needed = [test.more_cases() for test in tests] if assessment.status == "inconclusive" else [None]
    return {"tested": True, "lower": lower, "upper": upper, "more_cases": max(filter(None, needed), default=None)}


def _real_message(finding: RealFinding, reading: Reading) -> str:
    is_withheld = finding.screened or reading.value is not None
    if finding.value is not None:
        figure = finding.shown
    elif is_withheld and finding.cut:
        figure = "not given, so that small counts stay hidden"
    elif is_withheld:
        figure = "not given, as a group is too small to show"
    else:
        figure = f"undefined, because {reading.figures.undefined[finding.metric]}"
    among = capitalized(f"{at_cut(finding.cut)}among real patients by {finding.attribute}")
    sentences = [f"{among}, {METRICS[finding.metric].words} is {figure}; the policy asks for {finding.asks}."]
    if finding.worst_group and finding.stands_out and finding.result != "met":
        against = f", against {finding.best_group}" if finding.best_group else ""
        sentences.append(sicker_at_equal_score(finding) or f"Worst off: {finding.worst_group}{against}.")
    if finding.screened and finding.result == "unsettled":  # its lower bound is at a block's level, and may be 0
        sentences.append(_ON_THE_SCREEN["unsettled"])
    else:
        sentences.append(certainty(finding))
    if finding.screened and finding.result == "met":
        sentences.append(_ON_THE_SCREEN["met"])
    if finding.more_cases and not finding.screened:
        sentences.append(advice(finding))
    return " ".join(filter(None, [*sentences, finding.remark]))
