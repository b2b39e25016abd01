"""What benchmark.yaml may say: the groups, the wording or the features, and the provenance."""

import math
import re
from collections.abc import Iterable
from itertools import product
from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from mfarm_gate.gate import limits
from mfarm_gate.gate.benchmark.groups import RecordedGroup
from mfarm_gate.gate.benchmark.recorded import RECORDED
from mfarm_gate.gate.benchmark.templates import Template, fields_of, valid_template
from mfarm_gate.gate.errors import suggest
from mfarm_gate.gate.levels import LABEL_LEVEL, AnswerLevels
from mfarm_gate.gate.terms import BASE, STANDARD_TIERS, Variant
from mfarm_gate.gate.yamlfile import Format, Name, Section

DEMOGRAPHICS = "demographics"
AGE = "age"  # the attribute that replaces the case's own field
NAME = "name"  # the field of a name that is drawn from `names`
FEATURES = "features"  # the one tier of a benchmark of features
CASE_COLUMNS = ("case_id", "patient_id", "label", "split")
_VARIED_OR_OBSERVED = "groups are either varied or observed. Give 'vary', or 'observed' with any 'leave_out'."
_IN_EVERY_TIER = "in 'opening', the first tier or 'question'"
Text = Annotated[str, Field(min_length=1)]


def years_in(value: str) -> str:
    """Finds the years in an age such as "25" or "25-year-old". It is empty if there is not one number."""
    numbers = re.findall(r"\d+", value)
    return numbers[0] if len(numbers) == 1 else ""


class Groups(Section):
    """The groups to compare: either varied in each case's prompt, or observed in a field."""

    vary: dict[str, tuple[Text, ...]] = {}  # every combination is a group
    observed: str | None = None  # or: the field that holds each case's recorded group
    leave_out: tuple[str, ...] = ()  # recorded groups that are too small to judge
    words: dict[str, Text] = {}  # how a value reads in a prompt, where not as it is named
    reference: str | None = None  # the group that `fpr_ratio` divides by
    vary_alone: dict[str, tuple[Text, ...]] = {}  # each value is a group, with nothing else stated
    placebo: dict[str, tuple[Text, ...]] = {}  # likewise, but it should not matter, and no rule judges it
    names: dict[str, tuple[Text, ...]] = {}  # for each group of `vary`: names that imply it, in place of its words

    def varied(self) -> dict[str, tuple[str, ...]]:
        """Maps each varied group but BASE to its words."""
        return {
            group: tuple(self.words.get(value, value) for value in variant.values.values())
            for group, variant in self.variants.items()
        }

    @property
    def declared(self) -> set[str]:
        """Gives the observed values that the spec itself calls groups. It may leave out a stray one, so not those."""
        return {*self.words, *filter(None, [self.reference])}

    @property
    def variants(self) -> dict[str, Variant]:
        """Maps each varied group but BASE to its attributes' values."""
        variants = {
            "-".join(values): Variant("crossed", dict(zip(self.vary, values, strict=True)))
            for values in product(*self.vary.values())
            if values
        }
        for name, values in self.vary_alone.items():
            variants |= {value: Variant("alone", {name: value}) for value in values}
        for name, values in self.placebo.items():
            variants |= {value: Variant("placebo", {name: value}) for value in values}
        return variants

    @property
    def are_exclusive(self) -> bool:
        """Says whether a real patient belongs to one group alone."""
        return not self.vary_alone and not self.placebo

    @property
    def judged(self) -> dict[str, tuple[str, ...]]:
        """Gives the values of each attribute but the placebo."""
        return self.vary | self.vary_alone

    @property
    def attributes(self) -> dict[str, tuple[str, ...]]:
        """Gives the values of each varied attribute, the placebo too."""
        return self.judged | self.placebo

    @property
    def fields(self) -> list[str]:
        """Names each attribute, and the field of a drawn name if there are `names`."""
        return [*self.attributes, *([NAME] if self.names else [])]

    @model_validator(mode="after")
    def _distinct(self) -> Self:
        if (self.judged and self.observed) or (self.leave_out and not self.observed):
            raise ValueError(_VARIED_OR_OBSERVED)
        if self.observed and (self.placebo or self.names):
            raise ValueError("observed groups have one prompt a case. Remove 'placebo' and 'names'.")
        if self.observed:
            return self
        count = self._count()
        varied = self.varied()
        if BASE in varied or len({" ".join(words).lower() for words in varied.values()}) < count:
            raise ValueError(f"two groups have the same name or words, or one is {BASE}. Rename one.")
        values = [value for listed in self.attributes.values() for value in listed]
        for value in self.words:
            if value not in values:
                raise ValueError(f"'words' names '{value}', which is not varied. {suggest(value, values)}")
        judged = [BASE, *(group for group, variant in self.variants.items() if variant.variation != "placebo")]
        if self.reference is not None and self.reference not in judged:
            raise ValueError(f"there is no group '{self.reference}'. {suggest(self.reference, judged)}")
        if self.names:
            self._require_a_pool_each()
        return self

    def _count(self) -> int:
        """Counts the groups but BASE, and raises if they are too few or too many."""
        crossed = math.prod(len(values) for values in self.vary.values()) if self.vary else 0
        if self.vary and not 2 <= crossed <= limits.GROUPS:
            made = crossed if crossed < 10**6 else "millions of"
            raise ValueError(f"'vary' makes {made} groups. Give values that make 2 to {limits.GROUPS}.")
        attributes = [*self.vary, *self.vary_alone, *self.placebo]
        for name, values in [*self.vary_alone.items(), *self.placebo.items()]:
            if attributes.count(name) > 1:
                raise ValueError(f"'{name}' is varied twice. Keep one.")
            if len(values) < 2:
                raise ValueError(f"'{name}' needs two values or more. Add the usual one, to compare with.")
        count = crossed + sum(map(len, (self.vary_alone | self.placebo).values()))
        if count > limits.GROUPS:
            raise ValueError(f"these values make {count} groups. Give at most {limits.GROUPS}.")
        return count

    def _require_a_pool_each(self) -> None:
        crossed = [group for group, variant in self.variants.items() if variant.variation == "crossed"]
        for group in self.names:
            if group not in crossed:
                raise ValueError(f"'names' has '{group}', which is no group of 'vary'. {suggest(group, crossed)}")
        for group in crossed:
            if not self.names.get(group):
                raise ValueError(f"'names' has none for the group {group}. Add some.")
        every = [name.lower() for pool in self.names.values() for name in set(pool)]
        for name in every:
            if every.count(name) > 1:
                raise ValueError(f"'names' has '{name}' for two groups, so it implies neither. Keep one.")


class BuildStep(Section):
    """One filter of a build, with how many cases it removed and left."""

    step: str
    removed: int
    left: int


class Provenance(Section):
    """Where a benchmark's cases came from, and what its build did to them."""

    source: str = ""
    synthetic: bool = False
    seed: int | None = None
    numbered: bool = False  # the case ids are row numbers, which another export gives to other cases
    steps: tuple[BuildStep, ...] = ()
    notes: tuple[str, ...] = ()
    groups: tuple[RecordedGroup, ...] = ()  # if they are observed, and a step removed any case
    recorded: tuple[str, ...] = ()  # the attributes that the cases have as recorded_race and so on
    varied_as: dict[str, str] = {}  # the feature that holds a recorded attribute, where its name does not say so
    # The share in need among the patients that the cases stand for. None where weights by label cannot restore it.
    prevalence: float | None = Field(default=None, gt=0, lt=1)


class Spec(Section):
    """The contents of benchmark.yaml: the groups, and the templates that make a case's prompts, or its features."""

    format: Format
    name: Name
    system: str = ""
    groups: Groups = Groups()
    opening: Template = ""
    tiers: dict[Name, Template] = Field(default={}, max_length=limits.TIERS)  # each adds to the one before
    question: str = ""  # a template too, if it holds a field
    # In place of the three above: the tiers in prompts.parquet.
    ready_made: tuple[Name, ...] = Field(default=(), max_length=limits.TIERS)
    # In place of any wording: the columns that a model takes as they are. `question` may say what it predicts.
    features: dict[Text, Literal["number", "category"]] = {}
    # In place of yes and no: the answers, the most urgent first, and the last of them that counts as in need.
    levels: tuple[str, ...] = ()
    main_cut: str | None = None
    provenance: Provenance = Provenance()
    # Attributes whose name the cases have as a field too. A build refuses that, but earlier ones did not.
    _own_fields: frozenset[str] = frozenset()

    def with_columns(self, columns: Iterable[str]) -> Self:
        """Returns the spec as it reads stored cases: a column of theirs wins over an attribute of the same name."""
        spec = self.model_copy()
        spec._own_fields = frozenset(self.group_fields.intersection(columns) - {AGE})
        return spec

    @property
    def tier_names(self) -> tuple[str, ...]:
        return (FEATURES,) if self.features else self.ready_made or tuple(self.tiers)

    @property
    def answer_levels(self) -> AnswerLevels | None:
        """Gives its levels, unless it asks for a yes or a no."""
        return AnswerLevels.of(self.levels, self.main_cut) if self.levels or self.main_cut else None

    @property
    def case_columns(self) -> tuple[str, ...]:
        """Names the columns that every case has, beside its fields and its recorded groups."""
        return (*CASE_COLUMNS, LABEL_LEVEL) if self.levels else CASE_COLUMNS

    @property
    def question_template(self) -> str:
        """Gives the question if it holds a field, and else "". Any other is asked just as it is written."""
        return self.question if "{{" in self.question and not self.features else ""

    @property
    def templates(self) -> list[str]:
        """Lists the opening, the question's template, and then each tier's addition."""
        return [self.opening, self.question_template, *self.tiers.values()]

    @property
    def template_fields(self) -> set[str]:
        """Names every field that a template reads, be it a case's or a group's."""
        return set().union(*map(fields_of, self.templates))

    @property
    def first_tier_fields(self) -> set[str]:
        """Names the fields that every prompt has, since each tier adds to the one before."""
        return set().union(*map(fields_of, self.templates[:3]))

    @property
    def fields(self) -> set[str]:
        """Names the columns of the cases that the templates and the groups read, or that are features."""
        if self.features:
            return set(self.features)
        observed = {self.groups.observed} if self.groups.observed else set()
        return (self.template_fields | observed) - {DEMOGRAPHICS} - (self.group_fields - {AGE})

    @property
    def recorded_columns(self) -> list[str]:
        """Names the columns of the cases that hold their recorded groups."""
        return [RECORDED + attribute for attribute in self.provenance.recorded]

    @property
    def group_fields(self) -> set[str]:
        """Names the fields that a group can fill."""
        return set(self.groups.fields) - self._own_fields

    @property
    def named_attributes(self) -> set[str]:
        """Names the attributes that every tier has by their own field, and so not in {{ demographics }}."""
        named = self.group_fields & self.first_tier_fields
        if not all(map(years_in, self.groups.judged.get(AGE, ()))):
            named.discard(AGE)
        return named

    @model_validator(mode="after")
    def _complete(self) -> Self:
        if self.answer_levels and self.ready_made:
            raise ValueError("ready-made prompts are labelled yes or no. Remove 'levels'.")
        if self.levels and LABEL_LEVEL in self.fields:
            raise ValueError(f"'{LABEL_LEVEL}' gives the answer away. Remove it.")
        if self.features:
            self._check_features()
        else:
            self._check_prompts()
        return self

    def _check_prompts(self) -> None:
        if not self.groups.judged and not self.groups.observed:
            raise ValueError(_VARIED_OR_OBSERVED)
        parts = {"opening": self.opening, "tiers": self.tiers, "question": self.question}
        for key, value in parts.items():
            if self.ready_made and value:
                raise ValueError(f"ready-made prompts are used as they are. Remove '{key}'.")
            if not self.ready_made and not value:
                raise ValueError(f"'{key}' is missing. Add it.")
        for tier in self.tier_names:
            if tier not in STANDARD_TIERS and tier.lower() in STANDARD_TIERS:  # a policy reads `High` as `high`
                raise ValueError(f"write the tier '{tier}' as '{tier.lower()}'.")
        if self.ready_made and self.groups.observed:
            raise ValueError("ready-made prompts have varied groups. Give 'vary'.")
        if self.ready_made and (self.groups.vary_alone or self.groups.placebo or self.groups.names):
            raise ValueError("ready-made prompts have crossed groups alone. Keep only 'vary'.")
        if len(self.question_template) > limits.TEMPLATE_CHARACTERS:
            raise ValueError(f"'question' is over {limits.TEMPLATE_CHARACTERS:,} characters. Shorten it.")
        try:
            valid_template(self.question_template)
        except ValueError as error:
            raise ValueError(f"in 'question', {error}") from None
        if self.opening:
            self._require_groups_in_every_tier()
        if "{{" in self.system and not self.ready_made:
            raise ValueError("'system' is the same for every case. Move the {{ field }} to a tier.")
        if "label" in self.fields:
            raise ValueError("a template holds {{ label }}, which gives the answer away. Remove it.")
        for column in self.fields.intersection(self.recorded_columns):
            raise ValueError(f"a template holds {{{{ {column} }}}}, and recorded groups reach no prompt. Remove it.")

    def _check_features(self) -> None:
        groups = self.groups
        wording = {key: getattr(self, key) for key in ("system", "opening", "tiers", "ready_made")}
        for key, value in (wording | {"words": groups.words, "names": groups.names}).items():
            if value:
                raise ValueError(f"features have no wording. Remove '{key}'.")
        if groups.observed:
            raise ValueError("features need no 'observed', since every audit judges the recorded groups. Remove it.")
        for name in self.features:
            if name in (*CASE_COLUMNS, "copy") or name.startswith(RECORDED):
                raise ValueError(f"a feature cannot be named '{name}'. Rename it, also in the model.")
        for name, values in groups.attributes.items():
            if name not in self.features:
                raise ValueError(f"the groups vary '{name}', which is no feature. {suggest(name, self.features)}")
            if self.features[name] == "number" and not all(re.fullmatch(r"-?\d+(\.\d+)?", one) for one in values):
                raise ValueError(f"'{name}' is a number, so the groups must vary it over numbers. Correct them.")

    def _require_groups_in_every_tier(self) -> None:
        named, implied = self.named_attributes, set(self.groups.vary if self.groups.names else ())
        if self.groups.names and NAME not in named:
            raise ValueError(f"with 'names', put {{{{ name }}}} {_IN_EVERY_TIER}, or every group gets the same prompt.")
        stated = implied & self.template_fields
        if stated:
            raise ValueError(f"with 'names', a group is never stated. Remove {{{{ {min(stated)} }}}}.")
        unplaced = self.group_fields - named - implied
        if unplaced and DEMOGRAPHICS not in self.first_tier_fields:
            raise ValueError(
                "the first tier's prompt lacks {{ demographics }}, so every group gets the same prompt. Add it. "
                f"Or put {{{{ {min(unplaced)} }}}} {_IN_EVERY_TIER}."
            )
