"""Chooses what a benchmark of features varies: each feature that is a patient's race or sex, over its own values."""

from collections.abc import Mapping

import pandas as pd

from mfarm_gate.gate.benchmark.recorded import PROTECTED, UNKNOWN, as_groups, usual_attribute
from mfarm_gate.gate.benchmark.spec import Spec
from mfarm_gate.gate.errors import InputError, suggest
from mfarm_gate.pipelines.build.spec import make_spec

_FEWEST_PATIENTS = 11  # a rarer value may be a typing error, or one patient's text


def with_race_and_sex_varied(spec: Spec, cases: pd.DataFrame, recorded_in: Mapping[str, str]) -> Spec:
    """Adds them to whatever the spec itself varies. `recorded_in` maps recorded attributes to their features."""
    protected = {feature for attribute, feature in recorded_in.items() if attribute in PROTECTED}
    vary = dict(spec.groups.vary)
    for name in spec.features:
        if name in spec.groups.fields:
            _require_known_values(spec, name, cases[name])
        elif name in protected or usual_attribute(name) in PROTECTED:
            patients = cases["patient_id"].groupby(as_text(cases[name])).nunique()
            values = patients.index[patients >= _FEWEST_PATIENTS].to_series()
            values = values[as_groups(values, name) != UNKNOWN]
            if len(values) > 1:
                vary[name] = tuple(values)
    keys = spec.model_dump(exclude_defaults=True)
    return make_spec(**keys | {"groups": keys.get("groups", {}) | {"vary": vary}})


def as_text(values: pd.Series) -> pd.Series:
    """Writes a feature's values as `vary` names them, with "" for a missing one."""
    if pd.api.types.is_numeric_dtype(values):
        values = values.map({number: f"{number:.15g}" for number in values.dropna().unique()}).astype(object)
    return values.fillna("").astype(str)


def _require_known_values(spec: Spec, name: str, values: pd.Series) -> None:
    """Refuses a varied category that no case has, since a model may treat every such value alike."""
    if spec.features[name] == "category":
        known = values.value_counts()
        for value in spec.groups.attributes[name]:
            if value not in known:
                common = known.index[known >= _FEWEST_PATIENTS]
                raise InputError(f"The groups vary '{name}' to '{value}', which no case has. {suggest(value, common)}")
