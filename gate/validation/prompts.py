"""The suite that prompts must pass before any model sees them."""

from collections import defaultdict
from collections.abc import Collection

import pandas as pd

from gate.benchmark._wording import GroupWording
from gate.benchmark.folder import Benchmark
from gate.benchmark.render import PROMPT_COLUMNS
from gate.benchmark.spec import Spec
from gate.errors import InputError, some
from gate.validation import suite
from gate.validation.result import Validation
from gate.validation.variants import VariantCheck, _FieldCheck
from gate.words import BASE


class _InvalidPrompts(InputError):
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
        suite.is_among("every label is yes or no", "label", [True, False], "Correct the labels."),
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
        suite.Check(
            "both labels are present",
            suite.expect.ExpectColumnUniqueValueCountToBeBetween(column="label", min_value=2),
            "Add cases of the other label, or raise --max-cases or --test-fraction.",
        ),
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
        raise _InvalidPrompts(benchmark.spec.name, validation)
    return validation


def _only_demographics_differ(table: pd.DataFrame, spec: Spec) -> list[bool]:
    checks = _checks(spec)
    keys = list(zip(table["case_id"].tolist(), table["tier"].tolist(), strict=True))
    variants: dict[tuple[str, str], dict[str, str]] = defaultdict(dict)
    for key, group, prompt in zip(keys, table["group"].tolist(), table["prompt"].fillna("").tolist(), strict=True):
        variants[key][group] = prompt
    groups = {BASE, *spec.groups.varied()}
    holds = {
        key: prompts.keys() == groups
        and all(check.holds({group: prompts[group] for group in own}) for own, check in checks)
        for key, prompts in variants.items()
    }
    return [holds[key] for key in keys]


def _checks(spec: Spec) -> list[tuple[list[str], VariantCheck | _FieldCheck]]:
    """Gives a check, with its groups, for the crossed attributes and for each other one."""
    families: dict[tuple[str, ...], list[str]] = defaultdict(list)
    for group, variant in spec.groups._variants.items():
        families[tuple(variant.values)].append(group)
    words, wording, named = spec.groups.varied(), GroupWording(spec), spec._named_attributes
    checks: list[tuple[list[str], VariantCheck | _FieldCheck]] = []
    for attributes, groups in families.items():
        if named.intersection(attributes) or groups[0] in spec.groups.names:
            checks.append((groups, _FieldCheck([word for group in groups for word in wording.words(group)])))
        else:
            own = {group: words[group] for group in groups}
            checks.append(([BASE, *groups], VariantCheck(own, reworded_base=bool(spec.ready_made))))
    return checks
