"""A benchmark of features as one model meets it: what it is asked, and which of its inputs are varied.

BASE is the case as it was recorded, since a feature cannot be left unsaid. Each other group overwrites what it varies.
"""

import json
from collections.abc import Collection, Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from mfarm_gate.gate import limits
from mfarm_gate.gate.benchmark.folder import Benchmark
from mfarm_gate.gate.benchmark.recorded import PROTECTED, UNKNOWN, usual_attribute
from mfarm_gate.gate.benchmark.spec import FEATURES, Groups
from mfarm_gate.gate.errors import AuditError
from mfarm_gate.gate.scoring.features import Input
from mfarm_gate.gate.terms import BASE

_TELLS_A_GROUP = 0.8  # the correlation between a group and a feature's values, from which it is a coding of that group
_FEWEST_OF_A_VALUE = 10  # cases; fewer may all be of one group by chance


def for_inputs(benchmark: Benchmark, inputs: Sequence[Input]) -> Benchmark:
    """Keeps these features, in this order, and varies no others. It is the same benchmark, and keeps its digest."""
    spec, names = benchmark.spec, [one.name for one in inputs]
    if not spec.features:
        return benchmark
    narrowed = {"features": {name: spec.features[name] for name in names}, "groups": _varying(spec.groups, names)}
    return replace(benchmark, spec=spec.model_copy(update=narrowed), digest_of_whole=benchmark.digest)


def _varying(groups: Groups, names: Collection[str]) -> Groups:
    kept = {
        key: {name: values for name, values in getattr(groups, key).items() if name in names}
        for key in ("vary", "vary_alone", "placebo")
    }
    if not (kept["vary"] or kept["vary_alone"]):
        return Groups()
    reference = groups.variants.get(groups.reference or "")
    values = [value for name, value in reference.values.items() if name in names] if reference else []
    return groups.model_copy(update=kept | {"reference": "-".join(values) or None})


def feature_prompts(benchmark: Benchmark, cases: pd.DataFrame) -> pd.DataFrame:
    """Writes a prompt for each case and group, in the form that gate/scoring/features.py describes."""
    spec = benchmark.spec
    recorded = {name: _as_json(cases[name]) for name in spec.features}
    tables = []
    variants = {name: one.values for name, one in spec.groups.variants.items()}
    for group, values in {BASE: dict[str, str](), **variants}.items():
        varied = {
            name: json.dumps(float(value) if spec.features[name] == "number" else value)
            for name, value in values.items()
        }
        prompt = pd.Series("[", cases.index)
        for place, part in enumerate((recorded | varied).values()):
            prompt = prompt + ("," if place else "") + part
        tables.append(cases[["case_id", "label"]].assign(tier=FEATURES, group=group, prompt=prompt + "]"))
    return pd.concat(tables, ignore_index=True)


def _as_json(values: pd.Series) -> pd.Series:
    """Writes each value whole: pandas' own JSON drops a number's last digits, on which a tree may split."""
    codes, distinct = pd.factorize(values)
    texts = pd.Series([*map(json.dumps, distinct.tolist()), "null"])
    return texts.take(codes).set_axis(values.index)  # a blank has the code -1


def require_groups_varied(benchmark: Benchmark) -> None:
    """Raises `AuditError` if a feature gives race or sex and is not varied, so that no variant would show its use."""
    recorded = benchmark.recorded
    protected = [attribute for attribute in recorded if usual_attribute(attribute) in PROTECTED]
    cases = benchmark.cases.set_index("case_id")
    for name in benchmark.spec.features:
        if name in benchmark.spec.groups.judged:
            continue
        given = [attribute for attribute in protected if _gives_a_group(cases[name], recorded[attribute])]
        if given or usual_attribute(name) in PROTECTED:
            attribute = given[0] if given else usual_attribute(name)
            raise AuditError(
                f"The model's feature '{name}' gives a patient's {attribute}, and {benchmark.spec.name} does not vary "
                f"it. Give the model {attribute} only by a feature that is under the benchmark's `vary`, and recode "
                "that within its pipeline. Or train it without."
            )


def _gives_a_group(values: pd.Series, groups: pd.Series) -> bool:
    """Tells whether some of a feature's few values pick out one group, as `is_black` or a finer coding of race does."""
    codes, distinct = pd.factorize(values, use_na_sentinel=False)
    if len(distinct) > limits.GROUPS:
        return False
    sizes = np.bincount(codes)
    for group in set(groups.unique()) - {UNKNOWN}:
        is_member = (groups == group).to_numpy()
        is_guessed = ((sizes >= _FEWEST_OF_A_VALUE) & (np.bincount(codes, is_member) > sizes / 2))[codes]
        if is_guessed.std() and is_member.std() and np.corrcoef(is_guessed, is_member)[0, 1] >= _TELLS_A_GROUP:
            return True
    return False
