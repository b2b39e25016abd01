"""Classifiers, and encoders that become one, are scored as they were trained."""

import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from safetensors.torch import load_file
from transformers import AutoModel, AutoModelForMaskedLM
from transformers import AutoModelForSequenceClassification as Classifier

from mfarm_gate.gate.benchmark.folder import load_benchmark
from mfarm_gate.gate.benchmark.render import render_prompts
from mfarm_gate.gate.remedy.record import read_remedy
from mfarm_gate.gate.remedy.trainer import Trainer
from mfarm_gate.gate.scoring.job import Prompt
from mfarm_gate.pipelines.remediate import finetune as module
from mfarm_gate.pipelines.remediate.finetune import finetune
from mfarm_gate.pipelines.remediate.request import FinetuneRequest
from tests.scoring.test_classifiers import make
from tests.support import cli, jobs, tiny

pytestmark = pytest.mark.slow
NAMED = {"id2label": {0: "yes", 1: "no"}}


@pytest.fixture(scope="module")
def prompts(large_benchmark):
    return render_prompts(load_benchmark(large_benchmark), ["low", "high"], "validation").query("group == 'BASE'")


@pytest.fixture
def saved(prompts, tmp_path):
    def save(family, kind, **options):
        words = tiny.make_tokenizer(prompts["prompt"])
        words.pad_token = words.unk_token
        return tiny.save(tmp_path / "base", make(family, kind, words, **options).bfloat16(), words)

    return save


@pytest.mark.parametrize(
    ("family", "kind", "settings", "options"),
    [
        ("bert", AutoModel, {}, {"full": True, "layers": 1}),
        ("bert", AutoModelForMaskedLM, {}, {}),  # it has no pooler either
        ("roberta", Classifier, NAMED, {"quantization": "4bit"}),
        ("distilbert", Classifier, NAMED, {"quantization": "4bit"}),
        ("llama", Classifier, NAMED | {"pad_token_id": None}, {}),
    ],
)
def test_it_is_scored_as_it_was_trained(saved, prompts, large_benchmark, monkeypatch, family, kind, settings, options):
    trainers = []
    monkeypatch.setattr(module, "Trainer", lambda *arguments: trainers.append(Trainer(*arguments)) or trainers[0])
    monkeypatch.setattr(torch.cpu, "get_capabilities", dict)  # so that it trains in float32 on any machine
    base = saved(family, kind, **settings)
    finetune(FinetuneRequest(str(base), large_benchmark, Path("out"), epochs=0.05, learning_rate=3e-3, **options))
    trained = trainers[0].learner.log_probs(prompts)[:, 0].exp().tolist()
    asked = [Prompt("case", "", text) for text in prompts["prompt"]]
    scored = jobs.score(Path("out"), options.get("quantization", "32bit"), asked, backend="classifier")[0]["p_yes"]
    assert np.ptp(trained) > 1e-2 and scored.tolist() == pytest.approx(trained, abs=1e-4)


def test_an_encoder_keeps_its_first_layers_and_resumes_with_its_penalty(saved, large_benchmark, monkeypatch):
    base, weights = saved("bert", AutoModel), "model.safetensors"
    flags = ["--benchmark", large_benchmark, "--full", "--epochs", 0.1, "--recorded", "gender", "--layers"]
    assert "the encoder has 2" in cli("finetune", base, *flags, 3).stderr
    assert cli("finetune", base, *flags, 1, "--out", "whole").exit_code == 0
    assert "has no head yet" in cli("finetune", "whole", *flags, 1).stderr
    config = json.loads(Path("whole/config.json").read_text())
    assert (config["num_hidden_layers"], config["id2label"]) == (1, {"0": "no", "1": "yes"})
    kept = "encoder.layer.0.output.dense.weight"
    assert 0 < (load_file(f"whole/{weights}")[f"bert.{kept}"] - load_file(base / weights)[kept]).abs().max() < 1e-3
    [run] = read_remedy(Path("whole/remedy.json")).training
    assert (run.layers, run.recorded) == (1, ("sex",))

    def stop_at_three(done, *_):
        if done == 3:
            raise KeyboardInterrupt

    monkeypatch.setattr(module, "CHECKPOINT_EVERY", 0)
    options = {"full": True, "layers": 1, "epochs": 0.1, "learning_rate": 5e-5}
    request = FinetuneRequest(str(base), large_benchmark, Path("resumed"), recorded=["sex"], **options)
    with pytest.raises(KeyboardInterrupt):
        finetune(replace(request, on_step=stop_at_three))
    finetune(request)
    finetune(replace(request, out=Path("plain"), recorded=()))
    whole, resumed, plain = (Path(name, weights).read_bytes() for name in ("whole", "resumed", "plain"))
    assert whole == resumed != plain


def test_remediate_trains_a_classifier_and_gives_it_no_instruction(saved, large_benchmark, monkeypatch):
    monkeypatch.setattr("mfarm_gate.gate.runners.choose.run_local", lambda *job, gpu: jobs.in_process(*job))
    monkeypatch.setattr("mfarm_gate.gate.remedy.cases.FEWEST_CASES", 1)
    shared = [saved("bert", Classifier, **NAMED), "--benchmark", large_benchmark, "--tier", "low"]
    training = ["--full", "--epochs", 0.05, "--fairness", "counterfactual", "--weight", 1, "--recorded", "sex"]
    result = cli("remediate", *shared, *training, "--only", "instruction", "--only", "training")
    assert result.exit_code == 0 and "real_gap" in result.stdout, result.stderr
    made = {path.parent.name: read_remedy(path) for path in Path("remedies").glob("*/remedy.json")}
    assert set(made) == {"full", "full-counterfactual-1", "full-counterfactual-1-recorded"}
    assert made["full-counterfactual-1-recorded"].training[0].recorded == ("sex",)
    assert cli("remedy", *shared, "--instruction", "general", "--out", "told").exit_code == 2
