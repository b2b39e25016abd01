"""A registry in a folder, with no server, and registering a model's folder in any registry."""

from pathlib import Path
from typing import Any

import mlflow

from mfarm_gate.gate.errors import InputError
from mfarm_gate.gate.registry.client import connect, mlflow_errors, unless_absent
from mfarm_gate.gate.registry.runs import EXPERIMENT
from mfarm_gate.gate.signing.statement import Version

MODELS_EXPERIMENT = "models"


def open_embedded(folder: Path) -> str:
    """Points this process at a SQLite registry in `folder`, whatever the environment names. Returns its URI."""
    uri = f"sqlite:///{folder.resolve() / 'mlflow.db'}"
    mlflow.set_tracking_uri(uri)
    mlflow.set_registry_uri(uri)
    client = connect()
    with mlflow_errors("create its experiments"):
        for name in (EXPERIMENT, MODELS_EXPERIMENT):
            if client.get_experiment_by_name(name) is None:
                client.create_experiment(name, (folder.resolve() / "artifacts" / name).as_uri())
    return uri


def require_registrable(name: str) -> None:
    """Checks the name and the registry. It is called first, so that no training is lost to either."""
    if not name.strip() or len(name) > 256 or set(name) & {"/", ":"}:
        raise InputError(f"MLflow refuses the name '{name}'. Give up to 256 characters, without / or :.")
    with mlflow_errors("answer"):
        connect().search_registered_models(max_results=1)


def start_run(client: Any, name: str | None = None) -> str:
    experiment = client.get_experiment_by_name(MODELS_EXPERIMENT)
    experiment_id = experiment.experiment_id if experiment else client.create_experiment(MODELS_EXPERIMENT)
    return str(client.create_run(experiment_id, run_name=name and name[:250]).info.run_id)


def register_folder(name: str, folder: Path, description: str | None = None, run_id: str | None = None) -> Version:
    """Uploads what `save_pretrained` wrote, as the next version of `name`; into a new run, unless one is given."""
    client = connect()
    with mlflow_errors(f"register {name}"):
        run = client.get_run(run_id or start_run(client))
        client.log_artifacts(run.info.run_id, str(folder), "model")
        client.set_terminated(run.info.run_id)
        model = None
        with unless_absent():
            model = client.get_registered_model(name)
        if model is None:
            client.create_registered_model(name)
        source = f"{run.info.artifact_uri}/model"
        return Version.of(client.create_model_version(name, source, run.info.run_id, description=description))
