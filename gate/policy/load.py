"""Finds and reads a policy, and says how an edited copy differs from the shipped policy of its name."""

import re
from collections.abc import Iterator
from contextlib import suppress
from itertools import product
from pathlib import Path

from mfarm_gate.gate.errors import InputError, suggest
from mfarm_gate.gate.policy.derive import DESCRIPTIONS, derive
from mfarm_gate.gate.policy.rule import Rule
from mfarm_gate.gate.policy.schema import Policy
from mfarm_gate.gate.policy.values import tidied
from mfarm_gate.gate.yamlfile import Lines, Section, read_yaml

_FOLDER = Path(__file__).parents[2] / "policies"
_DERIVED = {f"clinical-2-{kind}": ("clinical-2", kind) for kind in DESCRIPTIONS}  # these have no file of their own


def shipped_policies() -> list[str]:
    """Lists the names of the shipped policies."""
    return sorted([*(path.stem for path in _FOLDER.glob("*.yaml")), *_DERIVED])


def load_policy(name_or_path: str | Path) -> Policy:
    """Reads and checks a policy. A shipped policy's bare name always means that one, never a nearby file."""
    if isinstance(name_or_path, str) and name_or_path in shipped_policies():
        return _shipped(name_or_path)
    path = Path(name_or_path)
    if not path.exists():
        raise InputError(
            f"There is no policy file '{name_or_path}', and no shipped policy of that name. "
            + suggest(path.stem, shipped_policies())
        )
    policy = _read(path)
    return policy.with_source(policy.lines, _edits(policy))


def _shipped(name: str) -> Policy:
    if name not in _DERIVED:
        return _read(_FOLDER / f"{name}.yaml")
    return _derived(*_DERIVED[name])


def _derived(source: str, kind: str) -> Policy:
    return _read(Path(f"{source}-{kind}"), derive(_shipped(source), kind).text)


def _read(path: Path, text: str | None = None) -> Policy:
    policy, lines = read_yaml(path, Policy, tidied, stored=True, keep_whole=("reason", "approver"), text=text)
    _require_names_hold(policy, lines)
    if policy.audit.stop_early and policy.confidence is None:
        message = "'stop_early' needs an error rate to stop within. Remove 'confidence: none', or this line."
        raise lines.error(("audit", "stop_early"), message)
    return policy.with_source(lines)


def _require_names_hold(policy: Policy, lines: Lines) -> None:
    names = [rule.name for rule in policy.rules]
    for i, rule in enumerate(policy.rules):
        if rule.name in names[:i]:
            raise lines.error(("rules", i), f"two rules are named '{rule.name}'. Rename one.")
        # A misspelt alias would read as "no champion yet" for ever, and an unprotected one is anybody's to move.
        alias = rule.than.alias if rule.than else None
        if alias and not policy.promotion.protects(alias):
            near = f" {suggest(alias, policy.promotion.aliases)}" if policy.promotion.aliases else ""
            message = f"a rule can compare only with an alias in 'protected_aliases', and {rule.than} is not.{near}"
            raise lines.error(("rules", i, "than", "alias"), message)
    for i, waiver in enumerate(policy.waivers):
        if waiver.rule not in names:
            message = f"there is no rule '{waiver.rule}' to waive. {suggest(waiver.rule, names)}"
            raise lines.error(("waivers", i, "rule"), message)
        if any((other.rule, other.model) == (waiver.rule, waiver.model) for other in policy.waivers[:i]):
            raise lines.error(("waivers", i), f"'{waiver.rule}' is waived twice for {waiver.model}. Keep one.")


def _edits(policy: Policy) -> list[str]:
    """Compares a policy with the shipped one, or the form of it, that a reader would take it for."""
    letters = re.sub(r"[\W_]", "", policy.name.casefold())
    for name in shipped_policies():
        if letters == name.replace("-", ""):
            return _differences(policy, _shipped(name))
    for name, kind in product(shipped_policies(), DESCRIPTIONS):
        if letters == name.replace("-", "") + kind:
            with suppress(InputError):  # that policy has no such form
                return _differences(policy, _derived(name, kind))
    return []


def _differences(copy: Policy, original: Policy) -> list[str]:
    """Words each change of meaning, those that weaken a policy most often first. Waivers are shown apart."""
    found = []
    if copy.confidence != original.confidence:
        found.append(_change("confidence", copy.confidence or "none", original.confidence or "none"))
    own, shipped = ({rule.name: rule for rule in policy.rules} for policy in (copy, original))
    for name, rule in shipped.items():
        if name not in own:
            found.append(f"'{name}' is removed")
        elif changes := list(_rule_changes(own[name], rule)):
            found.append(f"'{name}' has {' and '.join(changes)}")
    found += _changes(copy.audit, original.audit)
    found += _changes(copy.statistics, original.statistics)
    found += _changes(copy.promotion, original.promotion)
    return found + [f"'{name}' is added" for name in own if name not in shipped]


def _rule_changes(copy: Rule, original: Rule) -> Iterator[str]:
    if copy.than != original.than:
        yield _change("than", copy.than, original.than)
    yield from _changes(copy, original, skip="than")


def _changes(copy: Section, original: Section, skip: str = "") -> Iterator[str]:
    for key, value in copy:
        before = getattr(original, key)
        is_reordered = isinstance(value, tuple) and isinstance(before, tuple) and set(value) == set(before)
        if key != skip and value != before and not is_reordered:
            yield _change(key, value, before)


def _change(key: str, value: object, before: object) -> str:
    if isinstance(value, tuple) and isinstance(before, tuple) and set(value) < set(before):
        return f"{key} without {', '.join(name for name in before if name not in value)}"
    return f"{key} {_as_typed(value)}, not {_as_typed(before)}"


def _as_typed(value: object) -> str:
    if value is None or value == {}:
        return "left out"
    if isinstance(value, tuple | dict):
        return f"[{', '.join(value)}]"
    if isinstance(value, bool):
        return str(value).lower()
    return f"{value:.12g}" if isinstance(value, float) else str(value)
