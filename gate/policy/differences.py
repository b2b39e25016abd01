"""How a policy differs from another, so that an edited copy cannot pass for the shipped policy of its name."""

from collections.abc import Iterator

from gate.policy.schema import Policy, Rule
from gate.yamlfile import Section


def differences(copy: Policy, original: Policy) -> list[str]:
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
