"""Tells from runs and tags whether a version's audit is under way, was killed, or ended. No approval rests on this."""

import re
import threading
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Any

from mfarm_gate.gate.config import Governance
from mfarm_gate.gate.errors import GateError
from mfarm_gate.gate.registry.client import connect, mlflow_errors, pages, unless_absent
from mfarm_gate.gate.registry.page import VERDICT_TAGS, without_summary
from mfarm_gate.gate.registry.runs import EXPERIMENT, GOVERNING, LEASE, REFUSED, version_tags
from mfarm_gate.gate.registry.versions import describe_version, entity_of, tag_version
from mfarm_gate.gate.signing.statement import Version
from mfarm_gate.gate.workfolder import is_held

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

    def counts_for(self, version: Version, governance: Governance) -> bool:
        """Tells whether it audited this very version on gate.yaml's terms."""
        return self.is_of(version) and self.tags.get(GOVERNING) == governance.policy.digest


@contextmanager
def heartbeat(run_id: str) -> Iterator[None]:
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


def unsigned_end(version: Version, tags: Mapping[str, str], governance: Governance) -> AuditRun | None:
    """Gives the version's last audit, if that was on gate.yaml's terms, and was inconclusive or was refused."""
    run = find_run(tags.get("gate_run_id", ""))
    if run is None or not run.counts_for(version, governance):
        return None
    return run if tags.get("gate_verdict") == "inconclusive" or REFUSED in run.tags else None


def clear_copied_verdict(version: Version) -> None:
    """Takes a verdict off a version's page if the audit that reached it was of another version, or another name."""
    entity = entity_of(version)
    run = find_run(entity.tags.get("gate_run_id", ""))
    if run is None or run.is_of(version):
        return
    describe_version(version, without_summary(entity.description or ""))
    tag_version(version, dict.fromkeys(VERDICT_TAGS))
