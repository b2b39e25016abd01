"""Verifies an approval, promotes on one, and revokes one."""

from dataclasses import replace
from datetime import UTC, datetime
from typing import NamedTuple

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PublicKey

from gate.candidate.stage import Candidate
from gate.config import Config, Governance
from gate.deploy.terms import mismatch, serving_notes
from gate.errors import AuditError, InputError
from gate.evidence.keys import signing_key
from gate.evidence.objections import weights_of
from gate.evidence.statement import Identity, Statement, Version, _EndpointApproval
from gate.policy.load import load_policy
from gate.policy.values import valid_alias
from gate.registry._ledger import Ledger, Standing
from gate.registry.aliases import aliases_of, set_alias
from gate.registry.display import show_verdict
from gate.registry.kept import keep
from gate.registry.versions import find_version
from gate.report.markdown import escape
from pipelines.promotion.twins import present_weights, show_on_twins
from pipelines.steps._binding import server_change
from pipelines.steps.target import _fetch_again, _fetch_settings_again


class Revoked(NamedTuple):
    version: Version
    twins: list[Version]  # the other versions with the same weights, whose approvals have ended too
    aliases: list[str]  # that still point at any of them


def verify(model: str, config: Config, policy: str | None = None) -> tuple[Version, Standing]:
    """Checks the signature, the governing policy, and the files or the server as they are now."""
    _trusted(config)
    version = find_version(model)
    found = verify_signature(version, config, policy)
    if not found.approved or found.statement is None:
        return version, found
    checked = found.statement
    try:
        present = _present(checked, config)
    except AuditError as error:
        return version, replace(found, approved=False, reason=f"Its files cannot be checked. {error}")
    if isinstance(checked, _EndpointApproval) and (change := server_change(checked, present, config)):
        return version, replace(found, approved=False, reason=f"It was {checked}, but {change}")
    found = verify_signature(version, config, policy)  # again: fetching takes long, and a new verdict may come
    if not found.approved or found.statement is None:
        return version, found
    if isinstance(found.statement, _EndpointApproval):
        if found.statement != checked:
            return verify(model, config, policy)
    elif change := mismatch(found.statement, present):
        return version, replace(found, approved=False, reason=f"It was {found.statement}, but {change}")
    return version, replace(found, reason=" ".join([found.reason, *serving_notes(found.statement, present, config)]))


def _present(approval: Statement, config: Config) -> Candidate:
    if isinstance(approval, _EndpointApproval):
        return _fetch_settings_again(approval.version)
    return _fetch_again(approval.version, config)


def verify_signature(version: Version, config: Config, policy: str | None) -> Standing:
    """Checks all that `verify` does except the files, which the caller must compare with the statement's."""
    governance = governing(version, config, policy)
    ledger = Ledger.read(version, _trusted(config))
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


def _trusted(config: Config) -> list[Ed25519PublicKey]:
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
