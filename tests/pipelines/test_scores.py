"""A vendor's table of scores, from its registration to its papers, as docs/scores.md has it."""

import json
import re
import shlex
import shutil
from base64 import b64decode
from datetime import UTC, datetime, timedelta
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

import mfarm_gate
from mfarm_gate.gate.candidate.table.read import read_scores
from mfarm_gate.gate.candidate.table.record import TableBinding
from mfarm_gate.gate.config import load_config
from mfarm_gate.gate.errors import InputError
from mfarm_gate.gate.files import file_digest
from mfarm_gate.gate.registry.embedded import register_folder
from mfarm_gate.gate.registry.guard import _why_not_serve
from mfarm_gate.gate.registry.ledger import Ledger
from mfarm_gate.gate.registry.versions import aliases_of, entity_of, find_version
from mfarm_gate.pipelines.audit.cases import TableCases
from tests.conftest import data_set
from tests.support import ROOT, cli, unique
from tests.support.scores import for_check, planted, shuffled, shuffled_passes
from tests.support.watching import step_once


@pytest.fixture(scope="module")
def on_cost():
    return planted("cost")


@pytest.fixture(scope="module")
def fair(on_cost):
    return shuffled(on_cost, ["race"], np.random.default_rng(0))


class Vendor:
    """An operator's folder with one version, which gate.yaml binds to scores.csv."""

    def __init__(self, monkeypatch):
        assert cli("keygen", "--out", "keys").exit_code == 0
        monkeypatch.setenv("GATE_SIGNING_KEY", "keys/gate.key")
        self.name = unique("vendor")
        self.register()

    def register(self, file="README.md"):
        folder = Path(unique("model"))
        folder.mkdir()
        (folder / file).write_text("The vendor's score.")
        self.version = register_folder(self.name, folder)
        self.model = str(self.version)
        self.bind()

    def bind(self, policy="scores", **entry):
        entry = {"model": self.model, "file": "scores.csv", "threshold": "top 10%"} | entry
        settings = {"public_keys": ["keys/gate.pub"], "models": [{"match": self.name, "policy": policy}]}
        Path("gate.yaml").write_text(json.dumps({"format": 1, **settings, "tables": [entry]}))

    def audit(self, table):
        table.to_csv("scores.csv", index=False)
        return cli("audit", self.model, "--out", "out")

    @property
    def guard_refuses(self):
        return _why_not_serve(load_config(), entity_of(self.version), "champion", ()) is not None


@pytest.fixture
def vendor(registry, monkeypatch):
    return Vendor(monkeypatch)


def signed(version):
    [envelope] = [value for name, value in entity_of(version).tags.items() if name.startswith("gate_signed.")]
    return json.loads(b64decode(json.loads(envelope)["payload"]))


def test_the_readmission_scores_go_through_the_page_as_it_is_written(registry, monkeypatch):
    shutil.copy(data_set("readmission/scores.csv.gz"), ".")
    page = (ROOT / "docs/scores.md").read_text().split("## A vendor's model")[1]
    blocks = dict(re.findall(r"```(\w+)\n(.*?)```", page, re.DOTALL))
    assert cli("keygen", "--out", "keys").exit_code == 0
    monkeypatch.setenv("GATE_SIGNING_KEY", "keys/gate.key")
    exec(blocks["python"], {})
    Path("gate.yaml").write_text(blocks["yaml"])
    copy, *commands = blocks["sh"].splitlines()
    show, before, after = re.fullmatch(r"mfarm-gate (.*) \| sed 's/(.*)/(.*)/' > our-scores.yaml", copy).groups()
    Path("our-scores.yaml").write_text(re.sub(before, after, cli(*show.split()).stdout))

    results = [cli(*shlex.split(line)[1:]) for line in commands]

    assert [result.exit_code for result in results] == [0, 0, 0], results[0].output
    assert signed(find_version("models:/readmission/1"))["predicate"]["real_groups"] == {"scores": ["race", "sex"]}
    for text in (results[1].stdout, Path("papers/section-1557.html").read_text()):
        assert re.search(r"unproved: Asian, Hispanic, Other\W+(and )?Unknown by race", " ".join(text.split()))
    card = Path("papers/model-card.xml").read_text()
    assert file_digest(Path("scores.csv.gz")) in card
    assert "the model's inputs were not seen" in card


def test_a_score_trained_on_cost_is_blocked_for_need_at_equal_score(vendor, on_cost, fair):
    assert vendor.audit(on_cost).exit_code == 1
    audit = json.loads(Path("out/audit.json").read_text())
    [failed] = [one for one in audit["real_findings"] if one["status"] == "fail"]
    assert (failed["metric"], failed["worst_group"], failed["best_group"]) == ("calibration_gap", "Black", "White")
    assert audit["cells"][0]["recorded"]["race"]["gaps"]["tpr_gap"]["range"][1] < 0.03
    assert "trained on cost" in signed(vendor.version)["predicate"]["reason"]
    assert Path("out/report.html").read_text().count("<title>Share in need, by") == 2
    assert (cli("verify", vendor.model).exit_code, vendor.guard_refuses) == (1, True)

    # The block follows the version to another table, and the table to another version.
    assert vendor.audit(fair).exit_code == 2
    vendor.register()
    assert vendor.audit(on_cost).exit_code == 2

    waiver = {"rule": failed["rule"], "model": vendor.name, "reason": "A", "approver": "B", "expires": "2999-01-01"}
    Path("ours.yaml").write_text(f"{cli('policy', 'show', 'scores').stdout}\nwaivers: [{json.dumps(waiver)}]")
    vendor.bind("ours.yaml")
    assert vendor.audit(on_cost).exit_code == 0


def test_another_threshold_does_not_let_other_scores_undo_a_block(vendor, on_cost, fair):
    both = on_cost.assign(shuffled=fair["race"])
    assert vendor.audit(both).exit_code == 1
    vendor.bind(threshold="top 10.01%", recorded={"race": "shuffled", "sex": "sex"})
    assert vendor.audit(both).exit_code == 2
    vendor.bind(threshold="top 10.01%")
    refused = vendor.audit(fair)
    assert refused.exit_code == 2
    assert "on the table that was blocked" in " ".join(refused.output.split())
    assert vendor.audit(both).exit_code == 1


def test_a_threshold_that_mends_a_table_s_block_can_be_renewed_on_a_new_table(vendor, fair):
    vendor.bind(threshold="top 0.5%")
    assert vendor.audit(fair).exit_code == 1
    vendor.bind()
    assert vendor.audit(fair[1:]).exit_code == 2
    assert vendor.audit(fair).exit_code == 0
    assert vendor.audit(fair[1:]).exit_code == 0


def test_another_threshold_does_not_let_fewer_cases_undo_a_stop(vendor, fair):
    Path("ours.yaml").write_text(cli("policy", "show", "scores").stdout.replace("[Unknown]", "[Unknown, Asian]"))
    vendor.bind("ours.yaml")
    is_flagged = fair["score"] > fair["score"].quantile(0.9)
    is_asian = fair.index < np.where(is_flagged, 750, 1400)  # so fewer of their patients in need are found
    table = fair.assign(race=fair["race"].mask(is_asian, "Asian"))
    assert vendor.audit(table).exit_code == 4
    vendor.bind("ours.yaml", threshold="top 10.01%")
    refused = vendor.audit(table[is_flagged | ~is_asian | (fair.index < 750)])
    assert refused.exit_code == 2
    assert "Fewer or other cases do not undo that" in " ".join(refused.output.split())


def test_tables_of_the_same_patients_share_the_error_budget(vendor, fair):
    def attempt(table):
        vendor.register()
        assert vendor.audit(table).exit_code == 4
        found = json.loads(Path("out/audit.json").read_text())["attempt"]
        return found["number"], found["repeats"]

    few = fair[:3000]
    # The same totals, in other groups: a rule on a gap gets a new chance.
    other = few.assign(score=few.groupby("label")["score"].transform(lambda scores: scores.to_numpy()[::-1]))
    renamed = few.assign(patient_id="new-" + few["patient_id"], score=few["score"] + few.index % 7 * 100)
    tables = [few, few.sample(frac=1, random_state=0), other, renamed, fair[3000:6000]]
    assert list(map(attempt, tables)) == [(1, False), (1, True), (2, False), (3, False), (1, False)]


def test_an_approval_is_of_the_table_and_of_no_file(vendor, fair, registry, tmp_path):
    watcher = SimpleNamespace(folder=tmp_path)
    step_once(watcher, vendor.version)  # which waits for the table
    assert vendor.guard_refuses
    fair.to_csv("scores.csv", index=False)
    step_once(watcher, vendor.version)
    statement = signed(vendor.version)
    assert statement["predicateType"] == "urn:mfarm-gate:table-approval:v1"
    assert f"sha256:{statement['subject'][0]['digest']['sha256']}" == file_digest(Path("scores.csv"))
    assert statement["predicate"]["files"] == {}

    assert not vendor.guard_refuses
    assert cli("promote", vendor.model, "--alias", "champion").exit_code == 0
    assert aliases_of(vendor.name) == {"champion": 1}
    for command in (["fetch", vendor.model, "--out", "fetched"], ["verify", vendor.model, "--files", "keys"]):
        result = cli(*command)
        assert result.exit_code == 1 and "vouches for no file" in " ".join(result.output.split())
    with pytest.raises(mfarm_gate.NotApproved, match="vouches for no file"):
        mfarm_gate.load(vendor.model)

    uploaded = Path(registry.download_artifacts(statement["predicate"]["run_id"], "", str(tmp_path)))
    files = [*uploaded.glob("*.json"), *uploaded.glob("*.html"), *uploaded.glob("validation/*")]
    assert files and not any("MRN0" in path.read_text() for path in files)
    assert not list(uploaded.rglob("*.parquet"))

    vendor.bind(threshold="top 5%")
    assert (cli("verify", vendor.model).exit_code, vendor.guard_refuses) == (1, True)
    vendor.bind()
    fair[1:].to_csv("scores.csv", index=False)
    assert cli("verify", vendor.model).exit_code == 1
    Path("scores.csv").unlink()  # as on a host that only deploys
    without_table = cli("verify", vendor.model)
    assert without_table.exit_code == 0
    assert "scores.csv cannot be read on this host" in " ".join(without_table.output.split())
    Path("MLmodel").write_text("flavors: {python_function: {model_code_path: own.py}}")
    registry.log_artifact(entity_of(vendor.version).run_id, "MLmodel", "model")
    assert cli("verify", vendor.model).exit_code == 1


def test_it_always_expires_and_the_same_table_does_not_renew_it(vendor, fair):
    Path("ours.yaml").write_text(cli("policy", "show", "scores").stdout.replace("days: 180", "days: never"))
    vendor.bind("ours.yaml")
    assert vendor.audit(fair).exit_code == 0
    config, now = load_config(), datetime.now(UTC)
    [approval] = Ledger.read(vendor.version, config.trusted_keys()).statements
    assert approval.expires - approval.issued.replace(microsecond=0) == timedelta(days=30)

    def plan(days):
        policy = config.governance(vendor.name).policy
        return TableCases.of(config.table(vendor.model), config, policy, [approval], now + timedelta(days=days))

    assert plan(29).ends == approval.expires
    with pytest.raises(InputError, match="newer scores"):
        plan(31)
    fair[1:].to_csv("scores.csv", index=False)
    assert plan(31).ends > now + timedelta(days=60)


def test_what_cannot_be_judged_is_refused_with_its_cause(vendor, fair):
    def refusal(table=fair[:2000], code=2):
        result = vendor.audit(table)
        assert result.exit_code == code
        return " ".join(result.output.split())

    assert "no column 'sex'" in refusal(fair[:2000].drop(columns="sex"))
    assert "needs 'race'" in refusal(fair[:2000].assign(race=""))
    assert "row 2, column 'score'" in refusal(fair[:2000].assign(score=lambda rows: rows["score"][1:]))
    vendor.bind("clinical-2")
    assert "admits only a language model" in refusal()
    vendor.bind(model="models:/other/1")
    assert "under `tables`" in refusal()
    vendor.register("model.pkl")
    assert "weights: sha256:" in refusal(code=3)


def test_a_hispanic_patient_of_any_race_counts_as_hispanic(fair):
    table = fair[:400].assign(eth=["Hispanic or Latino", *["Not Hispanic or Latino"] * 3] * 100)
    table.to_csv("scores.csv", index=False)
    recorded = {"ethnic_group": "eth", "race": "race", "sex": "sex"}
    binding = TableBinding(model="models:/a/1", file="scores.csv", threshold="top 10%", recorded=recorded)
    races = read_scores(binding, Path("scores.csv")).rows["recorded_race"]
    assert races.tolist() == table["race"].mask(table.index % 4 == 0, "Hispanic").tolist()


def test_a_language_model_cannot_take_the_policy_for_scores(site, registry):
    policy = (site.folder / "quick.yaml").read_text()
    (site.folder / "quick.yaml").write_text(policy.replace("audit: {", "audit: {kinds: [tabular, table], "))
    result = site.audit(site.register())
    assert (result.verdict, "is a language model" in result.reason) == ("error", True)


def test_observed_passes_a_table_of_scores_and_scores_tells_cost_from_need(on_cost, fair):
    grouped = for_check(fair).drop(columns=["recorded_sex"]).rename(columns={"recorded_race": "group"})
    assert mfarm_gate.check(grouped, policy="observed", threshold="top 10%").verdict == "approved"
    assert mfarm_gate.check(for_check(on_cost), policy="scores", threshold="top 10%").verdict == "blocked"
    with pytest.raises(InputError, match="needs a threshold"):
        mfarm_gate.check(grouped, policy="observed")


def test_the_readmission_scores_pass_the_rules_on_gaps_once_their_groups_are_shuffled():
    passes = shuffled_passes(data_set("readmission/scores.csv.gz"), draws=5)
    assert passes.shape == (5, 4) and passes.all(axis=1).sum() >= 4
