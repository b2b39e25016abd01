"""Checks that a served name reaches the model that it names. Some servers answer under any name."""

import secrets

from gate._endpoint.client import Client, StatusError
from gate.errors import AuditError, suggest


def connect(client: Client) -> tuple[bool, str | None]:
    """Tries the server and the name. Returns whether it lists the name, and the base of a name that is an adapter's."""
    endpoint, models = client.endpoint, client.listed_models()
    name = endpoint.served_model
    # SGLang lists an adapter by its own name, but applies it only as BASE:ADAPTER.
    as_pairs = {f"{model['parent']}:{own}": model for own, model in (models or {}).items() if model.get("parent")}
    entry = (as_pairs | (models or {})).get(name)
    if models is None or entry is not None:
        client.agree_on_fields()
    elif not _answers_to_this_name_alone(client):
        fix = suggest(name, [one[:300] for one in models][:20]) if models else "It lists none."
        raise AuditError(f"The server does not list {endpoint}. {client.without_key(fix)}")
    if entry is None or entry.get("parent") in (None, "", name):
        return entry is not None, None
    base = str(entry["parent"])[:300]
    if entry.get("owned_by") == "sglang" and name not in as_pairs:
        raise answered_by_base(client, base)
    return True, base


def answered_by_base(client: Client, base: str) -> AuditError:
    name = client.endpoint.served_model
    fix = "Check that the server applies it."
    if not name.startswith(f"{base}:"):
        fix += f" SGLang does so only under the served name '{base}:{name}'."
    return AuditError(f"{client.endpoint} is an adapter, but answers as its base '{base}' does. {fix}")


def _answers_to_this_name_alone(client: Client) -> bool:
    """Tells a name that is real but not listed, as a deployment's on Azure is, from one that the server ignores."""
    refusal = None
    try:
        client.agree_on_fields()
    except StatusError as error:
        refusal = error
    try:
        client.greet(model=f"none-{secrets.token_hex(4)}")
    except StatusError as error:
        if refusal and refusal.status != error.status == 404:  # it knows the name, and fails for another cause
            raise refusal from None
        return refusal is None and error.status in (400, 404, 422)
    return False
