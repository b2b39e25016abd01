"""The policy workflow's own steps, run as GitHub would run them, against a real registry."""

import os
from pathlib import Path

from tests.support import BIN, cli, quick_policy
from tests.support.actions import SOURCE, Runner


def run_steps(folder, registry="", fork=False):
    """The job's exit code, and the comment that `gh` was asked to post."""
    (folder / "posted.md").write_text("")
    context = {
        "vars.MLFLOW_TRACKING_URI": registry,
        "github.repository": "hospital/gate",
        "github.event.pull_request.head.repo.full_name": "stranger/gate" if fork else "hospital/gate",
    }
    codes = Runner(folder, context, str(BIN / "mfarm-gate")).workflow(Path(".github/workflows/policy.yml"))
    return codes["replay"], (folder / "posted.md").read_text()


def test_the_pull_request_gets_the_table(registry, mlflow_server, site, tmp_path, monkeypatch):
    (tmp_path / "gh").write_text('#!/bin/sh\ncp "$5" posted.md\n')
    (tmp_path / "gh").chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    options = ["--benchmark", site.benchmark, "--policy", "quick.yaml", "--match", f"{site.prefix}*"]
    assert cli("init", "ours", "--source", SOURCE, "--public-key", "keys/gate.pub", *options).exit_code == 0
    monkeypatch.chdir("ours")
    for folder in ("policies", "draft/policies"):
        Path(folder).mkdir(parents=True, exist_ok=True)
        quick_policy(Path(folder, "unchanged.yaml"))
    quick_policy(Path("draft/policies/our-policy.yaml"))
    site.audit(version := site.register("always-yes"))
    quick_policy(Path("draft/policies/$(touch pwned) quick.yaml"), accuracy="50%")
    code, comment = run_steps(tmp_path, mlflow_server)
    assert code == 0 and f"| {version} |" in comment and "| blocked | approved |" in comment
    assert "unchanged.yaml" not in comment and not Path("pwned").exists()

    quick_policy(Path("draft/policies/wrong.yaml"), accuracy="80")
    Path("draft/policies/link.yaml").symlink_to(site.key)
    code, comment = run_steps(tmp_path)
    assert code == 1 and "\n    Error: draft/policies/wrong.yaml, line 6: balanced_accuracy runs from 0 to 1" in comment
    assert "This is a link" in comment and "Past audits were not replayed" in comment

    for path in Path("draft/policies").iterdir():
        path.unlink()
    for i in range(400):
        Path(f"policies/{i:0100}.yaml").touch()
    code, comment = run_steps(tmp_path)
    assert len(comment) < 65_536 and "This policy is removed" in comment and "Cut short" in comment
    assert run_steps(tmp_path, mlflow_server, fork=True) == (0, "")
