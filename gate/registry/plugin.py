"""The entry point of the guard. MLflow imports it in every process, so it imports no library until it is called."""

import os
from typing import Any

from mfarm_gate.gate import environment


def registry_store(store_uri: str) -> Any:
    """Opens MLflow's own SQL store, under the guard if GATE_CONFIG is set."""
    from mlflow.environment_variables import MLFLOW_ENABLE_WORKSPACES
    from mlflow.store.model_registry.sqlalchemy_store import SqlAlchemyStore
    from mlflow.store.model_registry.sqlalchemy_workspace_store import WorkspaceAwareSqlAlchemyStore

    store = WorkspaceAwareSqlAlchemyStore if MLFLOW_ENABLE_WORKSPACES.get() else SqlAlchemyStore
    config_path = environment.config_path()
    if config_path:
        from mfarm_gate.gate.registry.guard import Guard, log

        log.info("mfarm-gate guards this registry, by %s", config_path)
        store = type("GuardedStore", (Guard, store), {})
    return store(store_uri, read_db_uri=os.environ.get("_MLFLOW_SERVER_READ_REPLICA_BACKEND_STORE"))
