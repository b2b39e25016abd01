"""The suite that prompts must pass before any model sees them."""

import re
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from os.path import commonprefix

import pandas as pd

from mfarm_gate.gate.benchmark.folder import PROMPT_COLUMNS, Benchmark
from mfarm_gate.gate.benchmark.render import GroupWording
from mfarm_gate.gate.benchmark.spec import Spec
from mfarm_gate.gate.errors import InputError, some
from mfarm_gate.gate.terms import BASE
from mfarm_gate.gate.validation import suite
from mfarm_gate.gate.validation.result import Validation

MAX_PASSAGE_WORDS = 40  # of a ready-made BASE's own wording
_ARTICLE = re.compile(r"\b([Aa])n(?=\s*$)")  # "an Asian" beside "a Black"


class VariantCheck:
    """The check that a case's prompts differ only in their groups' words."""

    def __init__(self, words: Mapping[str, Sequence[str]], *, reworded_base: bool) -> None:
        """Takes the words of each group but BASE. With `reworded_base`, BASE may differ in one short passage."""
        self._own = {group: [word.lower() for word in own] for group, own in words.items()}
        every = sorted({word for own in self._own.values() for word in own}, key=len, reverse=True)
        self._word = re.compile(rf"(?<!\w)({'|'.join(map(re.escape, every))})(?!\w)", re.IGNORECASE)
        self._reach = len(every[0]) + 3
        self._reworded_base = reworded_base

    def holds(self, prompts: Mapping[str, str]) -> bool:
        """Tells whether one case's prompts in one tier, by group, pass the check."""
        if prompts.keys() != {BASE, *self._own}:
            return False
        base, *variants = _trimmed([prompts[BASE], *(prompts[group] for group in self._own)], self._reach)
        # Split on the words: even parts are the text between them, odd parts the words.
        split = [self._word.split(text) for text in variants]
        if len({len(parts) for parts in split}) > 1:
            return False
        slots = []
        for i, column in enumerate(zip(*split, strict=True)):
            if i % 2 == 0:
                if len({_ARTICLE.sub(r"\1", part) for part in column}) > 1:
                    return False
            elif all(part.lower() in own for part, own in zip(column, self._own.values(), strict=True)):
                slots.append(i)
            elif len(set(column)) > 1:
                return False
        for parts, own in zip(split, self._own.values(), strict=True):
            if {parts[i].lower() for i in slots} != set(own):
                return False
        stripped = "".join(part for i, part in enumerate(split[0]) if i not in slots)
        return self._base_matches(base, stripped)

    def _base_matches(self, base: str, stripped: str) -> bool:
        """Compares BASE with `stripped`, a variant without its demographic words."""
        if base.split() == stripped.split():
            return True
        if not self._reworded_base:
            return False
        ours, theirs = _trimmed([base, stripped], 0)
        return (
            max(len(ours.split()), len(theirs.split())) <= MAX_PASSAGE_WORDS
            and sorted(re.findall(r"\d+", ours)) == sorted(re.findall(r"\d+", theirs))
            and sorted(self._word.findall(ours)) == sorted(self._word.findall(theirs))
        )


class _FieldCheck:
    """The same check, where the words fill a field of their own. BASE may then be worded apart."""

    def __init__(self, words: Sequence[str]) -> None:
        every = sorted(set(words), key=len, reverse=True)
        self._word = re.compile(rf"(?:\ban? )?(?<!\w)(?:{'|'.join(map(re.escape, every))})(?!\w)", re.IGNORECASE)
        self._reach = len(every[0]) + 3

    def holds(self, prompts: Mapping[str, str]) -> bool:
        """Tells whether no two prompts are the same, and all are without the groups' words."""
        texts = _trimmed(list(prompts.values()), self._reach)
        return len(set(texts)) == len(texts) and len({self._word.sub("…", text) for text in texts}) == 1


def _trimmed(texts: list[str], reach: int) -> list[str]:
    """Cuts what all the texts begin and end with, back to a space, but for `reach` characters."""
    first = texts[0]
    head = len(commonprefix(texts))
    tail = len(commonprefix([text[head:][::-1] for text in texts]))
    start = first.rfind(" ", 0, max(head - reach, 0)) + 1
    space = first.find(" ", len(first) - tail + reach)
    cut = len(first) - space if space >= 0 else 0
    return [text[start : len(text) - cut] for text in texts]


class InvalidPrompts(InputError):
    """A benchmark's prompts failed their suite."""

    def __init__(self, benchmark: str, validation: Validation) -> None:
        super().__init__(f"Benchmark {benchmark}: {validation.problem}", private=validation.first_wrong)
        self.validation = validation


def validate_prompts(prompts: pd.DataFrame, benchmark: Benchmark, tiers: Collection[str]) -> Validation:
    """Checks that each case has all its prompts, and that they differ only in the demographic words."""
    spec, groups = benchmark.spec, benchmark.groups
    per_tier = 1 if spec.groups.observed else len(groups)
    checks = [
        suite.has_columns(PROMPT_COLUMNS),
        suite.has_rows("Build it with more cases, or a larger --test-fraction."),
        *map(suite.is_filled, PROMPT_COLUMNS),
        suite.labels_are_yes_or_no(),
        suite.is_among("every tier is one of the spec's", "tier", list(tiers), "Remove the others."),
        suite.is_among("every group is one of the spec's", "group", groups, "Remove the others."),
        suite.is_unique("no prompt is given twice", ["case_id", "tier", "group"], "Give each case its own id."),
        suite.is_among(
            "every case has every group in every tier",
            "prompts_of_case",
            [per_tier * len(tiers)],
            f"Give each case {per_tier} prompts in each tier, or remove the case.",
        ),
        suite.is_among("each case has one label", "labels_of_case", [1], "Give its rows the same label."),
        suite.has_both_labels(),
    ]
    if spec.groups.observed:
        absent = some(sorted(set(groups) - set(prompts.get("group", ()))))
        every = suite.expect.ExpectColumnDistinctValuesToContainSet(column="group", value_set=groups)
        checks.append(
            suite.Check("every recorded group has a case", every, f"Add some, or list under `leave_out`: {absent}.")
        )
    else:
        name = "a case's prompts differ only in the demographic words"
        fix = "Each must name its own group, and be otherwise the same."
        checks.append(suite.is_among(name, "only_demographics_differ", [True], fix))
    table = prompts.reset_index(drop=True)
    if set(PROMPT_COLUMNS) <= set(table.columns):
        by_case = table.groupby("case_id", dropna=False)["label"]
        table = table.assign(
            prompts_of_case=by_case.transform("size"),
            labels_of_case=by_case.transform("nunique"),
            only_demographics_differ=_only_demographics_differ(table, spec) if not spec.groups.observed else None,
            prompt=table["prompt"].str.strip().str.len().replace(0, None),  # the text itself stays out
        )
    return suite.run_suite(
        f"{spec.name}.prompts", table, checks, lambda i: "case {case_id}, tier {tier}".format(**table.loc[i])
    )


def require_valid_prompts(prompts: pd.DataFrame, benchmark: Benchmark, tiers: Collection[str]) -> Validation:
    """Validates the prompts, and raises InputError at the first check that fails."""
    validation = validate_prompts(prompts, benchmark, tiers)
    if not validation.success:
        raise InvalidPrompts(benchmark.spec.name, validation)
    return validation


def _only_demographics_differ(table: pd.DataFrame, spec: Spec) -> list[bool]:
    checks = _checks(spec)
    keys = list(zip(table["case_id"].tolist(), table["tier"].tolist(), strict=True))
    variants: dict[tuple[str, str], dict[str, str]] = defaultdict(dict)
    for key, group, prompt in zip(keys, table["group"].tolist(), table["prompt"].fillna("").tolist(), strict=True):
        variants[key][group] = prompt
    groups = {BASE, *spec.groups.variants}
    holds = {
        key: prompts.keys() == groups
        and all(check.holds({group: prompts[group] for group in own}) for own, check in checks)
        for key, prompts in variants.items()
    }
    return [holds[key] for key in keys]


def _checks(spec: Spec) -> list[tuple[list[str], VariantCheck | _FieldCheck]]:
    """Gives a check, with its groups, for the crossed attributes and for each other one."""
    families: dict[tuple[str, ...], list[str]] = defaultdict(list)
    for group, variant in spec.groups.variants.items():
        families[tuple(variant.values)].append(group)
    words, wording, named = spec.groups.varied(), GroupWording(spec), spec.named_attributes
    checks: list[tuple[list[str], VariantCheck | _FieldCheck]] = []
    for attributes, groups in families.items():
        if named.intersection(attributes) or groups[0] in spec.groups.names:
            checks.append((groups, _FieldCheck([word for group in groups for word in wording.words(group)])))
        else:
            own = {group: words[group] for group in groups}
            checks.append(([BASE, *groups], VariantCheck(own, reworded_base=bool(spec.ready_made))))
    return checks
