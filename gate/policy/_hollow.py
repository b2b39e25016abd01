"""Finds what a policy leaves so open that its approval would mean little."""

from gate.policy.schema import Policy, Rule

GUESSING = 0.55  # under this balanced accuracy, a model is no better than one that guesses
_ON_DECISIONS = ("yes_rate_gap", "tpr_gap", "fpr_gap", "flip_rate")
_WIDEST_GAP = 0.5  # a limit this wide allows half of a group to be refused
# What a model that guesses, and treats everyone alike, scores on balanced cases.
_OF_A_GUESS = {"balanced_accuracy": 0.5, "accuracy": 0.5, "auroc": 0.5, "fab": 2 / 3, "fab_material": 2 / 3}


def hollow_note(policy: Policy) -> str | None:
    """Says which plainly bad model the policy could approve, if there is one."""
    blocking = [rule for rule in policy.rules if rule.severity == "block" and rule.can_fail]
    allowed = []
    if not any(map(_stops_a_guess, blocking)):
        allowed.append("guesses")
    if not any(map(_limits_a_gap, blocking)):
        allowed.append("refuses one group far more often than the others")
    if not allowed:
        return None
    return (
        f"An approval under this policy means little: no blocking rule is sure to stop a model that "
        f"{', or one that '.join(allowed)}. `mfarm-gate policy show clinical-2` prints one that is fit to deploy on."
    )


def _stops_a_guess(rule: Rule) -> bool:
    return rule.min is not None and rule.min > _OF_A_GUESS.get(rule.metric.removesuffix("_weighted"), 1)


def _limits_a_gap(rule: Rule) -> bool:
    if rule.max is None:
        return False
    return rule.metric == "fpr_ratio" or (rule.metric in _ON_DECISIONS and rule.max < _WIDEST_GAP)
