"""Clears up after audits that were killed, or lost MLflow. Every audit and each of the watcher's polls begins so."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PublicKey

from gate.config import Config
from gate.errors import GateError, Unreachable
from gate.evidence.standing import standing
from gate.evidence.statement import Version
from gate.registry.display import RUNNING, SCORE_TAGS, show_verdict
from gate.registry.liveness import AuditRun, find_run, open_runs
from gate.registry.record import end_run, report_link
from gate.registry.search import versions_tagged
from gate.registry.statements import statements_of
from gate.registry.versions import find_version, tags_of
from gate.report.markdown import escape
from pipelines.aliases import settle_aliases

KILLED = "Its audit was killed, or lost MLflow, before it recorded a verdict. Audit it again; what was scored is kept."


def recover(concerns: Callable[[str], bool], config: Config, keys: Sequence[Ed25519PublicKey]) -> set[Version]:
    """Ends the dead audits of the models that it `concerns`. Returns the versions that are still `running`."""
    # In this order, since an audit opens its run before it tags its version.
    running = {version for version in versions_tagged("gate_verdict", RUNNING) if concerns(version.name)}
    runs = [run for run in open_runs() if concerns(run.tags["gate_model"])]
    live = [run for run in runs if run.is_live]
    for run in runs:
        if run not in live:
            with _if_allowed():
                end_run(run.id, _verdict_of(run, keys))
    for version in list(running):
        with _if_allowed():
            if not any(run.is_of(version) for run in live) and _conclude(version, config, keys):
                running.remove(version)
    return running


@contextmanager
def _if_allowed() -> Iterator[None]:
    """One model that this user may not edit must not hold up the rest."""
    try:
        yield
    except Unreachable:
        raise
    except GateError:
        pass


def _verdict_of(run: AuditRun, keys: Sequence[Ed25519PublicKey]) -> str | None:
    with _if_allowed():
        version = find_version(f"models:/{run.tags['gate_model']}/{run.tags.get('gate_version')}")
        for statement in statements_of(version, keys):
            if statement.run_id == run.id:
                return statement.verdict
    return run.tags.get("gate_verdict")


def _conclude(version: Version, config: Config, keys: Sequence[Ed25519PublicKey]) -> bool:
    """Shows the verdict that its last audit signed, or else `error`. False if that audit is alive after all."""
    tags = tags_of(version)
    if tags.get("gate_verdict") != RUNNING:
        return True
    if (run := find_run(tags.get("gate_run_id", ""))) and run.is_live:
        return False
    *_, signed = [None, *statements_of(version, keys)]
    if run is None or signed is None or signed.run_id != run.id:
        show_verdict(version, "error", KILLED, dict.fromkeys(SCORE_TAGS))
        return True
    if (governance := config.governance(version.name)) and standing(version, tags, governance, keys).approved:
        settle_aliases(version, signed.verdict, governance.policy)
    shown = {"gate_policy": signed.policy_name} | {name: run.tags.get(name) for name in SCORE_TAGS}
    link = f"[Open the full report]({report_link(run.experiment, run.id)})"
    summary = f"**mfarm-gate: {signed.verdict}** under the policy {escape(signed.policy_name)}.\n\n{link}."
    show_verdict(version, signed.verdict, signed.reason, shown, lambda _: summary)
    return True
