"""Versions that hold the same model as another, so that its block or revocation ends their approvals too."""

from collections.abc import Sequence

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PublicKey

from gate.candidate.identity import weights_digests
from gate.config import Config
from gate.evidence.objections import ended_by, weight_files_digest
from gate.evidence.statement import Version
from gate.registry._approved import last_approvals
from gate.registry._ledger import Ledger
from gate.registry.client import unless_refused
from gate.registry.display import show_verdict
from gate.workfolder import work_folder
from pipelines.steps.target import Target, _fetch_settings_again


def present_weights(version: Version, config: Config) -> set[str]:
    """Fetches a version's weights, and gives their names. It gives none if they cannot be read."""
    with unless_refused(), work_folder() as work:
        staged = work / "candidate"
        candidate = Target(str(version), version).stage(config, work, staged, contained=True, approved=True)
        return {*weights_digests(staged, candidate), *weight_files_digest(candidate.files)}
    with unless_refused():  # weights that only a server loads
        return set(_fetch_settings_again(version).unscored.values())
    return set()


def show_on_twins(version: Version, keys: Sequence[Ed25519PublicKey]) -> list[Version]:
    """Takes `approved` off the page of each version that this one's newest verdict ends, and lists those."""
    ledger = Ledger.read(version, keys)
    objection, twins = ledger.newest, []
    for approval in last_approvals(version.name, keys):
        if objection and approval.version != version and ended_by(approval, ledger.of_model) == objection:
            show_verdict(
                approval.version, objection.verdict, f"{objection.told_to(approval.version)} {objection.reason}"
            )
            twins.append(approval.version)
    return twins
