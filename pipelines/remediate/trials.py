"""Tries each remedy on the validation split, and recommends one."""

import json
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal, get_args

import pandas as pd

from mfarm_gate.gate.benchmark.folder import Benchmark
from mfarm_gate.gate.candidate.weights import Weights
from mfarm_gate.gate.errors import InputError
from mfarm_gate.gate.files import require_free, write_text
from mfarm_gate.gate.metrics.predictions import Predictions
from mfarm_gate.gate.registry.embedded import register_folder, require_registrable
from mfarm_gate.gate.remedy.cases import load_for_remedy, own_answers, recorded_groups
from mfarm_gate.gate.remedy.offsets import cross_fitted
from mfarm_gate.gate.remedy.record import Fairness, Goal, Remedy
from mfarm_gate.gate.signing.statement import Version
from mfarm_gate.gate.terms import BASE
from mfarm_gate.gate.workfolder import work_folder
from mfarm_gate.pipelines.remediate.compare import AS_IT_IS, Advice, Trial, advise, write_comparison
from mfarm_gate.pipelines.remediate.remedy import (
    InstructionWording,
    OffsetFitter,
    Rehearsal,
    instruction,
    with_instruction,
    write_candidate,
)
from mfarm_gate.pipelines.remediate.request import FinetuneRequest, OnStep, plan_training

Kind = Literal["instruction", "offsets", "training"]
_STARTED = "started.json"


@dataclass(frozen=True, kw_only=True)
class RemediateRequest(Rehearsal):
    """Which remedies to try on a model."""

    kinds: Sequence[Kind] = get_args(Kind)
    penalties: Sequence[Fairness] = ()  # by default, equalized odds, and for varied groups also counterfactual
    weights: Sequence[float] = (0.5, 2.0)
    recorded: Sequence[str] = ()  # attributes whose real groups are remedied and compared too
    training: Mapping[str, Any] = field(default_factory=dict)  # further fields of each `FinetuneRequest`
    on_trial: Callable[[str], None] = lambda _: None
    on_step: OnStep = lambda *_: None

    def trial(self, name: str, kind: str, predictions: Predictions, benchmark: Benchmark) -> Trial:
        real = [own_answers(predictions, benchmark, attribute) for attribute in self.recorded]
        return Trial.of(name, kind, predictions, real)


@dataclass(frozen=True)
class Remediation:
    """What `remediate` tried, what it recommends, and the version that it registered."""

    trials: list[Trial]
    advice: Advice
    version: Version | None


def remediate(request: RemediateRequest) -> Remediation:
    """Tries each remedy, and writes it as a candidate under `out`. The same call goes on where it stopped."""
    benchmark = load_for_remedy(request.benchmark)
    request = replace(request, recorded=tuple(recorded_groups(benchmark, request.recorded)))
    prompts, trainings = request.prompts(benchmark), _training_requests(request, benchmark)
    settings = [plan_training(training, benchmark).training.model_dump() for training in trainings]
    require_registrable(request.register)
    with work_folder() as work:
        model = request.stage(request.model, work)
        if set(request.kinds) == {"instruction"} and not model.facts.abilities.takes_system_prompt:
            raise InputError(
                "A classifier takes no system prompt, so an instruction cannot reach it. Leave --only out."
            )
        _start_or_resume(request, [model.facts.digest, benchmark.digest, request.tiers, request.quantization, settings])
        trials = list(_trials_without_training(request, model, benchmark, prompts))
    for training in trainings:
        from mfarm_gate.pipelines.remediate.finetune import finetune  # only training needs torch here

        name = training.out.name
        request.on_trial(name)
        if not training.out.exists() or training.checkpoint.exists():
            finetune(training)
        with work_folder() as work:
            model = request.stage(str(training.out), work)
            trials.append(request.trial(name, "training", request.predict(model, prompts), benchmark))
    advice = advise(trials)
    write_comparison(request.out, trials, advice)
    version = None
    if request.register and advice.trial and advice.trial.name != AS_IT_IS:
        version = register_folder(request.register, request.out / advice.trial.name)
    return Remediation(trials, advice, version)


def _trials_without_training(
    request: RemediateRequest, model: Weights, benchmark: Benchmark, prompts: pd.DataFrame
) -> Iterator[Trial]:
    """Tries the model as it is, then the remedies that need no training."""

    def save(name: str, remedy: Remedy) -> None:
        if not (request.out / name).exists():
            write_candidate(model, remedy, request.out / name)

    request.on_trial(AS_IT_IS)
    present = request.predict(model, prompts)
    yield request.trial(AS_IT_IS, "none", present, benchmark)
    if "instruction" in request.kinds and model.facts.abilities.takes_system_prompt:
        for wording in get_args(InstructionWording):
            name = f"instruction-{wording}"
            request.on_trial(name)
            remedy = with_instruction(model.remedy, instruction(wording, benchmark, _least_served(present)))
            save(name, remedy)
            yield request.trial(name, "instruction", request.predict(replace(model, remedy=remedy), prompts), benchmark)
    if "offsets" in request.kinds and not benchmark.spec.groups.are_exclusive:
        request.on_trial("offsets: left out, as they do not fit attributes that are varied alone")
    elif "offsets" in request.kinds:
        plain = with_instruction(model.remedy, model.remedy.instruction)
        predictions = request.predict(replace(model, remedy=plain), prompts) if model.remedy.offsets else present
        for name, fitter in _fitters(request, benchmark).items():
            request.on_trial(name)
            try:
                held_out = cross_fitted(predictions, fitter.fit)
            except InputError:
                request.on_trial(f"{name}: left out, as a group has too few validation cases to fit and judge them")
                continue
            save(name, fitter.added_to(plain, predictions))
            yield request.trial(name, "offsets", held_out, benchmark)


def _fitters(request: RemediateRequest, benchmark: Benchmark) -> dict[str, OffsetFitter]:
    fitters = {f"offsets-{goal}": OffsetFitter(benchmark, goal) for goal in get_args(Goal)}
    if varied := tuple(attribute for attribute in request.recorded if attribute in benchmark.varied_as):
        fitters |= {f"{name}-recorded": replace(fitter, recorded=varied) for name, fitter in fitters.items()}
    return fitters


def _least_served(predictions: Predictions) -> str:
    """Names the group whose patients in need get the lowest P(yes). A non-answer counts as 0."""
    rows = predictions.rows.assign(p_yes=predictions.p_yes_of_answers())
    in_need = rows[rows["label"] & (rows["group"] != BASE)]
    return str(in_need.groupby("group")["p_yes"].mean().idxmin())


def _training_requests(request: RemediateRequest, benchmark: Benchmark) -> list[FinetuneRequest]:
    if "training" not in request.kinds:
        return []
    usual: list[Fairness] = ["equalized-odds"]
    if not benchmark.spec.groups.observed:
        usual.append("counterfactual")
    how = "full" if request.training.get("full") else "lora"
    runs: dict[str, dict[str, Any]] = {how: {}}
    for penalty in request.penalties or usual:
        for weight in request.weights:
            name = f"{how}-{penalty}-{weight:g}"
            runs[name] = {"fairness": penalty, "weight": weight}
            if request.recorded:
                runs[f"{name}-recorded"] = runs[name] | {"recorded": request.recorded}
    is_qlora = how == "lora" and request.quantization.startswith("4bit")
    return [
        FinetuneRequest(
            request.model,
            request.benchmark,
            request.out / name,
            tiers=request.tiers,
            quantization=request.quantization if is_qlora else "16bit",
            device=request.device,
            config=request.config,
            on_step=request.on_step,
            **request.training,
            **penalties,
        )
        for name, penalties in runs.items()
    ]


def _start_or_resume(request: RemediateRequest, settings: object) -> None:
    """Marks `out` as this call's. What is in it is reused only if the very same call made it."""
    marker = request.out / _STARTED
    text = json.dumps(settings)
    if not marker.is_file():
        require_free(request.out)
        request.out.mkdir(parents=True, exist_ok=True)
        write_text(marker, text)
    elif marker.read_text() != text:
        raise InputError(f"{request.out} is from another model, benchmark or options. Choose another --out.")
