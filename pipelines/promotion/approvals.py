"""Verifies an approval, promotes on one and revokes one, and says what a verdict means for the aliases."""

import shlex
from collections.abc import Callable, Sequence
from dataclasses import replace
from datetime import UTC, datetime
from functools import partial
from typing import NamedTuple

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PublicKey

from mfarm_gate.gate.candidate.approved import inspect_approved, present_weights
from mfarm_gate.gate.config import Config, Governance
from mfarm_gate.gate.deploy.terms import serving_notes
from mfarm_gate.gate.errors import AuditError, GateError, InputError, NotApproved, Unreachable
from mfarm_gate.gate.policy.load import load_policy
from mfarm_gate.gate.policy.schema import Policy
from mfarm_gate.gate.policy.values import valid_alias
from mfarm_gate.gate.registry.ledger import Ledger, Standing, store_copies
from mfarm_gate.gate.registry.page import show_sign_off, show_verdict
from mfarm_gate.gate.registry.versions import advance_alias, aliases_of, find_version, set_alias
from mfarm_gate.gate.signing.keys import signing_key
from mfarm_gate.gate.signing.objections import ended_by, weights_of
from mfarm_gate.gate.signing.sign_off import who_must_sign, who_signed
from mfarm_gate.gate.signing.statement import Identity, Statement, Version
from mfarm_gate.gate.text import escape
from mfarm_gate.gate.workfolder import work_folder


class Conditions(NamedTuple):
    """How an approved version must be served."""

    notes: Sequence[str] = ()  # sentences that follow the approval's reason
    instructions: Sequence[str] = ()  # for a folder: sentences and commands, each on a line of its own


class Withdrawal(NamedTuple):
    """What a revocation has ended."""

    version: Version
    same_weights: list[Version]  # the other versions whose approvals have ended too
    aliases: list[str]  # that still point at any of them


def verify(model: str, config: Config, policy: str | None = None) -> tuple[Version, Standing]:
    """Checks the signature, the governing policy, and the files or the server as they are now."""
    version, standing, _ = check_model(model, config, policy, lambda approval: compare_registered(approval, config))
    return version, standing


def check_model(
    model: str, config: Config, policy: str | None, compare: Callable[[Statement], Conditions]
) -> tuple[Version, Standing, Sequence[str]]:
    """Runs `Ledger.check` on the version that `model` names. With an approval, it returns the instructions too."""
    require_trusted_keys(config)
    version = find_version(model)
    read = partial(read_standing, version, config, policy)
    standing, conditions = Ledger.check(read(), compare, read)
    if conditions is None:
        return version, standing, []
    return version, replace(standing, reason=" ".join([standing.reason, *conditions.notes])), conditions.instructions


def read_standing(version: Version, config: Config, policy: str | None) -> Standing:
    """Asks MLflow whether an approval stands. Its files are not compared here: `Ledger.check` has that step."""
    governance = governing(version, config, policy)
    ledger = Ledger.read(version, require_trusted_keys(config))
    standing = ledger.standing(governance)
    if standing.approved and ledger.tags.get("gate_verdict") == "inconclusive":
        return replace(standing, reason=f"{standing.reason} A later audit was inconclusive, which ends no approval.")
    return standing


def compare_registered(approval: Statement, config: Config) -> Conditions:
    """Raises `NotApproved` unless the registry's files, and any server, are still those that were approved."""
    try:
        with work_folder() as work:
            present = inspect_approved(approval, config, work)
    except AuditError as error:
        raise NotApproved(f"Its files cannot be checked. {error}") from None
    if present.change:
        raise NotApproved(f"It was {approval}, but {present.change}")
    return Conditions(notes=serving_notes(approval, present.facts, config))


def promote(model: str, alias: str, config: Config, policy: str | None = None) -> tuple[Version, Standing]:
    """Verifies a version, and moves the alias to it only if it is approved."""
    try:
        valid_alias(alias)
    except ValueError as error:
        raise InputError(str(error)) from None
    version, standing = verify(model, config, policy)
    if standing.approved:
        set_alias(version, alias)
    return version, standing


def revoke(model: str, reason: str, config: Config) -> Withdrawal:
    """Withdraws every approval of a version's weights within its registered model, and forbids new ones."""
    require_reason("--reason", reason)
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
    has_audited_weights = any(one.identity and one.identity.weights and one.run_id for one in ledger.statements)
    if has_audited_weights:
        statement = record(weights)
    else:  # fetching them takes long, and an approval must not last meanwhile
        at_once = record(weights) if ledger.last_approval else None
        fetched = present_weights(version, config)
        statement = at_once if at_once and fetched <= weights else record(weights | fetched)
    return show_revocation(statement, keys)


def show_revocation(statement: Statement, keys: Sequence[Ed25519PublicKey]) -> Withdrawal:
    """Does all that follows a revocation's signature: the pages, and the copies. It may be done again."""
    version, reason = statement.version, statement.reason
    summary = f"**mfarm-gate: {statement}.** {escape(reason)}"
    show_verdict(version, "revoked", reason, summary=lambda _: summary)
    store_copies(version.name)
    others = show_on_same_model(version, keys)
    numbers = {one.number for one in (version, *others)}
    aliases = [alias for alias, number in aliases_of(version.name).items() if number in numbers]
    return Withdrawal(version, others, aliases)


def show_on_same_model(version: Version, keys: Sequence[Ed25519PublicKey]) -> list[Version]:
    """Takes `approved` off the page of each other version that this one's newest verdict ends, and lists those."""
    ledger = Ledger.read(version, keys)
    objection, ended = ledger.newest, []
    for approval in Ledger.last_approvals(version.name, keys):
        other = approval.version
        if objection and other != version and ended_by(approval, ledger.of_model) == objection:
            show_verdict(other, objection.verdict, f"{objection.told_to(other)} {objection.reason}")
            ended.append(other)
    return ended


def show_reviewers(version: Version, governance: Governance, keys: Sequence[Ed25519PublicKey]) -> Standing:
    """Shows on the version's page who has signed off its newest approval, and who must. Returns what it showed."""
    shown = None
    while (standing := Ledger.read(version, keys).standing(governance)) != shown:  # two may sign at once
        shown, signed = standing, who_signed(standing.sign_offs)
        if standing.waits_for:
            waits = f"It waits for sign-off by {who_must_sign(standing.waits_for, governance.reviewers)}."
            show_sign_off(version, f"{waits} {signed}".strip(), "Approved, awaits sign-off.")
        elif standing.approved:
            show_sign_off(version, signed, "Approved, and signed off.")
    return standing


def governing(version: Version, config: Config, policy: str | None) -> Governance:
    """Finds the terms on which a version must be approved: gate.yaml's, or else the `policy` that is given."""
    governance = config.governance(version.name)
    if policy is None:
        if governance is None:
            raise InputError(f"No policy governs {version.name}. List it under `models` in gate.yaml, or add --policy.")
        return governance
    given = load_policy(policy)
    if governance and governance.policy.digest != given.digest:
        raise InputError(f"gate.yaml puts {version.name} under {governance.policy.lines.path}. Leave --policy out.")
    return governance or config.under(given)


def audited_quantizations(version: Version, config: Config, policy: str | None) -> list[str]:
    """Lists the quantizations that an approval under the governing policy covers."""
    return list(governing(version, config, policy).policy.audit.scored_quantizations)


def settle_aliases(version: Version, verdict: str, policy: Policy) -> list[str]:
    """Moves the alias that an approval moves. Says what it did, and what a person should look at."""
    alias = policy.promotion.on_approval if verdict == "approved" else None
    try:
        if verdict != "approved":
            return held_aliases(version, policy)
        return [advance_alias(version, alias)] if alias else []
    except Unreachable:
        raise
    except GateError as error:  # the verdict is no less true
        return [why_not_moved(version, alias, str(error))]


def why_not_moved(version: Version, alias: str | None, cause: str) -> str:
    """Says that no alias was moved, and how to move `alias` if there is one."""
    advice = f" {promote_advice(version, alias)}" if alias else ""
    return f"No alias was moved. {cause}{advice}"


def promote_advice(version: Version, alias: str) -> str:
    return f"To move it, run: {shlex.join(['mfarm-gate', 'promote', str(version), '--alias', alias])}"


def held_aliases(version: Version, policy: Policy) -> list[str]:
    """Tells of each protected alias that a version without an approval still holds."""
    return [
        f"The alias '{alias}' still points at this version. The gate never removes one."
        for alias in protected_aliases(version, policy)
    ]


def protected_aliases(version: Version, policy: Policy) -> list[str]:
    """Lists the version's aliases that only an approved version may take."""
    held = (alias for alias, number in aliases_of(version.name).items() if number == version.number)
    return sorted(filter(policy.promotion.protects, held))


def require_trusted_keys(config: Config) -> list[Ed25519PublicKey]:
    keys = config.trusted_keys()
    if not keys:
        raise InputError("No key is trusted. List gate.pub under `public_keys` in gate.yaml, or in GATE_PUBLIC_KEYS.")
    return keys


def require_reason(flag: str, reason: str) -> None:
    """Raises unless a person's reason, which is to be signed, is neither blank nor too long."""
    if not 0 < len(reason.strip()) <= 1000:
        raise InputError(f"{flag} must say why, in at most 1,000 characters.")
