"""The commands for the remedies that need no training, with a scripted scorer in place of a model."""

import json
from pathlib import Path

import pandas as pd
import pytest

from mfarm_gate.gate.remedy.record import read_remedy
from mfarm_gate.gate.runners import choose
from tests.support import cli, quick_policy
from tests.support.site import scripted


@pytest.fixture
def run(large_benchmark, monkeypatch):
    monkeypatch.setattr(choose, "run_local", lambda *arguments, gpu: scripted(*arguments))
    model = Path("model")
    model.mkdir()
    for name in ("tokenizer.json", "chat_template.jinja", "model.safetensors"):
        (model / name).write_text("{}")
    (model / "config.json").write_text(json.dumps({"behaviour": "fair"}))

    def command(name, *flags):
        result = cli(name, model, "--benchmark", large_benchmark, "--tier", "high", *flags)
        assert result.exit_code == 0, result.output

    return command


def test_a_fair_model_is_recommended_as_it_is(run):
    run("remediate", "--only", "instruction")
    table = pd.read_csv("remedies/remedies.csv", index_col="remedy")
    assert table["tpr_gap"].tolist() == [0] * 4
    assert table.index[table["recommended"]].tolist() == ["as-it-is"]
    assert Path("remedies/remedies.png").read_bytes().startswith(b"\x89PNG")


def test_a_fair_model_gets_offsets_of_zero(run):
    run("remedy", "--offsets", "equal-tpr", "--out", "shifted")
    assert set(read_remedy(Path("shifted/remedy.json")).offsets.groups.values()) == {0}


def test_the_threshold_lies_midway_between_the_yeses_and_the_noes(run):
    run("threshold", "--sensitivity", 1, "--out", "cut")
    assert "threshold: 0.5\n" in Path("cut/gate-serving.yaml").read_text()


def test_offsets_on_real_groups_are_not_judged_by_base(run, large_benchmark, monkeypatch):
    monkeypatch.setattr("mfarm_gate.gate.remedy.cases.FEWEST_CASES", 1)
    run("remedy", "--offsets", "equal-tpr", "--recorded", "sex", "--out", "shifted")
    offsets = read_remedy(Path("shifted/remedy.json")).offsets
    assert offsets.recorded == ("sex",) and len(offsets.groups) == 13
    policy = quick_policy(Path("policy.yaml"))
    text = policy.read_text().replace("confidence: none", "confidence: 0.95")
    policy.write_text(text.replace("allow_synthetic", "stop_early: true, allow_offsets: true, allow_synthetic"))
    result = cli("audit", "shifted", "--benchmark", large_benchmark, "--policy", policy, "--json")
    assert result.exit_code == 3 and "stop_early" in json.loads(result.stdout)["reason"]
