"""Finds the versions of a model that were ever approved."""

from collections.abc import Sequence

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PublicKey

from gate.errors import AuditError
from gate.evidence.statement import Statement, Version
from gate.registry._ledger import Ledger
from gate.registry.client import connect, mlflow_errors
from gate.registry.search import _equals, pages


def last_approved(model: str, keys: Sequence[Ed25519PublicKey]) -> list[Version]:
    """Lists them by their newest signed approval, the latest first, whatever has followed it."""
    return [approval.version for approval in last_approvals(model, keys)]


def last_approvals(model: str, keys: Sequence[Ed25519PublicKey]) -> list[Statement]:
    """Gives each one's newest approval, the latest first."""
    client = connect()
    with mlflow_errors(f"list the versions of {model}"):
        found = pages(client.search_model_versions, filter_string=_equals("name", model))
        entities = [entity for entity in found if entity.name == model]
        if not entities and client.get_registered_model(model).latest_versions:
            raise AuditError(
                f"MLflow's search hides {model}. Remove the tag `mlflow.prompt.is_prompt` from its versions."
            )
    approvals = filter(None, (Ledger.of(entity, keys).last_approval for entity in entities))
    return sorted(approvals, key=lambda approval: approval.issued, reverse=True)
