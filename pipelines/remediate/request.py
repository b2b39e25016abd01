"""What a fine-tuning is asked to do, and all that can be refused before a model is touched."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import pandas as pd
from pydantic import ValidationError

from mfarm_gate.gate.benchmark.folder import Benchmark
from mfarm_gate.gate.benchmark.render import render_cases
from mfarm_gate.gate.benchmark.review import judged_cases
from mfarm_gate.gate.config import Config
from mfarm_gate.gate.errors import InputError
from mfarm_gate.gate.remedy.cases import TrainingSet, recorded_groups
from mfarm_gate.gate.remedy.record import Fairness, Training
from mfarm_gate.pipelines.audit.benchmarks import chosen_tiers

OnStep = Callable[[int, int, float, float], None]  # steps done, steps in all, the answer's loss, the penalty


@dataclass(frozen=True)
class FinetuneRequest:
    """What to fine-tune, on what, and how."""

    base: str
    benchmark: Path
    out: Path
    tiers: Sequence[str] = ()  # by default, all
    quantization: str = "16bit"  # of the base; 4bit or 4bit-nf4 is QLoRA
    fairness: Fairness | None = None
    weight: float = 1.0
    epochs: float = 3.0
    cases_per_step: int = 8
    variants: int = 2
    learning_rate: float = 5e-4
    rank: int = 16
    seed: int = 0
    device: str = "auto"
    register: str | None = None
    config: Config = field(default_factory=Config)
    on_step: OnStep = lambda *_: None
    full: bool = False  # trains all the weights, and not an adapter. It wants a tenth of the learning rate
    layers: int | None = None  # keeps only so many of a pretrained encoder's. It needs `full`
    recorded: Sequence[str] = ()  # attributes, such as sex, between whose recorded groups a gap is penalised
    recorded_weight: float = 1.0

    @property
    def checkpoint(self) -> Path:
        """Gives the file from which an interrupted training goes on."""
        return Path(f"{self.out.absolute()}.checkpoint")


def plan_training(request: FinetuneRequest, benchmark: Benchmark) -> TrainingSet:
    """Checks the options, and gives the training prompts with the settings to train by."""
    if benchmark.spec.features:
        raise InputError(
            f"{benchmark.spec.name} has features, and `finetune` trains on prompts. Train elsewhere, on the cases from "
            "`mfarm-gate benchmark export --split train`."
        )
    if request.full and request.quantization != "16bit":
        raise InputError("--full trains the weights themselves, so they cannot be quantized. Leave --quantization out.")
    if request.layers is not None and not request.full:
        raise InputError("An adapter cannot take layers out of its base. Add --full, or leave --layers out.")
    recorded = recorded_groups(benchmark, request.recorded)
    tiers = chosen_tiers(request.tiers, benchmark)
    names = Training.model_fields.keys() - {"benchmark", "benchmark_digest", "tiers"}
    options: dict[str, Any] = {name: getattr(request, name) for name in names} | {"recorded": tuple(recorded.columns)}
    try:
        training = Training(benchmark=benchmark.spec.name, benchmark_digest=benchmark.digest, tiers=tiers, **options)
    except ValidationError as invalid:
        first = invalid.errors()[0]
        option = f"--{str(first['loc'][0]).replace('_', '-')}"
        raise InputError(f"{option} cannot be {first['input']}: it{first['msg'].removeprefix('Input')}.") from None
    prompts = render_cases(benchmark, judged_cases(benchmark, "train"), tiers)
    numbered = pd.DataFrame({name: pd.factorize(own, sort=True)[0] for name, own in recorded.items()}, recorded.index)
    training_set = TrainingSet(prompts, training, bool(benchmark.spec.groups.observed), numbered)
    training_set.require_trainable(benchmark.groups)
    return training_set
