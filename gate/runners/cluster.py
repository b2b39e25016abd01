"""`python -m mfarm_gate.gate.runners.cluster JOB ANSWERS GPUS_PER_WORKER`: spreads a job over Ray's workers."""

import os
import re
import socket
import sys
import time
from collections import Counter, deque
from collections.abc import Iterator, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import ray
from ray.exceptions import RayError
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from mfarm_gate.gate.errors import AuditError, first_line
from mfarm_gate.gate.runners.worker import CandidateCopy, Failure, ScoringActor
from mfarm_gate.gate.scoring.child import run_as_child
from mfarm_gate.gate.scoring.job import CANDIDATE, Estimate, Job, OnProgress, Prompt, read_job
from mfarm_gate.gate.scoring.session import answer_job
from mfarm_gate.gate.scoring.shards import Shard, ShardResult
from mfarm_gate.gate.scoring.sweep import Advance, Setting

CHUNK = 64 << 20  # bytes of a file, sent at once
ATTEMPTS = 3  # for a shard whose worker dies
PATIENCE = 900  # seconds, with no worker that has its GPUs
_CHECK = "Check that every node has this release of mfarm-gate, with free memory and disk, and audit again."
_WAITING = f"No Ray worker started in {PATIENCE // 60} minutes. See `ray status` for free GPUs."
_DYING = f"Ray's workers keep dying, or do not start. {_CHECK}"


@dataclass(eq=False)
class _WorkerSlot:
    """A place on a node for one worker, which is started again if it dies."""

    node: str
    resources: dict[str, float]
    arguments: tuple[Any, ...]
    actor: Any = None
    ready: bool = False

    def start(self) -> None:
        self.actor = _on(self.node, ScoringActor, **self.resources).remote(*self.arguments)
        self.ready = False


class Cluster:
    """A `ShardScorer` that hands shards to Ray's workers as they fall free, so that a slow one holds nobody up."""

    def __init__(self) -> None:
        self._slots: list[_WorkerSlot] = []
        self._copies: list[Any] = []
        self._settings: dict[str, Setting] = {}

    def start(self, candidate: Path, prompts: list[Prompt], job: Job, gpus_per_worker: int) -> None:
        """Copies the candidate to each node, and starts as many workers as fit there."""
        shared = ray.put(prompts)
        for node, resources, count in _places(job.device, gpus_per_worker):
            own_job = replace(job, device="cuda" if resources["num_gpus"] else "cpu")
            arguments = (self._copy_to_node(candidate, node), shared, own_job)
            self._slots += [_WorkerSlot(node, resources, arguments) for _ in range(count)]
        for slot in self._slots:
            slot.start()

    def setting(self, quantization: str) -> Setting:
        self._settings[quantization] = self._ask_any("setting", quantization)
        return self._settings[quantization]

    def estimate(self, quantization: str, shards: Sequence[Shard]) -> Estimate:
        one: Estimate = self._ask_any("estimate", quantization, shards)
        workers = max(1, min(len(self._slots), len(shards)))
        return replace(one, workers=workers, seconds=one.seconds / workers)

    def score(
        self, quantization: str, shards: Sequence[Shard], advance: Advance
    ) -> Iterator[tuple[Shard, ShardResult]]:
        waiting = deque(range(len(shards)))
        left = len(shards)
        deaths = Counter[object]()  # by shard, or by slot for a worker that died without one
        calls: dict[Any, tuple[_WorkerSlot, int | None]] = {}  # None: the worker is only asked for its setting
        last_ready = time.monotonic()
        while left:
            for slot in set(self._slots) - {slot for slot, _ in calls.values()}:
                if not slot.ready:
                    calls[slot.actor.ask.remote("setting", quantization)] = slot, None
                elif waiting:
                    i = waiting.popleft()
                    calls[slot.actor.ask.remote("score", quantization, shards[i])] = slot, i
            done, _ = ray.wait(list(calls), timeout=10)
            advance(0)
            if any(slot.ready for slot in self._slots):
                last_ready = time.monotonic()
            elif time.monotonic() - last_ready > PATIENCE:
                raise AuditError(_WAITING)
            for call in done:
                slot, shard = calls.pop(call)
                try:
                    result = _result(call)
                except RayError:
                    deaths[slot if shard is None else shard] += 1
                    if shard is not None:
                        waiting.append(shard)
                    self._replace(slot, deaths[slot] >= ATTEMPTS, deaths[shard] >= ATTEMPTS)
                    continue
                if shard is None:
                    _require_alike(result, self._settings[quantization])
                    slot.ready = True
                else:
                    left -= 1
                    yield shards[shard], result

    def close(self) -> None:
        """Removes the nodes' copies of the candidate."""
        for copy in self._copies:
            with suppress(RayError):
                ray.get(copy.close.remote(), timeout=60)

    def _replace(self, slot: _WorkerSlot, slot_is_lost: bool, shard_is_lost: bool) -> None:
        if slot_is_lost:  # as when its node has gone
            self._slots.remove(slot)
        if shard_is_lost or not self._slots:
            raise AuditError(_DYING)
        if not slot_is_lost:
            slot.start()

    def _ask_any(self, question: str, *arguments: object) -> Any:
        """Asks every worker, and returns the first answer."""
        calls = [slot.actor.ask.remote(question, *arguments) for slot in self._slots]
        while calls:
            done, calls = ray.wait(calls, timeout=PATIENCE)
            if not done:
                raise AuditError(_WAITING)
            with suppress(RayError):
                return _result(done[0])
        raise AuditError(_DYING)

    def _copy_to_node(self, candidate: Path, node: str) -> Path:
        """Returns the candidate's folder on a node. Another machine gets a copy: no shared file system is assumed."""
        if node == ray.get_runtime_context().get_node_id() and not ray.util.client.ray.is_connected():
            return candidate
        copy = _on(node, CandidateCopy, num_cpus=0).remote()
        self._copies.append(copy)
        try:
            for path in sorted(path for path in candidate.rglob("*") if path.is_file()):
                with path.open("rb") as file:
                    for _ in range(path.stat().st_size // CHUNK + 1):
                        _result(copy.append.remote(str(path.relative_to(candidate)), file.read(CHUNK)))
            return Path(_result(copy.folder.remote()))
        except RayError:
            raise AuditError(f"The candidate could not be copied to a Ray node. {_CHECK}") from None


def _on(node: str, kind: type, **resources: float) -> Any:
    return ray.remote(kind).options(scheduling_strategy=NodeAffinitySchedulingStrategy(node, soft=False), **resources)


def _places(device: str, gpus_per_worker: int) -> list[tuple[str, dict[str, float], int]]:
    """Lists each node, what a worker takes of it, and how many fit. Without GPUs, one takes all of a node's CPUs."""
    nodes = {node["NodeID"]: node["Resources"] for node in ray.nodes() if node["Alive"]}
    if device == "cuda" or (device == "auto" and any(has.get("GPU") for has in nodes.values())):
        needs = {"num_gpus": float(gpus_per_worker), "num_cpus": 0.0}
        places = [(node, needs, int(has.get("GPU", 0)) // gpus_per_worker) for node, has in nodes.items()]
        lacking = f"{gpus_per_worker} GPUs" if gpus_per_worker > 1 else f"{gpus_per_worker} GPU"
    else:
        places = [(node, {"num_gpus": 0, "num_cpus": has["CPU"]}, 1) for node, has in nodes.items() if has.get("CPU")]
        lacking = "a CPU"
    places = [(node, needs, count) for node, needs, count in places if count]
    if not places:
        raise AuditError(f"No node of the Ray cluster has {lacking}. See `ray status`, and `ray` in gate.yaml.")
    return places


def _result(call: Any) -> Any:
    result = ray.get(call)
    if isinstance(result, Failure):
        raise AuditError(result.message)
    return result


def _require_alike(one: Setting, other: Setting) -> None:
    differing = sorted(name for name in one.software if one.software[name] != other.software.get(name))
    if differing:
        raise AuditError(f"Ray's nodes differ in: {', '.join(differing)}. Install the same versions on all of them.")


def _score(on_progress: OnProgress) -> None:
    folder, answers = Path(sys.argv[1]), Path(sys.argv[2])
    job, prompts = read_job(folder)
    address = os.environ["RAY_ADDRESS"]
    try:
        if place := re.fullmatch(r"(?:ray://)?\[?(.+?)\]?:(\d+)", address):  # Ray itself would wait for many minutes
            socket.create_connection((place[1], int(place[2])), timeout=10).close()
        options = {"include_dashboard": False} if address == "local" else {}
        ray.init(address, log_to_driver=False, **options)
    except Exception as error:  # each way of connecting raises its own kinds
        raise AuditError(f"Ray at '{address}' does not answer: {first_line(error)}. Check RAY_ADDRESS.") from None
    try:
        with closing(Cluster()) as cluster:
            cluster.start(folder / CANDIDATE, prompts, job, int(sys.argv[3]))
            answer_job(cluster, job, prompts, folder, answers, on_progress)
    finally:
        ray.shutdown()


if __name__ == "__main__":
    sys.exit(run_as_child(_score, Path(sys.argv[2])))
