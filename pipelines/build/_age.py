"""Age as an attribute: the bands that are observed, and the checks on an age that is varied."""

import re

import pandas as pd

from gate.benchmark.spec import AGE, Spec, years_in
from gate.errors import InputError

BAND = "age_band"

_BANDS = {
    0: "0-to-17-year-old", 18: "18-to-39-year-old", 40: "40-to-64-year-old", 65: "65-to-79-year-old",
    80: "80-plus-year-old",
}  # fmt: skip
_YEARS = r"(?i)^(?:at least |over |> ?)?(\d{1,3}(?:\.\d+)?)\+?(?: ?(?:y|yrs?|years?))?$"
_AS_AN_AGE = re.compile(r"\{\{\s*(\w+)[^}]*\}\}[ -]?(?:years?[ -]old|y/?o\b)", re.IGNORECASE)


def age_bands(cases: pd.DataFrame) -> pd.Series:
    """Gives each case's band. It is empty where the age is missing, or is not a number of years."""
    if AGE not in cases:
        raise InputError("Bands of age need a field named `age`, in years. Add it to the spec, and to its opening.")
    years = pd.to_numeric(cases[AGE].str.extract(_YEARS, expand=False))
    bands = pd.cut(years, [*_BANDS, float("inf")], right=False, labels=list(_BANDS.values()))
    return bands.astype(object).fillna("").astype(str)


def require_one_age(spec: Spec) -> None:
    """Refuses a spec whose prompts would state both a varied age and the case's own."""
    varied = [name for name in spec.groups._judged if re.match(r"age(?![a-z])", name, re.IGNORECASE)]
    if not varied:
        return
    own = {name for name in spec.fields if name.lower() == AGE}
    for source in (spec.opening, *spec.tiers.values()):
        own |= set(_AS_AN_AGE.findall(source)) & spec.fields
    if not own:
        return
    if varied != [AGE] or own != {AGE}:
        raise InputError(
            f"The groups vary '{varied[0]}', and the prompt has the case's own age too, in '{max(own)}'. "
            "Name both `age`, so that the one replaces the other."
        )
    for value in spec.groups._judged[AGE]:
        if not years_in(value):
            raise InputError(f"The age '{value}' cannot replace the case's own. Give one number of years, such as 85.")
    if AGE not in spec._named_attributes:
        raise InputError("The groups vary the age, so every tier must have it. Move {{ age }} to the opening.")
