"""A training run's curves in MLflow. With no registry set, they go nowhere."""

import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from typing import Any

import mlflow
from mlflow.entities import Metric, Param

from mfarm_gate.gate.errors import GateError
from mfarm_gate.gate.registry.client import connect, mlflow_errors, unless_absent
from mfarm_gate.gate.registry.embedded import start_run


@dataclass
class Curves:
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
                run_id = start_run(client, f"finetune {name}")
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
