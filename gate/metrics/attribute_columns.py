"""The two columns of a predictions table that say what each group stands for."""

import json
import math
from collections.abc import Mapping
from typing import get_args

import pandas as pd
from pydantic import TypeAdapter, ValidationError

from mfarm_gate.gate.errors import InputError
from mfarm_gate.gate.tables import Table
from mfarm_gate.gate.terms import BASE, Attribute, Variant, Variation, attributes_of

ATTRIBUTES, VARIED = "attributes", "varied"
COLUMNS = [ATTRIBUTES, VARIED]

_VALUES = TypeAdapter(dict[str, str])
_LONGEST = 100  # characters, as for a group's name


def columns_of(groups: pd.Series, variants: Mapping[str, Variant]) -> dict[str, pd.Series]:
    """Writes the columns for these rows' groups. BASE and observed groups have empty cells."""
    texts = {group: json.dumps(dict(variant.values), ensure_ascii=False) for group, variant in variants.items()}
    variations = {group: variant.variation for group, variant in variants.items()}
    return {
        ATTRIBUTES: groups.map(dict.fromkeys(groups.unique(), "") | texts),
        VARIED: groups.map(dict.fromkeys(groups.unique(), "") | variations),
    }


def are_given(table: Table) -> bool:
    """Tells these columns from a table's own of the same names."""
    if ATTRIBUTES in table and table.text(ATTRIBUTES).str.startswith("{").any():
        return True
    return VARIED in table and bool(table.text(VARIED).str.lower().isin(get_args(Variation)).any())


def read_columns(table: Table, predictions: pd.DataFrame) -> dict[str, pd.Series]:
    """Reads the columns from a table that was scored elsewhere, and raises unless they describe its groups."""
    is_variant = predictions["group"] != BASE
    texts = table.text(table.pick(ATTRIBUTES)).where(is_variant, "")
    described = (texts != "").groupby(predictions["benchmark"]).transform("any") & is_variant
    tidy = texts.map({text: _tidy(text) for text in texts.unique()})
    table.refuse(described & (tidy == ""), ATTRIBUTES, 'must give the values in quotes, as {"language": "Spanish"}.')
    varied = table.text(VARIED).str.lower() if VARIED in table else pd.Series("", texts.index)
    varied = varied.mask(varied == "", "crossed").where(described, "")
    table.refuse(described & ~varied.isin(get_args(Variation)), VARIED, "must be crossed, alone or placebo.")
    columns = {ATTRIBUTES: tidy, VARIED: varied}
    for name, column in columns.items():
        first = column.groupby([predictions["benchmark"], predictions["group"]]).transform("first")
        table.refuse(column != first, name, "differs from that of the group's first row. Make them the same.")
    for _, rows in predictions.assign(**columns)[described].groupby("benchmark"):
        _require_complete(_variants(rows), rows)
    return columns


def attributes_in(rows: pd.DataFrame) -> tuple[Attribute, ...]:
    """Gives the attributes of one benchmark's rows. It has none if the table does not say."""
    return attributes_of(_variants(rows)) if ATTRIBUTES in rows else ()


def _variants(rows: pd.DataFrame) -> dict[str, Variant]:
    firsts = rows.drop_duplicates("group")
    described = zip(firsts["group"], firsts[VARIED], firsts[ATTRIBUTES], strict=True)
    return {group: Variant(variation, json.loads(text)) for group, variation, text in described if text}


def _tidy(text: str) -> str:
    """Writes a cell's values in one way. It is empty if they cannot be read."""
    try:
        values = _VALUES.validate_json(text)
    except ValidationError:
        return ""
    if not values or not all(0 < len(word) <= _LONGEST for word in [*values, *values.values()]):
        return ""
    return json.dumps(values, ensure_ascii=False, sort_keys=True)


def _require_complete(variants: Mapping[str, Variant], rows: pd.DataFrame) -> None:
    """Raises unless the groups are those that a benchmark's spec could make."""
    attributes = {attribute.name: attribute for attribute in attributes_of(variants)}
    combinations = math.prod(len(one.groups) for one in attributes.values() if one.variation == "crossed")
    crossed = [variant for variant in variants.values() if variant.variation == "crossed"]
    ways = {(name, variant.variation) for variant in variants.values() for name in variant.values}
    problem = ""
    if len({frozenset(variant.values.items()) for variant in variants.values()}) < len(variants):
        problem = "two groups have the same attributes"
    elif len(ways) > len(dict(ways)):
        problem = "an attribute is varied in two ways"
    elif len({frozenset(variant.values) for variant in crossed}) > 1:
        problem = "crossed groups have different attributes. Write `alone` under `varied` for those that are not"
    elif any(len(variant.values) > 1 for variant in variants.values() if variant.variation != "crossed"):
        problem = "a group that is varied alone has several attributes"
    elif any(attributes.keys().isdisjoint(variant.values) for variant in variants.values()):
        problem = "an attribute has only one value"
    elif crossed and len(crossed) != combinations:
        problem = "some combinations of the crossed attributes have no group"
    elif all(attribute.variation == "placebo" for attribute in attributes.values()):
        problem = "every group is a placebo"
    elif (rows.groupby("case_id")["group"].nunique() == 1).all():
        problem = "each case has one group, so nothing is varied"
    if problem:
        raise InputError(f"By the columns `{ATTRIBUTES}` and `{VARIED}`, {problem}. Correct them, or remove them.")
