"""The predictions table, one row a prompt: reading one from elsewhere, and cutting one into cells."""

import re
from collections.abc import Collection, Mapping
from pathlib import Path

import pandas as pd

from mfarm_gate.gate import limits
from mfarm_gate.gate.benchmark.groups import public_names
from mfarm_gate.gate.errors import InputError, suggest
from mfarm_gate.gate.metrics import attribute_columns as attributes
from mfarm_gate.gate.metrics import decision_columns as decisions
from mfarm_gate.gate.metrics.cell import Cell
from mfarm_gate.gate.tables import Table, packed, read_table, table_of
from mfarm_gate.gate.tables.checksum import CHECKSUM, require_as_written, without_checksum
from mfarm_gate.gate.terms import ALL_QUANTIZATIONS, BASE, STANDARD_BENCHMARKS, STANDARD_TIERS, UNSPECIFIED, CellKey

PLANNED_CASES = "planned_cases"  # under `stop_early`: how many cases a fully scored cell has
_COLUMNS = (
    "p_yes", "benchmark", "tier", "quantization", "case_id", "patient_id", "group", "label", "answer_mass",
    "synthetic", "copy", "reference_group", PLANNED_CASES, CHECKSUM, *decisions.COLUMNS, *attributes.COLUMNS,
    # The paper's layout.
    "stay_id", "hadm_id", "subject_id", "gender", "race", "gt_flag", "yes_final_prob",
    "yes_initial_prob", "no_initial_prob",
)  # fmt: skip


def read_predictions(source: Path | pd.DataFrame) -> pd.DataFrame:
    """Reads our layout or the paper's. The index is the row's number in the file."""
    if isinstance(source, pd.DataFrame):
        table = table_of(source, _COLUMNS, packed.PREDICTIONS)
    else:
        table = read_table(source, _COLUMNS, limit=packed.PREDICTIONS)
    predictions = pd.DataFrame(
        {
            "benchmark": _cell_names(table, "benchmark", STANDARD_BENCHMARKS),
            "tier": _cell_names(table, "tier", STANDARD_TIERS),
            "quantization": _cell_names(table, "quantization", ALL_QUANTIZATIONS),
            "case_id": table.ids(table.pick("case_id", "stay_id", "hadm_id")),
            "group": paper_groups(table, "race", "gender") if _has_paper_groups(table) else _groups(table, "group"),
            "label": table.labels(table.pick("label", "gt_flag")),
            "p_yes": decisions.read_p_yes(table),
        }
    )
    with_demographics = predictions[predictions["group"] != BASE]
    if with_demographics.groupby("benchmark")["group"].nunique().max() > limits.GROUPS:
        raise InputError(
            f"{table.path} has over {limits.GROUPS} groups in a benchmark. Merge some, or check its columns."
        )
    if _is_used(table, PLANNED_CASES):
        scored = predictions.groupby(list(CellKey._fields))["case_id"].transform("nunique")
        if (scored < table.numbers(PLANNED_CASES)).any():
            raise InputError(
                f"{table.path} is from an audit that stopped early, so it lacks some cases, and cannot be judged "
                "as a whole table. Audit the model under the other policy."
            )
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
        named = table.text("reference_group")
        predictions["reference_group"] = named
        benchmark = predictions["benchmark"]
        known = (named == "") | (predictions["group"] == named).groupby(benchmark).transform("any")
        wrong = ~known | (named != named.groupby(benchmark).transform("first"))
        table.refuse(wrong, "reference_group", "must name one of the benchmark's groups, the same on every row.")
    if attributes.are_given(table):
        predictions = predictions.assign(**attributes.read_columns(table, predictions))
    return predictions.assign(**decisions.read_columns(table, predictions))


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


def paper_groups(table: Table, race_column: str, gender_column: str) -> pd.Series:
    """Makes `Black-Female` of the paper's two columns, and BASE where both say so."""
    race, gender = _groups(table, race_column), _groups(table, gender_column)
    table.refuse((race == BASE) != (gender == BASE), race_column, f"must be {BASE} exactly where '{gender_column}' is.")
    return (race + "-" + gender).mask(race == BASE, BASE)


def to_cells(
    predictions: pd.DataFrame,
    noise: Mapping[CellKey, float] | None = None,
) -> list[Cell]:
    """Cuts validated predictions into cells, aligned by case id and group, never by row order."""
    cells = []
    for names, rows in predictions.groupby(list(CellKey._fields)):
        key = CellKey(*names)
        cells.append(_to_cell(key, rows, noise.get(key) if noise else None))
    return sorted(cells, key=lambda cell: cell.key.order())


def _to_cell(key: CellKey, rows: pd.DataFrame, noise: float | None) -> Cell:
    groups = sorted(set(rows["group"]), key=lambda group: (group != BASE, group))
    cases = rows.drop_duplicates("case_id").set_index("case_id").sort_index()
    varied = groups[0] == BASE

    def matrix(column: str) -> pd.DataFrame:
        if not varied:
            return cases[[column]]
        return rows.pivot(index="case_id", columns="group", values=column).loc[cases.index, groups]

    reference = rows["reference_group"].iloc[0] if "reference_group" in rows else None
    return Cell(
        key=key,
        groups=tuple(groups),
        p=matrix("p_yes").to_numpy(float),
        labels=cases["label"].to_numpy(bool),
        patients=tuple(cases["patient_id"]) if "patient_id" in cases else None,
        answer_mass=matrix("answer_mass").to_numpy(float) if "answer_mass" in rows else None,
        recorded=None if varied else tuple(cases["group"]),
        noise=noise,
        reference=reference or None,
        attributes=attributes.attributes_in(rows),
        threshold=decisions.own_threshold_of(rows),
        copies=cases["copy"].to_numpy(bool) if "copy" in cases else None,
        decisions_only=decisions.are_decisions_only(rows),
        said=matrix(decisions.SAID).to_numpy(str) if decisions.SAID in rows else None,
        doubt=decisions.doubt_in(rows),
    )


def _has_paper_groups(table: Table) -> bool:
    return "group" not in table and "race" in table and "gender" in table


def _is_used(table: Table, column: str) -> bool:
    return column in table and bool((table.text(column) != "").any())


def _groups(table: Table, column: str) -> pd.Series:
    names = table.text(column, required=True)
    table.refuse(names.str.len() > 100, column, "is too long for a group's name. Check the columns' order.")
    return names.mask(names.str.upper() == BASE, BASE)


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
