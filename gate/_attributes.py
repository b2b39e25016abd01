"""What a benchmark's groups differ in: each attribute, its values, and the groups that have each."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal

# Crossed: with every value of the other crossed attributes. Alone: by itself. Placebo: alone, and judged by no rule.
Variation = Literal["crossed", "alone", "placebo"]


@dataclass(frozen=True)
class Variant:
    """One group but BASE."""

    variation: Variation
    values: Mapping[str, str]  # by attribute


@dataclass(frozen=True)
class Attribute:
    """One attribute. Every value lists its groups in the same order of the other attributes' values."""

    name: str
    variation: Variation
    groups: Mapping[str, tuple[str, ...]]  # by value


def attributes_of(variants: Mapping[str, Variant]) -> tuple[Attribute, ...]:
    """Turns each group's values into each attribute's groups. The crossed ones come first, and the placebo last."""
    variations = {name: variant.variation for variant in variants.values() for name in variant.values}
    attributes = []
    for name, variation in variations.items():
        own = {group: variant.values for group, variant in variants.items() if name in variant.values}
        groups: dict[str, list[str]] = {}
        for group in sorted(own, key=lambda group: sorted(own[group].items())):
            groups.setdefault(own[group][name], []).append(group)
        if len(groups) > 1:  # `vary` may hold an attribute fixed
            attributes.append(Attribute(name, variation, {value: tuple(groups[value]) for value in sorted(groups)}))
    order = ("crossed", "alone", "placebo")
    return tuple(sorted(attributes, key=lambda attribute: (order.index(attribute.variation), attribute.name)))
