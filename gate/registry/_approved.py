"""Finds the versions of a model that were ever approved."""

from collections.abc import Sequence

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PublicKey

from gate.errors import AuditError
from gate.evidence.statement import Version
from gate.registry._ledger import Ledger
from gate.registry.client import connect, mlflow_errors
from gate.registry.search import _equals, pages


def last_approved(model: str, keys: Sequence[Ed25519PublicKey]) -> list[Version]:
    """Lists them by their newest signed approval, the latest first, whatever has followed it."""
    client = connect()
    with mlflow_errors(f"list the versions of {model}"):
        found = pages(client.search_model_versions, filter_string=_equals("name", model))
        entities = [entity for entity in found if entity.name == model]
        if not entities and client.get_registered_model(model).latest_versions:
            raise AuditError(
                f"MLflow's search hides {model}. Remove the tag `mlflow.prompt.is_prompt` from its versions."
            )
    approved = {}
    for entity in entities:
        if approval := Ledger.of(entity, keys).last_approval:
            approved[approval.version] = approval.issued
    return sorted(approved, key=lambda version: approved[version], reverse=True)
