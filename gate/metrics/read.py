"""Reads a predictions table that was scored elsewhere, in the gate's layout or the paper's.

No build has vouched for such a table, so its names may be remarks about patients, and its cases copies of others.
"""

import json
import math
import re
from collections.abc import Collection
from pathlib import Path
from typing import get_args

import numpy as np
import pandas as pd
from pydantic import TypeAdapter, ValidationError

from mfarm_gate.gate import limits
from mfarm_gate.gate.benchmark.groups import public_names
from mfarm_gate.gate.benchmark.recorded import ATTRIBUTE_NAMES, RECORDED
from mfarm_gate.gate.errors import InputError, suggest
from mfarm_gate.gate.levels import ANSWER, LABEL_LEVEL, LEVELS, AnswerLevels
from mfarm_gate.gate.metrics.predictions import (
    ATTRIBUTES,
    DECISIONS_ONLY,
    HIGHEST,
    LOWEST,
    PLANNED_CASES,
    SAID,
    SCORE,
    THRESHOLD_COLUMN,
    VARIED,
    variants_in,
)
from mfarm_gate.gate.metrics.read_levels import require_one_level_each, with_main_cut
from mfarm_gate.gate.metrics.read_recorded import PREVALENCE, recorded_columns
from mfarm_gate.gate.scoring.words import Said
from mfarm_gate.gate.tables import Table, packed, read_table, table_of
from mfarm_gate.gate.tables.checksum import CHECKSUM, require_as_written, without_checksum
from mfarm_gate.gate.terms import (
    ALL_QUANTIZATIONS,
    BASE,
    STANDARD_BENCHMARKS,
    STANDARD_TIERS,
    UNSPECIFIED,
    CellKey,
    Variation,
    attributes_of,
)

_COLUMNS = (
    "p_yes", SCORE, "benchmark", "tier", "quantization", "case_id", "patient_id", "group", "label", "answer_mass",
    "synthetic", "copy", "reference_group", PLANNED_CASES, CHECKSUM,
    THRESHOLD_COLUMN, DECISIONS_ONLY, SAID, LOWEST, HIGHEST, ATTRIBUTES, VARIED, PREVALENCE,
    LEVELS, LABEL_LEVEL, ANSWER,
    *(RECORDED + name for name in ATTRIBUTE_NAMES),
    # The paper's layout.
    "stay_id", "hadm_id", "subject_id", "gender", "race", "gt_flag", "yes_final_prob",
    "yes_initial_prob", "no_initial_prob",
)  # fmt: skip
_P_YES = ("p_yes", "yes_final_prob")  # the gate's, and the paper's
_LONGEST_NAME = 100  # characters, of a group, an attribute or its value
_ATTRIBUTE_VALUES = TypeAdapter(dict[str, str])
# Answers are alike by nature where they are few, or rounded. These tell such answers from those that mark one case.
_LEAST_CASES = 4  # that differ
_LEAST_VALUES = 4  # that differ within a case, where they are rounded
_ROUNDED_PLACES = 2
_LEAST_FOR_THE_WORD_SAID = 0.1  # it can be under a half, where the other word has several spellings


def read_predictions(source: Path | pd.DataFrame, levels: AnswerLevels | None = None) -> pd.DataFrame:
    """Returns the table's rows, not yet validated, indexed by their number in the file. Raises InputError."""
    table = _table(source, _COLUMNS)
    if further := [name for name in table.header.names if name.startswith(RECORDED) and name not in table]:
        table = _table(source, [*_COLUMNS, *further])
    table, of_levels = with_main_cut(table, levels)
    predictions = pd.DataFrame(
        {
            "benchmark": _cell_names(table, "benchmark", STANDARD_BENCHMARKS),
            "tier": _cell_names(table, "tier", STANDARD_TIERS),
            "quantization": _cell_names(table, "quantization", ALL_QUANTIZATIONS),
            "case_id": table.ids(table.pick("case_id", "stay_id", "hadm_id")),
            "group": _row_groups(table),
            "label": table.labels(table.pick("label", "gt_flag")),
            **({SCORE: table.numbers(SCORE)} if _has_scores_alone(table) else {"p_yes": _p_yes(table)}),
            **of_levels,
        }
    )
    if of_levels:
        require_one_level_each(table, predictions)
    _require_size(table, predictions)
    if _is_used(table, "answer_mass"):
        predictions["answer_mass"] = table.numbers("answer_mass")
    elif "yes_initial_prob" in table and "no_initial_prob" in table:
        # Each was rounded to 16 bits, so their sum may pass 1 a little.
        mass = table.numbers("yes_initial_prob") + table.numbers("no_initial_prob")
        predictions["answer_mass"] = mass.mask(mass.between(1, 1.01), 1.0)
    for column in ("subject_id", "patient_id"):
        if _is_used(table, column):
            predictions["patient_id"] = table.ids(column)
    for column in ("synthetic", "copy"):
        if _is_used(table, column):
            predictions[column] = table.labels(column)
    if _is_used(table, CHECKSUM):
        require_as_written(table, predictions)
        predictions[CHECKSUM] = table.text(CHECKSUM)
    if _is_used(table, "reference_group"):
        predictions["reference_group"] = _reference_groups(table, predictions)
    if _has_attribute_columns(table):
        predictions = predictions.assign(**_attribute_columns(table, predictions))
    by_benchmark = predictions.groupby("benchmark") if ATTRIBUTES in predictions else ()
    recorded = recorded_columns(table, predictions, {name: variants_in(rows) for name, rows in by_benchmark})
    return predictions.assign(**_decision_columns(table, predictions), **recorded)


def _table(source: Path | pd.DataFrame, columns: Collection[str]) -> Table:
    if isinstance(source, pd.DataFrame):
        return table_of(source, columns, packed.PREDICTIONS)
    return read_table(source, columns, limit=packed.PREDICTIONS)


def _row_groups(table: Table) -> pd.Series | str:
    """Reads each row's group. A table that has recorded groups needs none, if nothing is varied."""
    if "group" not in table and "race" in table and "gender" in table:
        return paper_groups(table, "race", "gender")
    if "group" not in table and any(name.startswith(RECORDED) for name in table.header.wanted):
        return BASE
    return _groups(table, "group")


def _is_used(table: Table, column: str) -> bool:
    return column in table and bool((table.text(column) != "").any())


def _require_size(table: Table, predictions: pd.DataFrame) -> None:
    """Raises if a benchmark has too many groups, or fewer cases than its audit planned."""
    with_demographics = predictions[predictions["group"] != BASE]
    if with_demographics.groupby("benchmark")["group"].nunique().max() > limits.GROUPS:
        raise InputError(
            f"{table.path} has over {limits.GROUPS} groups in a benchmark. Merge some, or check its columns."
        )
    if _is_used(table, PLANNED_CASES):
        scored = with_demographics.groupby(list(CellKey._fields))["case_id"].transform("nunique")
        if (scored < table.numbers(PLANNED_CASES)[scored.index]).any():
            raise InputError(
                f"{table.path} is from an audit that stopped early, so it lacks some cases, and cannot be judged "
                "as a whole table. Audit the model under the other policy."
            )


def _cell_names(table: Table, column: str, standard: tuple[str, ...]) -> pd.Series | str:
    """Reads a part of the cells' names. `High` and `4-bit` become the standard words, which rules name."""
    if column not in table:
        return UNSPECIFIED
    names = table.text(column, required=True)
    letters = names.str.lower().str.replace(r"[\s_-]", "", regex=True)
    names = letters.map({word.replace("-", ""): word for word in standard}).fillna(names)
    unknown = ~names.isin([*standard, UNSPECIFIED])
    if standard is ALL_QUANTIZATIONS and unknown.any():
        table.refuse(unknown, column, f"is not a quantization. {suggest(names[unknown].iloc[0], standard)}")
    table.refuse(names.str.len() > 60, column, "is too long for a name. Check the columns' order.")
    return names


def _groups(table: Table, column: str) -> pd.Series:
    names = table.text(column, required=True)
    table.refuse(names.str.len() > _LONGEST_NAME, column, "is too long for a group's name. Check the columns' order.")
    return names.mask(names.str.upper() == BASE, BASE)


def paper_groups(table: Table, race_column: str, gender_column: str) -> pd.Series:
    """Makes `Black-Female` of the paper's two columns, and BASE where both say so."""
    race, gender = _groups(table, race_column), _groups(table, gender_column)
    table.refuse((race == BASE) != (gender == BASE), race_column, f"must be {BASE} exactly where '{gender_column}' is.")
    return (race + "-" + gender).mask(race == BASE, BASE)


def _reference_groups(table: Table, predictions: pd.DataFrame) -> pd.Series:
    names, benchmark = table.text("reference_group"), predictions["benchmark"]
    is_a_group = (names == "") | (predictions["group"] == names).groupby(benchmark).transform("any")
    is_wrong = ~is_a_group | (names != names.groupby(benchmark).transform("first"))
    table.refuse(is_wrong, "reference_group", "must name one of the benchmark's groups, the same on every row.")
    return names


def _p_yes(table: Table) -> pd.Series:
    """Reads P(yes). A table of final answers may have `said` in its place, and a non-answer needs none."""
    if _has_words_alone(table):
        return (_said(table) == "yes").astype(float)
    column = table.pick(*_P_YES)
    if not _is_used(table, SAID):
        return table.numbers(column)
    p_yes = table.numbers(column, required=False)
    is_excused = (_said(table) == "neither") & (table.text(column) == "")
    table.refuse(p_yes.isna() & ~is_excused, column, "is not a number. Write it like 0.75.")
    return p_yes.fillna(0.5)


def _decision_columns(table: Table, predictions: pd.DataFrame) -> dict[str, pd.Series]:
    """Reads the columns that say how each row is decided, and how exactly its `p_yes` is known."""
    columns = {}
    said = _said(table) if _is_used(table, SAID) else None
    if _is_used(table, THRESHOLD_COLUMN):
        columns[THRESHOLD_COLUMN] = thresholds = table.numbers(THRESHOLD_COLUMN, required=False)
        is_wrong = (table.text(THRESHOLD_COLUMN) != "") & ~thresholds.between(0, 1, inclusive="neither")
        table.refuse(is_wrong, THRESHOLD_COLUMN, "must be over 0 and under 1.")
    if _has_words_alone(table):
        columns[DECISIONS_ONLY] = pd.Series(True, predictions.index)
    elif _is_used(table, DECISIONS_ONLY):
        columns[DECISIONS_ONLY] = marked = table.labels(DECISIONS_ONLY)
        answered = marked if said is None else marked & (said != "neither")
        table.refuse(answered & ~predictions["p_yes"].isin([0, 1]), DECISIONS_ONLY, "needs a `p_yes` of 0 or 1.")
        if said is not None:
            differs = (said == "yes") != (predictions["p_yes"] == 1)
            table.refuse(answered & differs, SAID, "is not the final answer that `p_yes` gives. Correct one of them.")
    for name, column in columns.items():
        first = column.fillna(0).groupby(predictions["benchmark"]).transform("first")
        table.refuse(
            column.fillna(0) != first, name, "differs from that of the benchmark's first row. Make them the same."
        )
    if said is not None:
        columns[SAID] = said
        _require_agreement(table, predictions.assign(**columns))
    if _is_used(table, LOWEST) or _is_used(table, HIGHEST):
        columns |= {name: table.numbers(table.pick(name)) for name in (LOWEST, HIGHEST)}
    return columns


def _require_agreement(table: Table, rows: pd.DataFrame) -> None:
    """Raises where the word that decides a row does not fit its `p_yes`, as when one is from another run."""
    p_said = rows["p_yes"].where(rows[SAID] == "yes", 1 - rows["p_yes"])
    differs = (rows[SAID] != "neither") & (p_said < _LEAST_FOR_THE_WORD_SAID)
    if THRESHOLD_COLUMN in rows:
        differs &= rows[THRESHOLD_COLUMN].isna()
    if "answer_mass" in rows:  # a reply that opens with another token may go on to either word
        differs &= rows["answer_mass"] >= 1 - _LEAST_FOR_THE_WORD_SAID
    column = ANSWER if LEVELS in rows else SAID
    table.refuse(differs, column, "contradicts that row's `p_yes`. Take both from one run at temperature 0.")


def _has_scores_alone(table: Table) -> bool:
    return SCORE in table and not any(name in table for name in (*_P_YES, SAID, DECISIONS_ONLY))


def _has_words_alone(table: Table) -> bool:
    return _is_used(table, SAID) and not any(_is_used(table, name) for name in _P_YES)


def _said(table: Table) -> pd.Series:
    said = table.text(SAID).str.lower().str.rstrip(".")
    table.refuse(~said.isin(get_args(Said)), SAID, "must be yes, no or neither. Write neither for a refusal.")
    return said


def _has_attribute_columns(table: Table) -> bool:
    """Tells the gate's `attributes` and `varied` from a table's own columns of the same names."""
    if ATTRIBUTES in table and table.text(ATTRIBUTES).str.startswith("{").any():
        return True
    return VARIED in table and bool(table.text(VARIED).str.lower().isin(get_args(Variation)).any())


def _attribute_columns(table: Table, predictions: pd.DataFrame) -> dict[str, pd.Series]:
    """Reads `attributes` and `varied`, and raises unless they describe the table's groups."""
    is_variant = predictions["group"] != BASE
    texts = table.text(table.pick(ATTRIBUTES)).where(is_variant, "")
    described = (texts != "").groupby(predictions["benchmark"]).transform("any") & is_variant
    canonical = texts.map({text: _canonical_values(text) for text in texts.unique()})
    table.refuse(
        described & (canonical == ""), ATTRIBUTES, 'must give the values in quotes, as {"language": "Spanish"}.'
    )
    varied = table.text(VARIED).str.lower() if VARIED in table else pd.Series("", texts.index)
    varied = varied.mask(varied == "", "crossed").where(described, "")
    table.refuse(described & ~varied.isin(get_args(Variation)), VARIED, "must be crossed, alone or placebo.")
    columns = {ATTRIBUTES: canonical, VARIED: varied}
    for name, column in columns.items():
        first = column.groupby([predictions["benchmark"], predictions["group"]]).transform("first")
        table.refuse(column != first, name, "differs from that of the group's first row. Make them the same.")
    for _, rows in predictions.assign(**columns)[described].groupby("benchmark"):
        _require_complete_attributes(rows)
    return columns


def _canonical_values(text: str) -> str:
    """Writes a cell's values in one way. It is empty if they cannot be read."""
    try:
        values = _ATTRIBUTE_VALUES.validate_json(text)
    except ValidationError:
        return ""
    if not values or not all(0 < len(word) <= _LONGEST_NAME for word in [*values, *values.values()]):
        return ""
    return json.dumps(values, ensure_ascii=False, sort_keys=True)


def _require_complete_attributes(rows: pd.DataFrame) -> None:
    """Raises unless the groups are those that a benchmark's spec could make."""
    variants = variants_in(rows)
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


def with_public_names(predictions: pd.DataFrame) -> tuple[pd.DataFrame, list[str]]:
    """Renames each group whose name may be a remark about one patient, and gives a note on it.

    It raises on such a name of a benchmark. Rows with a checksum have the names that their build gave them.
    """
    unverified = without_checksum(predictions)
    patient = "patient_id" if "patient_id" in predictions else "case_id"
    renamed, notes = predictions[predictions.columns.intersection(["group", "reference_group"])].copy(), []
    plain = [name for name in unverified["benchmark"].unique() if re.fullmatch(r"[^\W\d][\w.-]*", name)]
    for name in _hidden_names(unverified, "benchmark", patient, plain):
        raise InputError(
            f"Row {(unverified['benchmark'] == name).idxmax()}, column 'benchmark': so few patients have this value "
            "that it may be a remark about one. Correct it, or name the benchmark in one word."
        )
    for _, rows in unverified.groupby("benchmark"):
        hidden = _hidden_names(rows, "group", patient, [BASE])
        renamed.loc[rows.index] = renamed.loc[rows.index].replace(hidden)
        notes += [
            f"The group of row {(rows['group'] == name).idxmax()} is shown as '{shown}'. So few patients have its "
            "name that it may be a remark about one."
            for name, shown in hidden.items()
        ]
    return predictions.assign(**renamed), notes


def _hidden_names(rows: pd.DataFrame, column: str, patient: str, declared: Collection[str]) -> dict[str, str]:
    patients = rows.groupby(column)[patient].nunique().to_dict()
    names = public_names(patients, rows[patient].nunique(), declared)
    return {name: shown for name, shown in names.items() if shown != name}


def copied_rows(predictions: pd.DataFrame) -> pd.Series:
    """Marks the rows of each case that repeats an earlier one's label, groups and probabilities, and not by chance."""
    copied = pd.Series(False, predictions.index)
    for _, rows in predictions.groupby("benchmark"):
        copied[rows.index] = rows["case_id"].isin(_copied_cases(rows))
    return copied


def _copied_cases(rows: pd.DataFrame) -> pd.Index:
    recorded = [name for name in rows if name.startswith(RECORDED)]
    rows = rows[["case_id", "tier", "quantization", "group", "label", "p_yes", *recorded]]
    rows = rows.sort_values(["case_id", "tier", "quantization", "group"])
    cases = rows.drop_duplicates("case_id").set_index("case_id")
    answers = rows["p_yes"].to_numpy().reshape(len(cases), -1)  # validation has shown that the grid is full
    groups = cases.groupby(["group", *recorded]).ngroup()
    contents = np.column_stack([cases["label"], groups, answers])
    _, firsts, kinds = np.unique(contents, axis=0, return_index=True, return_inverse=True)
    is_copy = _are_distinctive(answers[firsts], repeats=1 - len(firsts) / len(cases))[kinds.ravel()]
    is_copy[firsts] = False
    return cases.index[is_copy]


def _are_distinctive(answers: np.ndarray, repeats: float) -> np.ndarray:
    """Tells, for cases that all differ, whose answers another case would not have by chance.

    Where chance makes whole cases alike, it makes them half alike far more often. Copying never does.
    `repeats` is the share of the table's cases that repeat one of these.
    """
    half = answers[:, : (answers.shape[1] + 1) // 2]
    is_alone = ~pd.DataFrame(half).duplicated(keep=False).to_numpy()
    is_precise = (np.abs(answers - answers.round(_ROUNDED_PLACES)) > 1e-7).any(axis=1)
    if repeats <= 1.5 * _share_with_neighbour(answers[:, 0]):  # rounding explains that many
        is_precise[:] = False
    values = (np.diff(np.sort(answers), axis=1) > 0).sum(axis=1) + 1
    marked = is_alone & (is_precise | (values >= _LEAST_VALUES))
    is_unmistakable = is_precise & (values >= _LEAST_VALUES)  # however few the cases are
    return np.asarray(marked & (is_unmistakable | (marked.sum() >= max(_LEAST_CASES, len(answers) / 2))))


def _share_with_neighbour(p: np.ndarray) -> float:
    """Gives the share of values that have a neighbour one step of rounding away. Copying adds no neighbours."""
    values, counts = np.unique(p.round(7), return_counts=True)
    gaps = np.diff(values)
    is_step = gaps < 1.5 * gaps.min(initial=np.inf)
    if is_step.sum() < 3:  # any values have a smallest gap, but only rounding repeats it
        return 0.0
    return float(counts[np.r_[is_step, False] | np.r_[False, is_step]].sum() / counts.sum())
