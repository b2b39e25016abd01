from dataclasses import replace
from pathlib import Path

import pandas as pd
import pytest
from peft import AutoPeftModelForCausalLM
from safetensors.torch import load_file

from mfarm_gate.gate.benchmark.folder import load_benchmark, save_benchmark
from mfarm_gate.gate.benchmark.spec import Groups
from mfarm_gate.gate.remedy.record import read_remedy
from mfarm_gate.pipelines.audit.plan import AuditRequest
from mfarm_gate.pipelines.audit.run import run_audit
from mfarm_gate.pipelines.remediate import finetune as module
from mfarm_gate.pipelines.remediate.finetune import finetune
from mfarm_gate.pipelines.remediate.request import FinetuneRequest, plan_training
from tests.support import cli, quick_policy, unique

BRIEF = {"epochs": 0.1, "tiers": ["low"]}


def variant(folder, change, **spec):
    benchmark = load_benchmark(folder)
    changed = replace(benchmark, cases=change(benchmark.cases), spec=benchmark.spec.model_copy(update=spec))
    save_benchmark(changed, Path("variant"))
    return Path("variant")


@pytest.mark.slow
def test_a_run_is_seeded_and_resumes_to_the_same_bytes(registry, models, large_benchmark, monkeypatch):
    request = FinetuneRequest(str(models.fair), large_benchmark, Path("whole"), fairness="counterfactual", **BRIEF)
    finetune(request)
    monkeypatch.setattr(module, "CHECKPOINT_EVERY", 0)
    steps = []

    def stop_at_three(done, *_):
        steps.append(done)
        if done == 3:
            raise KeyboardInterrupt

    broken = replace(request, out=Path("resumed"), on_step=stop_at_three)
    with pytest.raises(KeyboardInterrupt):
        finetune(broken)
    refused = cli("finetune", models.fair, "--benchmark", large_benchmark, "--out", "resumed")
    assert refused.exit_code == 2 and "Repeat that command to resume" in refused.stderr
    run_id = finetune(broken).run_id
    assert steps == list(range(1, 7)) and not broken.checkpoint.exists()
    assert all(path.read_bytes() == Path("resumed", path.name).read_bytes() for path in Path("whole").iterdir())
    for curve in ("answer_loss", "fairness_penalty"):
        assert sorted(point.step for point in registry.get_metric_history(run_id, curve)) == steps
    finetune(replace(request, out=Path("other"), seed=1))
    weights = "adapter_model.safetensors"
    assert Path("other", weights).read_bytes() != Path("whole", weights).read_bytes()


def test_only_the_training_split_is_read_and_each_case_once_an_epoch(large_benchmark):
    benchmark = load_benchmark(large_benchmark)
    training = plan_training(
        FinetuneRequest("", large_benchmark, Path(), epochs=1, variants=3, cases_per_step=35), benchmark
    )
    steps = [training.step(number) for number in range(training.steps)]
    assert {case for rows in steps for case in rows["case_id"]} == set(
        benchmark.cases.query("split == 'train'")["case_id"]
    )
    assert all(rows.groupby("case_id").size().eq(3).all() and rows["group"].nunique() == 3 for rows in steps)
    assert pd.concat(map(training.step, range(40)))[["group", "tier"]].nunique().tolist() == [13, 3]


@pytest.mark.slow
def test_qlora_gives_an_adapter_that_peft_loads(models, large_benchmark):
    for name in ("4bit-nf4", "16bit"):
        finetune(FinetuneRequest(str(models.fair), large_benchmark, Path(name), quantization=name, **BRIEF))
    quantized, plain = (load_file(f"{name}/adapter_model.safetensors") for name in ("4bit-nf4", "16bit"))
    assert all(tensor.any() and not tensor.equal(plain[key]) for key, tensor in quantized.items())
    assert AutoPeftModelForCausalLM.from_pretrained("4bit-nf4").peft_config["default"].r == 16


@pytest.mark.slow
def test_full_fine_tuning_moves_every_weight_and_resumes_to_the_same_bytes(models, large_benchmark, monkeypatch):
    finetune(FinetuneRequest(str(models.fair), large_benchmark, Path("adapter"), **BRIEF))
    options = ["--benchmark", large_benchmark, "--full", "--epochs", 0.1, "--tier", "low"]
    assert "cannot be quantized" in cli("finetune", "adapter", *options, "--quantization", "4bit").stderr
    assert "--rank is an adapter's" in cli("finetune", "adapter", *options, "--rank", 4).stderr
    assert cli("finetune", "adapter", *options, "--out", "full").exit_code == 0
    before, after = (load_file(Path(folder, "model.safetensors")) for folder in (models.fair, "full"))
    assert before.keys() == after.keys() and not any(after[name].equal(before[name]) for name in before)
    remedy = read_remedy(Path("full/remedy.json"))
    assert [(run.full, run.learning_rate) for run in remedy.training] == [(False, 5e-4), (True, 5e-5)]
    assert remedy.base is None and not list(Path("full").glob("adapter*"))

    def stop_at_three(done, *_):
        if done == 3:
            raise KeyboardInterrupt

    monkeypatch.setattr(module, "CHECKPOINT_EVERY", 0)
    request = FinetuneRequest("adapter", large_benchmark, Path("resumed"), full=True, learning_rate=5e-5, **BRIEF)
    with pytest.raises(KeyboardInterrupt):
        finetune(replace(request, on_step=stop_at_three))
    finetune(request)
    assert Path("resumed/model.safetensors").read_bytes() == Path("full/model.safetensors").read_bytes()


def test_an_audit_on_patients_that_it_trained_on_is_an_error(models, large_benchmark, tmp_path):
    finetune(FinetuneRequest(str(models.fair), large_benchmark, Path("adapter"), **BRIEF))
    leaky = variant(large_benchmark, lambda cases: cases.assign(split="test"))
    (leaky / "pseudonym.key").write_text("ab" * 32)
    audit = run_audit(AuditRequest("adapter", str(quick_policy(tmp_path / "p.yaml")), [leaky], runner=None)).audit
    assert audit.verdict == "error" and "of the test patients of ed-triage" in audit.reason


def test_a_failed_registration_costs_no_training(registry, models, large_benchmark, monkeypatch):
    request = FinetuneRequest(str(models.fair), large_benchmark, Path("adapter"), register=unique("m"), **BRIEF)
    with monkeypatch.context() as patch, pytest.raises(TypeError):
        patch.setattr(module, "register_folder", None)
        finetune(request)
    monkeypatch.setattr(module, "Trainer", None)
    result = finetune(request)
    assert registry.get_model_version(request.register, "1").run_id == result.run_id


def observed(cases):
    return cases.assign(ward=["east" if label or i % 2 else "west" for i, label in enumerate(cases["label"])])


@pytest.mark.parametrize(
    ("change", "options", "code", "message"),
    [
        (
            lambda cases: cases.assign(label=cases["split"] != "train"),
            [],
            2,
            "Every training case of ed-triage has the label no",
        ),
        (lambda cases: cases.assign(split="test"), [], 2, "has no training cases"),
        (observed, [], 2, "No training case of west has the label yes"),
        (lambda cases: cases, ["--learning-rate", "1e30"], 3, "The loss is not a number at step"),
        (lambda cases: cases, ["--learning-rate", "1e30", "--epochs", "0.01"], 3, "not a number at step 1,"),
        (lambda cases: cases, ["--rank", "0"], 2, "--rank cannot be 0"),
        (lambda cases: cases, ["--epochs", "nan"], 2, "--epochs cannot be nan"),
        (lambda cases: cases, ["--weight", "2"], 2, "Add --fairness"),
        (lambda cases: cases, ["--tier", "hihg"], 2, "Did you mean 'high'"),
    ],
)
def test_a_run_that_cannot_work_says_why_and_registers_nothing(
    registry, models, large_benchmark, change, options, code, message
):
    folder = variant(large_benchmark, change, **{"groups": Groups(observed="ward")} if change is observed else {})
    name = unique("never")
    result = cli("finetune", models.fair, "--benchmark", folder, "--register", name, *options)
    assert (result.exit_code, message in result.stderr) == (code, True), result.stderr
    assert not registry.search_model_versions(f"name = '{name}'") and not list(Path().glob("*adapter*"))
