"""Decides whether a server answers for a model: by gate.yaml's binding, or by a trial's address."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PublicKey
from pydantic import ValidationError

from mfarm_gate.gate.candidate.server.client import Client, Refused
from mfarm_gate.gate.candidate.server.files import require_named_weights, tasks_of
from mfarm_gate.gate.candidate.server.fingerprint import change_since
from mfarm_gate.gate.candidate.server.record import Binding, Endpoint, Reading
from mfarm_gate.gate.candidate.stage import CandidateFacts, differences
from mfarm_gate.gate.candidate.target import Target, find_target, is_address
from mfarm_gate.gate.candidate.usage import SERVING, ServingFile
from mfarm_gate.gate.config import Config
from mfarm_gate.gate.errors import AuditError, InputError, some
from mfarm_gate.gate.policy.schema import Policy
from mfarm_gate.gate.registry.ledger import last_approvals
from mfarm_gate.gate.signing.statement import EndpointApproval, Version
from mfarm_gate.gate.terms import AS_SERVED, STANDARD_QUANTIZATIONS
from mfarm_gate.gate.yamlfile import explain_error, read_yaml


@dataclass(frozen=True)
class Trial:
    """What a trial says of a server, besides its address."""

    served_model: str | None = None
    read: Reading | None = None
    serving: Path | None = None  # stands for a version's gate-serving.yaml


@dataclass(frozen=True)
class _TrialFiles:
    """A trial's one file, as a `Source`."""

    origin: str
    serving: Path | None

    def names(self, folder: str) -> set[str]:
        return {SERVING} if self.serving and not folder else set()

    def fetch(self, path: str) -> Path:
        assert self.serving is not None
        return self.serving


def find_model(model: str, config: Config, trial: Trial) -> tuple[Target, Endpoint | None]:
    """Finds what MODEL names, and the endpoint that answers for it if one does."""
    if not is_address(model):
        if trial != Trial():
            raise InputError(
                "--served-model, --read and --serving go with a server's address. Begin that with http://, or leave "
                "them out: a version's server is named under `endpoints` in gate.yaml."
            )
        target = find_target(model, config)
        return target, config._binding(str(target.version)) if target.version else None
    if not trial.served_model:
        raise InputError("A server may have several models. Name one with --served-model.")
    try:
        endpoint = Endpoint(url=model, served_model=trial.served_model, read=trial.read or "probabilities")
    except ValidationError as invalid:
        raise InputError(f"The server cannot be asked: {explain_error(invalid.errors()[0], Endpoint)}") from None
    if trial.serving:
        read_yaml(trial.serving, ServingFile)  # a mistake in it is the caller's
    return Target(str(endpoint), _TrialFiles(str(endpoint), trial.serving)), endpoint


def require_served_cell(policy: Policy, target: Target, endpoint: Endpoint | None) -> None:
    """Raises unless the policy asks for a server's cell exactly where a server answers."""
    cells = policy.audit.quantizations or STANDARD_QUANTIZATIONS
    others = [name for name in cells if name != AS_SERVED]
    if endpoint and others:
        bound = f"gate.yaml binds {target.version} to a server, which" if target.version else "A server"
        raise policy.lines.error(
            ("audit", "quantizations"),
            f"this policy requires {', '.join(others)}. {bound} has only the cell `{AS_SERVED}`. Use a policy that "
            "names that cell alone, such as clinical-2-served.",
        )
    if AS_SERVED in cells and endpoint is None:
        fix = "Give a server's address with --served-model, or a version that gate.yaml binds to one."
        if target.version:
            fix = f"Bind {target.version} to its server, under `endpoints` in gate.yaml."
        raise policy.lines.error(("audit", "quantizations"), f"this policy requires the cell `{AS_SERVED}`. {fix}")


def server_change(approval: EndpointApproval, present: CandidateFacts, config: Config) -> str | None:
    """Says how the server, or the version as it is at `present`, differs from what was approved."""
    if changed := differences(approval.endpoint.settings_files, present.files):
        return f"its files have changed since ({some(changed)}). Audit it again."
    binding = config._binding(str(approval.version))
    assert binding is not None  # and has the approval's terms, or that would not stand
    try:
        require_named_weights(present, binding)
    except AuditError as error:
        return f"not with the files that it has now. {error}"
    tasks = tasks_of(present, {name: (approval.systems or {})[name] for name in approval.endpoint.fingerprint.groups})
    try:
        change = change_since(approval.endpoint.fingerprint, Client(binding), tasks)
    except AuditError as error:
        return f"its server cannot be checked. {error}"
    return f"{binding} is not the model that was audited: {change}. Audit it again." if change else None


def require_own_answers(binding: Binding, version: Version, keys: Sequence[Ed25519PublicKey]) -> None:
    """Raises if the server still answers as it did when another version was approved under the same served name."""
    alike = []
    for approval in last_approvals(version.name, keys):
        if not isinstance(approval, EndpointApproval) or approval.version == version:
            continue
        if approval.endpoint.terms["served_model"] == binding.served_model and _still_serves(approval, binding):
            alike.append(str(approval.version))
    if alike and binding.same_model_as not in alike:
        raise AuditError(
            f"{binding} answers as it did when {alike[0]} was approved, so it may still serve that version. Load "
            f"{version} there. If it is the same model, add `same_model_as: {alike[0]}` to its entry in gate.yaml."
        )


def _still_serves(approval: EndpointApproval, binding: Binding) -> bool:
    as_asked_then = binding.model_copy(update={"request": approval.endpoint.terms["request"]})
    try:
        return change_since(approval.endpoint.fingerprint, Client(as_asked_then), {}) is None
    except Refused as error:  # new server software could refuse them too, with the same model
        if binding.same_model_as == str(approval.version):
            return True
        raise AuditError(
            f"Whether {binding} still serves {approval.version} cannot be told. {error} "
            f"Serve {binding.model} under a name of its own."
        ) from None
