"""Decides from a version's signed tags whether it is approved. The registry's ledger is its only caller."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from itertools import takewhile

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PublicKey

from mfarm_gate.gate.config import Governance
from mfarm_gate.gate.files import value_digest
from mfarm_gate.gate.policy.schema import Policy
from mfarm_gate.gate.signing import statement as statements
from mfarm_gate.gate.signing.attestation import is_attestation
from mfarm_gate.gate.signing.keys import malformed_reason, signed_envelopes, unseal
from mfarm_gate.gate.signing.objections import ended_by, in_force
from mfarm_gate.gate.signing.sign_off import SignOff, missing_roles, sign_offs_on, who_must_sign, who_signed
from mfarm_gate.gate.signing.statement import EndpointApproval, Statement, TableApproval, Version


@dataclass(frozen=True)
class Standing:
    """Whether a version is approved now, and why."""

    approved: bool
    reason: str
    statement: Statement | None = None  # the one that decides
    waiting: Statement | None = None  # the newest approval, if only sign-offs are lacking. An older one may hold
    waits_for: tuple[str, ...] = ()  # the roles that have yet to sign that
    sign_offs: tuple[SignOff, ...] = ()  # of the newest approval

    @property
    def approval(self) -> Statement | None:
        """The approval that holds, if one does."""
        return self.statement if self.approved else None


def statements_in(tags: Mapping[str, str], keys: Sequence[Ed25519PublicKey]) -> list[Statement]:
    """Reads a version's statements that a trusted key signed, oldest first."""
    return trusted_statements(signed_envelopes(tags), keys)


def trusted_statements(envelopes: Iterable[str], keys: Sequence[Ed25519PublicKey]) -> list[Statement]:
    """Reads each verdict once, and sorts them. Of two at one instant, an approval counts as the older."""
    payloads = dict.fromkeys(unseal(envelope, keys) for envelope in dict.fromkeys(envelopes))
    verdicts = [Statement.from_bytes(one) for one in payloads if one is not None and not is_attestation(one)]
    return sorted(verdicts, key=lambda statement: (statement.issued, statement.verdict != "approved"))


def standing(
    version: Version,
    tags: Mapping[str, str],
    governance: Governance,
    keys: Sequence[Ed25519PublicKey],
    now: datetime | None = None,
    of_model: Sequence[Statement] = (),
) -> Standing:
    """Judges by the newest statement about this very version, under this policy. Its files are not checked here.

    `of_model` are the statements on all its registered model's versions, whose objections may end an approval.
    """
    trusted = statements_in(tags, keys)
    own = [statement for statement in trusted if statement.version == version]
    binding = [statement for statement in own if _binds(statement, governance)]
    policy = governance.policy

    # 1. Every signed tag is intact.
    if damage := malformed_reason(tags, keys):
        return Standing(False, damage, binding[-1] if binding else None)
    # 2. A trusted key signed a verdict on this version, on gate.yaml's terms. Only the newest counts, so that its end
    #    never brings an older approval back.
    if not binding:
        return Standing(False, _why_none_binds(tags, trusted, own, policy))
    of_model, now = [*of_model, *own], now or statements.utc_now()
    newest = _standing_of(binding[-1], governance, of_model, now)
    if not (newest.approval and policy.promotion.sign_off):
        return newest
    # 6. Each role that the policy names has signed off that audit.
    sign_offs = sign_offs_on(newest.approval, tags, governance.reviewers)
    missing = missing_roles(policy.promotion.sign_off, sign_offs)
    if not missing:
        return replace(newest, reason=f"{newest.reason} {who_signed(sign_offs)}", sign_offs=sign_offs)
    waits = f"waits for sign-off by {who_must_sign(missing, governance.reviewers)}. {who_signed(sign_offs)}".strip()
    holds, reason = Standing(False, "", newest.approval), f"It was {newest.approval}, but {waits}"
    # A renewal takes the place of the approval before it only once it is signed off.
    for earlier in takewhile(lambda statement: statement.verdict == "approved", reversed(binding)):
        own_sign_offs = sign_offs_on(earlier, tags, governance.reviewers)
        if not missing_roles(policy.promotion.sign_off, own_sign_offs):
            if (before := _standing_of(earlier, governance, of_model, now)).approved:
                holds, reason = before, f"{before.reason} {who_signed(own_sign_offs)} Its renewal {waits}"
            break
    return replace(holds, reason=reason, waiting=newest.approval, waits_for=missing, sign_offs=sign_offs)


def _standing_of(
    statement: Statement, governance: Governance, of_model: Sequence[Statement], now: datetime
) -> Standing:
    """Takes steps 3 to 5 of `standing`: whether one verdict holds, before any sign-off."""
    policy, version = governance.policy, statement.version
    newest = statement.limited_to(policy.promotion.days)
    # 3. No block or revocation of the same model has ended it.
    if newest.verdict == "approved" and (objection := ended_by(newest, of_model)):
        why = f"It was {newest}, but that has ended. {objection.told_to(version)} {objection.reason}"
        return Standing(False, why, objection)
    # 4. All that it rests on still holds.
    lapse = (
        _why_lapsed(newest, policy, now)
        or _why_blocked_again(newest, policy, of_model)
        or _why_rebound(newest, governance)
        or _why_suite_missing(newest, governance)
    )
    if lapse:
        return Standing(False, f"It was {newest}, but {lapse}. Audit it again.", newest)
    # 5. It is an approval.
    until = f", until {newest.expires:%Y-%m-%d %H:%M} UTC" if newest.expires else ""
    under = f", under the policy {policy.title}" if policy.edits and newest.policy_digest else ""
    overrule = f" A person overruled an earlier verdict: {newest.overrule}" if newest.overruled else ""
    return Standing(newest.verdict == "approved", f"It was {newest}{until}{under}. {newest.reason}{overrule}", newest)


def _why_none_binds(
    tags: Mapping[str, str], trusted: Sequence[Statement], own: Sequence[Statement], policy: Policy
) -> str:
    """Says why no verdict counts. `own` are those of the `trusted` statements that are about this very version."""
    if tags.get("gate_verdict") == "inconclusive":  # unsigned, so it only words the refusal
        return "Its last audit was inconclusive, which approves nothing. Audit it on more cases."
    if own and own[-1].policy_digest == policy.digest:
        why = f"It was {own[-1]}, but on other benchmarks than gate.yaml lists for it."
    elif own and own[-1].policy_name == policy.name:
        why = f"It was {own[-1]}, but the policy '{policy.title}' has been edited since."
    elif own:
        why = f"It was {own[-1]} under the policy '{own[-1].policy}', which is not the one that governs it."
    elif trusted:
        why = "Its signed verdict is about another version, or an earlier model of the same name."
    elif signed_envelopes(tags):
        why = "Its verdict is not signed by a trusted key. If the gate's key was changed, run `mfarm-gate rotate`."
    else:
        why = "It has no signed verdict."
    return f"{why} Audit it, with the gate's signing key."


def _why_lapsed(statement: Statement, policy: Policy, now: datetime) -> str | None:
    """Says why an approval no longer holds. The policy can end a waiver early; only a new audit can extend one."""
    if statement.verdict == "approved" and statement.as_measured and policy.confidence:
        return "under `confidence: none`, which the policy no longer says"
    for signed in statement.waivers:
        present = policy.waiver(signed.rule, statement.version.name, statement.version.number)
        if present is None:
            return f"under a waiver of '{signed.rule}' that the policy does not hold"
        ends = min(signed.ends, present.ends)
        if now > ends:
            return f"under a waiver of '{signed.rule}' that expired on {ends:%Y-%m-%d}"
    if statement.expires and now > statement.expires:
        return f"that approval expired on {statement.expires:%Y-%m-%d %H:%M} UTC"
    return None


def _why_blocked_again(statement: Statement, policy: Policy, of_model: Sequence[Statement]) -> str | None:
    """Says so if a confidence allowed the audit after a block, and is gone. The policy's digest does not show that."""
    if statement.verdict != "approved" or not statement.identity or statement.as_measured or policy.confidence:
        return None
    for block in in_force(statement, of_model):
        if block.policy_digest == policy.digest and (block.as_measured or block.identity is None):
            return f"the policy says `confidence: none` again, under which the same model was {block}"
    return None


def _why_rebound(statement: Statement, governance: Governance) -> str | None:
    """Says so if an approval is of another endpoint or table than gate.yaml now gives its version."""
    if isinstance(statement, TableApproval):
        tables = [value_digest(one.terms) for one in governance.tables if one.model == str(statement.version)]
        if tables != [statement.table.terms_digest]:
            return "on a table of scores, and gate.yaml no longer binds it to that table with those settings"
    if not isinstance(statement, EndpointApproval):
        return None
    bound = [binding.terms for binding in governance.endpoints if binding.model == str(statement.version)]
    if bound == [statement.endpoint.terms]:
        return None
    return f"as {statement.endpoint}, and gate.yaml no longer binds it to that endpoint with those settings"


def _why_suite_missing(statement: Statement, governance: Governance) -> str | None:
    """Says so if gate.yaml names a suite that an approval did not pass, as that suite reads today."""
    if statement.verdict != "approved":
        return None
    for suite in governance.suites:
        applies = suite.table == "predictions" or not isinstance(statement, TableApproval)  # a table has no prompts
        if applies and suite.digest not in statement.suites.values():
            return f"the suite {suite.path.name} has been added or edited since"
    return None


def _binds(statement: Statement, governance: Governance) -> bool:
    """Tells whether a statement counts under gate.yaml's terms. An approval must also be on its benchmarks."""
    if statement.verdict == "revoked":
        return True
    folders = statement.benchmark_folders
    on_its_cases = folders is None or {str(path.resolve()) for path in governance.benchmarks} <= set(folders)
    return statement.policy_digest == governance.policy.digest and (statement.verdict == "blocked" or on_its_cases)
