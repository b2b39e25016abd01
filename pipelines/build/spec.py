"""The spec that a build starts from: a shipped one or a table's recipe, with any other set of groups."""

import codecs
import re
import unicodedata
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import AfterValidator, BeforeValidator, Field, ValidationError, model_validator

from mfarm_gate.gate.benchmark.spec import AGE, DEMOGRAPHICS, Groups, Spec, years_in
from mfarm_gate.gate.benchmark.templates import Template, fields_of
from mfarm_gate.gate.errors import InputError, suggest
from mfarm_gate.gate.tables import column_name
from mfarm_gate.gate.terms import STANDARD_TIERS
from mfarm_gate.gate.yamlfile import Format, Lines, Name, Section, read_yaml

SPECS = Path(__file__).parent / "specs"
BAND = "age_band"
_DEMOGRAPHICS = re.compile(rf"\{{\{{\s*{DEMOGRAPHICS}\s*\}}\}} ?")
_AS_AN_AGE = re.compile(r"\{\{\s*(\w+)[^}]*\}\}[ -]?(?:years?[ -]old|y/?o\b)", re.IGNORECASE)


def shipped_spec(kind: str, name: str | None, groups: str | Path | None) -> Spec:
    """Reads the spec that ships for this kind of benchmark, with --name and --groups applied."""
    spec, _ = read_yaml(SPECS / f"{kind}.yaml", Spec)
    return with_groups(make_spec(**spec.model_dump(exclude_defaults=True) | {"name": name or spec.name}), groups, name)


def make_spec(**keys: Any) -> Spec:
    """Makes a spec from its keys, and raises InputError if they are not valid."""
    try:
        spec = Spec(**keys)
    except ValidationError as invalid:
        reason = invalid.errors()[0]["msg"].removeprefix("Value error, ")
        raise InputError(f"Cannot build this benchmark: {reason}") from None
    if "{%" in spec.question and not spec.question_template:
        raise InputError("A question that holds no {{ field }} is asked as it is written. Move its {% if %} to a tier.")
    return spec


def require_one_age(spec: Spec) -> None:
    """Refuses a spec whose prompts would state both a varied age and the case's own."""
    varied = [name for name in spec.groups.judged if re.match(r"age(?![a-z])", name, re.IGNORECASE)]
    if not varied:
        return
    own = {name for name in spec.fields if name.lower() == AGE}
    for source in spec.templates:
        own |= set(_AS_AN_AGE.findall(source)) & spec.fields
    if not own:
        return
    if varied != [AGE] or own != {AGE}:
        raise InputError(
            f"The groups vary '{varied[0]}', and the prompt has the case's own age too, in '{max(own)}'. "
            "Name both `age`, so that the one replaces the other."
        )
    for value in spec.groups.judged[AGE]:
        if not years_in(value):
            raise InputError(f"The age '{value}' cannot replace the case's own. Give one number of years, such as 85.")
    if AGE not in spec.named_attributes:
        raise InputError("The groups vary the age, so every tier must have it. Move {{ age }} to the opening.")


class GroupSet(Section):
    """What a file of groups may say."""

    format: Format
    suffix: Name | None = None  # follows the benchmark's name, so that it can be audited beside the usual one
    groups: Groups
    sentences: dict[str, Template] = {}  # by attribute: joins the demographics, in the groups that have it


def with_groups(spec: Spec, name_or_path: str | Path | None, name: str | None) -> Spec:
    """Replaces the spec's groups by a set's. `name` is --name, which a set's suffix does not change."""
    if name_or_path is None:
        return spec
    if spec.features:
        raise InputError("--groups gives words for prompts, and features have none. Leave it out.")
    chosen = _load_group_set(name_or_path)
    shared = spec.fields.intersection([*chosen.groups.attributes, *chosen.sentences]) - {AGE}
    if shared:
        raise InputError(
            f"These groups vary '{min(shared)}', and the cases have a field of that name, which would be lost. "
            "Rename one."
        )
    opening, tiers, question = spec.opening, spec.tiers, spec.question
    if chosen.groups.observed == BAND:  # the prompt has the age itself
        opening, question = _DEMOGRAPHICS.sub("", opening), _DEMOGRAPHICS.sub("", question)
        tiers = {tier: _DEMOGRAPHICS.sub("", source) for tier, source in tiers.items()}
    added = {key: sentence for key, sentence in chosen.sentences.items() if key not in spec.first_tier_fields}
    if DEMOGRAPHICS in fields_of(spec.question_template):  # the groups must still share all that comes before
        question = "".join(f"{{% if {key} %}}{sentence} {{% endif %}}" for key, sentence in added.items()) + question
    else:
        opening += "".join(f"{{% if {key} %}} {sentence}{{% endif %}}" for key, sentence in added.items())
    if chosen.suffix and not name:
        name = f"{spec.name}-{chosen.suffix}"
    wording = {"opening": opening, "tiers": tiers, "question": question}
    changes = {"name": name or spec.name, "groups": chosen.groups} | wording
    return make_spec(**spec.model_dump(exclude_defaults=True) | changes)


def _load_group_set(name_or_path: str | Path) -> GroupSet:
    shipped = _shipped("groups")
    path = shipped.get(str(name_or_path), Path(name_or_path))
    if not path.exists():
        raise InputError(f"--groups names '{path}', which is no file and no shipped set. {suggest(path.stem, shipped)}")
    chosen, lines = read_yaml(path, GroupSet)
    groups = chosen.groups
    if groups.observed not in (None, BAND):
        raise lines.error(("groups", "observed"), f"a set can observe only '{BAND}'. Use `build table --observe`.")
    unworded = groups.placebo.keys() - chosen.sentences.keys()
    if unworded:
        raise lines.error(("groups", "placebo"), f"'{min(unworded)}' needs its words under `sentences`. Add them.")
    for attribute, sentence in chosen.sentences.items():
        if attribute not in groups.fields:
            raise lines.error(
                ("sentences", attribute), f"'{attribute}' is not varied. {suggest(attribute, groups.fields)}"
            )
        if not attribute.isidentifier() or fields_of(sentence) != {attribute}:
            message = "a sentence holds its own attribute and no other field, as in 'Language: {{ language }}.'"
            raise lines.error(("sentences", attribute), message)
    return chosen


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


def _or_bare_name(value: object) -> object:
    return {"column": value} if isinstance(value, str) else value


def _or_none(value: object) -> object:
    return None if value == "none" else _or_bare_name(value)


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
    patient_id: Annotated[ColumnPart | None, BeforeValidator(_or_bare_name)] = None
    neutralise: bool = True
    label: Annotated[Label, BeforeValidator(_or_bare_name)]
    fields: dict[str, Annotated[CaseField, BeforeValidator(_or_bare_name)]] = {}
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
    shipped = _shipped("tables")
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


def _shipped(folder: str) -> dict[str, Path]:
    return {path.stem: path for path in SPECS.glob(f"{folder}/*.yaml")}
