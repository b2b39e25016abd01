import json
import shutil
import signal

import pytest
import torch
from safetensors.torch import load_file

from mfarm_gate.gate.config import DockerSettings
from mfarm_gate.gate.errors import AuditError
from mfarm_gate.gate.runners.container import ContainerRunner
from mfarm_gate.gate.scoring.job import Job, write_job
from mfarm_gate.pipelines.doctor import PROMPTS, write_sample_candidate
from tests.support import BIN, cli, server
from tests.support.rounds import assert_loads_once_for_each_quantization

OWN_CODE = """
from transformers import LlamaConfig, LlamaForCausalLM

class Config(LlamaConfig):
    model_type = "own"

class Model(LlamaForCausalLM):
    config_class = Config
"""


def score(tmp_path, device="auto", on_progress=lambda _: None, prompts=PROMPTS, **settings):
    write_sample_candidate(tmp_path / "job/candidate")
    write_job(tmp_path / "job", Job(("16bit",), device, require_answers=False), prompts)
    (tmp_path / "answers").mkdir()
    ContainerRunner(DockerSettings(**settings))(tmp_path / "job", tmp_path / "answers", on_progress)


def test_what_the_container_can_and_cannot_do(engine, tmp_path, monkeypatch):
    monkeypatch.setenv("MLFLOW_TRACKING_PASSWORD", "hunter2")
    probe = """
import importlib.util, json, os, socket
def writable(folder):
    try:
        return open(folder + "/x", "w").close() is None
    except OSError:
        return False
print(json.dumps({
    "root": os.getuid() == 0,
    "writable": [f for f in ("/", "/var/tmp", "/job", "/job/candidate/base", "/answers", "/tmp") if writable(f)],
    "interfaces": [name for _, name in socket.if_nameindex() if name.startswith("eth")],
    "capabilities": int(open("/proc/self/status").read().split("CapBnd:")[1].split()[0], 16),
    "mlflow": importlib.util.find_spec("mlflow") is not None,
    "secret": "hunter2" in str(os.environ),
}))"""
    seen = []

    def look_inside(progress):
        if not seen:
            seen.append(json.loads(engine.scoring()[0].exec_run(["python", "-c", probe]).output))
        seen.append(progress)

    before = engine.scoring(all=True)
    score(tmp_path, on_progress=look_inside)
    expected = {"writable": ["/answers", "/tmp"], "interfaces": [], "capabilities": 0}
    assert seen[0] == expected | {"root": False, "mlflow": False, "secret": False}
    assert seen[-1].done == seen[-1].total == len(PROMPTS)
    assert set(engine.scoring(all=True)) <= set(before)


def test_the_memory_limit(engine, tmp_path):
    with pytest.raises(AuditError, match=r"ran out of memory at 1.0 GB.*memory_gb"):
        score(tmp_path, prompts=[PROMPTS[0]._replace(user="pain " * 100_000)] * 1500, memory_gb=1, timeout_minutes=3)


def test_the_time_limit(engine, tmp_path):
    with pytest.raises(AuditError, match=r"time limit.*timeout_minutes"):
        score(tmp_path, timeout_minutes=0.01)


@pytest.mark.skipif(torch.cuda.is_available(), reason="needs a machine without a GPU")
def test_a_missing_gpu(engine, tmp_path):
    with pytest.raises(AuditError, match="NVIDIA Container Toolkit"):
        score(tmp_path, "cuda")


def test_a_missing_image_or_engine_records_nothing(engine, registry, site, tmp_path, monkeypatch):
    version = site.register()
    site.configure("runner: docker\ndocker: {image: 'mfarm-gate-absent:1'}")
    results = {"make images": cli("audit", version)}
    monkeypatch.setenv("DOCKER_HOST", f"unix://{tmp_path}/absent.sock")
    results["engine does not answer"] = cli("audit", version)
    assert [(r.exit_code, fix in r.stderr) for fix, r in results.items()] == [(2, True)] * 2
    assert registry.get_model_version(version.name, "1").tags == {}


def test_a_killed_audit_takes_its_container_along_and_the_next_clears_up(
    engine, models, site, large_benchmark, tmp_path
):
    private = shutil.copytree(models.fair, tmp_path / "private")
    (private / "model.safetensors").chmod(0o600)
    args = ["audit", private, "--runner", "docker", "--policy", "quick.yaml", "--benchmark"]
    with server.background([BIN / "mfarm-gate", *args, large_benchmark], tmp_path / "log") as process:
        (container,) = server.wait_for(engine.scoring, 120, "the container")
        process.send_signal(signal.SIGKILL)
        assert container.wait(timeout=60)["StatusCode"] == 1
    assert not list(tmp_path.glob("work/*/answers*/*.parquet")) and list(tmp_path.glob("work/*/job/prompts.parquet"))
    assert cli(*args, site.benchmark).exit_code == 0
    assert [path.name for path in (tmp_path / "work").iterdir()] == ["cache"]
    assert json.loads(cli(*args, site.benchmark, "--json").stdout)["scoring"][0]["reused"] == 16 * 39
    assert (private / "model.safetensors").stat().st_mode & 0o777 == 0o600


def test_model_code_runs_only_where_allowed_and_only_in_the_container(engine, models, site, tmp_path):
    model = shutil.copytree(models.fair, tmp_path / "model")
    torch.save(load_file(model / "model.safetensors"), model / "pytorch_model.bin")
    (model / "model.safetensors").unlink()
    (model / "own.py").write_text(OWN_CODE)
    own = {"model_type": "own", "auto_map": {"AutoConfig": "own.Config", "AutoModelForCausalLM": "own.Model"}}
    (model / "config.json").write_text(json.dumps(json.loads((model / "config.json").read_text()) | own))
    args = ["audit", model, "--policy", "quick.yaml", "--benchmark", site.benchmark, "--json", "--runner"]
    assert "allow_unsafe_files" in json.loads(cli(*args, "docker").stdout)["reason"]
    site.configure("docker: {allow_unsafe_files: true}")
    assert [cli(*args, runner).exit_code for runner in ("local", "ray")] == [3, 3]
    audit = json.loads(cli(*args, "docker").stdout)
    assert audit["verdict"] == "approved", audit["reason"]
    assert {"base/own.py", "base/pytorch_model.bin"} <= audit["candidate"]["files"].keys()


def test_doctor(engine, registry, site, tmp_path, monkeypatch):
    healthy = cli("doctor")
    assert healthy.exit_code == 0, healthy.output
    for line in ("ok      key", "ok      MLflow", "ok      artifacts", "ok      image", "answers at 16bit, 8bit, 4bit"):
        assert line in healthy.stdout

    site.configure("docker: {image: 'mfarm-gate-absent:1'}")
    monkeypatch.setenv("GATE_SIGNING_KEY", "nowhere")
    monkeypatch.setenv("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "0")
    with server.using(f"http://127.0.0.1:{server.free_port()}"):
        sick = cli("doctor")
    assert sick.exit_code == 3
    for fix in ("keygen", "Check MLFLOW_TRACKING_URI", "make images", "skipped scoring", "3 of the checks failed"):
        assert fix in sick.stdout


def test_stop_early_keeps_its_container_between_rounds(engine, models, many_cases):
    audit = assert_loads_once_for_each_quantization(models.fair, many_cases, ContainerRunner(DockerSettings()))
    assert audit.runner.startswith("docker sha256:")
