"""What the guard refuses, and why. Each function returns its reason, or None to allow the change."""

from collections.abc import Sequence
from typing import Any

from gate.config import Config
from gate.evidence._malformed import is_malformed
from gate.policy.schema import Policy
from gate.registry._ledger import Ledger

OUT_OF_SERVICE = ("none", "archived")
APPEND_ONLY = "A signed verdict is never changed or deleted. To overrule one, audit or revoke the version."


def to_service(config: Config, entity: Any, alias: str | None, envelopes: Sequence[str]) -> str | None:
    """Objects to an alias, or with None to a stage, on an unapproved version. `envelopes` are its model's."""
    governance = config.governance(entity.name)
    if governance is None or (alias is not None and not governance.policy.policy.promotion.protects(alias)):
        return None
    ledger = Ledger.of(entity, config.trusted_keys(), lambda _: envelopes)
    found = ledger.standing(governance)
    return None if found.approved else f"{ledger.version} has no valid approval. {found.reason}"


def to_name(config: Config, model: Any, new_name: str) -> str | None:
    """Objects to a model that took its alias or stage under a free name, and now takes a governed one."""
    governance = config.governance(new_name)
    if governance is None:
        return None
    held = [alias for alias in model.aliases if governance.policy.policy.promotion.protects(alias)]
    held += [v.current_stage for v in model.latest_versions if v.current_stage.lower() not in OUT_OF_SERVICE]
    return f"An approval does not follow a new name. First remove: {', '.join(held)}." if held else None


def to_signed_tag(config: Config, name: str, value: str) -> str | None:
    """Objects to a new signed tag that is malformed, since it could never be removed."""
    if is_malformed(name, value, config.trusted_keys()):
        return "It is not an intact signed verdict. Only `mfarm-gate audit` and `revoke` write these tags."
    return None


def to_losing(
    config: Config, name: str, lost: Sequence[Any], kept: Sequence[Any], envelopes: Sequence[str] = ()
) -> str | None:
    """Objects to the loss of the approved versions that a rule under `if_none: pass` would compare the next with."""
    governance = config.governance(name)
    if governance is None or not passes_without_holder(governance.policy.policy):
        return None
    keys = config.trusted_keys()
    if any(Ledger.of(entity, keys, lambda _: envelopes).standing(governance).approved for entity in kept):
        return None
    for entity in lost:
        if approval := Ledger.of(entity, keys).last_approval:
            return (
                f"The policy compares new versions with {approval.version}, and without it they would pass "
                "uncompared. First have another version approved, or take the model out of gate.yaml."
            )
    return None


def passes_without_holder(policy: Policy) -> bool:
    """Tells whether a blocking rule would pass a version that has no other to be compared with."""
    rules = policy.rules
    return any(rule.severity == "block" and rule.than and rule.than.if_none == "pass" for rule in rules)
