"""One rule of a policy: its metric, its bound, and the cells and groups that it applies to."""

import re
from typing import Annotated, Literal, Self, get_args

from pydantic import AfterValidator, Field, model_validator

from mfarm_gate.gate.benchmark.recorded import attribute_named
from mfarm_gate.gate.metrics.catalog import METRICS, Metric
from mfarm_gate.gate.metrics.cell import Standard
from mfarm_gate.gate.policy.values import (
    Alias,
    BenchmarkName,
    MetricName,
    Number,
    OneVersion,
    Quantization,
    Tier,
    Word,
    spelt_as,
)
from mfarm_gate.gate.terms import CellKey
from mfarm_gate.gate.yamlfile import Section


class Scope(Section):
    """Some cells. A missing key means all."""

    benchmarks: tuple[BenchmarkName, ...] | None = Field(default=None, min_length=1, description="The tasks.")
    tiers: tuple[Tier, ...] | None = Field(default=None, min_length=1, description="How much of the note is shown.")
    quantizations: tuple[Quantization, ...] | None = Field(
        default=None, min_length=1, description="How far the weights are compressed."
    )

    def axes(self) -> dict[str, tuple[str, ...] | None]:
        """Gives the names on each axis, in the order of a `CellKey`."""
        return {"benchmarks": self.benchmarks, "tiers": self.tiers, "quantizations": self.quantizations}

    def covers(self, key: CellKey) -> bool:
        """Says whether the cell is among these."""
        pairs = zip(self.axes().values(), key, strict=True)
        return all(names is None or name in names for names, name in pairs)


class Than(Section):
    """What a relative rule compares with: one alias, version, quantization or tier."""

    alias: Alias | None = Field(default=None, description="The version that holds this alias, on the same cases.")
    if_none: Annotated[Literal["pass", "block"], spelt_as(["pass", "block"])] | None = Field(
        default=None, description="What happens while no version holds the alias."
    )
    version: OneVersion | None = Field(default=None, description="This version, as models:/NAME/3, on the same cases.")
    quantization: Quantization | None = None
    tier: Tier | None = None

    def __str__(self) -> str:
        if self.tier:
            return f"the {self.tier} tier"
        return self.quantization or self.version or f"'{self.alias}'"

    @property
    def holder(self) -> str | None:
        """Names the alias or the version whose audit has the figures. None if they are of another cell."""
        return self.alias or self.version

    def counterpart(self, key: CellKey) -> CellKey:
        """Gives the cell that `key` is compared with."""
        return CellKey(key.benchmark, self.tier or key.tier, self.quantization or key.quantization)

    @model_validator(mode="after")
    def _names_one_thing(self) -> Self:
        if [self.alias, self.version, self.quantization, self.tier].count(None) != 3:
            raise ValueError("'than' takes one of 'alias', 'version', 'quantization' and 'tier'. Give exactly one.")
        if self.alias and not self.if_none:
            raise ValueError(f"say what happens while there is no {self}. Add 'if_none: pass' or 'if_none: block'.")
        if self.if_none and not self.alias:
            raise ValueError("'if_none' goes only with 'alias'. Remove it.")
        return self


def _metric_meant(typed: str) -> Metric | None:
    """Finds a metric by its name as typed, in any letter case and punctuation."""
    by_letters = {name.replace("_", ""): metric for name, metric in METRICS.items()}
    return by_letters.get(re.sub(r"[\W_]", "", typed.lower()))


class Rule(Scope):
    """One threshold, applied to each cell."""

    name: str = Field(min_length=1, max_length=200, description="Your own words; shown in every report.")
    metric: MetricName = Field(description="What is measured.")
    min: Number | None = Field(default=None, description="The lowest value that passes, as 0.8 or 80%.")
    max: Number | None = Field(default=None, description="The highest value that passes, as 0.05 or 5%.")
    max_worse: Number | None = Field(default=None, description="How much worse than `than` passes: 0.02 is 2 in 100.")
    than: Than | None = None
    severity: Annotated[Literal["block", "warn"], spelt_as(["block", "warn"])] = Field(
        default="block", description="`warn` reports a shortfall, but does not block."
    )
    attributes: tuple[Word, ...] | None = Field(
        default=None,
        min_length=1,
        description="Judge only the differences that each of these makes, such as language. They must be varied.",
    )
    recorded: tuple[Annotated[Word, AfterValidator(attribute_named)], ...] | None = Field(
        default=None, min_length=1, description="Judge real groups by these recorded attributes too, such as age."
    )
    real_groups: Annotated[Standard, spelt_as(get_args(Standard))] = Field(
        default="screen", description="`screen` stops a gap that is shown. `proof` passes only one shown to be small."
    )
    cuts: tuple[Word, ...] | None = Field(
        default=None,
        min_length=1,
        exclude_if=lambda cuts: cuts is None,
        description="Judge it at these cuts in place of the main one. Each is named by its last level in need.",
    )
    only_if_varied: bool = Field(
        default=False,
        description="Pass over a cell in which nothing is varied. Without this, such an audit is refused.",
    )

    def covers(self, key: CellKey) -> bool:
        """Says whether the rule applies to the cell. A cell is not compared with itself."""
        if self.than and not self.than.holder and self.than.counterpart(key) == key:
            return False
        return super().covers(key)

    @property
    def blocks(self) -> bool:
        """Says whether a shortfall blocks the model. Otherwise it only warns."""
        return self.severity == "block"

    @property
    def limit(self) -> float | None:
        """Gives the bound that keeps bad models out. A relative rule has none."""
        return self.min if METRICS[self.metric].bound == "min" else self.max

    @property
    def holder(self) -> str | None:
        """Names the alias or the version that it compares with, if any."""
        return self.than.holder if self.than else None

    @property
    def can_fail(self) -> bool:
        """Says whether any value of the metric would miss the bound."""
        metric = METRICS[self.metric]
        if self.max_worse is not None:
            return self.max_worse < metric.highest
        min_binds = self.min is not None and self.min > metric.lowest
        max_binds = self.max is not None and self.max < metric.highest
        return min_binds or max_binds

    @property
    def threshold(self) -> str:
        """Puts the bound in words, as "at most 0.05"."""
        if self.than:
            return f"at most {self.max_worse:.12g} worse than {self.than}"
        bounds = (("least", self.min), ("most", self.max))
        return " and ".join(f"at {side} {bound:.12g}" for side, bound in bounds if bound is not None)

    @model_validator(mode="before")
    @classmethod
    def _in_its_unit(cls, keys: object) -> object:
        if not isinstance(keys, dict):
            return keys
        metric = _metric_meant(str(keys.get("metric")))
        is_whole = metric is not None and metric.whole
        runs_to_one = metric is None or metric.highest == 1
        lowest = str(keys.get("min"))
        for key in ("min", "max", "max_worse"):
            typed = str(keys.get(key))
            if is_whole and re.search(r"[.,]\d{3}", typed):
                name = str(keys["metric"]).lower()
                raise ValueError(f"'{typed}' could be a thousand or a fraction. Write {name} in digits alone, as 1000.")
            if not runs_to_one and "%" in typed:
                raise ValueError(f"{keys['metric']} is not a share, so '{typed}' is no bound. Write a plain number.")
            if runs_to_one and typed == "1" and lowest != "1":
                raise ValueError("every possible value meets a bound of 1. For 1 patient in 100, write 1%.")
        if percent := re.fullmatch(r"(0?[.,]\d+)\s*%", lowest):
            raise ValueError(f"'{lowest}' is under 1 in 100. Write {percent[1]}, without the %.")
        return keys

    @model_validator(mode="after")
    def _bounded(self) -> Self:
        metric = METRICS[self.metric]
        relative = self.than is not None or self.max_worse is not None
        if relative and (self.than is None or self.max_worse is None or (self.min, self.max) != (None, None)):
            raise ValueError(f"rule '{self.name}' compares, so it needs 'max_worse' and 'than', and no 'min' or 'max'.")
        if not relative and self.limit is None:
            better = "higher" if metric.bound == "min" else "lower"
            raise ValueError(f"rule '{self.name}' needs a '{metric.bound}': a {better} {self.metric} is better.")
        if self.only_if_varied and not metric.paired:
            raise ValueError(
                f"{self.metric} needs nothing to be varied, so it always applies. Remove 'only_if_varied'."
            )
        if self.attributes and metric.real_only:
            raise ValueError(f"{self.metric} compares real groups, so name its attributes under 'recorded'.")
        if self.attributes and not metric.compares_groups:
            raise ValueError(f"{self.metric} does not compare groups, so it takes no 'attributes'. Remove that.")
        if (self.recorded or self.real_groups == "proof") and not metric.is_by_group:
            raise ValueError(f"{self.metric} is not measured in real groups. Remove 'recorded' and 'real_groups'.")
        if self.cuts and (relative or not metric.applies_at_any_cut):
            raise ValueError("only a 'min' or a 'max' on counted cases, such as tpr_worst, takes 'cuts'. Remove that.")
        if self.max_worse is not None and self.max_worse < 0:
            raise ValueError("'max_worse' cannot be under 0. Write 0 for 'no worse at all'.")
        for bound in (self.min, self.max, self.max_worse):
            if bound is not None:
                self._require_in_range(bound)
        if self.min is not None and self.max is not None and self.min > self.max:
            raise ValueError(f"rule '{self.name}' has its min above its max. Swap them.")
        return self

    def _require_in_range(self, bound: float) -> None:
        metric = METRICS[self.metric]
        if bound < metric.lowest and self.than is None:
            raise ValueError(f"{self.metric} is never under {metric.lowest:g}, so {bound:g} is no bound.")
        if bound > metric.highest:
            problem = f"{self.metric} runs from {metric.lowest:g} to {metric.highest:g}, so {bound:g} is no bound."
            if metric.highest != 1:
                raise ValueError(problem)
            fix = f"Write {bound:g}% for {bound:g} in 100." if bound <= 100 else "Write 0.8, or 80%."
            raise ValueError(f"{problem} {fix}")
        if metric.whole and not bound.is_integer():
            raise ValueError(f"{self.metric} are whole, so {bound:g} is no bound. Write a number such as 200.")
