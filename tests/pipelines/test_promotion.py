import hashlib
import json
import shutil
from datetime import UTC, datetime
from pathlib import Path

import mlflow
import pytest
from mlflow.store.artifact.artifact_repository_registry import get_artifact_repository

from mfarm_gate.gate.config import Config, load_config
from mfarm_gate.gate.errors import InputError
from mfarm_gate.gate.registry.embedded import register_folder
from mfarm_gate.gate.registry.ledger import Ledger
from mfarm_gate.gate.registry.versions import tags_of
from mfarm_gate.gate.signing.keys import signing_key, trusted_keys, write_key_pair
from mfarm_gate.gate.signing.standing import statements_in
from mfarm_gate.gate.signing.statement import Version
from tests.support import cli, quick_policy
from tests.support.site import scripted

pytestmark = pytest.mark.usefixtures("registry")


@pytest.fixture
def approved(site):
    version = site.register()
    assert site.audit(version).signed
    assert cli("verify", version).exit_code == 0
    return version


def assert_refused(version, reason):
    for args in (["verify", version], ["promote", version, "--alias", "champion"]):
        result = cli(*args)
        assert (result.exit_code, reason in result.stdout) == (1, True), result.output
    assert "champion" not in mlflow.MlflowClient().get_registered_model(version.name).aliases


def overwrite(version, name, text):
    folder, _, file = name.rpartition("/")
    Path(file).write_text(text)
    get_artifact_repository(version.source).log_artifact(file, folder or None)


def statements(site, version):
    return statements_in(tags_of(version), trusted_keys([site.folder / "keys/gate.pub"]))


def ungoverned(site, keys="[keys/gate.pub]"):
    """The site's terms, under a gate.yaml that lists no model."""
    Path("other.yaml").write_text(f"format: 1\npublic_keys: {keys}\n")
    return {"policy": "quick.yaml", "benchmarks": [site.benchmark], "config": load_config(Path("other.yaml"))}


def test_an_approval_promotes_and_binds_its_evidence(site, approved, registry):
    assert cli("promote", approved, "--alias", "champion").exit_code == 0
    assert cli("verify", f"models:/{approved.name}@champion").exit_code == 0
    (statement,) = statements(site, approved)
    record = Path(registry.download_artifacts(statement.run_id, "audit.json", ".")).read_bytes()
    assert statement.audit_digest == f"sha256:{hashlib.sha256(record).hexdigest()}"
    assert statement.files == json.loads(record)["candidate"]["files"]


def test_a_hand_set_tag(site, registry):
    version = site.register()
    registry.set_model_version_tag(version.name, "1", "gate_verdict", "approved")
    assert_refused(version, "has no signed verdict")


@pytest.mark.parametrize("name", ["", "-other"])
def test_an_approval_copied_from_another_version(approved, registry, name):
    copy = Version.of(registry.copy_model_version(str(approved), approved.name + name))
    assert tags_of(copy) == tags_of(approved)
    assert_refused(copy, "about another version")


def test_a_model_deleted_and_registered_again(approved, registry):
    tags, run_id = tags_of(approved), registry.get_model_version(approved.name, "1").run_id
    registry.delete_registered_model(approved.name)
    registry.create_registered_model(approved.name)
    again = Version.of(registry.create_model_version(approved.name, approved.source, run_id, tags=tags))
    assert (again.number, again.source) == (approved.number, approved.source)
    assert_refused(again, "an earlier model of the same name")


@pytest.mark.parametrize(
    "name",
    ["model.safetensors", "chat_template.jinja", "tokenizer_config.json", "additional_chat_templates/default.jinja"],
)
def test_a_file_changed_or_added_after_approval(approved, name):
    overwrite(approved, name, '{"changed": true}')
    assert_refused(approved, f"/{name})")


def test_a_file_that_a_server_may_load_added_after_approval(approved):
    for name in ("README.md", "results.json"):
        overwrite(approved, name, "{}")
    assert cli("verify", approved).exit_code == 0
    for name in ("params.json", "consolidated.safetensors"):
        overwrite(approved, name, "{}")
        assert_refused(approved, f"/{name}")


def test_a_revocation_that_was_overwritten(site, approved, registry):
    cli("revoke", approved, "--reason", "Recalled.")
    tag = next(name for name in tags_of(approved) if name.endswith(".revoked"))
    registry.set_model_version_tag(approved.name, "1", tag, "x")
    assert_refused(approved, f"Its tag '{tag}' is not an intact signed verdict")
    again = site.audit(approved, overrule="A mistake.")
    assert (again.exit_code, again.signed, "cannot be approved" in again.reason) == (3, False, True)
    assert cli("revoke", approved, "--reason", "Recalled again.").exit_code == 0


@pytest.mark.parametrize("changed", ["adapter/adapter_config.json", "base/model.safetensors"])
def test_an_adapter_or_its_base_changed_after_approval(site, tmp_path, changed):
    base = site.register(name="-base")
    site.configure(f"bases: {{org/base: '{base}'}}")
    (folder := tmp_path / "adapter").mkdir()
    config = {"peft_type": "LORA", "base_model_name_or_path": "org/base", "lora_alpha": 16}
    (folder / "adapter_config.json").write_text(json.dumps(config))
    (folder / "adapter_model.safetensors").write_text("weights")
    adapter = register_folder(site.prefix, folder)
    site.audit(adapter)
    assert cli("verify", adapter).exit_code == 0
    overwrite(
        base if changed.startswith("base") else adapter, Path(changed).name, json.dumps(config | {"lora_alpha": 64})
    )
    assert_refused(adapter, changed)


@pytest.mark.parametrize("name", ["model.safetensors", "params.json"], ids=["scored", "added for a server"])
def test_files_changed_during_the_audit_are_not_approved(site, name):
    version = site.register()

    def runner(*args):
        overwrite(version, name, "{}\n")
        scripted(*args)

    result = site.audit(version, runner=runner)
    assert (result.verdict, result.signed) == ("error", False)
    assert "changed during the audit (" in result.reason and f"/{name})" in result.reason


def test_how_the_model_must_be_served_is_in_the_audit_s_notes(site):
    overwrite(version := site.register(), "generation_config.json", '{"do_sample": true}')
    result = site.audit(version)
    assert result.verdict == "approved" and "do_sample=False" in " ".join(result.notes)


def test_another_key_s_signature(site, tmp_path):
    version = site.register()
    result = site.audit(version, key=write_key_pair(tmp_path / "other"), **ungoverned(site))
    assert "not a trusted one" in result.notes[-1]
    assert_refused(version, "not signed by a trusted key")


@pytest.mark.parametrize("keys", ["[keys/gate.pub]", "[]"])
def test_an_unsigned_verdict_says_so_and_moves_no_alias(site, keys):
    version = site.register()
    assert "This verdict is unsigned" in site.audit(version, key=None, **ungoverned(site, keys)).notes[-1]
    assert not mlflow.MlflowClient().get_registered_model(version.name).aliases
    assert_refused(version, "has no signed verdict")


@pytest.mark.parametrize(("name", "reason"), [("lax", "not the one that governs it"), ("quick", "has been edited")])
def test_an_approval_under_a_laxer_policy(site, tmp_path, name, reason):
    version, lax = site.register("always-yes"), str(quick_policy(tmp_path / "lax.yaml", accuracy=0.4))
    Path(lax).write_text(Path(lax).read_text().replace("name: quick", f"name: {name}"))
    result = site.audit(version, policy=lax, benchmarks=[site.benchmark], config=Config())
    assert (result.verdict, result.signed) == ("approved", True)
    assert_refused(version, reason)
    assert cli("promote", version, "--alias", "champion", "--policy", lax).exit_code == 2


def test_an_approval_on_other_cases(site, tmp_path):
    version = site.register()
    assert site.audit(version, benchmarks=[shutil.copytree(site.benchmark, tmp_path / "easy")]).exit_code == 0
    assert_refused(version, "has no signed verdict")


def test_an_approval_made_without_gate_yaml_counts_only_on_its_benchmarks(site, tmp_path):
    version, easy = site.register(), shutil.copytree(site.benchmark, tmp_path / "easy")
    assert site.audit(version, policy="quick.yaml", benchmarks=[easy], config=Config()).signed
    assert_refused(version, "on other benchmarks")
    site.audit(version, policy="quick.yaml", benchmarks=[site.benchmark], config=Config())
    assert cli("verify", version).exit_code == 0


def test_a_revocation_outlasts_a_running_audit_and_an_automatic_one(site, approved):
    def runner(*args):
        cli("revoke", approved, "--reason", "Recalled.")
        scripted(*args)

    for options in ({}, {"overrule": "The first recall was a mistake."}):  # the second is recalled anew
        assert "It meets the policy, but was revoked" in site.audit(approved, runner=runner, **options).reason
        assert_refused(approved, "Recalled.")
    with pytest.raises(InputError, match="Only a person can overrule"):
        site.audit(approved, unattended=True, overrule="A job asks.")


def test_an_approval_followed_by_a_block(site, approved):
    result = site.audit(approved, "always-yes")
    assert result.actions == ("The alias 'approved' still points at this version. The gate never removes one.",)
    assert_refused(approved, "It was blocked")
    assert [statement.verdict for statement in statements(site, approved)] == ["approved", "blocked"]


def test_a_block_from_a_slow_clock_still_wins(site, approved):
    (approval,) = statements(site, approved)
    block = approval.model_copy(update={"verdict": "blocked", "issued": datetime(2001, 1, 1, tzinfo=UTC)})
    Ledger.append(Ledger.read(block.version, [signing_key().public_key()]).sign(block, signing_key()))
    assert_refused(approved, "It was blocked")


def test_a_failed_audit_changes_nothing(site, approved):
    result = site.audit(approved, "broken")
    assert result.verdict == "error" and "This audit does not end that" in result.notes[0]
    assert cli("verify", approved).exit_code == 0


def test_revoke(site, approved, tmp_path, monkeypatch):
    result = cli("revoke", approved, "--reason", "Recalled by the vendor.")
    assert (result.exit_code, "never removes one: approved." in result.stdout) == (0, True)
    assert tags_of(approved)["gate_verdict"] == "revoked"
    assert_refused(approved, "Recalled by the vendor.")
    with pytest.raises(InputError, match="This version was revoked"):
        site.audit(approved)
    site.audit(approved, overrule="The vendor took it back.")
    assert cli("verify", approved).exit_code == 0

    write_key_pair(tmp_path / "other")
    monkeypatch.setenv("GATE_SIGNING_KEY", "other/gate.key")
    assert "would not count" in cli("revoke", approved, "--reason", "x").stderr


def test_without_gate_yaml_the_policy_and_keys_must_be_given(site, approved, monkeypatch):
    site.config.unlink()
    assert "No key is trusted" in cli("verify", approved, "--policy", "quick.yaml").stderr
    monkeypatch.setenv("GATE_PUBLIC_KEYS", "keys/gate.pub")
    assert "No policy governs" in cli("verify", approved).stderr
    assert cli("verify", approved, "--policy", "quick.yaml").exit_code == 0
