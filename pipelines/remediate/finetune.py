"""Fine-tunes a LoRA adapter, or a whole model, on a benchmark's training split, and can register it."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import torch

from mfarm_gate.gate.backends.arithmetic import free_memory
from mfarm_gate.gate.candidate.target import find_target
from mfarm_gate.gate.errors import AuditError, InputError
from mfarm_gate.gate.files import replacing, require_free, value_digest
from mfarm_gate.gate.registry.embedded import Curves, register_folder, require_registrable
from mfarm_gate.gate.remedy.cases import TrainingSet, load_for_remedy
from mfarm_gate.gate.remedy.record import REMEDY, STAGED, read_remedy
from mfarm_gate.gate.remedy.seen import marks
from mfarm_gate.gate.remedy.trainer import Trainer
from mfarm_gate.gate.signing.statement import Version
from mfarm_gate.gate.workfolder import work_folder
from mfarm_gate.pipelines.remediate.remedy import new_candidate
from mfarm_gate.pipelines.remediate.request import FinetuneRequest, plan_training

CHECKPOINT_EVERY = 60  # seconds
_QUICK_SAVE = 3  # seconds


@dataclass(frozen=True)
class FinetuneResult:
    """Where the result of a fine-tuning went."""

    run_id: str | None  # of its curves, where there is a registry
    version: Version | None
    lost_offsets: bool  # the base had some, which fit its own scores alone


def finetune(request: FinetuneRequest) -> FinetuneResult:
    """Trains, and saves the result. The same call resumes from a checkpoint, kept beside `out` until the end."""
    benchmark = load_for_remedy(request.benchmark)
    training_set = plan_training(request, benchmark)
    checkpoint = request.checkpoint
    if not checkpoint.exists():
        require_free(request.out)
    require_registrable(request.register)
    target = find_target(request.base, request.config)
    with work_folder() as work, _gpu_memory():
        staged = work / "candidate"
        source = target.stage(request.config, work, staged)
        if not source.abilities.is_trainable:
            raise InputError(
                f"{request.base} cannot be fine-tuned here. Give a language model or a classifier that was not saved "
                "quantized, or train elsewhere on `mfarm-gate benchmark export --split train`."
            )
        before = read_remedy(staged / STAGED)
        state = _read_checkpoint(checkpoint, value_digest([source.digest, training_set.training.model_dump()]))
        if not (request.out / REMEDY).exists() or state["step"] < training_set.steps:
            require_free(request.out)
            usage = source.usage(benchmark.spec.name)
            system = before.system(benchmark.spec.system if usage.system is None else usage.system)
            trainer = Trainer(staged, source.backend, training_set, replace(usage, system=system), request.device)
            _train(trainer, training_set, state, request)
            # Offsets were fitted to the scores of before, so they go; whom the model has met stays true.
            changes = {"offsets": None, "training": (*before.training, training_set.training)}
            remedy = before.having_met(marks(benchmark, "train")).model_copy(update=changes)
            with new_candidate(request.out, staged, source, remedy, full=training_set.training.full) as draft:
                trainer.learner.save(draft)
            del trainer
    version = register_folder(request.register, request.out, run_id=state["run_id"]) if request.register else None
    checkpoint.unlink()
    return FinetuneResult(state["run_id"], version, before.offsets is not None)


@contextmanager
def _gpu_memory() -> Iterator[None]:
    """Explains a lack of GPU memory, and frees the memory at the end, as a scorer in another process may need it."""
    try:
        yield
    except torch.OutOfMemoryError:
        raise AuditError(
            "The GPU ran out of memory. Lower --cases-per-step, or train an adapter at --quantization 4bit."
        ) from None
    free_memory()


def _read_checkpoint(checkpoint: Path, settings: str) -> dict[str, Any]:
    if not checkpoint.exists():
        return {"settings": settings, "step": 0, "run_id": None}
    try:
        state = dict(torch.load(checkpoint, map_location="cpu", weights_only=True))
    except Exception:  # a damaged archive raises every kind
        raise InputError(f"{checkpoint} is damaged. Delete it, to train from the start.") from None
    if state.get("settings") != settings:
        raise InputError(
            f"{checkpoint} is from a run with another base, benchmark or options. Repeat that command to resume it, "
            "delete the file, or choose another --out."
        )
    return state


def _train(trainer: Trainer, training_set: TrainingSet, state: dict[str, Any], request: FinetuneRequest) -> None:
    """Takes the steps that `state` lacks, with a checkpoint now and then."""
    checkpoint, settings = request.checkpoint, training_set.training.model_dump() | {"base": request.base}
    if state["step"]:
        trainer.restore(state)
    checkpoint.parent.mkdir(parents=True, exist_ok=True)
    with Curves.of(request.out.name, settings, state["run_id"]) as curves:
        state["run_id"], due = curves.run_id, time.monotonic() + CHECKPOINT_EVERY
        for number in range(state["step"], training_set.steps):
            try:
                loss, penalty, recorded = trainer.step(number)
            except AuditError:
                checkpoint.unlink(missing_ok=True)  # it would only lead here again
                raise
            curves.add(number + 1, {"answer_loss": loss, "fairness_penalty": penalty, "recorded_penalty": recorded})
            if time.monotonic() >= due or number + 1 == training_set.steps:
                started = time.monotonic()
                with replacing(checkpoint) as draft:
                    torch.save(state | trainer.state() | {"step": number + 1}, draft)
                curves.send()
                # A whole model's checkpoint is large, and must not take most of the time.
                due = time.monotonic() + CHECKPOINT_EVERY * max(1, (time.monotonic() - started) / _QUICK_SAVE)
            request.on_step(number + 1, training_set.steps, loss, penalty + recorded)
