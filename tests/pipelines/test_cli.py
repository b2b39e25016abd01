import subprocess
import sys

from pipelines.remediate.request import FinetuneRequest
from tests.support import BIN, GOLDEN, command, offline, reference, server


def test_help_imports_nothing_slow():
    code = "import sys, pipelines.cli; print(*sys.modules)"
    loaded = set(subprocess.check_output([sys.executable, "-c", code], text=True).split())
    assert not loaded & {"torch", "mlflow", "pandas", "numpy", "pydantic", "great_expectations"}


def test_the_demo_uses_its_own_registry_calls_nobody_and_exits_0_on_a_block(models, tmp_path):
    elsewhere = f"http://127.0.0.1:{server.free_port()}"
    result = command(
        "demo", "--model", models.always_yes, env=offline.environment() | {"MLFLOW_TRACKING_URI": elsewhere}
    )
    assert (result.returncode, offline.attempts()) == (0, []), result.stderr
    assert "ed-triage (synthetic)" in result.stdout and "BLOCKED" in result.stdout
    with server.using(result.stdout.split()[-1]) as client:
        tags = client.get_model_version("triage-demo", "1").tags
        metrics = client.get_run(tags["gate_run_id"]).data.metrics
    assert tags["gate_verdict"] == "blocked"
    assert len([name for name in metrics if name.endswith("/mfarm")]) == 9
    assert "synthetic" in (tmp_path / "mfarm-demo/audit-v1/report.html").read_text()


def test_an_approval_exits_0_though_nobody_reads_it():
    args = [BIN / "mfarm-gate", "check", GOLDEN / "noise_only.csv.gz", "--policy", "paper"]
    with subprocess.Popen(args, stdout=subprocess.PIPE) as process:
        process.stdout.close()
        assert process.wait() == 0


def test_the_training_flags_have_the_library_s_defaults():
    for command_name in ("finetune", "remediate"):
        options = reference.commands()[f"mfarm-gate {command_name}"].command.params
        shared = {o.name: o.default for o in options if o.default is not None and hasattr(FinetuneRequest, o.name)}
        assert len(shared) >= 5 and shared == {name: getattr(FinetuneRequest, name) for name in shared}
