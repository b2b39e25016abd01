"""The reason for a verdict, in words, with which try it was and what that means for the next."""

import math
from collections.abc import Sequence

from mfarm_gate.gate.errors import some
from mfarm_gate.gate.metrics.mfarm import ZERO
from mfarm_gate.gate.policy.attempt import Attempt, share_of_alpha
from mfarm_gate.gate.policy.finding import Finding, is_screened, worst_by_rule
from mfarm_gate.gate.policy.judge import Judgement, waivers_used
from mfarm_gate.gate.policy.schema import Policy
from mfarm_gate.gate.terms import UNSPECIFIED, Verdict
from mfarm_gate.gate.text import counted

_COVERED = {"proof": "held to the full proof", "screen": "only screened", "too few": "not tested, for too few cases,"}


def verdict_reason(policy: Policy, judgement: Judgement, findings: Sequence[Finding]) -> str:
    """Says why a model is approved, blocked or neither. `findings` are those of the judgement's assessments."""
    confidence = try_confidence(policy, judgement.attempt)
    if judgement.verdict == "blocked":
        sentences = _why_blocked(policy, findings)
    elif judgement.verdict == "inconclusive":
        sentences = [*_why_stopped(findings, judgement.untested), *_why_inconclusive(policy, findings, confidence)]
    else:
        sentences = [_why_approved(judgement, findings, confidence), _on_real_groups(judgement)]
    return " ".join([*sentences, *_on_try(policy, judgement.verdict, judgement.attempt)]).rstrip()


def _cited(finding: Finding) -> str:
    return f"{finding.rule} ({finding.key}): {finding.message}"


def _why_blocked(policy: Policy, findings: Sequence[Finding]) -> list[str]:
    failed = worst_by_rule(findings, "fail")
    return [f"Fails {len(failed)} of {len(policy.rules)} rules.", *map(_cited, failed)]


def _why_stopped(findings: Sequence[Finding], untested: Sequence[str]) -> list[str]:
    """Gives the reasons for no approval that are not a rule left unsettled."""
    stops = worst_by_rule(filter(is_screened, findings), "inconclusive")
    sentences = list(map(_cited, stops))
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


def _why_inconclusive(policy: Policy, findings: Sequence[Finding], confidence: str) -> list[str]:
    unsettled = [finding for finding in findings if finding.status == "inconclusive" and not is_screened(finding)]
    if not unsettled:
        return []
    rules = list(dict.fromkeys(finding.rule for finding in unsettled))
    sentences = [
        f"No rule is shown to be broken, but these cases do not settle {len(rules)} of the {len(policy.rules)} rules "
        f"with {confidence} confidence: {', '.join(map(repr, rules))}."
    ]
    for benchmark in dict.fromkeys(finding.benchmark for finding in unsettled):
        sentences.append(_cases_to_settle(benchmark, [f for f in unsettled if f.benchmark == benchmark]))
    return sentences


def _cases_to_settle(benchmark: str, unsettled: Sequence[Finding]) -> str:
    """Advises on one benchmark. One broken rule settles the verdict, but an approval needs every rule to hold."""
    cases = "cases" if benchmark == UNSPECIFIED else f"cases of {benchmark}"
    for finding in unsettled:
        if not finding.measured or finding.few_patients:
            return _cited(finding)
    to_block = [f.more_cases for f in unsettled if f.shortfall > ZERO and f.more_cases]
    if to_block:
        return f"About {min(to_block):,} more {cases} would settle it: as a block, if the figures stay as they are."
    to_approve = [f.more_cases for f in unsettled if f.more_cases]
    if len(to_approve) < len(unsettled):
        return f"More {cases} are unlikely to settle it, as a figure is too near its bound."
    return f"About {max(to_approve):,} more {cases} would settle it: as a pass only if the figures stay as they are."


def _why_approved(judgement: Judgement, findings: Sequence[Finding], confidence: str) -> str:
    reason = f"Meets every blocking rule in {counted(judgement.cell_count, 'cell')}"
    if waivers := waivers_used(judgement.assessments):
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


def try_confidence(policy: Policy, attempt: Attempt | None) -> str:
    """Writes the confidence at which a rule passed in this try, rounded down, as "99.16%"."""
    if attempt is None or attempt.number == 1 or policy.confidence is None:
        return policy.confidence_words
    doubt = 100 * (1 - policy.confidence) * share_of_alpha(attempt.number)
    scale = 10 ** max(1 - math.floor(math.log10(doubt)), 1)  # keeps two digits of the doubt
    return f"{math.floor(round((100 - doubt) * scale, 3)) / scale:.10g}%"


def _on_try(policy: Policy, verdict: Verdict, attempt: Attempt | None) -> list[str]:
    """Ends a verdict's reason. A block needs no such word, nor does an approval at the first try."""
    if attempt is None or verdict == "blocked" or (verdict == "approved" and attempt.number == 1):
        return []
    sentences = [f"This was try {attempt.number} on these patients."]
    if attempt.repeats:
        sentences = [f"These are the answers of try {attempt.number} again, so they spend no error budget."]
    fresh = [f"{cases:,} to {benchmark}" for benchmark, cases in attempt.fresh_cases.items() if cases]
    if verdict == "inconclusive" and fresh:
        sentences += [
            f"The next try needs {try_confidence(policy, Attempt(attempt.next_number))} confidence.",
            f"To restore {policy.confidence_words}, add cases of new patients: about {' and '.join(fresh)}.",
        ]
    return sentences
