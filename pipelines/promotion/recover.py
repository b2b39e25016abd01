"""Clears up after audits that were killed, or lost MLflow. Every audit and each of the watcher's polls begins so."""

import logging
from collections.abc import Callable, Sequence

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PublicKey

from mfarm_gate.gate.config import Config
from mfarm_gate.gate.errors import GateError, Unreachable
from mfarm_gate.gate.registry.client import ignoring_failure
from mfarm_gate.gate.registry.ledger import Ledger, store_copies
from mfarm_gate.gate.registry.liveness import AuditRun, find_run, open_runs
from mfarm_gate.gate.registry.page import NOISE_TAG, RUNNING, SCORE_TAGS, brief_summary, show_verdict
from mfarm_gate.gate.registry.runs import end_run, report_link
from mfarm_gate.gate.registry.versions import find_version, tags_of, versions_tagged
from mfarm_gate.gate.signing.statement import Version
from mfarm_gate.gate.workfolder import remove_leftovers
from mfarm_gate.pipelines.promotion.approvals import settle_aliases, show_reviewers, verify, why_not_moved

_log = logging.getLogger(__name__)

KILLED = "Its audit was killed, or lost MLflow, before it recorded a verdict. Audit it again; what was scored is kept."


def recover(concerns: Callable[[str], bool], config: Config, keys: Sequence[Ed25519PublicKey]) -> set[Version]:
    """Ends the dead audits of the models that it `concerns`. Returns the versions that are still `running`."""
    remove_leftovers()
    # In this order, since an audit opens its run before it tags its version.
    running = {version for version in versions_tagged("gate_verdict", RUNNING) if concerns(version.name)}
    runs = [run for run in open_runs() if concerns(run.tags["gate_model"])]
    dead = [run for run in runs if not run.is_live]
    for version in list(running):
        if any(run.is_of(version) for run in runs if run not in dead):
            continue
        with ignoring_failure():  # one model that this user may not edit must not hold up the rest
            if _show_last_verdict(version, dead, config, keys):
                running.remove(version)
    for run in dead:
        with ignoring_failure():
            end_run(run.id, _verdict_of(run, keys))
    return running


def _show_last_verdict(
    version: Version, dead: list[AuditRun], config: Config, keys: Sequence[Ed25519PublicKey]
) -> bool:
    """Shows the verdict that its last audit reached, or else `error`. False if that audit is alive after all."""
    tags = tags_of(version)
    if tags.get("gate_verdict") != RUNNING:
        return True
    run = find_run(tags.get("gate_run_id", ""))
    if run and run.is_live:
        return False
    signed = Ledger.read(version, keys).newest
    scores = {name: run.tags.get(name) if run else None for name in (*SCORE_TAGS, NOISE_TAG)}
    if run and signed and signed.run_id == run.id:
        with ignoring_failure():
            store_copies(version.name)
        is_alias_settled = run not in dead  # an audit ends its run only after that step, and a dead one's is open
        if signed.verdict == "approved" and not is_alias_settled:
            for action in _move_alias(version, config):
                _log.warning("The audit of %s ended early, after its approval. %s", version, action)
        summary = brief_summary(signed.verdict, signed.policy, report_link(run.experiment, run.id))
        show_verdict(version, signed.verdict, signed.reason, scores | {"gate_policy": signed.policy}, summary)
        governance = config.governance(version.name)
        if governance and governance.policy.promotion.sign_off:
            show_reviewers(version, governance, keys)
    elif run and _has_only_unsigned_verdict(run, keys):
        show_verdict(version, run.tags["gate_verdict"], run.tags.get("gate_reason", ""), scores)
    else:
        show_verdict(version, "error", KILLED, dict.fromkeys(SCORE_TAGS))
    return True


def _has_only_unsigned_verdict(run: AuditRun, keys: Sequence[Ed25519PublicKey]) -> bool:
    """Tells if the run's tag has a verdict that no signature could confirm."""
    verdict = run.tags.get("gate_verdict")
    return verdict == "inconclusive" or (verdict is not None and not keys)


def _move_alias(version: Version, config: Config) -> list[str]:
    """Moves the alias that a dead audit did not, and says what it did or why not.

    Anyone can edit the tags that led here, so it runs all of `verify`.
    """
    alias = None
    try:
        governance = config.governance(version.name)  # nothing else that is trusted says which alias is its own
        alias = governance.policy.promotion.on_approval if governance else None
        if not (governance and alias):
            return []
        _, standing = verify(str(version), config)
        if standing.waits_for:  # the last sign-off moves it
            return []
        if standing.approved:
            return settle_aliases(version, "approved", governance.policy)
        cause = standing.reason
    except Unreachable:
        raise
    except GateError as error:
        cause = str(error)
    return [why_not_moved(version, alias, cause)]


def _verdict_of(run: AuditRun, keys: Sequence[Ed25519PublicKey]) -> str | None:
    """Finds the verdict that a dead audit reached: the signed one, else its run's tag."""
    with ignoring_failure():
        version = find_version(f"models:/{run.tags['gate_model']}/{run.tags.get('gate_version')}")
        for statement in Ledger.read(version, keys).statements:
            if statement.run_id == run.id:
                return statement.verdict
    return run.tags.get("gate_verdict")
