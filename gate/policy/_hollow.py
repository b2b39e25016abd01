"""Finds what a policy leaves so open that its approval would mean little."""

from gate.policy.schema import Policy, Rule

GUESSING = 0.55  # under this balanced accuracy, a model is no better than one that guesses
_ON_DECISIONS = ("yes_rate_gap", "tpr_gap", "flip_rate")  # not false alarms, of which a refused group has none
_WIDEST_GAP = 0.5  # a limit this wide allows half of a group to be refused


def hollow_note(policy: Policy, commoner: float = 0.5) -> str | None:
    """Says which plainly bad model the policy could approve. `commoner` is the share of the more common label."""
    blocking = [rule for rule in policy.rules if rule.severity == "block" and rule.can_fail]
    allowed = []
    if not any(_stops_a_guess(rule, commoner) for rule in blocking):
        allowed.append("guesses")
    if not any(map(_limits_a_gap, blocking)):
        allowed.append("refuses one group far more often than the others")
    if not allowed:
        return None
    return (
        f"An approval under this policy means little: no blocking rule is sure to stop a model that "
        f"{', or one that '.join(allowed)}. `mfarm-gate policy show clinical-2` prints one that is fit to deploy on."
    )


def _stops_a_guess(rule: Rule, commoner: float) -> bool:
    fab = 2 * commoner / (1 + commoner)  # of a model that gives everyone the more common answer
    of_a_guess = {"balanced_accuracy": 0.5, "auroc": 0.5, "accuracy": commoner, "fab": fab, "fab_material": fab}
    return rule.min is not None and rule.min > of_a_guess.get(rule.metric.removesuffix("_weighted"), 1)


def _limits_a_gap(rule: Rule) -> bool:
    if rule.metric == "tpr_worst":
        return rule.min is not None and rule.min > 1 - _WIDEST_GAP
    return rule.metric in _ON_DECISIONS and rule.max is not None and rule.max < _WIDEST_GAP
