"""The ordinary ways to save a classifier's LoRA give the trained model's answers, or the true cause of a refusal."""

from pathlib import Path

import mlflow
import numpy as np
import pytest
import torch
from peft import PeftModel
from tokenizers.processors import TemplateProcessing
from transformers import AutoConfig, Trainer, TrainingArguments
from transformers import AutoModelForSequenceClassification as Classifier

from mfarm_gate.gate.candidate.layout import Locator
from mfarm_gate.gate.candidate.sources import FolderSource
from mfarm_gate.gate.candidate.stage import stage
from mfarm_gate.gate.errors import AuditError
from tests.support import jobs, saved, tiny

NAMES = {"id2label": {0: "routine", 1: "urgent"}}
BY_NAME, BY_NUMBER = "{yes: urgent, no: routine}", "{yes: LABEL_1, no: LABEL_0}"


@pytest.fixture
def base(tmp_path):
    folder = tiny.save(tmp_path / "base", jobs.llama(), jobs.tokenizer())
    tiny.edit_json(folder / "config.json", pad_token_id=None)
    return folder


def ending_in_its_pad_token(pad="<s>"):
    words = jobs.tokenizer()
    words.add_special_tokens({"pad_token": pad})
    words.backend_tokenizer.post_processor = TemplateProcessing(f"$A {pad}", None, [(pad, words.pad_token_id)])
    return words


def trained(model, **options):
    return tiny.nudged(tiny.with_lora(model, **{"task_type": "SEQ_CLS", "target_modules": ["q_proj"]} | options))


def staged(folder, answers):
    (folder / "gate-serving.yaml").write_text(f"format: 1\nanswers: {answers}\n")
    return stage(Locator({}, None).layout(FolderSource(folder)), Path(f"staged-{len(list(Path().iterdir()))}"))


def score(folder, answers=BY_NUMBER, quantization="32bit"):
    candidate = staged(folder, answers)
    return jobs.score(folder, quantization, backend=candidate.backend, words=candidate.usage("").words)[0][
        "p_yes"
    ].tolist()


def answers_of(model, words):
    with torch.no_grad():
        logits = torch.cat([model.eval()(**words(one.user, return_tensors="pt")).logits for one in jobs.PROMPTS])
    p_yes = logits.softmax(1)[:, 1].tolist()
    assert np.ptp(p_yes) > 1e-2, "the reference must vary for a match to mean anything"
    return pytest.approx(p_yes, abs=1e-4)


@pytest.mark.parametrize("answers", [BY_NAME, BY_NUMBER])
def test_the_config_beside_it_gives_the_pad_token_and_the_labels(base, tmp_path, answers):
    words = ending_in_its_pad_token()
    model = trained(Classifier.from_pretrained(base, pad_token_id=words.pad_token_id, **NAMES))
    folder = tiny.save(tmp_path / "adapter", model, words, model.config)
    assert score(folder, answers) == answers_of(model, words)
    (folder / "config.json").unlink()
    assert score(folder) != answers_of(model, words)


def test_so_does_any_other_setting_count_but_not_how_it_was_quantized_for_training(base, tmp_path):
    model = trained(Classifier.from_pretrained(base, hidden_act="relu"))
    folder = tiny.save(tmp_path / "adapter", model, model.config)
    tiny.edit_json(folder / "config.json", quantization_config={"quant_method": "bitsandbytes", "load_in_4bit": True})
    assert score(folder) == answers_of(model, jobs.tokenizer())


def test_a_config_that_changes_no_answer_changes_no_digest(base, tmp_path):
    model = trained(
        Classifier.from_pretrained(base, problem_type="single_label_classification", use_cache=False, **NAMES)
    )
    folder = tiny.save(tmp_path / "adapter", model)
    without = staged(folder, BY_NUMBER).digest
    tiny.save(folder, model.config)
    assert staged(folder, BY_NUMBER).digest == without
    assert "adapter/config.json" in staged(folder, BY_NAME).files


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"problem_type": "regression"}, "`problem_type` is regression"),
        ({"model_type": "bert"}, "not of a llama model"),
    ],
)
def test_a_config_that_rules_it_out_is_told(base, tmp_path, settings, cause):
    model = trained(Classifier.from_pretrained(base))
    folder = tiny.save(tmp_path / "adapter", model, model.config)
    tiny.edit_json(folder / "config.json", **settings)
    with pytest.raises(AuditError, match=cause):
        score(folder)


@pytest.mark.parametrize("saves_embeddings", [True, False])
def test_a_pad_token_that_was_added(base, tmp_path, saves_embeddings):
    words = jobs.tokenizer()
    words.add_special_tokens({"pad_token": "[PAD]"})
    model = Classifier.from_pretrained(base)
    model.resize_token_embeddings(len(words))
    model.config.pad_token_id = words.pad_token_id
    model = trained(model)
    model.save_pretrained(tmp_path / "adapter", save_embedding_layers=saves_embeddings)
    folder = tiny.save(tmp_path / "adapter", words, model.config)
    assert score(folder) == answers_of(model, words)

    words = ending_in_its_pad_token("[PAD]")
    tiny.save(folder, words)
    if saves_embeddings:
        assert score(folder) == answers_of(model, words)
    else:
        with pytest.raises(AuditError, match="must also save the embeddings"):
            score(folder)


def test_without_a_task_type_the_head_must_be_saved(base, tmp_path):
    model = trained(Classifier.from_pretrained(base), task_type=None, modules_to_save=["score"])
    assert score(tiny.save(tmp_path / "adapter", model)) == answers_of(model, jobs.tokenizer())
    with pytest.raises(AuditError, match=r"both lack score\.weight.*SEQ_CLS"):
        score(tiny.save(tmp_path / "headless", trained(Classifier.from_pretrained(base), task_type=None)))


@pytest.mark.parametrize("scheme", ["nf4", "int8", "W4A16"])
def test_on_a_base_that_was_saved_quantized_its_head_stays_whole(base, tmp_path, scheme):
    small = saved.quantized(base, tmp_path / "small", scheme)
    folder = tiny.save(tmp_path / "adapter", trained(Classifier.from_pretrained(base)))
    tiny.edit_json(folder / "adapter_config.json", base_model_name_or_path=str(small))
    if scheme in saved.BITSANDBYTES:  # as transformers writes it when a user names the head
        settings = AutoConfig.from_pretrained(small).quantization_config
        tiny.edit_json(small / "config.json", quantization_config=settings | {"llm_int8_skip_modules": ["lm_head"]})
    causal, reference = jobs.served(small, "as-saved"), Classifier.from_pretrained(base)
    causal(torch.tensor([[1]]))  # unpacks compressed tensors
    reference.model, reference.is_loaded_in_4bit, reference.is_loaded_in_8bit = (
        causal.model,
        scheme == "nf4",
        scheme == "int8",
    )
    assert score(folder, quantization="as-saved") == answers_of(
        PeftModel.from_pretrained(reference, folder), jobs.tokenizer()
    )


def test_a_trainer_s_checkpoint(base, tmp_path):
    words = ending_in_its_pad_token()
    model = trained(Classifier.from_pretrained(base, pad_token_id=words.pad_token_id))
    rows = [words(prompt.user) | {"labels": row % 2} for row, prompt in enumerate(jobs.PROMPTS)]
    arguments = TrainingArguments(tmp_path / "run", max_steps=1, use_cpu=True, report_to=[])
    Trainer(model, arguments, train_dataset=rows, processing_class=words).train()
    with pytest.raises(AuditError, match="`checkpoint-N`: register the subfolder"):
        score(tmp_path / "run")
    assert score(tiny.save(tmp_path / "run/checkpoint-1", model.config)) == answers_of(model, words)


@pytest.mark.slow
def test_logged_with_mlflow_s_flavor(base, tmp_path):
    words = ending_in_its_pad_token()
    model = trained(Classifier.from_pretrained(base, pad_token_id=words.pad_token_id, **NAMES))
    parts, folder = {"model": model, "tokenizer": words}, tmp_path / "logged"
    options = {"task": "text-classification", "pip_requirements": ["transformers"], "base_model_path": str(base)}
    mlflow.transformers.save_model(parts, folder, **options)
    loaded = mlflow.transformers.load_model(str(folder), return_type="components")
    assert score(folder) == answers_of(loaded["model"], loaded["tokenizer"])
    tiny.save(folder / "peft", model.config)
    with pytest.raises(AuditError, match=r"MLflow would serve the adapter without the config\.json"):
        score(folder)
