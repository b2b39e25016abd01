"""A real `mlflow server` on loopback."""

import os
import signal
import socket
import subprocess
import time
import urllib.request
from contextlib import contextmanager, suppress

import mlflow

from tests.support import BIN


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def wait_for(condition, seconds, what):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        time.sleep(0.2)
    return result


def answers(url):
    with suppress(OSError), urllib.request.urlopen(url, timeout=5):
        return True
    return False


@contextmanager
def background(args, log, env=None):
    with log.open("a") as file:
        process = subprocess.Popen(
            list(map(str, args)),
            stdout=file,
            stderr=file,
            cwd=log.parent,
            env=os.environ | (env or {}),
            start_new_session=True,
        )
    try:
        yield process
    finally:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()


@contextmanager
def running(folder, *options, env=None):
    port, log = free_port(), folder / "server.log"
    args = [BIN / "mlflow", "server", "--port", port, "--workers", 1]
    args += ["--backend-store-uri", f"sqlite:///{folder}/mlflow.db", "--artifacts-destination", folder / "artifacts"]
    uri = f"http://127.0.0.1:{port}"
    with background([*args, *options], log, {"MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false"} | (env or {})) as process:
        wait_for(lambda: process.poll() is not None or answers(f"{uri}/health"), 180, "MLflow")
        assert process.poll() is None, log.read_text()
        yield uri


@contextmanager
def using(uri):
    mlflow.set_tracking_uri(uri)  # also sets the variable, for child processes
    try:
        yield mlflow.MlflowClient()
    finally:
        mlflow.set_tracking_uri(None)
        mlflow.set_registry_uri(None)
