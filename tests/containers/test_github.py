"""The workflows pass their linters, and those that `init` writes go from an audit to a gated deploy."""

import os
import re
import subprocess
from pathlib import Path
from xml.etree import ElementTree

import yaml

from mfarm_gate.gate.benchmark.folder import load_benchmark
from mfarm_gate.gate.registry.embedded import register_folder
from tests.support import BIN, ROOT, cli, tiny
from tests.support.actions import ON_MAIN, SOURCE, Runner

AUDIT, DEPLOY = Path(".github/workflows/audit.yml"), Path(".github/workflows/deploy.yml")


def init(site, folder):
    options = ["--benchmark", site.benchmark, "--policy", site.folder / "quick.yaml", "--match", f"{site.prefix}*"]
    assert (
        cli("init", folder, "--source", SOURCE, "--public-key", site.folder / "keys/gate.pub", *options).exit_code == 0
    )
    subprocess.run(["git", "init", "--quiet", folder], check=True)
    return folder


def junit_counts():
    root = ElementTree.parse("mfarm-gate.xml").getroot()
    return [len(list(root.iter(tag))) for tag in ("testcase", "failure", "error")]


def test_linters(tool, site, tmp_path):
    scripts = [*ROOT.glob("docker/*.sh"), *ROOT.glob(".github/*.sh"), ROOT / ".ci/run", ROOT / ".ci/base-image"]
    for folder in (ROOT, init(site, tmp_path / "ours")):
        for args in ([tool("actionlint")], [BIN / "zizmor", "--offline", ".github"], [tool("shellcheck"), *scripts]):
            result = subprocess.run(args, cwd=folder, capture_output=True, text=True)
            assert result.returncode == 0, result.stdout + result.stderr


def test_no_pull_request_reaches_a_runner_of_the_site(site, tmp_path):
    ours = init(site, tmp_path / "ours")
    for path in [*ROOT.glob(".github/workflows/*.yml"), *ours.glob(".github/workflows/*.yml")]:
        workflow = yaml.safe_load(path.read_text())
        events = workflow[True]  # YAML reads `on` so
        events = {events} if isinstance(events, str) else set(events)
        assert workflow["permissions"] == {}
        for job in workflow["jobs"].values():
            if "self-hosted" in job["runs-on"]:
                condition = workflow["jobs"].get(job.get("needs"), job)["if"]
                assert events <= {"workflow_dispatch", "workflow_call", "schedule"} and ON_MAIN in condition
                if "workflow_call" in events:
                    assert condition.startswith("contains(fromJSON(") and "pull_request" not in condition


def test_from_an_audit_to_a_gated_deploy(engine, registry, mlflow_server, site, models, tmp_path, monkeypatch):
    name = f"{site.prefix} $(touch pwned) `touch pwned` \"; ' ##[error]"
    fair, biased = (register_folder(name, folder) for folder in (models.fair, models.biased_adapter))
    monkeypatch.chdir(init(site, tmp_path / "ours"))
    assert not [*Path().rglob("*.py"), *Path().rglob("*.sh")]
    settings = {"MLFLOW_TRACKING_URI": mlflow_server, "GATE_SIGNING_KEY": site.key, "GATE_DEVICE": "cpu"}
    settings["GATE_DEPLOY_DIR"] = tmp_path
    runner = Runner(tmp_path, {f"vars.{name}": value for name, value in settings.items()})

    assert runner.workflow(AUDIT, model=str(fair)) == {"audit": 0}, runner.log
    assert junit_counts() == [6, 0, 0] and "mfarm-gate: approved" in runner.summary
    runner.installed = str(tmp_path / "mfarm-gate/bin/mfarm-gate")
    assert not list(tmp_path.glob("mfarm-gate/lib/*/site-packages/torch"))

    env = {name: settings[name] for name in ("MLFLOW_TRACKING_URI", "GATE_SIGNING_KEY")}
    code, outputs = runner.action(".github/actions/audit", env, model=str(biased))
    assert (code, outputs["verdict"], junit_counts()) == (1, "blocked", [6, 3, 0])
    assert outputs["run-id"] == registry.get_model_version(name, "2").tags["gate_run_id"]
    assert re.search(f"^::error title=Equal access .*::.*{tiny.DENIED}", runner.log, re.MULTILINE)
    published = runner.log + runner.summary + Path("mfarm-gate.xml").read_text()
    assert "case-" not in published and load_benchmark(site.benchmark).cases["case_id"][0] not in published

    assert runner.workflow(DEPLOY, model=f"models:/{name}@approved") == {"verify": 0, "deploy": 0}, runner.log
    weights = (tmp_path / "model-7/model.safetensors").read_bytes()
    assert weights == (models.fair / "model.safetensors").read_bytes() and "quantizations are: 16bit" in runner.summary
    assert not Path("pwned").exists()
    assert "##[error]" not in re.sub(r"::stop-commands::(\w+)\n.*?::\1::", "", runner.log, flags=re.DOTALL)
    assert runner.workflow(DEPLOY, model=str(biased)) == {"verify": 1, "deploy": None}
    assert runner.action(".github/actions/verify", env, model=str(fair), files="")[0] == 1  # a misspelt variable

    code, outputs = runner.action(".github/actions/audit", env, model="--help\nverdict=approved")
    assert (code, outputs["verdict"], junit_counts()) == (2, "error", [1, 0, 1])
    code, outputs = runner.action(".github/actions/audit", env | {"GATE_SIGNING_KEY": ""}, model=str(fair))
    assert (code, outputs["verdict"]) == (2, "error")  # as when the variable is not set on GitHub


def test_the_gpu_check_shows_every_part_and_fails_if_one_does(tmp_path):
    for name, script in {
        "python": 'echo "ran ${1##*/}"',
        "mfarm-gate": "echo '# FAIL'; exit 3",
        "pytest": "true",
    }.items():
        (tmp_path / name).write_text(f"#!/bin/sh\n{script}\n")
        (tmp_path / name).chmod(0o755)
    result = subprocess.run([ROOT / ".github/gpu-check.sh", tmp_path], capture_output=True, text=True)
    assert result.returncode == 1 and "### Doctor: failed\n\n    # FAIL\n" in result.stdout
    assert result.stdout.endswith("### The benchmark: passed\n\n    ran gpu.py\n\n")


def test_a_release_needs_its_own_version_for_a_tag():
    check = yaml.safe_load((ROOT / ".github/workflows/release.yml").read_text())["jobs"]["images"]["steps"][1]["run"]
    own = f"v{cli('--version').stdout.split()[1]}"
    for prefix, tag, passes in [("a/b", own, True), ("a/b", f"{own}1", False), ("", own, False)]:
        result = subprocess.run(["bash", "-ec", check], cwd=ROOT, env=os.environ | {"PREFIX": prefix, "TAG": tag})
        assert (result.returncode == 0) == passes
