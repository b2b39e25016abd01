"""Loads a candidate for serving, with its remedy, by the code that audited it."""

from dataclasses import dataclass, field
from threading import Lock

import numpy as np

from gate.backends.causal.encode import Encoder
from gate.backends.causal.engine import choose_arithmetic, choose_device, p_yes
from gate.backends.causal.forward import Asker, ask
from gate.backends.causal.load import load_config as load_shape
from gate.backends.causal.load import load_model, load_tokenizer
from gate.candidate.stage import manifest, require_unchanged
from gate.config import Config, load_config
from gate.errors import AuditError, InputError, NotApproved, suggest
from gate.metrics._threshold import says_yes
from gate.remedy.record import STAGED, Remedy, read_remedy
from gate.scoring.job import Prompt
from gate.words import QUANTIZATIONS, STANDARD_QUANTIZATIONS
from gate.workfolder import work_folder
from pipelines.promotion.approvals import governing, verify_signature
from pipelines.steps.target import find_target


@dataclass(frozen=True)
class Reply:
    yes: bool
    p_yes: float
    answer_mass: float


@dataclass(frozen=True)
class Served:
    digest: str  # as audit.json names the candidate
    remedy: Remedy
    benchmarks: tuple[str, ...]  # that it was approved on
    _encoder: Encoder = field(repr=False)
    _asker: Asker = field(repr=False)
    _lock: Lock = field(default_factory=Lock, repr=False)

    def ask(self, prompt: str, system: str, *, benchmark: str | None = None, group: str | None = None) -> Reply:
        """Give the benchmark's own system message. Offsets also need its name, and the patient's group or `BASE`."""
        if self.remedy.offsets and (benchmark is None or group is None):
            raise InputError("This candidate has offsets. Give `benchmark` and `group`, or it is not what was audited.")
        if self.remedy.offsets and benchmark not in (known := {self.remedy.offsets.benchmark, *self.benchmarks}):
            raise InputError(f"It was not audited on '{benchmark}'. {suggest(str(benchmark), sorted(known))}")
        with self._lock:
            tokens = self._encoder.encode([Prompt("the case", self.remedy.system(system), prompt)])
            log_probs = ask(self._asker.single, [tokens])
        if not np.isfinite(log_probs).all():
            raise AuditError("The model's output is not a number. Check its weights for NaN or overflow.")
        p = float(self.remedy.shift(p_yes(log_probs), benchmark or "", [group or ""])[0])
        return Reply(says_yes(p), p, min(float(np.exp(log_probs).sum()), 1.0))


def load_candidate(
    model: str,
    quantization: str = "16bit",
    *,
    device: str = "auto",
    config: Config | None = None,
    policy: str | None = None,
    require_approval: bool = True,
) -> Served:
    """Raises `NotApproved` unless the very files that it loads are approved, at this quantization."""
    if quantization not in QUANTIZATIONS:
        raise InputError(f"Unknown quantization '{quantization}'. {suggest(quantization, QUANTIZATIONS)}")
    config, approved = config or load_config(), None
    target = find_target(model, config)
    if require_approval:
        if target.version is None:
            raise NotApproved(f"{model} is not a registered version. To try it out, pass require_approval=False.")
        standing = verify_signature(target.version, config, policy)
        if not standing.approved or standing.statement is None:
            raise NotApproved(f"{target.version} has no valid approval. {standing.reason}")
        audited = governing(target.version, config, policy).policy.policy.audit.quantizations or STANDARD_QUANTIZATIONS
        if quantization not in audited:
            raise NotApproved(f"{target.version} was audited at {', '.join(audited)}, not at {quantization}.")
        approved = standing.statement
    with work_folder() as work:
        staged = work / "candidate"
        candidate = target.stage(config, work, staged, approved=approved is not None)
        if approved is not None and candidate.files != approved.files:
            raise NotApproved(f"The files of {target.version} have changed since its approval. Audit it again.")
        has_code = any(path.endswith(".py") for path in candidate.files)
        if approved is not None and has_code and config.settings.docker.allow_unsafe_files:
            raise NotApproved(
                f"{target.version} may have been audited with its own code, which is not run here. Turn "
                "`docker.allow_unsafe_files` off in gate.yaml, and audit it again."
            )
        device, encoder = choose_device(device), Encoder(load_tokenizer(staged), load_shape(staged))
        loaded = load_model(staged, quantization, device, choose_arithmetic(device, quantization))
        remedy = read_remedy(staged / STAGED)
        require_unchanged(candidate, manifest(staged))
    return Served(
        candidate.digest,
        remedy,
        tuple(approved.benchmarks if approved else ()),
        encoder,
        Asker(loaded, encoder.yes, encoder.no),
    )
