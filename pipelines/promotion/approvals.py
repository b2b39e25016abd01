"""Verifies an approval, promotes on one, and revokes one."""

from collections.abc import Sequence
from dataclasses import replace
from datetime import UTC, datetime
from typing import NamedTuple

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PublicKey

from mfarm_gate.gate.candidate.identity import weights_digests
from mfarm_gate.gate.candidate.server.binding import server_change
from mfarm_gate.gate.candidate.stage import Candidate
from mfarm_gate.gate.candidate.target import Target, fetch_again, fetch_settings_again
from mfarm_gate.gate.config import Config, Governance
from mfarm_gate.gate.deploy.terms import mismatch, serving_notes
from mfarm_gate.gate.errors import AuditError, InputError
from mfarm_gate.gate.policy.load import load_policy
from mfarm_gate.gate.policy.values import valid_alias
from mfarm_gate.gate.registry.client import unless_refused
from mfarm_gate.gate.registry.ledger import Ledger, Standing, keep, last_approvals
from mfarm_gate.gate.registry.page import show_verdict
from mfarm_gate.gate.registry.versions import aliases_of, find_version, set_alias
from mfarm_gate.gate.report.markdown import escape
from mfarm_gate.gate.signing.keys import signing_key
from mfarm_gate.gate.signing.objections import ended_by, weight_files_digest, weights_of
from mfarm_gate.gate.signing.statement import EndpointApproval, Identity, Statement, Version
from mfarm_gate.gate.workfolder import work_folder


def present_weights(version: Version, config: Config) -> set[str]:
    """Fetches a version's weights, and gives their names. It gives none if they cannot be read."""
    with unless_refused(), work_folder() as work:
        staged = work / "candidate"
        candidate = Target(str(version), version).stage(config, work, staged, contained=True, approved=True)
        return {*weights_digests(staged, candidate), *weight_files_digest(candidate.files)}
    with unless_refused():  # weights that only a server loads
        return set(fetch_settings_again(version).unscored.values())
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


class Revoked(NamedTuple):
    version: Version
    twins: list[Version]  # the other versions with the same weights, whose approvals have ended too
    aliases: list[str]  # that still point at any of them


def verify(model: str, config: Config, policy: str | None = None) -> tuple[Version, Standing]:
    """Checks the signature, the governing policy, and the files or the server as they are now."""
    require_trusted_keys(config)
    version = find_version(model)
    found = verify_signature(version, config, policy)
    if not found.approved or found.statement is None:
        return version, found
    checked = found.statement
    try:
        present = _present(checked, config)
    except AuditError as error:
        return version, replace(found, approved=False, reason=f"Its files cannot be checked. {error}")
    if isinstance(checked, EndpointApproval) and (change := server_change(checked, present, config)):
        return version, replace(found, approved=False, reason=f"It was {checked}, but {change}")
    found = verify_signature(version, config, policy)  # again: fetching takes long, and a new verdict may come
    if not found.approved or found.statement is None:
        return version, found
    if isinstance(found.statement, EndpointApproval):
        if found.statement != checked:
            return verify(model, config, policy)
    elif change := mismatch(found.statement, present):
        return version, replace(found, approved=False, reason=f"It was {found.statement}, but {change}")
    return version, replace(found, reason=" ".join([found.reason, *serving_notes(found.statement, present, config)]))


def _present(approval: Statement, config: Config) -> Candidate:
    if isinstance(approval, EndpointApproval):
        return fetch_settings_again(approval.version)
    return fetch_again(approval.version, config)


def verify_signature(version: Version, config: Config, policy: str | None) -> Standing:
    """Checks all that `verify` does except the files, which the caller must compare with the statement's."""
    governance = governing(version, config, policy)
    ledger = Ledger.read(version, require_trusted_keys(config))
    found = ledger.standing(governance)
    if found.approved and ledger.tags.get("gate_verdict") == "inconclusive":
        return replace(found, reason=f"{found.reason} A later audit was inconclusive, which ends no approval.")
    return found


def promote(model: str, alias: str, config: Config, policy: str | None = None) -> tuple[Version, Standing]:
    """Verifies a version, and moves the alias to it only if it is approved."""
    try:
        valid_alias(alias)
    except ValueError as error:
        raise InputError(str(error)) from None
    version, found = verify(model, config, policy)
    if found.approved:
        set_alias(version, alias)
    return version, found


def revoke(model: str, reason: str, config: Config) -> Revoked:
    """Withdraws every approval of a version's weights within its registered model, and forbids new ones."""
    if not 0 < len(reason.strip()) <= 1000:
        raise InputError("--reason must say why, in at most 1,000 characters.")
    key = signing_key()
    if key is None:
        raise InputError("A revocation must be signed. Set GATE_SIGNING_KEY to the path of gate.key.")
    trusted = config.trusted_keys()
    if trusted and key.public_key() not in trusted:
        raise InputError("GATE_SIGNING_KEY is not one of the trusted keys, so its revocation would not count.")
    version = find_version(model)
    reason, keys = reason.strip(), config.trusted_keys(key)

    def record(weights: set[str]) -> Statement:
        identity = Identity(weights=tuple(sorted(weights)))
        statement = Statement(
            verdict="revoked", version=version, issued=datetime.now(UTC), reason=reason, identity=identity
        )
        Ledger.append(Ledger.read(version, keys).sign(statement, key))
        return statement

    ledger = Ledger.read(version, keys)
    weights = {name for earlier in ledger.statements for name in weights_of(earlier)}
    if any(earlier.identity and earlier.identity.weights and earlier.run_id for earlier in ledger.statements):
        statement = record(weights)
    else:  # no audit has named its weights. Fetching them takes long, and an approval must not last meanwhile
        at_once = record(weights) if ledger.last_approval else None
        fetched = present_weights(version, config)
        statement = at_once if at_once and fetched <= weights else record(weights | fetched)
    summary = f"**mfarm-gate: {statement}.** {escape(reason)}"
    show_verdict(version, "revoked", reason, summary=lambda _: summary)
    keep(version.name)
    twins = show_on_twins(version, keys)
    numbers = {one.number for one in (version, *twins)}
    return Revoked(version, twins, [alias for alias, number in aliases_of(version.name).items() if number in numbers])


def require_trusted_keys(config: Config) -> list[Ed25519PublicKey]:
    keys = config.trusted_keys()
    if not keys:
        raise InputError("No key is trusted. List gate.pub under `public_keys` in gate.yaml, or in GATE_PUBLIC_KEYS.")
    return keys


def governing(version: Version, config: Config, policy: str | None) -> Governance:
    """Finds the terms on which a version must be approved: gate.yaml's, or else the `policy` that is given."""
    governance = config.governance(version.name)
    if policy is None:
        if governance is None:
            raise InputError(f"No policy governs {version.name}. List it under `models` in gate.yaml, or add --policy.")
        return governance
    file = load_policy(policy)
    if governance and governance.policy.digest != file.digest:
        raise InputError(f"gate.yaml puts {version.name} under {governance.policy.lines.path}. Leave --policy out.")
    return governance or Governance(file, (), config.settings.endpoints, config._suites())
