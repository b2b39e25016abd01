"""Derives a policy for one kind of candidate from a general one, and writes it out as a whole policy file."""

import textwrap
from dataclasses import dataclass
from typing import Any

import yaml

from mfarm_gate.gate.candidate.abilities import ABILITIES, Abilities
from mfarm_gate.gate.errors import InputError
from mfarm_gate.gate.explain.policy import weakness_note
from mfarm_gate.gate.metrics.catalog import METRICS
from mfarm_gate.gate.policy.coverage import assumed_cells
from mfarm_gate.gate.policy.rule import Rule
from mfarm_gate.gate.policy.schema import DAYS_WITHOUT_WEIGHTS, Policy
from mfarm_gate.gate.terms import AS_SERVED, CellKey

DESCRIPTIONS = {
    "saved": "weights that are already quantized",
    "classifier": "a sequence classifier",
    "served": "a model behind a server",
    "answers": "a server of which only the final answers are read",
}


@dataclass(frozen=True)
class Derived:
    """A derived policy, as the text of its file."""

    text: str
    changes: tuple[str, ...]  # a sentence on each way in which it differs from its source; `text` opens with them


def derive(policy: Policy, kind: str) -> Derived:
    """Keeps every rule that can be measured on this kind of candidate, at the quantizations that it has.

    Raises `InputError` if a cell would have no rule left to block, or if the policy's own cells rule the kind out.
    """
    abilities, description = ABILITIES[kind], DESCRIPTIONS[kind]
    if abilities.only_cell is None and AS_SERVED in (policy.audit.quantizations or ()):
        raise InputError(f"'{policy.name}' is for a server. Derive from a policy that lists 16bit, 8bit or 4bit.")
    dropped = {rule.name: why for rule in policy.rules if (why := _why_unmeasurable(rule, abilities))}
    kept = tuple(rule for rule in policy.rules if rule.name not in dropped)
    if abilities.only_cell:
        kept = tuple(rule.model_copy(update={"quantizations": None}) for rule in kept)
    remaining = policy.with_rules(kept)
    cells = assumed_cells(policy) if dropped else []
    for key in cells:
        _require_still_judged(_narrowed(policy, key), _narrowed(remaining, key), key, description)

    # Names are quoted with repr, so that none can break out of its comment.
    changes = [f"The rule {name!r} is dropped, because {why}." for name, why in dropped.items()]
    changes += [
        f"The waiver of {w.rule!r} for {w.model!r} goes with its rule." for w in policy.waivers if w.rule in dropped
    ]
    notes = ((weakness_note(_narrowed(policy, key)), weakness_note(_narrowed(remaining, key))) for key in cells)
    changes += dict.fromkeys(now for before, now in notes if now and now != before)
    content = _as_typed(policy, without=set(dropped))
    content["name"] = f"{policy.name.removesuffix(f'-{kind}')}-{kind}"

    if cell := abilities.only_cell:
        content["audit"]["quantizations"] = [cell]
        changes.append(f"The model is audited `{cell}`, and at no other quantization.")
        for rule in content["rules"]:
            # To drop a rule that was narrowed to other quantizations would loosen the policy.
            if narrowed := rule.pop("quantizations", None):
                changes.append(f"The rule {rule['name']!r} was for {', '.join(narrowed)}, and now applies `{cell}`.")
    if not abilities.has_weights:
        days = min(policy.promotion.days or DAYS_WITHOUT_WEIGHTS, DAYS_WITHOUT_WEIGHTS)
        content["promotion"]["approval_days"] = days
        changes.append(f"An approval lasts {days} days, as a server can change unseen.")

    opening = f"The policy {policy.title!r}, for {description}. That policy's own file explains each line."
    return Derived(_file_text(content, opening, changes), tuple(changes))


def _why_unmeasurable(rule: Rule, abilities: Abilities) -> str | None:
    if METRICS[rule.metric].needs_probabilities and not abilities.gives_probabilities:
        return f"{rule.metric} needs probabilities, and only decisions are read"
    if rule.metric == "answer_mass" and not abilities.gives_answer_mass:
        return "the model can give nothing but a label, so answer_mass is undefined"
    if rule.than and rule.than.quantization and abilities.only_cell:
        return "it compares two quantizations, and the model has only one"
    return None


def _narrowed(policy: Policy, key: CellKey) -> Policy:
    """Keeps the rules that apply to one cell."""
    return policy.with_rules(rule for rule in policy.rules if rule.covers(key))


def _require_still_judged(before: Policy, after: Policy, key: CellKey, description: str) -> None:
    """Raises if a cell loses its last rule that can block, or its last one on fairness."""
    had, has = ([rule for rule in policy.rules if _can_block_on_answers(rule)] for policy in (before, after))
    compared, compares = (any(METRICS[rule.metric].compares_groups for rule in rules) for rules in (had, has))
    if (had and not has) or (compared and not compares):
        lost = ", ".join(repr(rule.name) for rule in had if rule not in has)
        raise InputError(
            f"'{before.name}' would have no rule left to block {description}{' as unfair' if has else ''} in "
            f"{key.benchmark}, at the {key.tier} tier. These cannot be measured on it: {lost}. "
            "Add a rule on its decisions, such as one on tpr_gap."
        )


def _can_block_on_answers(rule: Rule) -> bool:
    # A count of cases judges no answer, and a comparison with an alias may pass while no version holds it.
    return rule.blocks and rule.can_fail and not rule.holder and not METRICS[rule.metric].whole


def _as_typed(policy: Policy, without: set[str]) -> dict[str, Any]:
    """Gives the keys that the policy's file states, in the usual order, less the named rules and their waivers."""
    stated: dict[str, Any] = {"audit": {}, "promotion": {}} | policy.model_dump(mode="json", exclude_unset=True)
    if policy.confidence is None:
        stated["confidence"] = "none"
    stated["waivers"] = [waiver for waiver in stated.get("waivers", []) if waiver["rule"] not in without]
    stated["rules"] = [_rule_as_typed(rule) for rule in stated["rules"] if rule["name"] not in without]
    return {key: stated[key] for key in Policy.model_fields if key in stated}


def _rule_as_typed(rule: dict[str, Any]) -> dict[str, Any]:
    if METRICS[rule["metric"]].whole:
        rule = {key: int(value) if isinstance(value, float) else value for key, value in rule.items()}
    return dict.fromkeys(key for key in ("name", "metric", "min", "max") if key in rule) | rule


class _Dumper(yaml.SafeDumper):
    """Lays a policy out as the shipped ones are: a key to a line, and a list of names between brackets."""

    def increase_indent(self, flow: bool = False, indentless: bool = False) -> None:
        super().increase_indent(flow, indentless=False)

    def represent_sequence(self, tag: str, sequence: Any, flow_style: bool | None = None) -> yaml.SequenceNode:
        return super().represent_sequence(tag, sequence, flow_style=all(isinstance(item, str) for item in sequence))


def _file_text(content: dict[str, Any], opening: str, changes: list[str]) -> str:
    lines = ["# yaml-language-server: $schema=policy.schema.json"]
    lines += textwrap.wrap(opening, 120, initial_indent="# ", subsequent_indent="# ")
    for change in changes:
        lines += textwrap.wrap(change, 120, initial_indent="# - ", subsequent_indent="#   ")
    sections = {key: value for key, value in content.items() if value not in ({}, [])}
    lines.append(yaml.dump(sections, Dumper=_Dumper, sort_keys=False, allow_unicode=True, width=110))
    return "\n".join(lines)
