"""Tells an audit that is under way from one that was killed."""

import re
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Any

from gate.errors import GateError
from gate.evidence.statement import Version
from gate.registry.client import connect, mlflow_errors, unless_absent
from gate.registry.record import EXPERIMENT, LEASE, version_tags
from gate.registry.search import pages
from gate.workfolder import is_held

BEAT = 60  # seconds between an audit's signs of life
LAPSE = 600  # without one for this long, an audit on another machine counts as killed
_ALIVE = "gate_alive"


@dataclass(frozen=True)
class AuditRun:
    """An audit's run, as MLflow lists it."""

    id: str
    experiment: str
    tags: dict[str, str]
    started: float

    @classmethod
    def of(cls, run: Any) -> "AuditRun":
        return cls(run.info.run_id, run.info.experiment_id, run.data.tags, run.info.start_time / 1000)

    @property
    def is_live(self) -> bool:
        """Goes by the lock on its work folder if that is on this machine, and otherwise by its heartbeat."""
        held = is_held(self.tags.get(LEASE, ""))
        if held is not None:
            return held
        beat = self.tags.get(_ALIVE, "")
        last_seen = int(beat) if re.fullmatch("[0-9]{1,12}", beat) else self.started
        return abs(time.time() - last_seen) < LAPSE

    def is_of(self, version: Version) -> bool:
        return version_tags(version).items() <= self.tags.items()


@contextmanager
def beating(run_id: str) -> Iterator[None]:
    """Tags the run with a heartbeat for the length of the block."""
    ended = threading.Event()

    def beat() -> None:
        while not ended.wait(BEAT):
            with suppress(GateError), mlflow_errors("tag a run"):  # scoring goes on while MLflow is down
                connect().set_tag(run_id, _ALIVE, str(int(time.time())))

    threading.Thread(target=beat, daemon=True).start()
    try:
        yield
    finally:
        ended.set()


def open_runs() -> list[AuditRun]:
    """Lists the audits that have not ended, dead or alive."""
    client = connect()
    with mlflow_errors("list the audits under way"):
        experiment = client.get_experiment_by_name(EXPERIMENT)
        if experiment is None:
            return []
        options = {"experiment_ids": [experiment.experiment_id], "filter_string": "attributes.status = 'RUNNING'"}
        return [AuditRun.of(run) for run in pages(client.search_runs, **options) if "gate_model" in run.data.tags]


def find_run(run_id: str) -> AuditRun | None:
    if re.fullmatch("[0-9a-f]{32}", run_id):
        with mlflow_errors("read a run"), unless_absent():
            return AuditRun.of(connect().get_run(run_id))
    return None
