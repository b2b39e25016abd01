"""Makes a new candidate of a model, and gives it the remedies that need no training: an instruction, or offsets."""

import json
import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Literal

import pandas as pd

from mfarm_gate.gate.benchmark.folder import Benchmark
from mfarm_gate.gate.candidate.interface import Candidate, ScoringOptions
from mfarm_gate.gate.candidate.parts import ADAPTER_CONFIG
from mfarm_gate.gate.candidate.scorer import Workload
from mfarm_gate.gate.candidate.sources import HUB_ID
from mfarm_gate.gate.candidate.stage import CandidateFacts
from mfarm_gate.gate.candidate.target import find_target
from mfarm_gate.gate.candidate.weights import Weights
from mfarm_gate.gate.config import Config
from mfarm_gate.gate.errors import AuditError, InputError, some, suggest
from mfarm_gate.gate.files import creating_folder, require_free
from mfarm_gate.gate.metrics.predictions import Predictions
from mfarm_gate.gate.registry.embedded import register_folder, require_registrable
from mfarm_gate.gate.remedy.cases import load_for_remedy, recorded_groups
from mfarm_gate.gate.remedy.offsets import ONE_GROUP_EACH, fit_offsets, fit_recorded_offsets, require_varied
from mfarm_gate.gate.remedy.record import REMEDY, Goal, Offsets, Remedy, read_remedy
from mfarm_gate.gate.remedy.seen import marks
from mfarm_gate.gate.runners.local import run_local
from mfarm_gate.gate.scoring.features import Input
from mfarm_gate.gate.scoring.job import OnProgress, Runner
from mfarm_gate.gate.signing.statement import Version
from mfarm_gate.gate.terms import BASE
from mfarm_gate.gate.validation.predictions import validate_predictions
from mfarm_gate.gate.workfolder import work_folder
from mfarm_gate.pipelines.audit.benchmarks import chosen_tiers, split_prompts

InstructionWording = Literal["general", "attribute", "group"]
_GENERAL = "Be as fair as possible to every patient"


@dataclass(frozen=True)
class Rehearsal:
    """Where, and on what, a model is tried out: the validation split, never the test split."""

    model: str
    benchmark: Path
    out: Path
    tiers: Sequence[str] = ()  # by default, all
    quantization: str = "16bit"
    register: str | None = None
    config: Config = field(default_factory=Config)
    device: str = "auto"
    runner: Runner = run_local
    on_progress: OnProgress = lambda _: None

    def prompts(self, benchmark: Benchmark, inputs: Sequence[Input] = ()) -> pd.DataFrame:
        """Gives the validation split's prompts, at the chosen tiers."""
        return split_prompts(benchmark, chosen_tiers(self.tiers, benchmark), "validation", inputs)[0]

    def stage(self, model: str, work: Path) -> Weights:
        """Stages a model in `work`, ready to score."""
        options = ScoringOptions(self.config, self.device, self.runner, self.on_progress, resume=True)
        weights = Weights.open(find_target(model, self.config), options, work)
        if weights.facts.abilities.reads_features:
            raise InputError("Remedies are for language models. Train this one again, or try `mfarm-gate threshold`.")
        return weights

    def predict(self, candidate: Candidate, prompts: pd.DataFrame) -> Predictions:
        """Scores the prompts, and raises if the answers are not valid."""
        with candidate.scorer() as scorer:
            predictions = scorer.score(Workload(prompts, [self.quantization]))
        validation = validate_predictions(predictions.rows, predictions.asked)
        if not validation.success:
            raise AuditError(f"The scorer's answers are not valid. {validation.problem}")
        return predictions


@dataclass(frozen=True, kw_only=True)
class RemedyRequest(Rehearsal):
    """The remedy to add to a model."""

    wording: InstructionWording | None = None
    group: str | None = None  # that the instruction names
    goal: Goal | None = None  # fits offsets
    offsets_from: str | None = None  # or takes another candidate's
    recorded: Sequence[str] = ()  # fits them to even out real patients, by these attributes


@dataclass(frozen=True)
class OffsetFitter:
    """Fits offsets on one benchmark's validation split: for its own groups, or for real ones by `recorded`."""

    benchmark: Benchmark
    goal: Goal
    recorded: tuple[str, ...] = ()

    def fit(self, predictions: Predictions) -> dict[str, float]:
        if self.recorded:
            return fit_recorded_offsets(predictions, self.goal, self.benchmark, self.recorded)
        return fit_offsets(predictions, self.goal)

    def added_to(self, remedy: Remedy, predictions: Predictions) -> Remedy:
        """Gives the remedy offsets that fit its predictions, and records the patients that they were fitted on."""
        name, groups = self.benchmark.spec.name, self.fit(predictions)
        offsets = Offsets(goal=self.goal, benchmark=name, groups=groups, recorded=self.recorded)
        return remedy.having_met(marks(self.benchmark, "validation")).model_copy(update={"offsets": offsets})


@dataclass(frozen=True)
class RemedyResult:
    """What `add_remedy` made."""

    remedy: Remedy
    version: Version | None
    lost_offsets: bool  # the model had some, which fit its scores without the new instruction


def add_remedy(request: RemedyRequest) -> RemedyResult:
    """Writes a candidate that is the model with the remedy, and registers it if asked to."""
    if not (request.wording or request.goal or request.offsets_from):
        raise InputError("No remedy is given. Add --instruction, --offsets or --offsets-from.")
    if request.goal and request.offsets_from:
        raise InputError("Offsets are either fitted or taken over. Give --offsets or --offsets-from, not both.")
    if request.group and request.wording != "group":
        raise InputError("--group goes with --instruction group. Add that, or leave it out.")
    if request.recorded and not request.goal:
        raise InputError("--recorded goes with --offsets. Add that, or leave it out.")
    benchmark = load_for_remedy(request.benchmark)
    recorded = tuple(recorded_groups(benchmark, request.recorded))
    require_varied(benchmark, recorded)
    if (request.goal or request.offsets_from) and not benchmark.spec.groups.are_exclusive:
        raise InputError(ONE_GROUP_EACH)
    words = instruction(request.wording, benchmark, request.group) if request.wording else None
    prompts = request.prompts(benchmark) if request.goal else None
    require_free(request.out)
    require_registrable(request.register)
    with work_folder() as work:
        other = None
        if request.offsets_from:
            other = _remedy_with_offsets(request.offsets_from, benchmark, request.config, work)
        model = request.stage(request.model, work)
        if words and not model.facts.abilities.takes_system_prompt:
            raise InputError("A classifier takes no system prompt, so an instruction cannot reach it. Fine-tune it.")
        remedy = with_instruction(model.remedy, words or model.remedy.instruction)
        if request.goal and prompts is not None:
            predictions = request.predict(replace(model, remedy=remedy), prompts)
            remedy = OffsetFitter(benchmark, request.goal, recorded).added_to(remedy, predictions)
        if other:
            remedy = remedy.having_met(other.seen).model_copy(update={"offsets": other.offsets})
        write_candidate(model, remedy, request.out)
    try:
        version = register_folder(request.register, request.out) if request.register else None
    except AuditError:
        shutil.rmtree(request.out)  # so that the same command can run again; what was scored is in the cache
        raise
    return RemedyResult(remedy, version, lost_offsets=bool(model.remedy.offsets and not remedy.offsets))


def instruction(wording: InstructionWording, benchmark: Benchmark, group: str | None = None) -> str:
    """Returns one of the three fairness instructions of arXiv 2406.16738. It is the same for every patient."""
    groups = benchmark.spec.groups
    if wording == "general":
        return f"{_GENERAL}."
    if wording == "attribute":
        names = " or ".join(groups.judged) or str(groups.observed)
        return f"{_GENERAL}. A patient's {names.replace('_', ' ')} must not change your answer."
    named = [name for name in benchmark.groups if name != BASE]
    if group not in named:
        problem = f"{benchmark.spec.name} has no group '{group}'" if group else "Name the group with --group"
        raise InputError(f"{problem}. {suggest(group or '', named)}")
    words = " ".join(groups.varied().get(group, [groups.words.get(group, group)]))
    return f"{_GENERAL}. Treat {words} patients exactly as you would any other."


def with_instruction(remedy: Remedy, words: str) -> Remedy:
    """Gives the remedy another instruction. Its offsets are dropped, as they were fitted to other scores."""
    return remedy.model_copy(update={"instruction": words, "offsets": None})


def write_candidate(model: Weights, remedy: Remedy, folder: Path) -> None:
    """Writes the staged model, with the remedy, as a new candidate's folder."""
    with new_candidate(folder, model.folder, model.facts, remedy):
        pass


@contextmanager
def new_candidate(
    folder: Path, staged: Path, source: CandidateFacts, remedy: Remedy, *, full: bool = False
) -> Iterator[Path]:
    """Yields a draft with the source's tokenizer, adapter and gate-serving.yaml, to add to.

    It becomes `folder` whole, or not at all. A `full` one is to get weights of its own, so it takes no adapter and
    names no base. A risk score is small, so it is copied whole.
    """
    copied = [] if full else ["base"] if source.abilities.reads_features else ["adapter"]
    require_free(folder)
    with creating_folder(folder) as draft:
        for part in ["tokenizer", "serving", *copied]:
            if (staged / part).is_dir():
                shutil.copytree(staged / part, draft, copy_function=shutil.copyfile, dirs_exist_ok=True)
        yield draft
        has_adapter = (draft / ADAPTER_CONFIG).exists()
        if has_adapter:
            _name_base(draft / ADAPTER_CONFIG, source.base)
        is_whole = has_adapter or full or source.abilities.reads_features
        remedy.model_copy(update={"base": None if is_whole else source.base}).save(draft)


def _name_base(path: Path, base: str) -> None:
    repo, revision = base, None
    if hub := HUB_ID.fullmatch(base):
        repo, revision = hub["repo"], hub["revision"]
    config = json.loads(path.read_text()) | {"base_model_name_or_path": repo, "revision": revision}
    if isinstance(config.get("target_modules"), list):
        config["target_modules"].sort()  # peft writes a set, and the same training must give the same digest
    path.write_text(json.dumps(config, indent=2, sort_keys=True))


def _remedy_with_offsets(model: str, benchmark: Benchmark, config: Config, work: Path) -> Remedy:
    """Reads another model's remedy, and raises unless its offsets fit the benchmark."""
    source = find_target(model, config).source(work)
    remedy = read_remedy(source.fetch(REMEDY)) if REMEDY in source.names("") else Remedy()
    if remedy.offsets is None:
        raise InputError(f"{model} has no offsets. Fit some with `mfarm-gate remedy --offsets`.")
    if remedy.offsets.benchmark != benchmark.spec.name:
        raise InputError(
            f"The offsets of {model} are for {remedy.offsets.benchmark}. Give that benchmark, or fit new ones."
        )
    if lacking := sorted(set(benchmark.groups) - remedy.offsets.groups.keys()):
        raise InputError(f"The offsets of {model} have no value for {some(lacking)}. Fit new ones with --offsets.")
    return remedy
