"""Checks that the server to which gate.yaml binds a version serves that version, as it was approved."""

from collections.abc import Sequence

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PublicKey

from mfarm_gate.gate.candidate.server.client import BadRequest, Client
from mfarm_gate.gate.candidate.server.files import require_named_weights, tasks_of
from mfarm_gate.gate.candidate.server.fingerprint import change_since
from mfarm_gate.gate.candidate.server.record import Binding
from mfarm_gate.gate.candidate.stage import CandidateFacts, differences
from mfarm_gate.gate.config import Config
from mfarm_gate.gate.errors import AuditError, some
from mfarm_gate.gate.registry.ledger import Ledger
from mfarm_gate.gate.signing.statement import EndpointApproval, Version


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
    for approval in Ledger.last_approvals(version.name, keys):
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
    except BadRequest as error:  # new server software could refuse them too, with the same model
        if binding.same_model_as == str(approval.version):
            return True
        raise AuditError(
            f"Whether {binding} still serves {approval.version} cannot be told. {error} "
            f"Serve {binding.model} under a name of its own."
        ) from None
