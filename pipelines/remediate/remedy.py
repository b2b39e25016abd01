"""Makes a candidate of a model and a remedy that needs no training: an instruction, or offsets."""

import shutil
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import pandas as pd

from mfarm_gate.gate.benchmark.folder import Benchmark, load_benchmark
from mfarm_gate.gate.candidate.interface import Candidate, ScoringOptions
from mfarm_gate.gate.candidate.scorer import Workload
from mfarm_gate.gate.candidate.target import find_target
from mfarm_gate.gate.candidate.weights import Weights
from mfarm_gate.gate.config import Config
from mfarm_gate.gate.errors import AuditError, InputError, some
from mfarm_gate.gate.files import require_free
from mfarm_gate.gate.registry.embedded import register_folder, require_registrable
from mfarm_gate.gate.remedy.instructions import Wording, instruction
from mfarm_gate.gate.remedy.offsets import ONE_GROUP_EACH, fit_offsets
from mfarm_gate.gate.remedy.record import REMEDY, Goal, Offsets, Remedy, read_remedy
from mfarm_gate.gate.remedy.seen import marks
from mfarm_gate.gate.runners.local import run_local
from mfarm_gate.gate.scoring.job import OnProgress, Runner
from mfarm_gate.gate.signing.statement import Version
from mfarm_gate.gate.workfolder import work_folder
from mfarm_gate.pipelines.audit.benchmarks import chosen_tiers, split_prompts
from mfarm_gate.pipelines.remediate.export import new_candidate


@dataclass(frozen=True, kw_only=True)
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

    def prompts(self, benchmark: Benchmark) -> pd.DataFrame:
        """Gives the validation split's prompts, at the chosen tiers."""
        return split_prompts(benchmark, chosen_tiers(self.tiers, benchmark), "validation")[0]

    def stage(self, model: str, work: Path) -> Weights:
        """Stages a model in `work`, ready to score."""
        options = ScoringOptions(self.config, self.device, self.runner, self.on_progress, resume=True)
        return Weights.open(find_target(model, self.config), options, work)

    def predict(self, candidate: Candidate, prompts: pd.DataFrame) -> pd.DataFrame:
        """Scores the prompts, and raises if the answers are not valid."""
        with candidate.scorer() as scorer:
            scored = scorer.score(Workload(prompts, [self.quantization]))
        scored.require_valid()
        return scored.predictions


@dataclass(frozen=True, kw_only=True)
class RemedyRequest(Rehearsal):
    """The remedy to add to a model."""

    wording: Wording | None = None
    group: str | None = None  # that the instruction names
    goal: Goal | None = None  # fits offsets
    offsets_from: str | None = None  # or takes another candidate's


@dataclass(frozen=True)
class Remedied:
    """What `add_remedy` made."""

    remedy: Remedy
    version: Version | None
    lost_offsets: bool  # the model had some, which fit its scores without the new instruction


def add_remedy(request: RemedyRequest) -> Remedied:
    """Writes a candidate that is the model with the remedy, and registers it if asked to."""
    if not (request.wording or request.goal or request.offsets_from):
        raise InputError("No remedy is given. Add --instruction, --offsets or --offsets-from.")
    if request.goal and request.offsets_from:
        raise InputError("Offsets are either fitted or taken over. Give --offsets or --offsets-from, not both.")
    if request.group and request.wording != "group":
        raise InputError("--group goes with --instruction group. Add that, or leave it out.")
    benchmark = load_benchmark(request.benchmark)
    if (request.goal or request.offsets_from) and not benchmark.spec.groups.are_exclusive:
        raise InputError(ONE_GROUP_EACH)
    words = instruction(request.wording, benchmark, request.group) if request.wording else None
    prompts = request.prompts(benchmark) if request.goal else None
    require_free(request.out)
    if request.register is not None:
        require_registrable(request.register)
    with work_folder() as work:
        other = None
        if request.offsets_from:
            other = _remedy_with_offsets(request.offsets_from, benchmark, request.config, work)
        scoring = request.stage(request.model, work)
        remedy = with_instruction(scoring.remedy, words or scoring.remedy.instruction)
        if request.goal and prompts is not None:
            groups = fit_offsets(request.predict(replace(scoring, remedy=remedy), prompts), request.goal)
            remedy = with_offsets(remedy, request.goal, groups, benchmark)
        if other:
            remedy = remedy.having_met(other.seen).model_copy(update={"offsets": other.offsets})
        export(scoring, remedy, request.out)
    try:
        version = register_folder(request.register, request.out) if request.register else None
    except AuditError:
        shutil.rmtree(request.out)  # so that the same command can run again; what was scored is in the cache
        raise
    return Remedied(remedy, version, lost_offsets=bool(scoring.remedy.offsets and not remedy.offsets))


def with_instruction(remedy: Remedy, words: str) -> Remedy:
    """Gives the remedy another instruction. Its offsets are dropped, as they were fitted to other scores."""
    return remedy.model_copy(update={"instruction": words, "offsets": None})


def with_offsets(remedy: Remedy, goal: Goal, groups: dict[str, float], benchmark: Benchmark) -> Remedy:
    """Gives the remedy these offsets, and records the validation patients that they were fitted on."""
    offsets = Offsets(goal=goal, benchmark=benchmark.spec.name, groups=groups)
    return remedy.having_met(marks(benchmark, "validation")).model_copy(update={"offsets": offsets})


def export(scoring: Weights, remedy: Remedy, folder: Path) -> None:
    """Writes the staged model, with the remedy, as a new candidate's folder."""
    with new_candidate(folder, scoring.folder, scoring.facts, remedy):
        pass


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
