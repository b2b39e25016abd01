"""A recipe: the spec of `build table`, which says how a site's export is read."""

import codecs
import re
import unicodedata
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Annotated, Self

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from mfarm_gate.gate.benchmark.recorded import (
    ATTRIBUTE_NAMES,
    ETHNICITY,
    RECORDED,
    attribute_named,
    best_name,
    usual_attribute,
)
from mfarm_gate.gate.benchmark.spec import AGE, DEMOGRAPHICS, Spec
from mfarm_gate.gate.errors import InputError, suggest
from mfarm_gate.gate.tables import column_name, stream_table
from mfarm_gate.gate.tables.packed import ANY_TABLE
from mfarm_gate.gate.terms import STANDARD_TIERS
from mfarm_gate.gate.yamlfile import Lines, Section, read_yaml
from mfarm_gate.pipelines.build.spec import shipped_files


def plain_code(code: str) -> str:
    """Normalises a code, so that `01`, `1.0` and `1` are one, and so are `Yes.` and `yes`."""
    folded = unicodedata.normalize("NFKC", code).strip().casefold()
    without_zeros = re.sub(r"^(-?)0*(\d+)(?:[.,]0+)?$", r"\1\2", folded)
    return without_zeros.rstrip(".") or code.strip()


def _require_distinct(codes: Sequence[str]) -> None:
    seen: dict[str, str] = {}
    for code in codes:
        if plain_code(code) in seen:
            raise ValueError(f"'{seen[plain_code(code)]}' and '{code}' read as the same value. Keep one.")
        seen[plain_code(code)] = code


def _encoding(name: str) -> str:
    try:
        "".encode(name)
        return codecs.lookup(name).name
    except LookupError:
        raise ValueError(f"there is no encoding '{name}'. Write one such as utf-8 or cp1252.") from None


def _with_one_group(pattern: str) -> str:
    try:
        groups = re.compile(pattern).groups
    except (re.error, OverflowError, RecursionError) as error:
        raise ValueError(f"this is no regular expression ({error}). Correct it, and put it in single quotes.") from None
    if groups != 1:
        raise ValueError("put one pair of brackets around the part to keep. Write any other pair as (?:...).")
    return pattern


def _or_column_name(value: object) -> object:
    """Lets `age: Age` stand for `age: {column: Age}`."""
    return {"column": value} if isinstance(value, str) else value


def _or_none(value: object) -> object:
    return None if value == "none" else _or_column_name(value)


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


class ColumnPart(Section):
    """A column, or a part of each of its cells."""

    column: Column
    extract: Annotated[str, AfterValidator(_with_one_group)] | None = None  # a regular expression, whose group is kept


class CaseField(ColumnPart):
    """How a column becomes a field that the templates can read."""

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


class TableSection(Section):
    """The spec's `table` section: how to read the export."""

    source: str = ""  # its credit, for the provenance
    synthetic: bool = False
    encoding: Annotated[str, AfterValidator(_encoding)] | None = None
    missing: tuple[str, ...] = ()  # further ways in which the export says "no value"
    case_id: Column | None = None
    patient_id: Annotated[ColumnPart | None, BeforeValidator(_or_column_name)] = None
    neutralise: bool = True
    label: Annotated[Label, BeforeValidator(_or_column_name)]
    fields: dict[str, Annotated[CaseField, BeforeValidator(_or_column_name)]] = {}
    recorded: dict[Column, Annotated[CaseField | None, BeforeValidator(_or_none)]] = {}
    prevalence: float | None = Field(default=None, gt=0, lt=1)  # the real share in need, if the table's is not that

    @property
    def columns(self) -> list[str]:
        """Lists each column that the spec names, once."""
        parts = filter(None, [self.patient_id, *self.fields.values(), *self.recorded.values()])
        named = [self.label.column, self.case_id, *(part.column for part in parts)]
        return list(dict.fromkeys(filter(None, named)))


class Recipe(Spec):
    """A benchmark's spec, with how to read its table."""

    table: TableSection


def load_recipe(name_or_path: str | Path) -> Recipe:
    """Reads a `build table` spec from a file or by a shipped name, and checks its fields."""
    shipped = shipped_files("tables")
    path = shipped.get(str(name_or_path), Path(name_or_path))
    if not path.exists():
        raise InputError(
            f"There is no spec file '{path}', and no shipped spec of that name. {suggest(path.stem, shipped)}"
        )
    recipe, lines = read_yaml(path, Recipe)
    fields = {name: CaseField(column=name) for name in recipe.features} | recipe.table.fields
    recipe = recipe.model_copy(update={"table": recipe.table.model_copy(update={"fields": fields})})
    for name, recorded in recipe.table.recorded.items():
        if not name.isidentifier():
            raise lines.error(("table", "recorded", name), f"an attribute cannot be named '{name}'. Use a plain word.")
        if recorded and recorded.model_fields_set - {"column", "extract", "codes", "missing"}:
            raise lines.error(("table", "recorded", name), "keep only 'column', 'extract', 'codes' and 'missing'.")
    if recipe.levels and recipe.table.label.model_fields_set - {"column", "missing"}:
        raise lines.error(("table", "label"), "with 'levels', the column holds a level. Keep 'column' and 'missing'.")
    undefined = recipe.fields - set(fields)
    if undefined:
        name = min(undefined)
        raise lines.error(("table", "fields"), f"'{name}' is used, but is not a field. {suggest(name, fields)}")
    for name, field in fields.items():
        if name != AGE and name in recipe.group_fields & recipe.template_fields:
            raise lines.error(
                ("table", "fields", name), f"the groups vary '{name}' too. Rename the field, or remove it."
            )
        if name in (*recipe.case_columns, DEMOGRAPHICS) or not (name.isidentifier() or recipe.features):
            raise lines.error(("table", "fields", name), f"a field cannot be named '{name}'. Use another plain word.")
        if field.column == recipe.table.label.column:
            place = ("features", name) if name in recipe.features else ("table", "fields", name)
            raise lines.error(place, "this is the label's column, which gives the answer away.")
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


def recorded_fields(
    file: Path,
    columns: Collection[str],
    named: Mapping[str, CaseField | None],
    fields: Mapping[str, CaseField],
    encoding: str | None = None,
) -> dict[str, CaseField]:
    """Maps each recorded attribute to how it is read. `columns` are any that the file's header must have.

    It is as the spec has `named` it, or else the one of `fields`, or of the file's columns, that has a usual name.
    An attribute that is named with None is left out.
    """
    header = stream_table(file, columns, encoding, limit=ANY_TABLE)[0].names
    by_name = {name: CaseField(column=name) for name in header if name}
    marked = {name: field for name, field in by_name.items() if name.startswith(RECORDED)}
    found: dict[str, CaseField | None] = {}
    for name, field in named.items():
        usual = usual_attribute(name)
        found[name if usual in named or usual in found else usual] = field
    for attribute in ATTRIBUTE_NAMES:
        for source in (marked, fields, by_name):
            if best := best_name(attribute, source):
                found.setdefault(attribute, source[best])
    race = found.get("race")
    for name, field in (*marked.items(), *fields.items(), *by_name.items()):
        if race and attribute_named(name) == ETHNICITY and race.column != field.column:
            found.setdefault(ETHNICITY, field)
    return {attribute: field for attribute, field in found.items() if field}
