"""Puts into words what a policy's `confidence` promises, and which rules it does not cover."""

from collections.abc import Sequence

from mfarm_gate.gate.metrics.catalog import METRICS
from mfarm_gate.gate.policy.confidence import is_rate_rule
from mfarm_gate.gate.policy.schema import Policy


def claim(policy: Policy, waived: Sequence[str] = ()) -> str:
    """States the error rate, or nothing without a `confidence`. `waived` names rules."""
    if policy.confidence is None:
        return ""
    blocking = [rule for rule in policy.rules if rule.severity == "block" and not METRICS[rule.metric].whole]
    covered = [rule.name for rule in blocking if is_rate_rule(rule) and rule.name not in waived]
    sentences = ["No rule is covered by the policy's confidence."]
    if covered:
        sentences = [
            f"A model that truly breaks a rule on a rate is approved at most {_chance(1 - policy.confidence)}.",
            f"That holds for patients like those tested, and for these rules: {', '.join(map(repr, covered))}.",
        ]
    outside = [repr(rule.name) for rule in blocking if rule.name not in covered]
    if outside:
        sentences.append(f"Outside that claim, and judged on these cases alone: {', '.join(outside)}.")
    sentences.append("The claim never covers mFARM, FAB, comparisons with a champion, or warnings.")
    return " ".join(sentences)


def _chance(probability: float) -> str:
    one_in = 1 / probability
    if abs(one_in - round(one_in)) < 1e-6:
        return f"1 time in {round(one_in):,}"
    return f"{100 * probability:.10g} times in 100"
