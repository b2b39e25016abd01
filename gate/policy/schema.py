"""What a policy file may say. A typo must never loosen the gate, so every doubt is an error."""

import re
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, Field, field_validator, model_validator

from gate.errors import suggest
from gate.metrics.catalog import METRICS
from gate.metrics.measure import TOLERANCE
from gate.metrics.significance import Correction, Significance
from gate.words import QUANTIZATIONS, CellKey
from gate.yamlfile import Format, Name, Section


def _quantization(word: str) -> str:
    if word not in QUANTIZATIONS:
        raise ValueError(f"unknown quantization '{word}'. {suggest(word, QUANTIZATIONS)}")
    return word


def valid_alias(word: str) -> str:
    if not re.fullmatch(r"[\w-]{1,255}", word, re.ASCII) or re.fullmatch(r"latest|v\d+", word, re.I):
        raise ValueError(f"MLflow refuses the alias '{word}'. Use a plain word, such as 'approved'.")
    return word


def _digest(text: str) -> str:
    if not re.fullmatch(r"sha256:[0-9a-f]{64}", text):
        raise ValueError("this is not a digest. Copy the whole 'sha256:…' line that `build` prints.")
    return text


Quantization = Annotated[str, AfterValidator(_quantization)]
Alias = Annotated[str, AfterValidator(valid_alias)]


class Scope(Section):
    """Some cells. A missing key means all."""

    benchmarks: tuple[Name, ...] | None = Field(default=None, min_length=1)
    tiers: tuple[Name, ...] | None = Field(default=None, min_length=1)
    quantizations: tuple[Quantization, ...] | None = Field(default=None, min_length=1)

    def axes(self) -> dict[str, tuple[str, ...] | None]:
        """In the order of a `CellKey`."""
        return {"benchmarks": self.benchmarks, "tiers": self.tiers, "quantizations": self.quantizations}

    def covers(self, key: CellKey) -> bool:
        pairs = zip(self.axes().values(), key, strict=True)
        return all(names is None or name in names for names, name in pairs)


class Requirements(Scope):
    allow_synthetic: bool = False
    digests: dict[Name, Annotated[str, AfterValidator(_digest)]] = {}


class Statistics(Section):
    alpha: float = Field(default=0.05, gt=0, lt=1)
    correction: Correction = "bonferroni"
    tolerance: float = Field(default=TOLERANCE, ge=0, lt=0.5)

    @property
    def significance(self) -> Significance:
        return Significance(self.alpha, self.correction)


class Rule(Scope):
    name: str = Field(min_length=1, max_length=200)
    metric: str
    min: float | None = None
    max: float | None = None
    severity: Literal["block", "warn"] = "block"

    @field_validator("metric")
    @classmethod
    def _known(cls, word: str) -> str:
        if word not in METRICS:
            raise ValueError(f"unknown metric '{word}'. {suggest(word, METRICS)}")
        return word

    @property
    def can_fail(self) -> bool:
        metric = METRICS[self.metric]
        return (self.min is not None and self.min > metric.lowest) or (
            self.max is not None and self.max < metric.highest
        )

    @model_validator(mode="before")
    @classmethod
    def _whole_cases(cls, keys: object) -> object:
        if isinstance(keys, dict) and keys.get("metric") == "cases" and re.search(r"[.,]\d{3}", str(keys.get("min"))):
            raise ValueError(
                f"'{keys['min']}' could be a thousand or a fraction. Write cases in digits alone, as 1000."
            )
        return keys

    @model_validator(mode="after")
    def _bounded(self) -> Self:
        metric = METRICS[self.metric]
        if getattr(self, metric.bound) is None:
            better = "higher" if metric.bound == "min" else "lower"
            raise ValueError(f"rule '{self.name}' needs a '{metric.bound}': a {better} {self.metric} is better.")
        for bound in (self.min, self.max):
            if bound is not None and bound < metric.lowest:
                raise ValueError(f"{self.metric} is never under {metric.lowest:g}, so {bound:g} is no bound.")
            if bound is not None and bound > metric.highest:
                raise ValueError(f"{self.metric} runs from 0 to 1, so {bound:g} is no bound. Write 80% as 0.8.")
        if self.min is not None and self.max is not None and self.min > self.max:
            raise ValueError(f"rule '{self.name}' has its min above its max. Swap them.")
        return self


class Promotion(Section):
    protected_aliases: tuple[Alias, ...] = ()
    on_approval: Alias | None = None

    def protects(self, alias: str) -> bool:
        """In any letter case: to MLflow `Champion` is another alias, but not to a reader."""
        protected = [*self.protected_aliases, *filter(None, [self.on_approval])]
        return alias.strip().casefold() in (name.casefold() for name in protected)


class Policy(Section):
    format: Format
    name: str = Field(min_length=1, max_length=200)
    audit: Requirements = Requirements()
    statistics: Statistics = Statistics()
    rules: tuple[Rule, ...]
    promotion: Promotion = Promotion()

    @field_validator("rules")
    @classmethod
    def _can_block(cls, rules: tuple[Rule, ...]) -> tuple[Rule, ...]:
        if not any(rule.severity == "block" for rule in rules):
            raise ValueError("no rule can block, so every model would pass. Add one without 'severity: warn'.")
        return rules
