"""What a verdict means for a version's aliases."""

import shlex

from mfarm_gate.gate.errors import GateError, Unreachable
from mfarm_gate.gate.policy.schema import Policy
from mfarm_gate.gate.registry.versions import advance_alias, aliases_of
from mfarm_gate.gate.signing.statement import Version


def settle_aliases(version: Version, verdict: str, policy: Policy) -> list[str]:
    """Moves the alias that an approval moves. Says what it did, and what a person should look at."""
    promotion = policy.promotion
    try:
        if verdict == "approved":
            return [advance_alias(version, promotion.on_approval)] if promotion.on_approval else []
        return held_aliases(version, policy)
    except Unreachable:
        raise
    except GateError as error:  # the verdict is no less true
        if verdict == "approved" and promotion.on_approval:
            return [f"No alias was moved. {error} {promote_advice(version, promotion.on_approval)}"]
        return [f"No alias was moved. {error}"]


def promote_advice(version: Version, alias: str) -> str:
    return f"To move it, run: {shlex.join(['mfarm-gate', 'promote', str(version), '--alias', alias])}"


def held_aliases(version: Version, policy: Policy) -> list[str]:
    """Tells of each protected alias that a version without an approval still holds."""
    return [
        f"The alias '{alias}' still points at this version. The gate never removes one."
        for alias in protected_aliases(version, policy)
    ]


def protected_aliases(version: Version, policy: Policy) -> list[str]:
    """Lists the version's aliases that only an approved version may take."""
    held = (alias for alias, number in aliases_of(version.name).items() if number == version.number)
    return sorted(filter(policy.promotion.protects, held))
