"""What a `build table` spec may say: a benchmark's spec, and under `table`, how to read the export."""

import codecs
import re
import unicodedata
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Self

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from mfarm_gate.gate.benchmark.folder import CASE_COLUMNS
from mfarm_gate.gate.benchmark.spec import AGE, DEMOGRAPHICS, Spec
from mfarm_gate.gate.benchmark.template import fields_of
from mfarm_gate.gate.errors import InputError, suggest
from mfarm_gate.gate.tables import column_name
from mfarm_gate.gate.terms import STANDARD_TIERS
from mfarm_gate.gate.yamlfile import Lines, Section, read_yaml
from mfarm_gate.pipelines.build.finish import SPECS


def _encoding(name: str) -> str:
    try:
        "".encode(name)
        return codecs.lookup(name).name
    except LookupError:
        raise ValueError(f"there is no encoding '{name}'. Write one such as utf-8 or cp1252.") from None


def plain(code: str) -> str:
    """Normalises a code, so that `01`, `1.0` and `1` are one, and so are `Yes.` and `yes`."""
    folded = unicodedata.normalize("NFKC", code).strip().casefold()
    without_zeros = re.sub(r"^(-?)0*(\d+)(?:[.,]0+)?$", r"\1\2", folded)
    return without_zeros.rstrip(".") or code.strip()


def _require_distinct(codes: Sequence[str]) -> None:
    seen: dict[str, str] = {}
    for code in codes:
        if plain(code) in seen:
            raise ValueError(f"'{seen[plain(code)]}' and '{code}' read as the same value. Keep one.")
        seen[plain(code)] = code


def _or_bare_name(value: object) -> object:
    return {"column": value} if isinstance(value, str) else value


Column = Annotated[str, Field(min_length=1), AfterValidator(column_name)]


class Label(Section):
    """How a column becomes the label. With no rule, the column itself says yes or no."""

    column: Column
    yes: tuple[str, ...] = ()
    no: tuple[str, ...] = ()
    below: float | None = None
    at_least: float | None = None
    missing: tuple[str, ...] = ()

    @model_validator(mode="after")
    def _one_rule(self) -> Self:
        if bool(self.yes) != bool(self.no):
            raise ValueError("list both the 'yes' and the 'no' values, so that no stray value becomes a label.")
        rules_given = [bool(self.yes), self.below is not None, self.at_least is not None]
        if rules_given.count(True) > 1:
            raise ValueError("a label has one rule. Keep 'yes' and 'no', or 'below', or 'at_least'.")
        _require_distinct([*self.yes, *self.no])
        return self


class CaseField(Section):
    """How a column becomes a field that the templates can read."""

    column: Column
    codes: dict[str, str] = {}
    min: float | None = None  # a case outside these is dropped
    max: float | None = None
    optional: bool = False  # otherwise a case without it is dropped
    text: bool = False  # keeps what looks like a number as it is written
    missing: tuple[str, ...] = ()

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        _require_distinct(list(self.codes))
        bounds = [bound for bound in (self.min, self.max) if bound is not None]
        if bounds != sorted(bounds) or (bounds and self.text):
            raise ValueError("'min' must not be above 'max', and a field with 'text' takes neither.")
        return self


class Reading(Section):
    """The spec's `table` section: how to read the export."""

    source: str = ""  # its credit, for the provenance
    synthetic: bool = False
    encoding: Annotated[str, AfterValidator(_encoding)] | None = None
    missing: tuple[str, ...] = ()  # further ways in which the export says "no value"
    case_id: Column | None = None
    patient_id: Column | None = None
    neutralise: bool = True
    label: Annotated[Label, BeforeValidator(_or_bare_name)]
    fields: dict[str, Annotated[CaseField, BeforeValidator(_or_bare_name)]]

    @property
    def columns(self) -> list[str]:
        """Lists each column that the spec names, once."""
        named = [self.label.column, self.case_id, self.patient_id, *(field.column for field in self.fields.values())]
        return list(dict.fromkeys(filter(None, named)))


class Recipe(Spec):
    """A benchmark's spec, with how to read its table."""

    table: Reading


def load_recipe(name_or_path: str | Path) -> Recipe:
    """Reads a `build table` spec from a file or by a shipped name, and checks its fields."""
    shipped = {path.stem: path for path in SPECS.glob("tables/*.yaml")}
    path = shipped.get(str(name_or_path), Path(name_or_path))
    if not path.exists():
        raise InputError(
            f"There is no spec file '{path}', and no shipped spec of that name. {suggest(path.stem, shipped)}"
        )
    recipe, lines = read_yaml(path, Recipe)
    fields = recipe.table.fields
    undefined = recipe.fields - set(fields)
    if undefined:
        name = min(undefined)
        raise lines.error(("table", "fields"), f"'{name}' is used, but is not a field. {suggest(name, fields)}")
    used = set().union(*map(fields_of, [recipe.opening, *recipe.tiers.values()]))
    for name, field in fields.items():
        if name != AGE and name in recipe.group_fields & used:
            raise lines.error(
                ("table", "fields", name), f"the groups vary '{name}' too. Rename the field, or remove it."
            )
        if name in (*CASE_COLUMNS, DEMOGRAPHICS) or not name.isidentifier():
            raise lines.error(("table", "fields", name), f"a field cannot be named '{name}'. Use another plain word.")
        if field.column == recipe.table.label.column:
            raise lines.error(("table", "fields", name), "this is the label's column, which gives the answer away.")
    return recipe.model_copy(update={"tiers": _from_least_context(recipe.tiers, lines)})


def _from_least_context(tiers: dict[str, str], lines: Lines) -> dict[str, str]:
    """Puts the standard tiers in order. Each adds to the one before, but policies and sorted keys have `high` first."""
    in_order = [tier for tier in reversed(STANDARD_TIERS) if tier in tiers]
    if len(in_order) == len(tiers):
        return {tier: tiers[tier] for tier in in_order}
    if in_order != [tier for tier in tiers if tier in STANDARD_TIERS]:
        raise lines.error(
            ("tiers",),
            f"each tier adds to the one before, so '{in_order[-1]}' would have less context than a lower one. "
            f"List them from the least to the most: {', '.join(in_order)}.",
        )
    return tiers
