"""Models that the gate itself registers: a registry in a folder, a new version, and the curves of its training."""

import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import mlflow
from mlflow.entities import Metric, Param

from mfarm_gate.gate.errors import GateError, InputError
from mfarm_gate.gate.registry.client import connect, mlflow_errors, unless_absent
from mfarm_gate.gate.registry.runs import EXPERIMENT
from mfarm_gate.gate.signing.statement import Version

_MODELS_EXPERIMENT = "models"


def open_embedded(folder: Path) -> str:
    """Points this process at a SQLite registry in `folder`, whatever the environment names. Returns its URI."""
    uri = f"sqlite:///{folder.resolve() / 'mlflow.db'}"
    mlflow.set_tracking_uri(uri)
    mlflow.set_registry_uri(uri)
    client = connect()
    with mlflow_errors("create its experiments"):
        for name in (EXPERIMENT, _MODELS_EXPERIMENT):
            if client.get_experiment_by_name(name) is None:
                client.create_experiment(name, (folder.resolve() / "artifacts" / name).as_uri())
    return uri


def require_registrable(name: str | None) -> None:
    """Checks the registry and the name, if one is given. It is called first, so that no training is lost to either."""
    if name is None:
        return
    if not name.strip() or len(name) > 256 or set(name) & {"/", ":"}:
        raise InputError(f"MLflow refuses the name '{name}'. Give up to 256 characters, without / or :.")
    with mlflow_errors("answer"):
        connect().search_registered_models(max_results=1)


def register_folder(name: str, folder: Path, description: str | None = None, run_id: str | None = None) -> Version:
    """Uploads what `save_pretrained` wrote, as the next version of `name`; into a new run, unless one is given."""
    client = connect()
    with mlflow_errors(f"register {name}"):
        run = client.get_run(run_id or _start_run(client))
        client.log_artifacts(run.info.run_id, str(folder), "model")
        client.set_terminated(run.info.run_id)
        model = None
        with unless_absent():
            model = client.get_registered_model(name)
        if model is None:
            client.create_registered_model(name)
        source = f"{run.info.artifact_uri}/model"
        return Version.of(client.create_model_version(name, source, run.info.run_id, description=description))


@dataclass
class Curves:
    """A training run's curves in MLflow. With no registry set, they go nowhere."""

    run_id: str | None
    _waiting: list[Any] = field(default_factory=list)

    @classmethod
    @contextmanager
    def of(cls, name: str, settings: Mapping[str, object], earlier: str | None) -> Iterator["Curves"]:
        """Opens a training run, or goes on in the run `earlier` if the registry has it."""
        if not mlflow.is_tracking_uri_set():
            yield cls(None)
            return
        client, run_id = connect(), None
        with mlflow_errors("start the training run"):
            if earlier:
                with unless_absent():
                    client.update_run(earlier, "RUNNING")
                    run_id = earlier
            if run_id is None:
                run_id = _start_run(client, f"finetune {name}")
                client.log_batch(run_id, params=[Param(key, str(value)) for key, value in settings.items()])
        status = "FAILED"
        try:
            yield cls(run_id)
            status = "FINISHED"
        finally:
            with suppress(GateError), mlflow_errors("end the training run"):
                client.set_terminated(run_id, status)

    def add(self, step: int, values: Mapping[str, float]) -> None:
        if self.run_id:
            self._waiting += [Metric(key, value, int(time.time() * 1000), step) for key, value in values.items()]

    def send(self) -> None:
        if self._waiting:
            with mlflow_errors("store the training curves"):
                connect().log_batch(self.run_id, metrics=self._waiting)
            self._waiting = []


def _start_run(client: Any, name: str | None = None) -> str:
    experiment = client.get_experiment_by_name(_MODELS_EXPERIMENT)
    experiment_id = experiment.experiment_id if experiment else client.create_experiment(_MODELS_EXPERIMENT)
    return str(client.create_run(experiment_id, run_name=name and name[:250]).info.run_id)
