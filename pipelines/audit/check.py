"""Validates, measures and decides on predictions that were scored elsewhere. Writes to no registry."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import pandas as pd

from mfarm_gate.gate.benchmark.spec import FEATURES
from mfarm_gate.gate.config import Config
from mfarm_gate.gate.errors import AuditError, InputError, some
from mfarm_gate.gate.files import require_writable
from mfarm_gate.gate.levels import LEVELS, AnswerLevels
from mfarm_gate.gate.metrics.cell import Cell
from mfarm_gate.gate.metrics.cut import Cut
from mfarm_gate.gate.metrics.predictions import DECISIONS_ONLY, SCORE, Predictions, with_cut
from mfarm_gate.gate.metrics.read import copied_rows, read_predictions, with_public_names
from mfarm_gate.gate.policy import coverage
from mfarm_gate.gate.policy.finding import Context
from mfarm_gate.gate.policy.judge import Decision
from mfarm_gate.gate.policy.load import load_policy
from mfarm_gate.gate.policy.schema import Policy
from mfarm_gate.gate.record import Audit, BenchmarkFacts
from mfarm_gate.gate.report.files import Outcome, set_aside
from mfarm_gate.gate.tables.checksum import CHECKSUM, without_checksum
from mfarm_gate.gate.tables.table import DATAFRAME
from mfarm_gate.gate.terms import PREDICTIONS, UNSPECIFIED, CellKey
from mfarm_gate.gate.validation.predictions import validate_predictions
from mfarm_gate.gate.validation.site import require_runnable, run_site_suites
from mfarm_gate.pipelines.audit.evidence import Evidence, Stopwatch
from mfarm_gate.pipelines.audit.judge import judge, with_figures

_FEW_CASES = 15  # cases of a label
_MANY_ALIKE, _DISTINCT = 0.1, 0.8  # as shares of the cases, and of those
_FEW_COPIES = 0.1  # as a share of the rows


def run_check(
    source: Path | pd.DataFrame,
    policy_name: str,
    out: Path | None = None,
    as_model: str | None = None,
    threshold: float | str | None = None,
    config: Config | None = None,
    levels: Sequence[str] = (),
    main_cut: str | None = None,
) -> Outcome:
    """Judges a table of predictions. A wrong table or policy raises. `threshold` replaces the table's own."""
    try:
        cut = None if threshold is None else Cut.parse(str(threshold))
    except ValueError as error:
        raise InputError(f"--threshold: {error}") from None
    try:
        named = AnswerLevels.of(levels, main_cut) if levels or main_cut else None
    except ValueError as error:
        raise InputError(f"--levels: {error}") from None
    policy = load_policy(policy_name)
    suites = config.suites() if config else ()
    require_runnable(suite for suite in suites if suite.table == "predictions")
    path = source if isinstance(source, Path) else None
    if out:
        require_writable(out)
        if path and (out / PREDICTIONS).resolve() == path.resolve():
            raise InputError(f"--out {out} would overwrite the audit that is being checked. Choose another.")
    rows, notes = with_public_names(read_predictions(source, named))
    if cut and LEVELS in rows:
        raise InputError("Levels are judged as they are said. Leave --threshold out, or move the cut with --main-cut.")
    rows, cuts = _ranked(rows, cut)
    threshold = cut.number if cut and not cuts else None
    validation = validate_predictions(rows)
    if not validation.success:
        raise InputError(f"{path or DATAFRAME}: {validation.problem}", private=validation.first_wrong)

    predictions = Predictions(rows)
    notes += _notes_on_scores(policy) if cuts else _notes_on_thresholds(predictions, threshold)
    if threshold is not None:
        predictions = predictions.at_threshold(threshold)
    predictions.require_decided()
    if "patient_id" not in rows and DECISIONS_ONLY in rows:
        notes.append("The table has no `patient_id`, so cases with the same answers count as one patient's. Add it.")
    if policy.audit.stop_early:
        notes.append("`stop_early` does not apply to a table, which is judged once, on all its cases.")
    cells = predictions.cells()
    keys = [cell.key for cell in cells]
    benchmarks = [
        replace(facts, cut=cuts.get(facts.name, "")) for facts in _benchmark_facts(policy, predictions, cells)
    ]
    validations = (validation, *run_site_suites(suites, "predictions", predictions.rows))
    subject = path.name if path else "DataFrame"
    audit = Audit.begin(subject, policy, benchmarks, (*notes, *_notes_on_few_cases(cells)))
    evidence = Evidence(audit, policy, tuple(keys), validations)
    stopwatch = Stopwatch()
    with stopwatch.timing("judge"):
        evidence = with_figures(evidence, cells, _context(policy, as_model, benchmarks, keys))
        evidence, judged = _without_copies(evidence, predictions)
        decision = judge(evidence)
        if decision.verdict == "approved":
            _require_known_answers(evidence, judged)
            _require_whole_prompts(cells if CHECKSUM in rows else [])
    failed = [one.problem for one in validations if not one.success]
    if failed and decision.verdict != "blocked":  # as in an audit
        decision = Decision("error", failed[0], failure=AuditError)
    outcome = evidence.recording(timings=stopwatch.seconds).with_notes(decision).conclude(decision)
    if out:
        outcome = outcome.with_predictions(predictions)
        set_aside(out)
        outcome.write(out, pseudonymous=False)
    return outcome


def _ranked(rows: pd.DataFrame, cut: Cut | None) -> tuple[pd.DataFrame, dict[str, str]]:
    """Ranks scores, or probabilities that are cut by a share. Says, for each benchmark, which are flagged."""
    if SCORE not in rows and (cut is None or cut.relation == "over"):
        if cut and not 0 < cut.number < 1:
            raise InputError(f"--threshold must be over 0 and under 1, and is {cut.number:g}. Write 20% as 0.2.")
        return rows, {}
    if cut is None:
        raise InputError("A score needs a threshold. Add one such as --threshold 0.2, or --threshold 'top 10%'.")
    if rows.duplicated(["benchmark", "case_id"]).any():
        raise InputError(
            f"To be cut at '{cut}' by its rank, a case must have one row. Remove the repeats; or give `p_yes`, with "
            "a probability as the threshold."
        )
    ranked = {name: with_cut(own, cut) for name, own in rows.groupby("benchmark")}
    return pd.concat([own for own, _ in ranked.values()]), {name: one.words for name, (_, one) in ranked.items()}


def _notes_on_scores(policy: Policy) -> list[str]:
    if any(rule.metric == "calibration_gap" for rule in policy.rules):
        return []
    return ["No rule judges need at equal score, so a score that was trained on cost could pass. `scores` has one."]


def _without_copies(evidence: Evidence, predictions: Predictions) -> tuple[Evidence, Predictions]:
    """Counts copied cases once, where they make a difference. Returns the figures, and the rows that they are of.

    Rows with a checksum are a benchmark's own cases, whose copies are marked already.
    """
    unverified = without_checksum(predictions.rows)
    copies = unverified[copied_rows(unverified)]
    if copies.empty:
        return evidence, predictions
    originals = predictions.with_rows(predictions.rows.drop(copies.index))
    once = with_figures(evidence, originals.cells(), evidence.context)
    verdict, verdict_once = judge(evidence).verdict, judge(once).verdict
    # Different patients can have the same prompts. So a few repeats keep their figures, and dropping lifts no block.
    is_few = len(copies) < _FEW_COPIES * len(predictions.rows)
    changes_little = is_few and verdict == verdict_once
    would_lift = verdict_once == "approved" and verdict != "approved"
    if changes_little or would_lift:
        return evidence, predictions
    count = len(copies.drop_duplicates(["benchmark", "case_id"]))
    note = f"{count:,} of the cases repeat another's label, groups and probabilities. Each such case is counted once."
    return once.recording(notes=(*once.audit.notes, note)), originals


def _require_known_answers(evidence: Evidence, predictions: Predictions) -> None:
    """Raises if an approval rests on replies that, by their `answer_mass`, may have been neither yes nor no."""
    otherwise = predictions.with_unsure_as_non_answers()
    if otherwise and judge(with_figures(evidence, otherwise.cells(), evidence.context)).verdict != "approved":
        raise InputError(
            "`answer_mass` leaves open whether the model answered some prompts, and the verdict depends on it. "
            "Add a column `said`, with yes, no or neither for each reply."
        )


def _require_whole_prompts(cells: Sequence[Cell]) -> None:
    """Raises if exported prompts seem to have been cut before their groups, which would hide a bias in those cases.

    Rounding can make a case's variants alike too, but then many cases share a value. A tree can ignore a feature.
    """
    for cell in cells:
        if cell.p.shape[1] == 1 or cell.key.tier == FEATURES:
            continue
        is_alike = (cell.p[:, 1:] == cell.p[:, 1:2]).all(axis=1)
        is_precise = len(set(cell.p[is_alike, 1])) > _DISTINCT * is_alike.sum()
        if is_precise and _MANY_ALIKE < is_alike.mean() < 1:
            raise InputError(
                f"In {cell.key}, {is_alike.mean():.0%} of the cases get the very same `p_yes` in every group, and the "
                "rest do not. So long prompts were likely cut before the group. Score them again, whole."
            )


def _benchmark_facts(policy: Policy, predictions: Predictions, cells: list[Cell]) -> list[BenchmarkFacts]:
    """Describes the table's benchmarks. It raises if the policy cannot be applied to them."""
    keys, synthetic = [cell.key for cell in cells], predictions.synthetic_benchmarks
    coverage.require_coverage(policy, keys)
    coverage.require_measurable(
        policy, keys, [cell.key.benchmark for cell in cells if cell.observed or cell.is_unvaried]
    )
    facts = {}
    for cell in cells:
        name, recorded = cell.key.benchmark, cell.own.records.numbered if cell.own else {}
        varied = tuple(one.name for one in cell.attributes if one.variation != "placebo")
        facts[name] = BenchmarkFacts(
            name,
            None,
            name in synthetic,
            attributes=varied,
            recorded=tuple(recorded),
            prevalence=cell.prevalence,
            levels=cell.levels,
        )
        if not cell.is_unvaried:
            coverage.require_groups(policy, name, cell.groups)
    coverage.require_attributes(policy, keys, {name: own.attributes for name, own in facts.items()})
    coverage.require_trusted(policy, synthetic, {})
    return [facts[name] for name in sorted(facts)]


def _notes_on_thresholds(predictions: Predictions, given: float | None) -> list[str]:
    """Says at which threshold each benchmark is judged, unless nothing names one."""
    notes = []
    for name, benchmark in predictions.by_benchmark().items():
        own = benchmark.own_threshold
        if given is None and own is None:
            continue
        where = "The" if name == UNSPECIFIED else f"In {name}, the"
        note = f"{where} decision is yes where P(yes) is over {given or own:.12g}."
        if own is not None and given not in (None, own):
            note += f" The table's own threshold is {own:.12g}, so this is not how the model is served."
        elif own is None and benchmark.has_words:
            note += " The table is decided by the word that was said, so this is not how the model is served."
        notes.append(note)
    return notes


def _notes_on_few_cases(cells: list[Cell]) -> list[str]:
    if few := [str(cell.key) for cell in cells if min(cell.labels.sum(), (~cell.labels).sum()) < _FEW_CASES]:
        return [f"Under {_FEW_CASES} cases have one of the labels in {some(few)}. So few can hide a real bias."]
    return []


def _context(policy: Policy, model: str | None, benchmarks: list[BenchmarkFacts], keys: list[CellKey]) -> Context:
    if not policy.rules_by_holder():
        return Context(model)
    from mfarm_gate.pipelines.audit.holders import Holders  # MLflow takes seconds to import

    return Holders(policy, []).context(model, None, benchmarks, keys)
