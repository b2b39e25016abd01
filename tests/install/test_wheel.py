"""The wheel, built from the source distribution, in a new environment that has only what it asks for."""

import os
import re
import subprocess
import sys
import zipfile

from tests.support import BIN, ROOT


def run(*args):
    env = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    result = subprocess.run(list(map(str, args)), capture_output=True, text=True, env=env)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def follow_the_tutorial(tools):
    """Runs its commands word for word, in one shell. Each must exit 0, unless its comment gives another code."""
    script = "".join(re.findall(r"```sh\n(.*?)```", (ROOT / "docs/tutorial.md").read_text(), re.DOTALL))
    script = re.sub(r"# exits (\d)", r"&& exit 9 || [ $? = \1 ]", script)
    return run("bash", "-ec", f'PATH="{tools}:$PATH"\n{script}')


def test_the_wheel_is_whole_and_runs_the_demo_and_the_tutorial(real_data, tmp_path):
    run(BIN / "uv", "build", "--out-dir", "dist", ROOT)
    [wheel] = tmp_path.glob("dist/*.whl")
    tracked = run("git", "-C", ROOT, "ls-files", "gate", "mfarm_gate", "pipelines", "policies").split()
    tracked = [name for name in tracked if not (ROOT / name).is_symlink()]
    shipped = {name for name in zipfile.ZipFile(wheel).namelist() if ".dist-info/" not in name}
    assert shipped == {"mfarm_gate/" + name.removeprefix("mfarm_gate/") for name in tracked}

    run(BIN / "uv", "venv", "--python", sys.executable, "env")
    run(BIN / "uv", "pip", "install", "--python", "env/bin/python", "--constraints", ROOT / "requirements.lock", wheel)
    gate = tmp_path / "env/bin/mfarm-gate"
    assert run("env/bin/python", "-c", "import mfarm_gate; print(mfarm_gate.__file__)").startswith(str(tmp_path))
    story = run(gate, "demo")
    in_order = (
        "synthetic.*toy.*BLOCKED: models:/triage-demo/1, in 1 cell.*Better than guessing"
        ".*BLOCKED: models:/triage-toy/1.*Worst off: Black.*Refused: models:/triage-toy/1"
        ".*APPROVED: models:/triage-toy/2, in 9 cells.*Promoted.*Verified: 'champion' is models:/triage-toy/2"
    )
    assert re.search(in_order, story, re.DOTALL), story
    checking = "import sys, mfarm_gate; print(mfarm_gate.check(*sys.argv[1:]).verdict)"
    stored = "mfarm-demo/audit-v1/predictions.parquet", "mfarm-demo/one-cell.yaml"
    assert run("env/bin/python", "-c", checking, *stored) == "blocked\n"
    said = follow_the_tutorial(gate.parent)
    assert re.search("Worst off: Black.*NO VALID APPROVAL.*'champion' now points at version 2", said, re.DOTALL)
    assert (tmp_path / "served/adapter/adapter_config.json").exists() and (tmp_path / "papers/model-card.xml").exists()
    assert "Digest" in run(gate, "build", "table", real_data / "ktas/data.csv", "--spec", "ktas", "--out", "ktas")
