"""The connection to MLflow, listing its contents page by page, and its failures in plain words."""

import _thread
import re
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from contextvars import copy_context
from dataclasses import dataclass
from functools import partial
from queue import Empty, SimpleQueue
from typing import Any

import mlflow
from mlflow.store.artifact.artifact_repository_registry import get_artifact_repository
from mlflow.utils.credentials import get_default_host_creds
from mlflow.utils.rest_utils import http_request

from mfarm_gate.gate.errors import DISK_FULL, AuditError, GateError, InputError, Unreachable, first_line, without_login

SILENCE = 20.0  # seconds without a sign of life, after which a server counts as down
_NO_CONNECTION = r"NewConnectionError|NameResolutionError|Connection (refused|aborted|broken|reset)|timed out"
_DOMAIN = r"https?://[^/]*\.({})(:\d+)?(/|$)"
_HOSTED = {
    r"databricks(-uc)?($|:)|" + _DOMAIN.format(r"databricks\.(com|us)|azuredatabricks\.net"): (
        "Databricks, which takes neither the gate's experiment nor its signed verdicts"
    ),
    r"uc:": "Unity Catalog, whose tags cannot hold a signed verdict",
    r"azureml:|" + _DOMAIN.format(r"azureml\.(ms|us|cn)"): "Azure ML, whose plugin needs an older MLflow than the gate",
}
_PAGE = 200  # results that one request of a search asks for


def connect() -> Any:
    """Returns an `MlflowClient` whose calls give up on a server that is down."""
    if not mlflow.is_tracking_uri_set():
        raise InputError("MLFLOW_TRACKING_URI is not set. Set it to your registry, such as http://localhost:5000.")
    _refuse_hosted(mlflow.get_tracking_uri(), "MLFLOW_TRACKING_URI")
    _refuse_hosted(mlflow.get_registry_uri(), "MLFLOW_REGISTRY_URI")
    with mlflow_errors("open the registry"):
        return _Watchdog(mlflow.MlflowClient())


def artifact_store(uri: str) -> Any:
    """Opens a folder of artifacts, with calls that give up on a server that is down."""
    return _Watchdog(get_artifact_repository(uri))


def server() -> str:
    """Returns the registry's address, without any password."""
    return without_login(mlflow.get_tracking_uri())


def ask_server(path: str, seconds: float) -> Any:
    """Sends one plain request to the server, with no second try."""
    credentials = get_default_host_creds(mlflow.get_tracking_uri())
    return http_request(credentials, path, "GET", max_retries=0, timeout=seconds)


def pages(search: Callable[..., Any], **options: Any) -> Iterator[Any]:
    """Yields every result of one of MLflow's searches."""
    token = None
    while True:
        page = search(max_results=_PAGE, page_token=token, **options)
        yield from page
        token = page.token
        if not token:
            return


def equals_filter(field: str, value: str | None) -> str:
    """Makes a search filter. MLflow's cannot escape, so an unusual name is left for the caller to filter."""
    return "" if value is None or set(value) & set("'\"\\`") else f"{field} = '{value}'"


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
def ignoring_failure() -> Iterator[None]:
    """Ignores any failure of the block. A server that is down still raises, or the next call would wait too."""
    try:
        yield
    except Unreachable:
        raise
    except GateError:
        pass


@contextmanager
def mlflow_errors(action: str) -> Iterator[None]:
    """Turns the block's failures into plain words: `Unreachable` if the server is down, else `AuditError`."""
    try:
        yield
    except GateError:
        raise
    except Exception as error:  # each artifact store and database raises its own kinds
        failed, cause, fix = f"MLflow at {server()} failed to {action}", first_line(error), "Check the server's log"
        if "[Errno 28]" in str(error):  # ours: the server does not pass its own on
            raise AuditError(DISK_FULL) from None
        if isinstance(error, _NoSignOfLife) or not _is_up(5):
            fix = "Check MLFLOW_TRACKING_URI, and that the server is up."
            raise Unreachable(f"{failed}: it does not answer. {fix}") from None
        if status := re.search(r"(?:too many|error code) (5\d\d)|(5\d\d) Server Error", str(error)):
            cause = f"it answers with the status {status[1] or status[2]}"
        elif re.search(_NO_CONNECTION, str(error)):
            cause, fix = "the connection broke or timed out", "Check the server, and its artifact store"
        elif getattr(error, "error_code", "") in ("UNAUTHENTICATED", "PERMISSION_DENIED"):
            fix = "Check MLFLOW_TRACKING_USERNAME and MLFLOW_TRACKING_PASSWORD, and that user's permissions"
        raise AuditError(f"{failed}: {cause}. {fix}, and try again.") from None


def _refuse_hosted(uri: str, variable: str) -> None:
    for pattern, problem in _HOSTED.items():
        if re.match(pattern, uri.strip(), re.IGNORECASE):
            raise InputError(
                f"{variable} names {problem}, so the gate cannot work with it. Point it at an open-source MLflow "
                "server. A folder or a hub id can be audited with no registry."
            )


class _NoSignOfLife(Exception):
    """The server gave no sign of life for `SILENCE` seconds."""


@dataclass(frozen=True)
class _Watchdog:
    """Wraps each method of a client in `_while_up`."""

    target: Any

    def __getattr__(self, name: str) -> Callable[..., Any]:
        return partial(_while_up, getattr(self.target, name))


def _while_up(method: Callable[..., Any], *arguments: Any, **options: Any) -> Any:
    """Makes a call, and waits for it while /health answers: a time limit cannot tell a download from a dead server."""
    # This queue and this thread are written in C. A signal can leave the locks of a `Future` or a `Thread` half taken.
    outcome: SimpleQueue[tuple[Any, BaseException | None]] = SimpleQueue()

    def call() -> None:
        try:
            outcome.put((method(*arguments, **options), None))
        except BaseException as error:
            outcome.put((None, error))

    _thread.start_new_thread(copy_context().run, (call,))
    deadline = time.monotonic() + SILENCE
    while True:
        with suppress(Empty):
            result, failure = outcome.get(timeout=SILENCE / 10)
            break
        left = deadline - time.monotonic()
        if left <= 0:
            raise _NoSignOfLife
        if _is_up(left):
            deadline = time.monotonic() + SILENCE
    if failure is not None:
        raise failure
    return result


def _is_up(seconds: float) -> bool:
    if not mlflow.get_tracking_uri().startswith("http"):
        return True
    try:
        return bool(ask_server("/health", seconds).status_code < 500)
    except Exception as error:  # a wrong certificate or token has its own words, in the call that failed
        return not re.search(rf"{_NO_CONNECTION}|too many 5\d\d", str(error))
