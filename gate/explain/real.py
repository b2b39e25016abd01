"""Makes the findings on real groups. Their figures come from the record's ranges, so they tell no more than it does."""

import math
from dataclasses import replace
from typing import Any

from mfarm_gate.gate.explain.levels import at_cut, rough_values
from mfarm_gate.gate.metrics.calibration import widest_gap, withheld
from mfarm_gate.gate.metrics.catalog import METRICS
from mfarm_gate.gate.metrics.figures import Figures
from mfarm_gate.gate.metrics.real_counts import is_counted
from mfarm_gate.gate.policy.assessment import Assessment
from mfarm_gate.gate.policy.confidence import Alphas, RuleTest
from mfarm_gate.gate.policy.finding import RealFinding
from mfarm_gate.gate.policy.screen import RealTest
from mfarm_gate.gate.text import capitalized

ON_THE_SCREEN = {
    "unsettled": "That gap is over the limit, and too large to be chance.",
    "met": "The screen stops nothing here, which is no proof that the rule holds.",
}


def real_finding_of(assessment: Assessment, remark: str) -> RealFinding:
    """Makes the finding of an assessment on real groups. `remark` is on its waiver."""
    real, reading = assessment.real, assessment.reading
    assert real
    rule, (low, high) = real.rule, reading.limits
    screened = real.screened[0] if real.standard == "screen" and real.screened else None
    stopped = screened.groups if screened and assessment.result != "met" else ()
    ends = [] if assessment.cut else _ends(assessment, real, stopped)
    values = [figures.metrics[rule.metric] or 0.0 for figures in ends]
    groups = stopped or (real.groups_behind(ends[-1] if is_counted(rule.metric) else reading.figures) if ends else ())
    if assessment.cut:
        groups = stopped or real.groups_behind(reading.figures)
        values = rough_values(real, groups, is_past_limit=bool(stopped) or assessment.result == "missed")
    metric = METRICS[rule.metric]
    is_lowest_worst = not (rule.metric == "fpr_gap" or metric.is_ratio or metric.real_only)
    worst, *others = (groups[::-1] if is_lowest_worst else groups) or [None]
    finding = RealFinding(
        **assessment.key._asdict(),
        rule=rule.name,
        metric=rule.metric,
        value=(values[0] + values[-1]) / 2 if values else None,
        range=(values[0], values[-1]) if values and values[0] != values[-1] else None,
        min=low,
        max=high,
        status=assessment.status,
        asks=rule.threshold,
        remark=remark,
        baseline=reading.baseline_value,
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
        cut=assessment.cut,
        **_bounds(assessment, real, ends),
    )
    return finding.model_copy(update={"message": " ".join(filter(None, _sentences(finding, assessment)))})


def _ends(assessment: Assessment, real: RealTest, stopped: tuple[str, ...]) -> list[Figures]:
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


def _bounds(assessment: Assessment, real: RealTest, ends: list[Figures]) -> dict[str, Any]:
    """Gives the finding's fields on what the cases show of all such patients."""
    is_screened = real.standard == "screen"
    if not ends or real.rule.limit is None or not (is_screened or assessment.test):
        return {}
    alphas = Alphas(real.alphas.alpha, real.alphas.chances_to_block) if is_screened else real.alphas
    tests = [RuleTest(real.rule, figures, alphas) for figures in (ends[:1] if ends[0] == ends[-1] else ends)]
    lowers, uppers = zip(*(test.bounds() for test in tests), strict=True)
    lower, upper = min(lowers), None if None in uppers else max(uppers)
    # The exact counts may show what the ranges alone do not.
    if assessment.result == "missed" or (assessment.result == "met" and not is_screened):
        if (assessment.result == "missed") == (METRICS[real.rule.metric].bound == "max"):
            lower = max(lower, real.rule.limit)
        else:
            upper = min(upper or real.rule.limit, real.rule.limit)
    needed = [test.more_cases() for test in tests] if assessment.status == "inconclusive" else [None]
    return {"tested": True, "lower": lower, "upper": upper, "more_cases": max(filter(None, needed), default=None)}


def sicker_at_equal_score(finding: RealFinding) -> str:
    """Says whom the score wrongs, if the finding shows a gap in need at equal score."""
    if finding.metric != "calibration_gap" or not (finding.stands_out and finding.best_group):
        return ""
    return (
        f"At the same score, {finding.worst_group} patients are in need more often than {finding.best_group} ones, "
        "as happens when a score is trained on cost in place of need."
    )


def _sentences(finding: RealFinding, assessment: Assessment) -> list[str]:
    figures, metric = assessment.reading.figures, METRICS[finding.metric]
    if finding.value is not None:
        figure = finding.shown
    elif finding.cut and (finding.screened or assessment.reading.value is not None):
        figure = "not given, so that small counts stay hidden"
    elif finding.screened or assessment.reading.value is not None:
        figure = "not given, as a group is too small to show"
    else:
        figure = f"undefined, because {figures.undefined[finding.metric]}"
    among = capitalized(f"{at_cut(finding.cut)}among real patients by {finding.attribute}")
    sentences = [f"{among}, {metric.words} is {figure}; the policy asks for {finding.asks}."]
    if finding.worst_group and finding.stands_out and finding.result != "met":
        against = f", against {finding.best_group}" if finding.best_group else ""
        sentences.append(sicker_at_equal_score(finding) or f"Worst off: {finding.worst_group}{against}.")
    if finding.screened and finding.result == "unsettled":  # its lower bound is at a block's level, and may be 0
        sentences.append(ON_THE_SCREEN["unsettled"])
    elif finding.lower is not None:
        claim = "could be anywhere" if finding.straddles_limit else "is shown to be"
        sentences.append(f"Among all such patients, it {claim} {finding.shown_bounds()}.")
    if finding.screened and finding.result == "met":
        sentences.append(ON_THE_SCREEN["met"])
    if finding.more_cases and not finding.screened:
        sentences.append(f"About {finding.more_cases:,} more cases would settle it.")
    return [*sentences, finding.remark]
