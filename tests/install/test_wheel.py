"""The two distributions, each in a new environment that has only what it asks for."""

import os
import re
import subprocess
import sys
import tomllib
import zipfile
from pathlib import Path

import pytest

from tests.support import BIN, ROOT

GIT_URL = f"git+{ROOT.as_uri()}"


def run(*args, **variables):
    env = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"} | variables
    result = subprocess.run(list(map(str, args)), capture_output=True, text=True, env=env)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def install(name, *requirements):
    """Gives the folder of a new environment's commands."""
    run(BIN / "uv", "venv", "--python", sys.executable, name)
    tools = Path(name, "bin").absolute()
    locked = ["--constraints", ROOT / "requirements.lock"]
    run(BIN / "uv", "pip", "install", "--python", tools / "python", *locked, *requirements)
    return tools


def installed_files(tools):
    [packages] = tools.parent.glob("lib/*/site-packages")
    files = (path for path in (packages / "mfarm_gate").rglob("*") if path.is_file() and path.suffix != ".pyc")
    return {str(path.relative_to(packages)) for path in files}


def follow_the_tutorial(tools):
    """Runs its commands word for word, in one shell. Each must exit 0, unless its comment gives another code."""
    script = "".join(re.findall(r"```sh\n(.*?)```", (ROOT / "docs/tutorial.md").read_text(), re.DOTALL))
    script = re.sub(r"# exits (\d)", r"&& exit 9 || [ $? = \1 ]", script)
    return run("bash", "-ec", f'PATH="{tools}:$PATH"\n{script}')


@pytest.fixture
def source_files():
    tracked = run("git", "-C", ROOT, "ls-files", "gate", "mfarm_gate", "pipelines", "policies").split()
    return {"mfarm_gate/" + name.removeprefix("mfarm_gate/") for name in tracked if not (ROOT / name).is_symlink()}


def test_the_slim_distribution_differs_only_in_the_libraries_that_load_and_train():
    whole, slim = (tomllib.loads((ROOT / at / "pyproject.toml").read_text())["project"] for at in (".", "docker/slim"))
    assert set(slim["dependencies"]) < set(whole["dependencies"])
    assert (slim["scripts"], slim["entry-points"]) == (whole["scripts"], whole["entry-points"])


def test_a_git_url_installs_every_file(source_files):
    assert installed_files(install("env", "--no-deps", GIT_URL)) == source_files


def test_the_wheel_runs_the_demo_and_the_tutorial_and_the_slim_install_deploys(real_data, source_files, monkeypatch):
    run(BIN / "uv", "build", "--out-dir", "dist", ROOT)
    [wheel] = Path("dist").glob("*.whl")
    assert {name for name in zipfile.ZipFile(wheel).namelist() if ".dist-info/" not in name} == source_files

    tools = install("env", wheel)
    [packages] = Path("env").glob("lib/*/site-packages")
    for own in ("gate", "pipelines"):  # as a user's project may have
        (packages / own).mkdir()
        (packages / own / "__init__.py").write_text("raise SystemExit('it ran')")
    story = run(tools / "mfarm-gate", "demo")
    in_order = (
        "synthetic.*toy.*BLOCKED: models:/triage-demo/1, in 1 cell.*Better than guessing"
        ".*BLOCKED: models:/triage-toy/1.*Worst off: Black.*Refused: models:/triage-toy/1"
        ".*APPROVED: models:/triage-toy/2, in 9 cells.*Promoted.*Verified: 'champion' is models:/triage-toy/2"
    )
    assert re.search(in_order, story, re.DOTALL), story
    checking = "import sys, mfarm_gate; print(mfarm_gate.check(*sys.argv[1:]).verdict)"
    stored = "mfarm-demo/audit-v1/predictions.parquet", "mfarm-demo/one-cell.yaml"
    assert run(tools / "python", "-c", checking, *stored) == "blocked\n"
    said = follow_the_tutorial(tools)
    assert re.search("Worst off: Black.*NO VALID APPROVAL.*'champion' now points at version 2", said, re.DOTALL)
    assert Path("served/adapter/adapter_config.json").exists() and Path("papers/model-card.xml").exists()
    ktas = real_data / "ktas/data.csv"
    assert "Digest" in run(tools / "mfarm-gate", "build", "table", ktas, "--spec", "ktas", "--out", "ktas")

    slim = install("slim", f"{GIT_URL}#subdirectory=docker/slim")
    assert installed_files(slim) == source_files and not list(Path("slim").glob("lib/*/site-packages/torch"))
    monkeypatch.setenv("MLFLOW_TRACKING_URI", "sqlite:///mlflow.db")
    run(slim / "mfarm-gate", "fetch", "models:/triage@champion", "--out", "again")
    assert "APPROVED" in run(slim / "mfarm-gate", "verify", "models:/triage@champion", "--files", "again")
    promoting = "import mlflow; mlflow.MlflowClient().set_registered_model_alias('triage', 'champion', 1)"
    with pytest.raises(AssertionError, match=r"models:/triage/1 .*blocked"):
        run(slim / "python", "-c", promoting, GATE_CONFIG="gate.yaml")
