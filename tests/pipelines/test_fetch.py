"""`fetch` and `verify --files`: the bytes that a server loads are those that were approved."""

import json
import os
import shutil
from pathlib import Path

import pandas as pd
import pytest
import torch
from peft import PeftModel
from transformers import AutoModelForCausalLM, AutoTokenizer

from mfarm_gate.gate.benchmark.folder import load_benchmark
from mfarm_gate.gate.benchmark.render import render_prompts
from mfarm_gate.gate.config import load_config
from mfarm_gate.gate.registry.embedded import register_folder
from mfarm_gate.gate.remedy.record import Offsets, Remedy
from mfarm_gate.pipelines.promotion import deploy, revoke
from tests.support import cli, jobs, quick_policy, tiny

SERVING = "format: 1\nsystem: You triage.\nthreshold: 0.3\n"


@pytest.fixture
def approved(site, registry):
    version = site.register(serving=SERVING)
    assert site.audit(version).exit_code == 0
    return version


def files_in(folder):
    return sorted(path.relative_to(folder).as_posix() for path in Path(folder).rglob("*") if path.is_file())


def with_remedy(site, remedy, serving=SERVING):
    version = site.register(serving=serving)
    [folder] = [path.parent for path in site.folder.glob("tmp*/config.json")]
    remedy.save(folder)
    version = register_folder(version.name, folder)
    policy = site.folder / "quick.yaml"
    policy.write_text(policy.read_text().replace("allow_synthetic", "allow_offsets: true, allow_synthetic"))
    assert site.audit(version).exit_code == 0
    return version


def test_it_writes_only_what_was_approved_and_says_how_to_serve_it(approved, registry, tmp_path):
    run = registry.get_model_version(approved.name, "1").run_id
    registry.log_text(run, "Notes", "model/README.md")
    result = cli("fetch", f"models:/{approved.name}@approved", "--out", "served")
    assert result.exit_code == 0 and result.stdout.startswith(f"APPROVED: {approved}.")
    for words in ('bound: "You triage."', "is over 0.3.", "quantizations are: 16bit."):
        assert words in result.stdout
    wanted = ["chat_template.jinja", "config.json", "gate-serving.yaml", "generation_config.json", "model.safetensors"]
    wanted += ["originals/config.json.orig", "tokenizer.json"]
    assert files_in("served") == wanted

    # As an init container does when its Pod restarts, or after it was killed.
    Path("served/config.json").unlink()
    Path("served/.fetching").mkdir()
    Path("served/.fetching/config.json").write_text("{")
    assert cli("fetch", approved, "--out", "served").exit_code == 0 and files_in("served") == wanted

    Path("served/config.json").write_text("mine")
    result = cli("fetch", approved, "--out", "served")
    assert result.exit_code == 2 and "Changed: config.json." in result.stderr
    assert Path("served/config.json").read_text() == "mine"

    registry.log_text(run, "other", "model/model.safetensors")
    result = cli("fetch", approved, "--out", "later")
    assert result.exit_code == 1 and "its files have changed" in result.stdout and not Path("later").exists()


def test_a_folder_fails_on_a_changed_missing_or_extra_file(approved, tmp_path):
    assert cli("fetch", approved, "--out", "fetched").exit_code == 0
    edits = {
        "Changed: model.safetensors.": lambda folder: (folder / "model.safetensors").write_text("{ }"),
        "Changed: gate-serving.yaml.": lambda folder: (folder / "gate-serving.yaml").write_text("format: 1"),
        "Changed: generation_config.json.": lambda folder: (folder / "generation_config.json").write_text("{}"),
        "Missing: generation_config.json.": lambda folder: (folder / "generation_config.json").unlink(),
        "Changed: originals/config.json.orig.": lambda folder: (folder / "originals/config.json.orig").write_text("{}"),
        "Changed: config.json.": lambda folder: shutil.copy(
            folder / "originals/config.json.orig", folder / "config.json"
        ),
        "Missing: chat_template.jinja.": lambda folder: (folder / "chat_template.jinja").unlink(),
        "Extra: adapter_config.json.": lambda folder: (folder / "adapter_config.json").touch(),
        "Extra: merges.txt.": lambda folder: (folder / "merges.txt").touch(),
        "Extra: weights.new-format.": lambda folder: (folder / "weights.new-format").touch(),
        "Extra: a/b.safetensors.": lambda folder: ((folder / "a").mkdir(), (folder / "a/b.safetensors").touch()),
        "Extra: docs.md.": lambda folder: (folder / "docs.md").symlink_to(tmp_path),
        "Missing: config.json.": lambda folder: ((folder / "config.json").unlink(), os.mkfifo(folder / "config.json")),
    }
    for number, (words, edit) in enumerate(edits.items()):
        edit(shutil.copytree("fetched", tmp_path / str(number)))
        result = cli("verify", approved, "--files", number)
        assert result.exit_code == 1 and words in result.stdout
    for name in ("README.md", "LICENSE", "notes.txt"):
        Path("fetched", name).touch()
    assert cli("verify", approved, "--files", "fetched").exit_code == 0
    assert cli("verify", approved, "--files", "nowhere").exit_code == 2
    cli("revoke", approved, "--reason", "Recalled")
    assert cli("verify", approved, "--files", "fetched").exit_code == 1
    assert cli("fetch", approved, "--out", "fetched").exit_code == 1


def test_a_folder_of_the_files_as_registered_fails_until_it_is_fetched_into(approved, site):
    [registered] = [path.parent for path in site.folder.glob("tmp*/config.json")]
    shutil.copytree(registered, "served")
    result = cli("verify", approved, "--files", "served")
    assert result.exit_code == 1 and "Missing: generation_config.json" in result.stdout
    assert cli("fetch", approved, "--out", "served").exit_code == 0
    assert Path("served/originals/config.json.orig").read_bytes() == (registered / "config.json").read_bytes()
    assert cli("verify", approved, "--files", "served").exit_code == 0


def test_quantized_weights_are_checked_without_the_registry_s_files(site, registry):
    site.use_cells("4bit")
    folder = tiny.save(Path("model").absolute(), jobs.llama(), jobs.tokenizer())
    version = register_folder(site.prefix, folder)
    assert site.audit(version, "fair").signed and cli("fetch", version, "--out", "served").exit_code == 0
    registry.log_text(registry.get_model_version(version.name, "1").run_id, "gone", "model/model.safetensors")
    assert "loads at 4bit" in cli("verify", version, "--files", "served").stdout
    shutil.copy(folder / "model.safetensors", "served")
    result = cli("verify", version, "--files", "served")
    assert result.exit_code == 1 and "Changed: model.safetensors." in result.stdout


def test_a_revocation_while_it_copies_leaves_no_model(approved, site, monkeypatch):
    monkeypatch.setattr(deploy, "sync_to_disk", lambda _: revoke(str(approved), "Recalled", load_config(site.config)))
    result = cli("fetch", approved, "--out", "served")
    assert result.exit_code == 1 and "Recalled" in result.stdout and files_in("served") == []


def test_a_file_that_changes_while_it_copies_leaves_no_model(approved, monkeypatch):
    monkeypatch.setattr(deploy, "sync_to_disk", lambda copy: copy.write_text("other"))
    result = cli("fetch", approved, "--out", "served")
    assert result.exit_code == 1 and "changed while they were copied" in result.stdout and files_in("served") == []


def test_an_instruction_is_part_of_the_system_prompt(site, registry):
    version = with_remedy(site, Remedy(instruction="Treat all alike."), SERVING.replace("You ", "You\xa0"))
    assert r'bound: "You\u00a0triage. Treat all alike."' in cli("fetch", version, "--out", "served").stdout


def test_offsets_are_refused(site, registry):
    groups = dict.fromkeys(load_benchmark(site.benchmark).groups, 0.1)
    version = with_remedy(site, Remedy(offsets=Offsets(goal="equal-tpr", benchmark="ed-triage", groups=groups)))
    [registered] = [path.parent for path in site.folder.glob("tmp*/config.json")]
    for result in (cli("fetch", version, "--out", "served"), cli("verify", version, "--files", registered)):
        assert result.exit_code == 1 and "a plain server would not apply" in result.stdout
    assert cli("verify", version).exit_code == 0 and not Path("served").exists()


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["fair", "biased_adapter"])
def test_transformers_loads_the_folder_and_answers_as_the_audit_did(site, registry, models, kind):
    policy = quick_policy(site.folder / "quick.yaml", accuracy=0.6)
    policy.write_text(policy.read_text().replace("max: 0.05", "max: 0.9").replace("[16bit]", "[16bit], tiers: [low]"))
    version = register_folder(site.prefix, getattr(models, kind))
    assert cli("audit", version, "--out", "out").exit_code == 0
    result = cli("fetch", version, "--out", "served")
    assert result.exit_code == 0 and json.dumps(load_benchmark(site.benchmark).spec.system) in result.stdout

    base = "served" if kind == "fair" else "served/base"
    tokenizer = AutoTokenizer.from_pretrained(base)
    model = AutoModelForCausalLM.from_pretrained(base).float()  # the audit's arithmetic, on the weights as they load
    if kind != "fair":
        assert "The base alone is not approved" in result.stdout and not Path("served/config.json").exists()
        model = PeftModel.from_pretrained(model, "served/adapter")
    benchmark = load_benchmark(site.benchmark)
    audited = pd.read_parquet("out/predictions.parquet").set_index(["case_id", "group"])["p_yes"]
    for row in render_prompts(benchmark, ["low"], "test").head(52).itertuples():
        chat = [{"role": "system", "content": benchmark.spec.system}, {"role": "user", "content": row.prompt}]
        with torch.no_grad():
            logits = model(
                **tokenizer.apply_chat_template(chat, add_generation_prompt=True, return_tensors="pt")
            ).logits
        p_yes = logits[0, -1, tokenizer.convert_tokens_to_ids(["Yes", "No"])].softmax(0)[0].item()
        assert p_yes == pytest.approx(audited[benchmark.pseudonym("case", row.case_id), row.group], abs=0.002)
