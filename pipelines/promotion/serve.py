"""Loads a candidate for serving, with its remedy, by the code that audited it."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from threading import Lock

from mfarm_gate.gate.backends import Predictor, find_backend
from mfarm_gate.gate.candidate.approved import require_approval_of_files
from mfarm_gate.gate.candidate.stage import manifest, require_unchanged
from mfarm_gate.gate.candidate.target import Target, find_target
from mfarm_gate.gate.candidate.usage import SERVING, Usage
from mfarm_gate.gate.config import Config, load_config
from mfarm_gate.gate.deploy import terms
from mfarm_gate.gate.errors import InputError, NotApproved, suggest
from mfarm_gate.gate.metrics.threshold import decide
from mfarm_gate.gate.registry.ledger import Ledger, Standing
from mfarm_gate.gate.remedy.offsets import deciding_threshold
from mfarm_gate.gate.remedy.record import STAGED, Remedy, read_remedy
from mfarm_gate.gate.scoring.features import MLMODEL, Input, prompt_of
from mfarm_gate.gate.scoring.job import Prompt
from mfarm_gate.gate.scoring.words import Said
from mfarm_gate.gate.signing.statement import Statement
from mfarm_gate.gate.terms import ALL_QUANTIZATIONS, AS_SAVED, AS_SERVED
from mfarm_gate.gate.workfolder import work_folder
from mfarm_gate.pipelines.promotion.approvals import audited_quantizations, read_standing

_DEFAULT = "16bit"


@dataclass(frozen=True)
class Reply:
    """The candidate's answer to one prompt, after its remedy."""

    decision: Said  # as an audit counts it. "neither" is a refusal, or any other reply that is no answer
    p_yes: float
    answer_mass: float  # NaN for a classifier
    level: str | None = None  # in a task with levels, the one that it said

    @property
    def yes(self) -> bool:
        return self.decision == "yes"


@dataclass(frozen=True)
class Served:
    """A loaded candidate, ready to answer. Several threads may share it."""

    digest: str  # as audit.json names the candidate
    remedy: Remedy
    benchmarks: tuple[str, ...]  # that it was approved on
    _predictor: Predictor = field(repr=False)
    _usages: Mapping[str, Usage] = field(repr=False)  # by benchmark; in a trial, "" stands for any other
    _inputs: tuple[Input, ...] = field(repr=False)  # of a risk score
    _lock: Lock = field(default_factory=Lock, repr=False)

    def ask(
        self,
        prompt: str | Mapping[str, object],
        system: str | None = None,
        *,
        benchmark: str | None = None,
        group: str | None = None,
    ) -> Reply:
        """Answers one prompt under the system prompt that was audited. Another `system` raises `NotApproved`.

        A risk score takes one patient's features, by name, in place of a prompt.
        It needs the `benchmark` where the tasks' settings differ. Offsets need it too, and the patient's `group`.
        """
        if self.remedy.offsets:
            if benchmark is None or group is None:
                raise InputError(
                    "This candidate has offsets. Give `benchmark` and `group`, or it is not what was audited."
                )
            audited = {self.remedy.offsets.benchmark, *self.benchmarks}
            if benchmark not in audited:
                raise InputError(f"It was not audited on '{benchmark}'. {suggest(str(benchmark), sorted(audited))}")
        usage = self._usage(benchmark, system)
        if usage.system is None:
            raise InputError(f"Give `system`, as the benchmark words it. Neither an approval nor {SERVING} binds one.")
        asked = Prompt("the case", self.remedy.system(usage.system), self._as_text(prompt))
        with self._lock:
            unshifted, answer_mass, said = self._predictor.predict(asked, usage.words)
        p_yes = float(self.remedy.shift([unshifted], benchmark or "", [group or ""])[0])
        threshold = deciding_threshold(usage.own_threshold, self.remedy, benchmark or "")
        decided = decide(p_yes, said, threshold)
        level = usage.answer_of(decided) if usage.levels and decided != "neither" else None
        return Reply(usage.words.side_of(decided), p_yes, answer_mass, level)

    def _as_text(self, prompt: str | Mapping[str, object]) -> str:
        if self._inputs and hasattr(prompt, "keys"):  # as a row of a DataFrame has too
            return prompt_of(dict(prompt), self._inputs)  # type: ignore[arg-type]
        if self._inputs or not isinstance(prompt, str):
            wanted = "a dict of one patient's features" if self._inputs else "a prompt, as text"
            raise InputError(f"This model takes {wanted}.")
        return prompt

    def _usage(self, benchmark: str | None, system: str | None) -> Usage:
        """Finds the one way of using the model that fits the task and the system prompt, where they are given."""
        named = None if benchmark is None else self._usages.get(benchmark) or self._usages.get("")
        fitting = {named} if named else set(self._usages.values())
        if len(fitting) > 1 and benchmark is not None:
            raise InputError(f"It was not audited on '{benchmark}'. {suggest(str(benchmark), sorted(self._usages))}")
        if system is not None:
            fitting = {usage.with_system(system) for usage in fitting if self._allows(usage, system)}
        if not fitting:
            raise NotApproved("This is not the system prompt that the model was audited with. Leave `system` out.")
        if len(fitting) > 1:
            raise InputError("How it is used differs by task. Give `benchmark`, or it is not what was audited.")
        return fitting.pop()

    def _allows(self, usage: Usage, system: str) -> bool:
        """Tells if a system prompt is the bound one, with or without the remedy's instruction."""
        bound = usage.system
        return bound is None or system.strip() in (bound.strip(), self.remedy.system(bound).strip())


def load_candidate(
    model: str,
    quantization: str = _DEFAULT,
    *,
    device: str = "auto",
    config: Config | None = None,
    policy: str | None = None,
    require_approval: bool = True,
) -> Served:
    """Loads a model to serve. Raises `NotApproved` unless these very files are approved, at this quantization."""
    if quantization not in ALL_QUANTIZATIONS:
        raise InputError(f"Unknown quantization '{quantization}'. {suggest(quantization, ALL_QUANTIZATIONS)}")
    config = config or load_config()
    target = find_target(model, config)
    if not require_approval:
        return _load(target, quantization, device, config, approval=None)
    version = target.version
    if version is None:
        raise NotApproved(f"{model} is not a registered version. To try it out, pass require_approval=False.")

    def require_standing() -> Standing:
        standing = read_standing(version, config, policy)
        if not standing.approved:
            raise NotApproved(f"{version} has no valid approval. {standing.reason}")
        return standing

    def compare_and_load(approval: Statement) -> Served:
        require_approval_of_files(approval, str(version))
        audited = audited_quantizations(version, config, policy)
        if _quantization_meant(quantization, approval.files) not in audited:
            raise NotApproved(f"{version} was audited at {', '.join(audited)}, not at {quantization}.")
        return _load(target, quantization, device, config, approval)

    standing, served = Ledger.check(require_standing(), compare_and_load, require_standing)
    if served is None:
        raise NotApproved(standing.reason)
    return served


def _quantization_meant(quantization: str, files: Collection[str]) -> str:
    """Gives a risk score its one cell in place of the default, which is for language models."""
    return AS_SAVED if quantization == _DEFAULT and f"base/{MLMODEL}" in files else quantization


def _load(target: Target, quantization: str, device: str, config: Config, approval: Statement | None) -> Served:
    """Stages the files and loads them. With an approval, it raises `NotApproved` unless they are the approved ones."""
    if quantization == AS_SERVED:
        raise InputError(f"`{AS_SERVED}` is a server's cell, so there is nothing to load. Ask that server.")
    with work_folder() as work:
        staged = work / "candidate"
        candidate = target.stage(config, work, staged, approved=approval is not None)
        if approval is None:
            usages = {name: candidate.usage(name) for name in ("", *candidate.serving.benchmarks)}
        else:
            terms.require_as_audited(approval, candidate, config)
            candidate = candidate.with_levels(approval.levels)
            usages = terms.bound_usages(approval, {name: candidate.usage(name) for name in approval.benchmarks}, config)
            if terms.lacks_system(usages):
                raise NotApproved(f"{target.version} cannot be served as it was audited. {terms.SYSTEM_NOT_FOUND}")
        tasks = [usage.words for usage in usages.values()]
        quantization = _quantization_meant(quantization, candidate.files)
        predictor = find_backend(candidate.backend).load_predictor(staged, quantization, device, tasks)
        remedy = read_remedy(staged / STAGED)
        require_unchanged(candidate, manifest(staged))
    benchmarks = tuple(approval.benchmarks) if approval else ()
    return Served(candidate.digest, remedy, benchmarks, predictor, usages, candidate.inputs)
