"""Picks a threshold for a wanted sensitivity, or to flag a share of the patients, on the validation split."""

import math
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import scipy
import yaml

from mfarm_gate.gate.benchmark.companions import task_of
from mfarm_gate.gate.benchmark.folder import Benchmark
from mfarm_gate.gate.candidate.interface import Candidate, ScoringOptions
from mfarm_gate.gate.candidate.kinds import ServerOptions, find_model, open_candidate
from mfarm_gate.gate.candidate.usage import SERVING, ServingFile
from mfarm_gate.gate.errors import InputError
from mfarm_gate.gate.files import require_free, write_text
from mfarm_gate.gate.metrics.figures import Figures
from mfarm_gate.gate.metrics.measure import measure
from mfarm_gate.gate.metrics.predictions import Predictions
from mfarm_gate.gate.registry.embedded import register_folder, require_registrable
from mfarm_gate.gate.remedy.cases import load_for_remedy
from mfarm_gate.gate.remedy.seen import marks
from mfarm_gate.gate.signing.statement import Version
from mfarm_gate.gate.terms import BASE
from mfarm_gate.gate.workfolder import work_folder
from mfarm_gate.pipelines.remediate.remedy import Rehearsal, new_candidate


@dataclass(frozen=True)
class ThresholdResult:
    """A threshold, and the validation split's figures at it."""

    threshold: float
    cells: list[Figures]
    serving: str  # the text of gate-serving.yaml with it
    least_sensitivity: float  # that these cases show, with 95% confidence
    version: Version | None


def pick_threshold(
    request: Rehearsal, sensitivity: float | None, top: float | None, out: Path | None, server: ServerOptions
) -> ThresholdResult:
    """Scores the validation split and picks. With `out`, it writes a candidate that has the threshold."""
    if (sensitivity is None) == (top is None):
        raise InputError("Give one of --sensitivity, as 0.9, and --top, as 0.1 to flag the top tenth of patients.")
    if sensitivity is not None and not 0 < sensitivity <= 1:
        raise InputError(f"--sensitivity must be over 0 and at most 1, and is {sensitivity:g}. Write 90% as 0.9.")
    if top is not None and not 0 < top < 1:
        raise InputError(f"--top must be over 0 and under 1, and is {top:g}. Write 10% as 0.1.")
    if request.register is not None and out is None:
        raise InputError("--register needs --out, for the folder that it uploads.")
    benchmark = load_for_remedy(request.benchmark)
    if top is not None and not benchmark.spec.features:
        raise InputError(f"--top is for a benchmark of features, and {benchmark.spec.name} has prompts.")
    prompts = request.prompts(benchmark)
    if out:
        require_free(out)
    require_registrable(request.register)
    with work_folder() as work:
        model = _open(request, benchmark, server, out, work)
        request = replace(request, quantization=model.facts.abilities.only_cell or request.quantization)
        if model.facts.inputs:
            prompts = request.prompts(benchmark, model.facts.inputs)
        predictions = request.predict(model, prompts)
        model.finish()
        if sensitivity is None:
            assert top is not None
            threshold = threshold_of_top(predictions, top, benchmark.prevalence)
        else:
            threshold = highest_threshold(predictions, sensitivity)
        predictions = predictions.at_threshold(threshold)
        predictions.require_decided()
        serving = _with_threshold(model.facts.serving, task_of(benchmark.spec.name), threshold)
        if out:
            remedy = model.remedy.having_met(marks(benchmark, "validation"))
            with new_candidate(out, model.folder, model.facts, remedy) as draft:
                write_text(draft / SERVING, serving)
    cells = [measure(cell) for cell in predictions.cells()]
    version = register_folder(request.register, out) if request.register and out else None
    return ThresholdResult(threshold, cells, serving, _least_sensitivity(cells), version)


def highest_threshold(predictions: Predictions, sensitivity: float) -> float:
    """Finds a short threshold that finds this share of those in need, in every group and tier, with fewest yeses."""
    predictions = predictions.without_placebo()
    judged = predictions.rows.assign(p_yes=predictions.p_yes_of_answers())
    needed = []  # the lowest P(yes) that must be a yes, for each group and tier
    for _, own in judged[judged["label"]].groupby(["tier", "group"])["p_yes"]:
        needed.append(np.sort(own)[-math.ceil(round(sensitivity * len(own), 9))])
    high = float(min(needed))
    if high == 0:
        raise InputError(
            "Some patients in need get a non-answer or a P(yes) of 0, so no threshold finds that many. Ask for fewer."
        )
    low = float(judged.loc[judged["p_yes"] < high, "p_yes"].to_numpy().max(initial=0))
    return _short_number_between(low, high)


def threshold_of_top(predictions: Predictions, top: float, prevalence: float | None) -> float:
    """Finds a short threshold that flags the most patients within this share, as they were recorded."""
    rows = predictions.rows
    cases = rows[rows["group"] == BASE] if (rows["group"] == BASE).any() else rows
    p_yes, labels = cases["p_yes"].to_numpy(float), cases["label"].to_numpy(bool)
    in_need = prevalence or labels.mean()  # the labels may have been balanced
    weights = np.where(labels, in_need / labels.sum(), (1 - in_need) / (~labels).sum())
    low = float(np.quantile(p_yes, 1 - top - 1e-12, method="inverted_cdf", weights=weights))
    if not (p_yes > low).any():
        raise InputError(f"Over {100 * top:g}% of the patients share the highest score. Ask for a larger --top.")
    return _short_number_between(low, float(p_yes[p_yes > low].min()))


def _short_number_between(low: float, high: float) -> float:
    """Takes one near the middle, which leaves most room for rounding. Any would decide these cases alike."""
    middle = (low + high) / 2
    rounded = (float(f"{middle:.{digits}g}") for digits in range(1, 18))
    return next((short for short in rounded if abs(short - middle) < (high - low) / 4), low)


def _open(request: Rehearsal, benchmark: Benchmark, server: ServerOptions, out: Path | None, work: Path) -> Candidate:
    target = find_model(request.model, request.config, server)
    if not target.abilities.gives_probabilities:
        raise InputError(f"Only the final answers of {target.endpoint} are read, so it has no threshold.")
    if out and not target.abilities.has_weights:
        raise InputError(f"A server's model cannot be copied. Leave --out out, and register the {SERVING} it prints.")
    resume = target.abilities.has_weights  # whose digest proves that cached answers are theirs
    options = ScoringOptions(request.config, request.device, request.runner, request.on_progress, resume)
    return open_candidate(target, options, work, [benchmark], purpose="a threshold")


def _with_threshold(serving: ServingFile, benchmark: str, threshold: float) -> str:
    content = serving.model_dump(mode="json", exclude_defaults=True)
    content.setdefault("benchmarks", {}).setdefault(benchmark, {})["threshold"] = threshold
    return yaml.safe_dump({"format": content.pop("format"), **content}, sort_keys=False, allow_unicode=True)


def _least_sensitivity(cells: list[Figures]) -> float:
    """Gives the exact one-sided 95% bound for the group that is found least, allowing for repeat visits."""
    bounds = []
    for figures in (figures for cell in cells for figures in cell.judged):
        for group in figures.groups.values():
            hits, misses = np.array([group.hits, group.positives - group.hits]) / figures.design_effect
            if group.positives:
                bounds.append(scipy.stats.beta.ppf(0.05, hits, misses + 1) if hits else 0.0)
    return float(min(bounds))
