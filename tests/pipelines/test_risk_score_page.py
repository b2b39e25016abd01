"""A gradient-boosted model on NHAMCS, from its registration to its papers, as docs/scores.md has it."""

import os
import re
import subprocess
from pathlib import Path

import pytest

from mfarm_gate.gate.config import load_config
from mfarm_gate.gate.registry.versions import find_version
from mfarm_gate.pipelines.promotion.approvals import read_standing
from tests.support import BIN, ROOT


@pytest.mark.slow
def test_the_page_runs_word_for_word(nhamcs, registry, mlflow_server, monkeypatch):
    Path("cdc").symlink_to(nhamcs)
    page = (ROOT / "docs/scores.md").read_text().split("## A model that the gate runs")[1].split("\n## ")[0]
    environment = os.environ | {"PATH": f"{BIN}:{os.environ['PATH']}", "MLFLOW_TRACKING_URI": mlflow_server}
    for language, code in re.findall(r"```(\w+)\n(.*?)```", page, re.DOTALL):
        program = ["python", "-c"] if language == "python" else ["bash", "-ec"]
        done = subprocess.run([*program, code], env=environment, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr
        print(done.stdout)

    monkeypatch.setenv("GATE_PUBLIC_KEYS", "keys/gate.pub")
    approval = read_standing(find_version("models:/urgency/1"), load_config(), "ours.yaml").approval
    assert list(approval.real_groups["ed-triage"]) == ["race", "sex"]
    assert {"base/model.ubj", "serving/gate-serving.yaml"} <= approval.files.keys()
    assert "Native Hawaiian or Pacific Islander" in Path("card/section-1557.html").read_text()
    assert "a case as a row of features goes in" in Path("card/model-card.xml").read_text()
