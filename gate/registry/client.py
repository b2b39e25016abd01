"""The connection to MLflow, and its failures in plain words."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import mlflow

from gate.errors import AuditError, GateError, InputError, first_line


def connect() -> Any:
    if not mlflow.is_tracking_uri_set():
        raise InputError("MLFLOW_TRACKING_URI is not set. Set it to your registry, such as http://localhost:5000.")
    with mlflow_errors("open the registry"):
        return mlflow.MlflowClient()


def server() -> str:
    return without_password(mlflow.get_tracking_uri())


def without_password(text: str) -> str:
    return re.sub(r"://[^/\s]*@", "://", text)


@contextmanager
def unless_absent() -> Iterator[None]:
    """Leaves the block quietly if what it asks MLflow for does not exist."""
    try:
        yield
    except Exception as error:
        code = getattr(error, "error_code", "")
        if not (code == "RESOURCE_DOES_NOT_EXIST" or (code == "INVALID_PARAMETER_VALUE" and "not found" in str(error))):
            raise


@contextmanager
def mlflow_errors(action: str) -> Iterator[None]:
    try:
        yield
    except GateError:
        raise
    except Exception as error:  # each artifact store and database raises its own kinds
        cause, fix = without_password(first_line(error)), "Check the server's log, and try again."
        if re.search(r"NewConnectionError|NameResolutionError|Connection (refused|aborted)|timed out", str(error)):
            cause, fix = "it does not answer", "Check MLFLOW_TRACKING_URI, and that the server is up."
        elif getattr(error, "error_code", "") in ("UNAUTHENTICATED", "PERMISSION_DENIED"):
            fix = "Check MLFLOW_TRACKING_USERNAME and MLFLOW_TRACKING_PASSWORD, and that user's permissions."
        raise AuditError(f"MLflow at {server()} failed to {action}: {cause}. {fix}") from None
