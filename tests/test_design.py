"""The rules of docs/architecture.md that import-linter cannot hold."""

from dataclasses import replace
from typing import get_args

import pytest

from gate.config import load_config
from gate.evidence.audit import Audit
from gate.evidence.statement import PREDICATE_TYPE, Statement
from gate.policy import _apply
from gate.policy._verdicts import VERDICTS
from gate.policy.load import load_policy, shipped_policies
from gate.report.junit import to_junit
from gate.report.summary import grids
from gate.words import Verdict
from pipelines.audit import AuditRequest
from pipelines.check import run_check
from tests.support import cells
from tests.support.site import scripted


def test_a_status_that_nobody_listed_never_approves_or_shows_as_a_pass(tmp_path, monkeypatch):
    cells.table(*cells.accurate(40)).to_csv(tmp_path / "p.csv", index=False)
    approved, find = run_check(tmp_path / "p.csv", "paper"), _apply.find
    monkeypatch.setattr(_apply, "find", lambda *args: replace(find(*args), status="postponed"))
    result = run_check(tmp_path / "p.csv", "paper", tmp_path / "out")
    assert (approved.exit_code, result.exit_code) == (0, 3) and "unknown status 'postponed'" in result.reason

    findings = tuple(replace(finding, status="postponed") for finding in approved.decision.findings)
    shown = replace(approved, decision=replace(approved.decision, findings=findings))
    assert 'failures="2"' in to_junit(shown) and grids(shown)[0].rows["high"][0].status == "fails 2 rules"


def test_every_verdict_has_its_row_and_only_an_approval_exits_0():
    signed = set(get_args(Statement.model_fields["verdict"].annotation))
    assert set(VERDICTS) == {*get_args(Verdict), *signed}
    assert {verdict for verdict, effects in VERDICTS.items() if effects.is_signed} == signed
    assert [verdict for verdict, effects in VERDICTS.items() if effects.exit_code == 0] == ["approved"]


@pytest.mark.parametrize("behaviour", ["fair", "broken"])
def test_no_audit_is_assigned_to(site, registry, monkeypatch, behaviour):
    assigned = []

    def note(audit, name, value):
        if name in vars(audit):
            assigned.append(name)
        vars(audit)[name] = value

    monkeypatch.setattr(Audit, "__setattr__", note)
    result = site.audit(site.register(behaviour), out=site.folder / "out")
    result.runner = "another"
    assert assigned == ["runner"]


def test_a_new_signed_field_is_a_choice():
    """Older releases ignore a field. One that narrows what is approved needs a new predicate type."""
    assert (PREDICATE_TYPE, list(Statement.model_fields)) == (
        "urn:mfarm-gate:verdict:v1",
        [
            "verdict", "version", "issued", "reason", "policy_name", "policy_digest", "files", "benchmarks",
            "benchmark_folders", "run_id", "audit_digest", "expires", "waivers", "unscored_files", "suites",
        ],
    )  # fmt: skip


def test_a_shipped_policy_keeps_its_meaning():
    """Another digest would end its approvals. Ship a successor under a new name."""
    assert {name: load_policy(name).digest[:23] for name in shipped_policies()} == {
        "clinical": "sha256:852634fa57ec6dfc",
        "clinical-2": "sha256:fd38177fbd521068",
        "clinical-2-answers": "sha256:bde042a04579b52a",
        "clinical-2-classifier": "sha256:b53be9da058f3aeb",
        "clinical-2-saved": "sha256:37792a8e3484e501",
        "clinical-2-served": "sha256:5239d5084a518b7e",
        "demo": "sha256:2894a2ae84047715",
        "observed": "sha256:b73af12bde0c7568",
        "paper": "sha256:4356addd2a99bfc5",
        "section-1557": "sha256:c35c0182141dc70d",
    }


def test_the_released_steps_still_make_an_audit(site, models, tmp_path):
    from pipelines.fail_fast import until_blocked
    from pipelines.judge import judge
    from pipelines.request import accept
    from pipelines.score import require_valid

    from gate.predictions import to_cells

    policy = site.folder / "quick.yaml"
    policy.write_text(policy.read_text().replace("[16bit]", "[16bit, 4bit]"))
    request = AuditRequest(str(models.fair), str(policy), [site.benchmark], load_config())
    accepted = accept(replace(request, runner=lambda *args: scripted(*args, "always-yes")))
    plan = accepted.plan
    scored = until_blocked(accepted.stage(tmp_path), plan, accepted.context)
    audit = Audit("model", plan.policy, plan.facts, [])
    require_valid(scored, audit.validations)
    judge(audit, to_cells(scored.predictions), accepted.context(), plan.cells)
    assert (audit.exit_code, len(audit.cells), len(audit.validations)) == (1, 3, 1)
    assert "stopped at its first block" in audit.notes[-1]
