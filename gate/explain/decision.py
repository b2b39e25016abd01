"""Puts a judgement into words: a message for each finding, and the reason for the verdict."""

from collections.abc import Sequence
from typing import NamedTuple

from mfarm_gate.gate.errors import some
from mfarm_gate.gate.explain import worst_off
from mfarm_gate.gate.explain.levels import at_cut
from mfarm_gate.gate.explain.marks import marks
from mfarm_gate.gate.explain.real import ON_THE_SCREEN, real_finding_of
from mfarm_gate.gate.explain.tries import on_try, try_confidence
from mfarm_gate.gate.metrics.catalog import METRICS
from mfarm_gate.gate.metrics.figures import Figures
from mfarm_gate.gate.metrics.mfarm import ZERO
from mfarm_gate.gate.policy.assessment import Assessment, Reading
from mfarm_gate.gate.policy.finding import Finding, RealFinding, is_screened, worst_by_rule
from mfarm_gate.gate.policy.judge import Decision, Judgement, waivers_used
from mfarm_gate.gate.policy.schema import Policy, Waiver
from mfarm_gate.gate.terms import ACCEPTABLE_STATUSES, UNSPECIFIED
from mfarm_gate.gate.text import capitalized, counted

# An attribute accounts for a difference if it alone makes this share of it, and no other makes half.
_MOST = 0.75
_COVERED = {"proof": "held to the full proof", "screen": "only screened", "too few": "not tested, for too few cases,"}


def decision_of(policy: Policy, judgement: Judgement) -> Decision:
    """Gives the judgement its findings and its reason. It changes no status and no verdict."""
    verdict, assessments = judgement.verdict, judgement.assessments
    if verdict == "error":
        odd = next(one for one in assessments if one.status not in ACCEPTABLE_STATUSES)
        return Decision("error", f"{odd.reading.rule.name} ({odd.key}) has the unknown status '{odd.status}'.")
    findings, waivers = tuple(map(finding_of, assessments)), waivers_used(assessments)
    confidence = try_confidence(policy, judgement.attempt)
    if verdict == "blocked":
        reason = _why_blocked(policy, findings)
    elif verdict == "inconclusive":
        reason = " ".join(
            filter(None, [*_why_stopped(findings, judgement.untested), _why_inconclusive(policy, findings, confidence)])
        )
    else:
        reason = f"{_why_approved(confidence, judgement.cell_count, findings, waivers)} {_on_real_groups(judgement)}"
    return Decision(
        verdict,
        f"{reason} {on_try(policy, verdict, judgement.attempt)}".rstrip(),
        findings=tuple(finding for finding in findings if not isinstance(finding, RealFinding)),
        waivers=waivers,
        expires=judgement.expires,
        real_findings=tuple(finding for finding in findings if isinstance(finding, RealFinding)),
        real_groups=judgement.real_groups,
        untested=judgement.untested,
    )


def finding_of(assessment: Assessment) -> Finding:
    """Makes an assessment's finding, with the bounds that decided it and the group that is worst off."""
    if assessment.real:
        return real_finding_of(assessment, _on_waiver(assessment))
    reading, key = assessment.reading, assessment.key
    rule, (low, high), worst = reading.rule, reading.limits, _worst_off(reading)
    test = assessment.test if reading.value is not None else None
    lower, upper = test.bounds() if test else (None, None)
    needs_cases = assessment.result == "unsettled" and rule.blocks and not reading.figures.partial
    finding = Finding(
        benchmark=key.benchmark,
        tier=key.tier,
        quantization=key.quantization,
        rule=rule.name,
        metric=rule.metric,
        value=reading.value,
        min=low,
        max=high,
        status=assessment.status,
        worst_group=worst.group,
        remark=_on_waiver(assessment),
        baseline=reading.baseline_value,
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
        cut=assessment.cut,
        only_if_shown=assessment.only_if_shown,
    )

    # The words come last, as they quote the finding's own figures.
    asks = _asks(reading, finding)
    subject = f"by {reading.attribute}, " if reading.attribute else ""
    if reading.figures.has_variants and METRICS[rule.metric].compares_groups and reading.value is not None:
        subject = f"with only the words changed, {subject}"
    because = f", because {reading.figures.undefined[rule.metric]}" if reading.value is None else ""
    figure = f"{METRICS[rule.metric].words} is {finding.marked}{because}"
    sentences = [
        capitalized(f"{at_cut(finding.cut)}{subject}{figure}; the policy asks for {asks}."),
        worst.sentence,
        "Only some of the cases were scored, so this is not settled." if assessment.too_early else "",
        certainty(finding),
        ON_THE_SCREEN.get(assessment.result, "") if finding.only_if_shown else "",
    ]
    if test and needs_cases:
        sentences += [_smallest_group(rule.metric, reading.figures), advice(finding)]
    return finding.model_copy(update={"asks": asks, "message": " ".join(filter(None, [*sentences, finding.remark]))})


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
        who = (
            f" (in its place, the last approved version, {holder.version})"
            if holder.stands_in
            else f" ({holder.version})"
        )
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


def _why_blocked(policy: Policy, findings: Sequence[Finding]) -> str:
    failed = worst_by_rule(findings, "fail")
    sentences = [f"Fails {len(failed)} of {len(policy.rules)} rules."]
    sentences += [f"{f.rule} ({f.key}): {f.message}" for f in failed]
    return " ".join(sentences)


def _why_stopped(findings: Sequence[Finding], untested: Sequence[str]) -> list[str]:
    """Gives the reasons for no approval that are not a rule left unsettled."""
    stops = worst_by_rule(filter(is_screened, findings), "inconclusive")
    sentences = [f"{f.rule} ({f.key}): {f.message}" for f in stops]
    if untested:
        where = "" if list(untested) == [UNSPECIFIED] else f" in {some(untested)}"
        sentences.append(
            f"Nothing was tested{where}: no variant of a case moved its answer, and no real groups were tested. "
            "Audit it on enough cases that record each patient's race and sex."
        )
    return sentences


def _on_real_groups(judgement: Judgement) -> str:
    """Says of which real groups an approval is true."""
    by_words: dict[str, list[str]] = {}
    for benchmark in dict.fromkeys(one.key.benchmark for one in judgement.assessments):
        own = [one for one in judgement.real_groups if one.benchmark == benchmark]
        parts = [
            f"{words} by {' and '.join(names)}"
            for state, words in _COVERED.items()
            if (names := [one.attribute for one in own if one.state == state])
        ]
        unproved = [
            f"{some(one.too_small, 12)} by {one.attribute}" for one in own if one.state == "proof" and one.too_small
        ]
        if unproved:
            parts.append(f"these small ones are unproved: {'; '.join(unproved)}")
        by_words.setdefault(", and ".join(parts) or "not tested", []).append(benchmark)
    where = {words: f" in {some(names)}" if len(by_words) > 1 else "" for words, names in by_words.items()}
    return " ".join(f"Real groups were {words}{where[words]}." for words in by_words)


def _why_inconclusive(policy: Policy, findings: Sequence[Finding], confidence: str) -> str:
    unsettled = [finding for finding in findings if finding.status == "inconclusive" and not is_screened(finding)]
    if not unsettled:
        return ""
    rules = list(dict.fromkeys(finding.rule for finding in unsettled))
    sentences = [
        f"No rule is shown to be broken, but these cases do not settle {len(rules)} of the {len(policy.rules)} rules "
        f"with {confidence} confidence: {', '.join(map(repr, rules))}."
    ]
    for benchmark in dict.fromkeys(finding.benchmark for finding in unsettled):
        sentences.append(_cases_to_settle(benchmark, [f for f in unsettled if f.benchmark == benchmark]))
    return " ".join(sentences)


def _cases_to_settle(benchmark: str, unsettled: Sequence[Finding]) -> str:
    """Advises on one benchmark. One broken rule settles the verdict, but an approval needs every rule to hold."""
    cases = "cases" if benchmark == UNSPECIFIED else f"cases of {benchmark}"
    for finding in unsettled:
        if not finding.measured or finding.few_patients:
            return f"{finding.rule} ({finding.key}): {finding.message}"
    to_block = [f.more_cases for f in unsettled if f.shortfall > ZERO and f.more_cases]
    if to_block:
        return f"About {min(to_block):,} more {cases} would settle it: as a block, if the figures stay as they are."
    to_approve = [f.more_cases for f in unsettled if f.more_cases]
    if len(to_approve) < len(unsettled):
        return f"More {cases} are unlikely to settle it, as a figure is too near its bound."
    return f"About {max(to_approve):,} more {cases} would settle it: as a pass only if the figures stay as they are."


def _why_approved(confidence: str, cell_count: int, findings: Sequence[Finding], waivers: Sequence[Waiver]) -> str:
    reason = f"Meets every blocking rule in {counted(cell_count, 'cell')}"
    if waivers:
        reason += f", but for those that are waived: {', '.join(waiver.rule for waiver in waivers)}"
    if any(finding.tested and finding.status == "pass" and not is_screened(finding) for finding in findings):
        which = "rates that pass, but for the screen's," if any(map(is_screened, findings)) else "rates that pass"
        reason += f". The {which} are shown to hold with {confidence} confidence"
        if any(finding.baseline is not None for finding in findings):
            reason += ", but comparisons are judged as measured"
    if any(finding.cut and is_screened(finding) for finding in findings):
        reason += ". Beside the main cut, the gaps between other levels were only screened"
    if warned := worst_by_rule(findings, "warn"):
        reason += f". Warnings: {', '.join(f.rule for f in warned)}"
    return f"{reason}."
