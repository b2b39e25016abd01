"""What benchmark.yaml may say."""

import math
from itertools import product
from typing import Annotated, Self

from pydantic import AfterValidator, Field, model_validator

from gate import limits
from gate.benchmark._groups import RecordedGroup
from gate.benchmark.template import compile_template, fields_of
from gate.errors import suggest
from gate.words import BASE, STANDARD_TIERS
from gate.yamlfile import Format, Name, Section

DEMOGRAPHICS = "demographics"


def _template(source: str) -> str:
    try:
        fields_of(source)
        compile_template(source)
    except (RecursionError, SyntaxError):  # Python's own limits, on the code that Jinja writes
        raise ValueError("this template's conditions are nested too deep. Simplify them.") from None
    return source


Template = Annotated[str, Field(max_length=limits.TEMPLATE_CHARACTERS), AfterValidator(_template)]
Text = Annotated[str, Field(min_length=1)]


class Groups(Section):
    """The groups to compare: either varied in each case's prompt, or observed in a field."""

    vary: dict[str, tuple[Text, ...]] = {}  # every combination is a group
    observed: str | None = None  # or: the field that holds each case's recorded group
    leave_out: tuple[str, ...] = ()  # recorded groups that are too small to judge
    words: dict[str, Text] = {}  # how a value reads in a prompt, where not as it is named
    reference: str | None = None  # the group that `fpr_ratio` divides by

    def varied(self) -> dict[str, tuple[str, ...]]:
        """Maps each varied group but BASE to its words."""
        return {
            "-".join(values): tuple(self.words.get(value, value) for value in values)
            for values in product(*self.vary.values())
            if values
        }

    @model_validator(mode="after")
    def _distinct(self) -> Self:
        if bool(self.vary) == bool(self.observed) or (self.leave_out and self.vary):
            raise ValueError("groups are either varied or observed. Give 'vary', or 'observed' with any 'leave_out'.")
        if self.observed:
            return self
        count = math.prod(len(values) for values in self.vary.values())
        if not 2 <= count <= limits.GROUPS:
            made = count if count < 10**6 else "millions of"
            raise ValueError(f"'vary' makes {made} groups. Give values that make 2 to {limits.GROUPS}.")
        varied = self.varied()
        if BASE in varied or len({" ".join(words).lower() for words in varied.values()}) < count:
            raise ValueError(f"two groups have the same name or words, or one is {BASE}. Rename one.")
        values = [value for listed in self.vary.values() for value in listed]
        for value in self.words:
            if value not in values:
                raise ValueError(f"'words' names '{value}', which is not varied. {suggest(value, values)}")
        if self.reference is not None and self.reference not in [BASE, *varied]:
            raise ValueError(f"there is no group '{self.reference}'. {suggest(self.reference, [BASE, *varied])}")
        return self


class Step(Section):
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
    steps: tuple[Step, ...] = ()
    notes: tuple[str, ...] = ()
    groups: tuple[RecordedGroup, ...] = ()  # if they are observed, and a step removed any case


class Spec(Section):
    """The contents of benchmark.yaml: the groups, and the templates that make a case's prompts."""

    format: Format
    name: Name
    system: str = ""
    groups: Groups
    opening: Template = ""
    tiers: dict[Name, Template] = Field(default={}, max_length=limits.TIERS)  # each adds to the one before
    question: str = ""
    # In place of the three above: the tiers in prompts.parquet.
    ready_made: tuple[Name, ...] = Field(default=(), max_length=limits.TIERS)
    provenance: Provenance = Provenance()

    @property
    def tier_names(self) -> tuple[str, ...]:
        return self.ready_made or tuple(self.tiers)

    @property
    def fields(self) -> set[str]:
        """Names the columns of the cases that the templates and the groups read."""
        read = {self.groups.observed} if self.groups.observed else set()
        for source in [self.opening, *self.tiers.values()]:
            read |= fields_of(source)
        return read - {DEMOGRAPHICS}

    @model_validator(mode="after")
    def _complete(self) -> Self:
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
        if self.opening and self.groups.vary and DEMOGRAPHICS not in fields_of(self.opening):
            raise ValueError("'opening' must hold {{ demographics }}, or every group gets the same prompt.")
        if any(DEMOGRAPHICS in fields_of(source) for source in self.tiers.values()):
            raise ValueError("only 'opening' may hold {{ demographics }}. Move it there.")
        if "{{" in self.question + self.system and not self.ready_made:
            raise ValueError("'question' and 'system' are the same for every case. Move the {{ field }} to a tier.")
        if "label" in self.fields:
            raise ValueError("a template holds {{ label }}, which gives the answer away. Remove it.")
        return self
