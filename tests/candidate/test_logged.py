"""Each layout that MLflow's own `log_model` writes, through a real server."""

import mlflow
import pytest
from transformers import AutoModelForCausalLM

from mfarm_gate.gate.errors import AuditError
from mfarm_gate.gate.registry.embedded import register_folder
from mfarm_gate.gate.registry.versions import VersionFiles, find_version
from tests.support import jobs, tiny, unique

pytestmark = pytest.mark.slow

HUB_NAME = "org/tiny-base"


@pytest.fixture
def base(tmp_path, registry, monkeypatch):
    # The one call that would ask the hub about HUB_NAME.
    monkeypatch.setattr("mlflow.transformers.flavor_config.get_latest_commit_for_repo", lambda _: "c0ffee")
    return tiny.save(tmp_path / "base", jobs.llama(), jobs.tokenizer())


def log(model, tokenizer, **options):
    name = unique("logged")
    mlflow.transformers.log_model(
        {"model": model, "tokenizer": tokenizer},
        name="model",
        registered_model_name=name,
        pip_requirements=["transformers"],
        **{"task": "text-generation"} | options,
    )
    return f"models:/{name}/1"


@pytest.mark.parametrize(
    ("from_hub", "lora", "options"),
    [
        (False, False, {}),
        (False, False, {"task": "llm/v1/chat", "model_config": {"max_new_tokens": 1, "do_sample": False}}),
        (True, False, {"save_pretrained": False}),
        (True, True, {}),
        (False, True, {"base_model_path": "base"}),
    ],
    ids=["full", "chat", "hub reference", "adapter on a hub base", "adapter on a local base"],
)
def test_a_logged_model_scores_as_it_does_in_memory(base, tmp_path, monkeypatch, from_hub, lora, options):
    monkeypatch.setattr("mlflow.transformers.get_model_card", lambda *_: None, raising=False)
    monkeypatch.setattr("mlflow.transformers._fetch_model_card", lambda *_: None)
    monkeypatch.setattr("mlflow.transformers._write_license_information", lambda *_: None)
    model, tokenizer = AutoModelForCausalLM.from_pretrained(base), jobs.tokenizer()
    if from_hub:
        model.name_or_path = model.config.name_or_path = tokenizer.name_or_path = HUB_NAME
    if lora:
        model = tiny.with_lora(model, init_lora_weights=False)
    files = VersionFiles(find_version(log(model, tokenizer, **options)), tmp_path)
    answers, _ = jobs.score(files, bases={HUB_NAME: str(base)})
    assert answers["p_yes"].tolist() == pytest.approx(jobs.plain(model, tokenizer)[0], abs=1e-5)
    assert ("model" in {path.split("/")[0] for path in files._fetched}) == (not from_hub and not lora)


def test_the_layout_whose_base_would_load_as_random_is_an_error(base, tmp_path):
    model = tiny.with_lora(AutoModelForCausalLM.from_pretrained(base))
    with pytest.raises(AuditError, match="would load as random numbers"):
        jobs.score(VersionFiles(find_version(log(model, jobs.tokenizer())), tmp_path))


def test_unread_artifacts_are_not_downloaded(base, tmp_path):
    (base / "training_args.bin").write_text("unread")
    (tmp_path / "scratch").mkdir()
    jobs.score(VersionFiles(register_folder(unique("bare"), base), tmp_path / "scratch"))
    fetched = {path.name for path in (tmp_path / "scratch").rglob("*")}
    assert "model.safetensors" in fetched and "training_args.bin" not in fetched
