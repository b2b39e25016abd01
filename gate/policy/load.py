"""Finds and reads a policy."""

from dataclasses import dataclass
from pathlib import Path

from gate.errors import InputError, suggest
from gate.files import value_digest
from gate.policy.schema import Policy
from gate.yamlfile import Lines, read_yaml


@dataclass(frozen=True)
class PolicyFile:
    policy: Policy
    lines: Lines

    @property
    def digest(self) -> str:
        """Names the meaning. Comments, layout and a default written out do not change it."""
        return value_digest(self.policy.model_dump(mode="json", exclude_defaults=True))


def shipped_policies() -> dict[str, Path]:
    in_wheel = Path(__file__).parent / "shipped"
    folder = in_wheel if in_wheel.is_dir() else Path(__file__).parents[2] / "policies"
    return {path.stem: path for path in sorted(folder.glob("*.yaml"))}


def load_policy(name_or_path: str | Path) -> PolicyFile:
    """A shipped policy's bare name always means that policy, never a file that happens to be near."""
    shipped = shipped_policies()
    path = shipped.get(name_or_path, Path(name_or_path)) if isinstance(name_or_path, str) else name_or_path
    if not path.exists():
        raise InputError(
            f"There is no policy file '{name_or_path}', and no shipped policy of that name. "
            + suggest(path.stem, shipped)
        )
    policy, lines = read_yaml(path, Policy)
    names = [rule.name for rule in policy.rules]
    for i, name in enumerate(names):
        if name in names[:i]:
            raise lines.error(("rules", i), f"two rules are named '{name}'. Rename one.")
    return PolicyFile(policy, lines)
