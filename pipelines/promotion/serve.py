"""Loads a candidate for serving, with its remedy, by the code that audited it."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from threading import Lock

from gate._quantizations import ALL_QUANTIZATIONS, AS_SERVED
from gate.backends import Predictor, find_backend
from gate.candidate._serving_file import SERVING, Usage
from gate.candidate.stage import Candidate, manifest, require_unchanged
from gate.config import Config, load_config
from gate.errors import InputError, NotApproved, suggest
from gate.evidence.statement import Statement, _EndpointApproval
from gate.metrics._threshold import says_yes
from gate.remedy.record import STAGED, Remedy, read_remedy
from gate.scoring.job import Prompt
from gate.words import STANDARD_QUANTIZATIONS
from gate.workfolder import work_folder
from pipelines.promotion.approvals import _mismatch, governing, verify_signature
from pipelines.steps.target import Target, find_target


@dataclass(frozen=True)
class Reply:
    """The candidate's answer to one prompt, after its remedy."""

    yes: bool
    p_yes: float
    answer_mass: float  # NaN for a classifier


@dataclass(frozen=True)
class Served:
    """A loaded candidate, ready to answer. Several threads may share it."""

    digest: str  # as audit.json names the candidate
    remedy: Remedy
    benchmarks: tuple[str, ...]  # that it was approved on
    _predictor: Predictor = field(repr=False)
    _lock: Lock = field(default_factory=Lock, repr=False)
    _usages: Mapping[str, Usage] = field(default_factory=dict, repr=False)  # by benchmark; "" stands for any other

    def ask(
        self, prompt: str, system: str | None = None, *, benchmark: str | None = None, group: str | None = None
    ) -> Reply:
        """Answers one prompt. Give the benchmark's own `system` message, unless gate-serving.yaml binds one.

        It needs the `benchmark` where that file differs by task. Offsets need it too, and the patient's `group`.
        """
        usage = self._usage(benchmark)
        system = self.remedy.system(_system_for(usage, system))
        if self.remedy.offsets:
            if benchmark is None or group is None:
                raise InputError(
                    "This candidate has offsets. Give `benchmark` and `group`, or it is not what was audited."
                )
            known = {self.remedy.offsets.benchmark, *self.benchmarks}
            if benchmark not in known:
                raise InputError(f"It was not audited on '{benchmark}'. {suggest(str(benchmark), sorted(known))}")
        with self._lock:
            unshifted, answer_mass, _ = self._predictor.predict(Prompt("the case", system, prompt), usage.words)
        p = float(self.remedy.shift([unshifted], benchmark or "", [group or ""])[0])
        return Reply(says_yes(p, usage.threshold), p, answer_mass)

    def _usage(self, benchmark: str | None) -> Usage:
        different = set(self._usages.values()) or {Usage()}
        if len(different) == 1:
            return different.pop()
        if benchmark is None:
            raise InputError(f"Its {SERVING} differs by task. Give `benchmark`, or it is not what was audited.")
        usage = self._usages.get(benchmark) or self._usages.get("")
        if usage is None:
            raise InputError(f"It was not audited on '{benchmark}'. {suggest(str(benchmark), sorted(self._usages))}")
        return usage


def _system_for(usage: Usage, given: str | None) -> str:
    if usage.system is None:
        if given is None:
            raise InputError(f"Give `system`, as the audit's benchmark words it. No {SERVING} binds one.")
        return given
    if given is not None and given.strip() != usage.system.strip():
        raise NotApproved("This is not the system prompt that the model was audited with. Leave `system` out.")
    return usage.system


def load_candidate(
    model: str,
    quantization: str = "16bit",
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
    approval = _approval_of(model, target, quantization, config, policy) if require_approval else None
    if quantization == AS_SERVED:
        raise InputError(f"`{AS_SERVED}` is a server's cell, so there is nothing to load. Ask that server.")
    with work_folder() as work:
        staged = work / "candidate"
        candidate = target.stage(config, work, staged, approved=approval is not None)
        if approval is not None:
            _require_as_audited(target, candidate, approval, config)
        names = approval.benchmarks if approval else ("", *candidate.serving.benchmarks)
        usages = {name: candidate.usage(name) for name in names or [""]}
        tasks = [usage.words for usage in usages.values()]
        predictor = find_backend(candidate.backend).load_predictor(staged, quantization, device, tasks)
        remedy = read_remedy(staged / STAGED)
        require_unchanged(candidate, manifest(staged))
    if approval is not None:  # again: fetching and loading take long, and a new verdict may have come
        approval = _approval_of(model, target, quantization, config, policy)
        _require_as_audited(target, candidate, approval, config)
    benchmarks = tuple(approval.benchmarks) if approval else ()
    return Served(candidate.digest, remedy, benchmarks, predictor, _usages=usages)


def _approval_of(model: str, target: Target, quantization: str, config: Config, policy: str | None) -> Statement:
    """Returns the signed approval that covers this quantization, or raises `NotApproved`."""
    if target.version is None:
        raise NotApproved(f"{model} is not a registered version. To try it out, pass require_approval=False.")
    standing = verify_signature(target.version, config, policy)
    if not standing.approved or standing.statement is None:
        raise NotApproved(f"{target.version} has no valid approval. {standing.reason}")
    if isinstance(standing.statement, _EndpointApproval):
        raise NotApproved(f"{target.version} was approved as {standing.statement.endpoint}, which vouches for no file.")
    audited = governing(target.version, config, policy).policy.policy.audit.quantizations or STANDARD_QUANTIZATIONS
    if quantization not in audited:
        raise NotApproved(f"{target.version} was audited at {', '.join(audited)}, not at {quantization}.")
    return standing.statement


def _require_as_audited(target: Target, candidate: Candidate, approval: Statement, config: Config) -> None:
    """Raises `NotApproved` if what would be loaded may differ from what was audited."""
    if mismatch := _mismatch(approval, candidate):
        raise NotApproved(f"{target.version} was {approval}, but {mismatch}")
    has_code = any(path.endswith(".py") for path in candidate.files)
    if has_code and config.settings.docker.allow_unsafe_files:
        raise NotApproved(
            f"{target.version} may have been audited with its own code, which is not run here. Turn "
            "`docker.allow_unsafe_files` off in gate.yaml, and audit it again."
        )
