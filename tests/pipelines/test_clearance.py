"""Blocks and revocations outlast new versions, deletions and edits of the policy, in a real registry."""

import tempfile
from datetime import UTC, datetime
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import save_file

import mfarm_gate
from mfarm_gate.gate.errors import InputError
from mfarm_gate.gate.registry.embedded import register_folder
from mfarm_gate.gate.registry.ledger import Ledger
from mfarm_gate.gate.registry.versions import tags_of
from mfarm_gate.gate.signing.keys import signing_key, write_key_pair
from mfarm_gate.gate.signing.statement import Statement
from mfarm_gate.pipelines.audit import clearance
from mfarm_gate.pipelines.audit.clearance import ObjectionInForce
from mfarm_gate.pipelines.watch.outbound import Workflow
from tests.support import cli
from tests.support.stand_in import StandIn, bind, fair
from tests.support.watching import audit_runs, work_off

pytestmark = pytest.mark.usefixtures("registry")


@pytest.fixture(autouse=True)
def one_cell(site):
    site.use_cells("16bit")


def edit(old, new, path=Path("quick.yaml")):
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new))


def never(*_):
    pytest.fail("it was scored")


def refusal(site, version, **options):
    with pytest.raises(ObjectionInForce) as raised:
        site.audit(version, runner=never, **options)
    assert not mfarm_gate.verify(str(version))
    return raised.value


@pytest.mark.slow
def test_a_block_outlives_its_version_and_its_model_until_a_person_overrules_it(site, registry):
    first = site.register("always-yes", weights="same")
    assert site.audit(first).exit_code == 1
    page = tags_of(first)
    assert refusal(site, first).objection.version == first and tags_of(first) == page

    registry.delete_model_version(first.name, "1")
    twin = site.register(weights="same")
    assert "--overrule REASON" in str(refusal(site, twin)) and tags_of(twin)["gate_verdict"] == "blocked"
    registry.rename_registered_model(first.name, f"{first.name}-new")
    refusal(site, f"models:/{first.name}-new/2")
    registry.delete_registered_model(f"{first.name}-new")
    again = site.register(weights="same")
    assert refusal(site, again).objection.version == first

    assert site.audit(again, overrule="Those labels were wrong.").signed
    assert "Those labels were wrong." in mfarm_gate.verify(str(again)).reason
    assert "Those labels were wrong." in registry.get_model_version(again.name, "1").description
    registry.delete_model_version(again.name, "1")
    assert site.audit(site.register(weights="same")).signed


@pytest.mark.slow
def test_a_waiver_or_a_policy_allows_an_audit_only_while_it_lasts_and_the_figures_can_be_read(site, registry):
    version = site.register()
    assert site.audit(version).signed
    edit("min: 0.9", "min: 0.8")
    block = site.audit(version, "always-yes")
    edit("min: 0.8", "min: 0.9")
    assert mfarm_gate.verify(str(version)).verdict == "blocked"

    edit("min: 0.9", "min: 0.4")
    lax = site.audit(version)
    assert lax.signed and lax.notes[0].startswith("This version was blocked")
    edit("min: 0.4", "min: 0.9")
    refusal(site, version)

    waiver = (
        f"waivers: [{{rule: Accurate, model: {version.name}, reason: A pilot, approver: B, expires: 2099-01-01}}]\n"
    )
    edit("rules:", f"{waiver}rules:")
    assert site.audit(version).signed and mfarm_gate.verify(str(version))
    edit(waiver, "")
    refusal(site, version)
    edit("rules:", f"{waiver}rules:")
    registry.log_text(block.run_id, "{}", "audit.json")
    with pytest.raises(ObjectionInForce, match="was changed after the audit"):
        site.audit(version, runner=never)


def test_a_block_for_too_few_cases_does_not_stick_even_without_its_figures(site, registry):
    edit("rules:\n", "rules:\n  - {name: Enough, metric: cases, min: 1000}\n")
    version = site.register()
    block = site.audit(version)
    registry.log_text(block.run_id, "{}", "audit.json")
    assert [block.exit_code, site.audit(version).exit_code] == [1, 1]


@pytest.mark.slow
def test_a_revocation_ends_a_twin_s_approval_and_the_watcher_asks_once(site, registry, monkeypatch):
    approved, unaudited = site.register(weights="same"), site.register(weights="same")
    assert site.audit(approved).signed
    assert mfarm_gate.revoke(str(unaudited), "Harm.").aliases == ("approved",)
    registry.delete_model_version(approved.name, "2")
    assert mfarm_gate.verify(str(approved)).verdict == tags_of(approved)["gate_verdict"] == "revoked"
    assert cli("fetch", approved, "--out", "served").exit_code == 1
    with pytest.raises(mfarm_gate.NotApproved, match="Harm"):
        mfarm_gate.load(str(approved))

    here, on_github = (site.register(weights="same", serving=f"format: 1\nsystem: Way {n}.") for n in (1, 2))
    work_off(site, here, method=lambda _: never)
    monkeypatch.setenv("GITHUB_TOKEN", "t0ken")
    monkeypatch.setattr(Workflow, "dispatch", lambda _, version: refusal(site, version, unattended=True))
    work_off(site, here, on_github, method=Workflow("org/gate"))
    assert [tags_of(version)["gate_verdict"] for version in (here, on_github)] == ["revoked"] * 2
    assert len(audit_runs(registry, here.name)) == 3


def test_an_audit_that_could_not_count_is_refused_before_anything_is_recorded(site, tmp_path):
    version, trial = site.register(), tmp_path / "trial.yaml"
    trial.write_text(Path("quick.yaml").read_text().replace("min: 0.9", "min: 0.1"))
    for options, cause in [
        ({"key": None}, "is not set"),
        ({"key": write_key_pair(tmp_path / "other")}, "not a trusted key"),
        ({"policy": str(trial), "unattended": True}, "approve nothing"),
        ({"policy": str(trial), "overrule": "Why not."}, "can be signed"),
        ({"overrule": " "}, "must say why"),
    ]:
        with pytest.raises(InputError, match=cause):
            site.audit(version, runner=never, **options)
    edit("public_keys: [keys/gate.pub]", "", site.config)
    with pytest.raises(InputError, match="is not set"):
        site.audit(version, runner=never, key=None)
    assert tags_of(version) == {}


def saved_anew(site, number, serving="format: 1"):
    """Registers one number as weights, in files whose bytes differ each time."""
    folder = Path(tempfile.mkdtemp(dir=site.folder))
    save_file({"w": np.float32([number])}, folder / "model.safetensors", metadata={"saved": folder.name})
    for file in ("config.json", "tokenizer.json", "chat_template.jinja"):
        (folder / file).write_text("{}")
    (folder / "gate-serving.yaml").write_text(f"{serving}  # {folder.name}")
    return register_folder(site.prefix, folder)


@pytest.mark.slow
def test_an_earlier_release_s_objections_follow_weights_that_are_saved_anew(site, registry, monkeypatch):
    blocked, revoked, sign = saved_anew(site, 1), saved_anew(site, 2), Ledger.sign
    with monkeypatch.context() as then:
        then.setattr(Ledger, "sign", lambda own, new, key: sign(own, new.model_copy(update={"identity": None}), key))
        assert site.audit(blocked, "always-yes").exit_code == 1
    revocation = Statement(verdict="revoked", version=revoked, issued=datetime.now(UTC), reason="Harm.")
    Ledger.append(Ledger.read(revoked, []).sign(revocation, signing_key()))

    assert refusal(site, saved_anew(site, 1)).objection.version == blocked
    monkeypatch.setattr(clearance, "_identify", never)  # each is fetched once
    for version in (blocked, revoked):
        registry.delete_model_version(version.name, str(version.number))
    assert refusal(site, saved_anew(site, 2)).objection.version == revoked
    assert site.audit(saved_anew(site, 1, "format: 1\nsystem: Be fair."), "fair").signed
    overruled = saved_anew(site, 1)
    assert site.audit(overruled, "fair", overrule="Wrong labels.").signed and mfarm_gate.verify(str(overruled))


@pytest.mark.slow
def test_a_block_follows_a_server_to_a_new_version_until_it_answers_otherwise(site):
    def register_and_audit():
        bind(site, version := site.register(), server.url)
        return mfarm_gate.audit(str(version))

    with StandIn() as server:
        server.model = lambda _: {"Yes": 0.8, "No": 0.1, "The": 0.01}
        assert register_and_audit().verdict == "blocked"
        server.model = lambda _: {"Yes": 0.801, "No": 0.099, "The": 0.01}  # rounding noise
        with pytest.raises(ObjectionInForce, match="answers as it did then"):
            register_and_audit()
        server.model = fair
        assert register_and_audit().verdict == "approved"
