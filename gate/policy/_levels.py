"""Divides a policy's error rate among rounds, rules and cells. docs/method.md has the reasons."""

from collections.abc import Collection
from dataclasses import dataclass, replace

from gate.metrics._figures import Round
from gate.metrics.catalog import METRICS
from gate.policy.schema import Policy, Rule
from gate.words import CellKey

FEWEST_TO_PASS_EARLY = 200  # cases


def is_rate_rule(rule: Rule) -> bool:
    """Tells if `confidence` covers the rule."""
    return METRICS[rule.metric].test is not None and rule.than is None and rule.can_fail


def may_pass(scored: Round | None) -> bool:
    """Tells if a cell has enough cases to pass in this round."""
    if scored is None or scored.number == len(scored.sizes):
        return True
    return scored.sizes[scored.number - 1] >= FEWEST_TO_PASS_EARLY


@dataclass(frozen=True)
class Levels:
    """The p-values at which a rule counts as shown to hold, and as shown to be broken."""

    alpha: float
    chances_to_block: int  # blocking rate rules, each counted in every required cell that it covers

    @classmethod
    def of(cls, policy: Policy, required: Collection[CellKey]) -> "Levels | None":
        """Gives a policy's levels, or None if it has no `confidence`."""
        if policy.confidence is None:
            return None
        rules = [rule for rule in policy.rules if rule.severity == "block" and is_rate_rule(rule)]
        return cls(1 - policy.confidence, max(sum(rule.covers(key) for rule in rules for key in required), 1))

    def shared_by(self, attributes: int) -> "Levels":
        """Gives the levels of a rule that has this many chances to block in one cell."""
        return replace(self, chances_to_block=self.chances_to_block * attributes)

    def to_hold(self, scored: Round | None) -> float:
        """Gives the last round half of the error rate, and the earlier ones that may pass the other half.

        Rules and cells do not share it: a wrong approval needs the broken rule itself to pass.
        """
        if scored is None:
            return self.alpha
        earlier = sum(size >= FEWEST_TO_PASS_EARLY for size in scored.sizes[:-1])
        if not earlier:
            return self.alpha
        return self.alpha / 2 if scored.number == len(scored.sizes) else self.alpha / 2 / earlier

    def to_break(self, scored: Round | None) -> float:
        """Shares the error rate among all rules, cells and rounds, as any one of them can block."""
        rounds = len(scored.sizes) if scored else 1
        return self.alpha / self.chances_to_block / rounds
