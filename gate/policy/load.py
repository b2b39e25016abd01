"""Finds and reads a policy."""

from dataclasses import dataclass
from pathlib import Path

from gate.errors import InputError, suggest
from gate.files import value_digest
from gate.policy.schema import Policy
from gate.policy.values import tidied
from gate.yamlfile import Lines, read_yaml


@dataclass(frozen=True)
class PolicyFile:
    """A policy, with the line of each value for error messages."""

    policy: Policy
    lines: Lines

    @property
    def digest(self) -> str:
        """Names the meaning. Comments, layout and a default written out do not change it.

        Nor do waivers: one model's must not end the others' approvals, and an approval names those that it rests on.
        """
        return value_digest(self.policy.model_dump(mode="json", exclude_defaults=True, exclude={"waivers"}))


def shipped_policies() -> dict[str, Path]:
    """Gives the path of each shipped policy, by its name."""
    in_wheel = Path(__file__).parent / "shipped"
    folder = in_wheel if in_wheel.is_dir() else Path(__file__).parents[2] / "policies"
    return {path.stem: path for path in sorted(folder.glob("*.yaml"))}


def load_policy(name_or_path: str | Path) -> PolicyFile:
    """Reads and checks a policy. A shipped policy's bare name always means that one, never a nearby file."""
    shipped = shipped_policies()
    path = Path(name_or_path)
    if isinstance(name_or_path, str) and name_or_path in shipped:
        path = shipped[name_or_path]
    if not path.exists():
        raise InputError(
            f"There is no policy file '{name_or_path}', and no shipped policy of that name. "
            + suggest(path.stem, shipped)
        )
    policy, lines = read_yaml(path, Policy, tidied)
    _require_names_hold(policy, lines)
    if policy.audit.stop_early and policy.confidence is None:
        message = "'stop_early' needs an error rate to stop within. Add 'confidence: 0.95' below the policy's name."
        raise lines.error(("audit", "stop_early"), message)
    return PolicyFile(policy, lines)


def _require_names_hold(policy: Policy, lines: Lines) -> None:
    names = [rule.name for rule in policy.rules]
    for i, rule in enumerate(policy.rules):
        if rule.name in names[:i]:
            raise lines.error(("rules", i), f"two rules are named '{rule.name}'. Rename one.")
        # A misspelt alias would read as "no champion yet" for ever, and an unprotected one is anybody's to move.
        if rule.than and rule.than.alias and not policy.promotion.protects(rule.than.alias):
            near = f" {suggest(rule.than.alias, policy.promotion.aliases)}" if policy.promotion.aliases else ""
            message = f"a rule can compare only with an alias in 'protected_aliases', and {rule.than} is not.{near}"
            raise lines.error(("rules", i, "than", "alias"), message)
    for i, waiver in enumerate(policy.waivers):
        if waiver.rule not in names:
            message = f"there is no rule '{waiver.rule}' to waive. {suggest(waiver.rule, names)}"
            raise lines.error(("waivers", i, "rule"), message)
        if any((other.rule, other.model) == (waiver.rule, waiver.model) for other in policy.waivers[:i]):
            raise lines.error(("waivers", i), f"'{waiver.rule}' is waived twice for {waiver.model}. Keep one.")
