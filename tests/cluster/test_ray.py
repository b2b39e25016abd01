import json
import os
import re
import secrets
import shutil
import signal
import sys
import tempfile
from pathlib import Path

import psutil
import pytest

from mfarm_gate.gate.errors import AuditError
from mfarm_gate.gate.runners import cluster
from mfarm_gate.gate.runners.local import PRIVATE_RAY, run_ray
from mfarm_gate.gate.runners.output import read_answers
from mfarm_gate.gate.scoring.job import Job, write_job
from mfarm_gate.pipelines.doctor import PROMPTS, write_sample_candidate
from tests.support import jobs, server
from tests.support.rounds import assert_loads_once_for_each_quantization

MANY = [p._replace(case=f"case-{i}", user=f"{p.user} {'pain ' * i}") for i in range(150) for p in PROMPTS]
QUANTIZATIONS = ("16bit", "8bit")
TWO_NODES = """
import time
from ray.cluster_utils import Cluster
node = {"num_cpus": 1, "object_store_memory": 100 << 20}
nodes = Cluster(initialize_head=True, head_node_args=node | {"include_dashboard": False})
nodes.add_node(**node)
print("ready at", nodes.address, flush=True)
time.sleep(600)
"""


@pytest.fixture
def job(tmp_path):
    write_sample_candidate(tmp_path / "job/candidate")
    write_job(tmp_path / "job", Job(QUANTIZATIONS, require_answers=False), MANY)
    return tmp_path / "job"


@pytest.fixture
def ray_folder(monkeypatch):
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:  # short, as it holds sockets
        monkeypatch.setenv("RAY_TMPDIR", folder)
        yield Path(folder)


@pytest.fixture
def two_nodes(ray_folder, monkeypatch, tmp_path):
    for name, value in (PRIVATE_RAY | {"RAY_AUTH_MODE": "token", "RAY_AUTH_TOKEN": secrets.token_hex(32)}).items():
        monkeypatch.setenv(name, value)
    with server.background([sys.executable, "-c", TWO_NODES], log := tmp_path / "ray.log"):
        found = server.wait_for(lambda: re.search(r"ready at (\S+)\n", log.read_text()), 120, "Ray")
        monkeypatch.setenv("RAY_ADDRESS", found[1])
        yield


def run(runner, job, name, on_progress=lambda _: None):
    (answers := Path(name).absolute()).mkdir()
    runner(job, answers, on_progress)
    return [read_answers(answers, quantization, len(MANY))[0] for quantization in QUANTIZATIONS]


def workers():
    return [p for p in psutil.Process().children(recursive=True) if p.name().startswith("ray::Scoring")]


def test_two_nodes_give_the_local_result_though_a_worker_is_killed(two_nodes, job):
    killed, copies = [], []

    def kill_one(progress):
        if progress.done and not killed:
            killed.extend(workers())
            copies.extend(Path("work").glob("audit-*/candidate/base/model.safetensors"))
            os.kill(killed[0].pid, signal.SIGKILL)

    spread, local = run(run_ray, job, "ray", kill_one), run(jobs.in_process, job, "local")
    assert len(killed) == 2 and len(copies) == 1 and not copies[0].exists()
    assert all(ours.equals(theirs) for ours, theirs in zip(spread, local, strict=True))
    shards = [json.loads(path.read_text()) for path in Path("ray/shards").iterdir()]
    assert len(shards) == 20 and sum(shard["load_seconds"] > 0 for shard in shards) <= 2 * 2 + 1


def test_its_own_cluster_asks_no_cloud_and_a_worker_s_error_comes_back_in_words(job, ray_folder):
    shutil.rmtree(job / "candidate/tokenizer")
    with pytest.raises(AuditError, match="The candidate's tokenizer does not load"):
        run(run_ray, job, "ray")
    log = (ray_folder / "ray/session_latest/logs/dashboard.log").read_text()
    assert "metadata request: Proxy URL had unsupported scheme" in log


def test_a_cluster_that_is_down(job, monkeypatch):
    monkeypatch.setenv("RAY_ADDRESS", f"127.0.0.1:{server.free_port()}")
    with pytest.raises(AuditError, match=r"does not answer.*Check RAY_ADDRESS"):
        run(run_ray, job, "ray")


@pytest.mark.parametrize(
    ("device", "gpus", "expected"),
    [("auto", 1, [("a", 4), ("b", 1)]), ("cuda", 2, [("a", 2)]), ("cpu", 1, [("a", 1), ("b", 1), ("c", 1)])],
)
def test_every_gpu_gets_a_worker(monkeypatch, device, gpus, expected):
    has = {"a": {"GPU": 4.0}, "b": {"GPU": 1.0}, "c": {}, "gone": {"GPU": 8.0}}
    nodes = [{"NodeID": name, "Alive": name != "gone", "Resources": own | {"CPU": 8.0}} for name, own in has.items()]
    monkeypatch.setattr(cluster.ray, "nodes", lambda: nodes)
    assert [(node, count) for node, _, count in cluster._places(device, gpus)] == expected
    with pytest.raises(AuditError, match="No node of the Ray cluster has 8 GPUs"):
        cluster._places("cuda", 8)


def test_stop_early_keeps_its_workers_between_rounds(ray_folder, models, many_cases):
    assert assert_loads_once_for_each_quantization(models.fair, many_cases, run_ray).runner == "ray"
