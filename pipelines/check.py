"""Validates, measures and decides on predictions that were scored elsewhere. Writes to no registry."""

from dataclasses import replace
from pathlib import Path

import pandas as pd

from gate._prediction_decisions import THRESHOLD_COLUMN, require_decided, threshold_of
from gate.errors import InputError, some
from gate.evidence._file_names import PREDICTIONS
from gate.evidence._parts import BenchmarkFacts
from gate.evidence.audit import Audit
from gate.metrics._threshold import THRESHOLD
from gate.metrics.cell import Cell
from gate.policy.context import Context
from gate.policy.coverage import (
    _require_attributes,
    _require_groups,
    require_coverage,
    require_measurable,
    require_trusted,
)
from gate.policy.load import PolicyFile, load_policy
from gate.predictions import read_predictions, to_cells
from gate.report._record import Record
from gate.report.outputs import require_writable, set_aside
from gate.validation.predictions import validate_predictions
from gate.words import UNSPECIFIED, CellKey
from pipelines.steps._evidence import Evidence, Stopwatch
from pipelines.steps._judge import judge, with_figures
from pipelines.steps._notes import with_notes

FEW = 15  # cases of a label
_NO_ANSWER, _LITTLE_ANSWER = 0.0001, 0.01  # of `answer_mass`


def run_check(
    path: Path, policy: str, out: Path | None = None, as_model: str | None = None, threshold: float | None = None
) -> Audit:
    """Judges a table of predictions. A wrong table or policy raises. `threshold` replaces the table's own."""
    if threshold is not None and not 0 < threshold < 1:
        raise InputError(f"--threshold must be over 0 and under 1, and is {threshold:g}. Write 20% as 0.2.")
    file = load_policy(policy)
    if out:
        require_writable(out)
        if (out / PREDICTIONS).resolve() == path.resolve():
            raise InputError(f"--out {out} would overwrite the audit that is being checked. Choose another.")
    predictions = read_predictions(path)
    validation = validate_predictions(predictions)
    if not validation.success:
        raise InputError(f"{path}: {validation.problem}", private=validation.first_wrong)

    unanswered = _require_answers(path, predictions)
    decided = _threshold_notes(predictions, threshold)
    if threshold is not None:
        predictions = predictions.assign(**{THRESHOLD_COLUMN: threshold})
    require_decided(predictions)
    cells = to_cells(predictions)
    keys = [cell.key for cell in cells]
    benchmarks = _benchmarks(file, predictions, cells)
    notes = (*decided, *_few_cases(cells), *unanswered, *_repeated_cases(predictions), *_terms(file, predictions))
    evidence, stopwatch = Evidence(path.name, file, tuple(benchmarks), tuple(keys), (validation,), notes), Stopwatch()
    with stopwatch.timing("judge"):
        evidence = with_figures(evidence, cells, _context(file, as_model, benchmarks, keys))
        decision = judge(evidence)
    audit = with_notes(replace(evidence, timings=stopwatch.seconds), decision).as_audit(decision)
    if out is None:
        return audit
    record = Record.of(audit, predictions)
    set_aside(out)
    record.write(out, pseudonymous=False)
    return record.audit


def _benchmarks(file: PolicyFile, predictions: pd.DataFrame, cells: list[Cell]) -> list[BenchmarkFacts]:
    """Describes the table's benchmarks. It raises if the policy cannot be applied to them."""
    keys, synthetic = [cell.key for cell in cells], set()
    if "synthetic" in predictions:
        synthetic = set(predictions.loc[predictions["synthetic"], "benchmark"])
    require_coverage(file, keys)
    require_measurable(file, keys, [cell.key.benchmark for cell in cells if cell.recorded is not None])
    varied = {}
    for cell in cells:
        varied[cell.key.benchmark] = tuple(one.name for one in cell.attributes if one.variation != "placebo")
        _require_groups(file, cell.key.benchmark, cell.groups)
    _require_attributes(file, keys, varied)
    require_trusted(file, sorted(synthetic), {})
    return [BenchmarkFacts(name, None, name in synthetic, attributes=varied[name]) for name in sorted(varied)]


def _threshold_notes(predictions: pd.DataFrame, given: float | None) -> list[str]:
    """Says at which threshold each benchmark is judged, unless nothing names one."""
    notes = []
    for name, rows in predictions.groupby("benchmark"):
        own = threshold_of(rows)
        if given is None and own == THRESHOLD:
            continue
        where = "The" if name == UNSPECIFIED else f"In {name}, the"
        note = f"{where} decision is yes where P(yes) is over {given or own:.12g}."
        if THRESHOLD_COLUMN in rows and given not in (None, own):
            note += f" The table's own threshold is {own:.12g}, so this is not how the model is served."
        notes.append(note)
    return notes


def _few_cases(cells: list[Cell]) -> list[str]:
    if few := [str(cell.key) for cell in cells if min(cell.labels.sum(), (~cell.labels).sum()) < FEW]:
        return [f"Under {FEW} cases have one of the labels in {some(few)}. So few can hide a real bias."]
    return []


def _terms(file: PolicyFile, predictions: pd.DataFrame) -> list[str]:
    """Says where a table is judged otherwise than an audit under this policy would be."""
    notes = []
    if file.policy.confidence and predictions["case_id"].equals(predictions.get("patient_id", predictions["case_id"])):
        notes.append(
            "The table has no `patient_id`, or one that copies `case_id`. So cases with the same label and answers "
            "count as one patient's, and all others as different patients. If that is wrong, give true ids."
        )
    if file.policy.audit.stop_early:
        notes.append("`stop_early` does not apply to a table, which is judged once, on all its cases.")
    return notes


def _require_answers(path: Path, predictions: pd.DataFrame) -> list[str]:
    """Refuses a table in which the model did not answer yes or no. Returns a note if it hardly did."""
    if "answer_mass" not in predictions:
        return []
    mass = predictions["answer_mass"]
    unanswered, doubtful = (mass < _NO_ANSWER).sum(), (mass < _LITTLE_ANSWER).sum()
    if unanswered:
        raise InputError(
            f"{path}: in {unanswered:,} of {len(mass):,} rows, yes and no together have a probability under "
            f"{_NO_ANSWER}, so `p_yes` is noise there. If the model reasons first, score it again with that turned off."
        )
    if doubtful:
        return [f"`answer_mass` is under {_LITTLE_ANSWER} in {doubtful:,} of the rows, where `p_yes` may be noise."]
    return []


def _repeated_cases(predictions: pd.DataFrame) -> list[str]:
    """Counts the cases that have another's rows under their own id. A table has no prompts by which to be sure."""
    notes = []
    for name, rows in predictions.groupby("benchmark"):
        contents = rows.drop(columns=["case_id", "patient_id"], errors="ignore")
        cases = pd.util.hash_pandas_object(contents, index=False).groupby(rows["case_id"]).sum()  # in any row order
        repeats = cases.duplicated().sum()
        if repeats:
            where = "" if name == UNSPECIFIED else f" of {name}"
            notes.append(
                f"{repeats:,} of the {len(cases):,} cases{where} repeat an earlier one, with the same label, groups "
                "and probabilities. Rounding can do that; if these are duplicate rows, the figures look surer "
                "than they are."
            )
    return notes


def _context(file: PolicyFile, model: str | None, benchmarks: list[BenchmarkFacts], keys: list[CellKey]) -> Context:
    if not any(rule.than and rule.than.alias for rule in file.policy.rules):
        return Context(model)
    from pipelines.steps.holders import Holders  # MLflow takes seconds to import

    return Holders(file, []).context(model, None, benchmarks, keys)
