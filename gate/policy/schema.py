"""What a policy file may say. A typo must never loosen the gate, so every doubt is an error.

The descriptions are what an editor shows, through policy.schema.json.
"""

import textwrap
from collections.abc import Iterable
from dataclasses import dataclass, field
from datetime import UTC, datetime, time, timedelta
from difflib import get_close_matches
from pathlib import Path
from typing import Annotated, Self, get_args

from pydantic import Field, PrivateAttr, field_validator

from mfarm_gate.gate import limits
from mfarm_gate.gate.candidate.abilities import Kind
from mfarm_gate.gate.files import value_digest
from mfarm_gate.gate.metrics.measure import TOLERANCE
from mfarm_gate.gate.metrics.mfarm import Correction, Significance
from mfarm_gate.gate.policy.rule import Rule, Scope
from mfarm_gate.gate.policy.values import Alias, Confidence, Day, Days, Digest, Number, OneModel, Word, spelt_as
from mfarm_gate.gate.terms import AS_SAVED, AS_SERVED, STANDARD_QUANTIZATIONS, CellKey
from mfarm_gate.gate.yamlfile import Format, Lines, Name, Section

DAYS_WITHOUT_WEIGHTS = 30  # how long an approval lasts where the gate cannot see the model change
_EDITS_IN_A_TITLE = 6
Role = Word  # of a reviewer, such as "clinical lead"


class Requirements(Scope):
    """What every audit must cover."""

    kinds: tuple[Annotated[Kind, spelt_as(get_args(Kind))], ...] = Field(
        default=("language",),
        min_length=1,
        description="What may be audited: `language` models, `tabular` ones, or a `table` of scores.",
    )
    allow_synthetic: bool = Field(default=False, description="Accept generated cases.")
    allow_offsets: bool = Field(
        default=False, description="Accept per-group offsets, which use a patient's protected attributes to decide."
    )
    groups: tuple[Word, ...] | None = Field(
        default=None, min_length=1, description="The groups that these benchmarks must have, such as Black-Female."
    )
    small_groups: tuple[Word, ...] = Field(
        default=(), description="Real groups that are too small for the full proof. They are screened instead."
    )
    stop_early: bool = Field(default=False, description="Stop scoring once the verdict is clear.")
    budget_retries: bool = Field(
        default=True, description="A model's inconclusive tries on the same patients share one error budget."
    )
    digests: dict[Name, Digest] = Field(default={}, description="Accept only these exact benchmarks.")

    @property
    def scored_quantizations(self) -> tuple[str, ...]:
        """Gives those that an audit scores. Only a language model can be quantized."""
        return self.quantizations or (STANDARD_QUANTIZATIONS if "language" in self.kinds else (AS_SAVED,))


class Statistics(Section):
    """How the mFARM scores are computed."""

    alpha: Number = Field(default=0.05, gt=0, lt=1, description="The level at which a test is significant.")
    correction: Annotated[Correction, spelt_as(get_args(Correction))] = "bonferroni"
    tolerance: Number = Field(default=TOLERANCE, ge=0, lt=0.5, description="The shift that `_material` passes over.")
    fairness_weight: Number = Field(
        default=0.5,
        gt=0,
        lt=1,
        description="Fairness's share in `fab_weighted`. Accuracy has the rest.",
    )

    @property
    def significance(self) -> Significance:
        return Significance(self.alpha, self.correction)


class Waiver(Section):
    """Lets one model fall short of one rule, for a time."""

    rule: str = Field(min_length=1, max_length=200, description="The rule's name.")
    model: OneModel = Field(max_length=300, description="Its name in MLflow, or models:/NAME/3 for one version.")
    reason: str = Field(min_length=1, max_length=1000, description="Shown in the report. No patient details.")
    approver: str = Field(min_length=1, max_length=200, description="Who granted it.")
    expires: Day = Field(description="Its last day, in UTC, as 2030-03-31.")

    @property
    def ends(self) -> datetime:
        """Gives its last second."""
        return datetime.combine(self.expires + timedelta(days=1), time(), UTC) - timedelta(seconds=1)

    def __str__(self) -> str:
        return f"Waived until {self.expires} by {self.approver}: {self.reason.strip().rstrip('.')}."


class Promotion(Section):
    """What an approval allows, and for how long."""

    protected_aliases: tuple[Alias, ...] = Field(default=(), description="Only an approved version may take these.")
    on_approval: Alias | None = Field(default=None, description="An approval moves this alias by itself.")
    approval_days: Days | None = Field(
        default=None, description="An approval expires after this, or `never`. Left out: 365, or 30 with no files."
    )
    sign_off: tuple[Role, ...] = Field(
        default=(), max_length=20, description="An approval counts only once a reviewer in each of these has signed it."
    )

    @field_validator("sign_off")
    @classmethod
    def _each_once(cls, roles: tuple[str, ...]) -> tuple[str, ...]:
        if len({role.casefold() for role in roles}) < len(roles):
            raise ValueError("a role is listed twice, and one reviewer would sign for both. Give each its own name.")
        return roles

    @field_validator("protected_aliases")
    @classmethod
    def _not_misspelt(cls, aliases: tuple[str, ...]) -> tuple[str, ...]:
        listed = [alias.casefold() for alias in aliases]
        for usual in {"champion", "production"} - set(listed):
            if near := [alias for alias in get_close_matches(usual, listed, cutoff=0.85) if usual not in alias]:
                raise ValueError(
                    f"'{near[0]}' leaves '{usual}' unprotected. Correct it; or, if both are meant, list both."
                )
        return aliases

    @property
    def days(self) -> int | None:
        """Gives how long an approval of a model's files lasts. None means for ever."""
        return None if self.approval_days == "never" else self.approval_days or 365

    @property
    def days_without_weights(self) -> int:
        """Gives how long an approval of a server or a table lasts. It always ends, as the model can change unseen."""
        return self.approval_days if isinstance(self.approval_days, int) else DAYS_WITHOUT_WEIGHTS

    def days_for(self, cells: Iterable[CellKey]) -> int | None:
        """Gives how long an approval of these cells lasts."""
        return self.days_without_weights if any(key.quantization == AS_SERVED for key in cells) else self.days

    @property
    def aliases(self) -> list[str]:
        """Lists every alias that needs an approval."""
        if self.on_approval:
            return [*self.protected_aliases, self.on_approval]
        return list(self.protected_aliases)

    def protects(self, alias: str) -> bool:
        """Says whether the alias needs an approval. Letter case is ignored, as a reader ignores it."""
        return alias.strip().casefold() in (name.casefold() for name in self.aliases)


@dataclass(frozen=True)
class _Source:
    """Where a policy was read from. Policies that say the same are equal, whatever their sources."""

    lines: Lines = field(compare=False)
    edits: tuple[str, ...] = field(default=(), compare=False)


class Policy(Section):
    """What a model must achieve before mfarm-gate approves it."""

    format: Format = Field(json_schema_extra={"const": 1})
    name: str = Field(min_length=1, max_length=200)
    confidence: Confidence = Field(
        default=0.95,
        description="A rate passes only if it is shown to hold. `none` judges each figure as it was measured.",
    )
    audit: Requirements = Requirements()
    statistics: Statistics = Statistics()
    rules: tuple[Rule, ...] = Field(max_length=limits.RULES)
    waivers: tuple[Waiver, ...] = Field(default=(), max_length=limits.RULES)
    promotion: Promotion = Promotion()
    _source: _Source = PrivateAttr(default=_Source(Lines(Path("the policy"))))

    def with_source(self, lines: Lines, edits: Iterable[str] = ()) -> Self:
        """Returns a copy that knows which file it was read from."""
        copy = self.model_copy()
        copy._source = _Source(lines, tuple(edits))
        return copy

    def with_rules(self, rules: Iterable[Rule]) -> Self:
        """Returns a copy with these rules in place of its own. They are not validated."""
        return self.model_copy(update={"rules": tuple(rules)})

    @property
    def blocking_rules(self) -> list[Rule]:
        return [rule for rule in self.rules if rule.blocks]

    @property
    def lines(self) -> Lines:
        """Gives its file, and the line of each value there, for error messages."""
        return self._source.lines

    @property
    def text(self) -> str:
        """Gives its file as it was written, with the comments."""
        return self.lines.text

    @property
    def edits(self) -> tuple[str, ...]:
        """Says how it differs from the shipped policy whose name it bears."""
        return self._source.edits

    @property
    def title(self) -> str:
        """Names the policy for a reader. An edited copy of a shipped one says how it differs."""
        if not self.edits:
            return self.name
        shown = [textwrap.shorten(edit, 100, placeholder=" …") for edit in self.edits[:_EDITS_IN_A_TITLE]]
        if more := len(self.edits) - len(shown):
            shown.append(f"and {more} more")
        return f"{self.name} (edited: {'; '.join(shown)})"

    @property
    def digest(self) -> str:
        """Names the policy in its approvals. Comments and layout do not change it.

        Nor do waivers: one model's must not end the others' approvals, and an approval names those that it rests on.
        Nor do `confidence: none` and `approval_days: never`, which stored policies said by leaving those keys out.
        An approval that rests on either ends when the line is removed; see gate/signing/standing.py.
        """
        content = self.model_dump(mode="json", exclude_defaults=True, exclude={"waivers", "confidence"})
        if self.confidence and "confidence" in self.model_fields_set:
            content["confidence"] = self.confidence
        if self.promotion.approval_days == "never":
            del content["promotion"]["approval_days"]
            if not content["promotion"]:
                del content["promotion"]
        return value_digest(content)

    @property
    def passes_without_holder(self) -> bool:
        """Says whether a blocking rule would pass a version that has no other to be compared with."""
        return any(rule.than and rule.than.if_none == "pass" for rule in self.blocking_rules)

    @property
    def models_compared_with(self) -> set[str]:
        """Names the registered models of the fixed versions that its rules compare with."""
        return {rule.than.version.split("/")[1] for rule in self.rules if rule.than and rule.than.version}

    @property
    def needs_past_approvals(self) -> bool:
        """Says whether approvals must outlive their versions, so that deleting one cannot change a comparison."""
        return self.passes_without_holder or bool(self.models_compared_with)

    def is_same_as(self, other: Self) -> bool:
        """Tells whether both judge and sign alike, also in what the digest leaves out."""
        return self == other and self.digest == other.digest

    def rules_by_holder(self) -> dict[str, list[Rule]]:
        """Groups the rules that compare with another version, by its alias or its address."""
        by_holder: dict[str, list[Rule]] = {}
        for rule in self.rules:
            if rule.holder:
                by_holder.setdefault(rule.holder, []).append(rule)
        return by_holder

    def waiver(self, rule: str, model: str | None, number: int | None) -> Waiver | None:
        """Finds the rule's waiver for this version that lasts longest, though it may have expired."""
        own = [w for w in self.waivers if w.rule == rule and w.model in (model, f"models:/{model}/{number}")]
        return max(own, key=lambda waiver: waiver.expires, default=None)

    @property
    def confidence_words(self) -> str:
        """Writes the confidence as "95%"."""
        return f"{100 * (self.confidence or 0):.10g}%"

    @field_validator("rules")
    @classmethod
    def _can_block(cls, rules: tuple[Rule, ...]) -> tuple[Rule, ...]:
        blocking = [rule for rule in rules if rule.blocks]
        if not blocking:
            raise ValueError("no rule can block, so every model would pass. Add one without 'severity: warn'.")
        if all(rule.only_if_varied for rule in blocking):
            raise ValueError("no rule can block where nothing is varied. Add one without 'only_if_varied'.")
        if all(rule.cuts for rule in blocking):
            raise ValueError("no rule can block at the main cut. Add one without 'cuts'.")
        if all(rule.holder for rule in blocking):
            raise ValueError("no rule can block a version that has no other to compare with. Add one with min or max.")
        return rules
