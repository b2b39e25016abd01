"""Moving an alias."""

import threading

from gate.errors import InputError
from gate.evidence.statement import Version
from gate.registry.client import connect, mlflow_errors, server, unless_absent
from gate.registry.versions import nearest

_MOVING = threading.Lock()  # MLflow has no compare-and-swap; this at least orders one watcher's workers


def aliases_of(name: str) -> dict[str, int]:
    """Maps each of a model's aliases to its version's number."""
    with mlflow_errors(f"read the aliases of {name}"):
        with unless_absent():
            return {alias: int(number) for alias, number in connect().get_registered_model(name).aliases.items()}
        raise InputError(f"There is no model '{name}' in the registry at {server()}. {nearest(connect(), name)}")


def set_alias(version: Version, alias: str) -> None:
    with mlflow_errors(f"move the alias '{alias}'"):
        connect().set_registered_model_alias(version.name, alias, str(version.number))


def advance_alias(version: Version, alias: str) -> str:
    """Moves the alias, but never back to an older version. Says what it did."""
    with _MOVING:
        holder = aliases_of(version.name).get(alias, 0)
        if holder > version.number:
            return f"The alias '{alias}' stays on the newer version {holder}."
        set_alias(version, alias)
    return f"The alias '{alias}' now points at version {version.number}."
