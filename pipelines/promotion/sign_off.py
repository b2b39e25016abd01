"""Records a reviewer's sign-off on an approval."""

from datetime import UTC, datetime
from pathlib import Path
from typing import NamedTuple

from mfarm_gate.gate.config import Config, Governance
from mfarm_gate.gate.errors import AuditError, InputError, NotApproved
from mfarm_gate.gate.record import Unusable
from mfarm_gate.gate.registry.ledger import Ledger, SignedTag, Standing
from mfarm_gate.gate.registry.past import signed_audit
from mfarm_gate.gate.registry.versions import find_version
from mfarm_gate.gate.signing.keys import SIGNED, key_id, seal, signing_key
from mfarm_gate.gate.signing.sign_off import Reviewer, SignOff, sign_offs_on
from mfarm_gate.gate.signing.statement import Statement, Version
from mfarm_gate.pipelines.promotion import approvals


class SignedOff(NamedTuple):
    """What a sign-off has come to."""

    version: Version
    sign_off: SignOff
    standing: Standing
    actions: list[str]  # on the alias that an approval moves


def sign_off(
    model: str, key_path: Path, reason: str, config: Config, run_id: str | None = None, policy: str | None = None
) -> SignedOff:
    """Signs the digest of a version's newest approving audit. The last role's sign-off moves the policy's alias.

    A reviewer who has signed that audit before signs nothing new, so a call that failed half-way can be repeated.
    """
    approvals.require_reason("--reason", reason)
    key, version = signing_key(key_path), find_version(model)
    assert key is not None  # since a path is given
    governance = approvals.governing(version, config, policy)
    reviewer = _reviewer(key_id(key.public_key()), governance)
    standing, ledger = approvals.read_standing(version, config, policy), Ledger.read(version, config.trusted_keys())
    approval = standing.waiting or standing.approval
    if approval is None:
        raise NotApproved(f"{version} has no approval to sign off. {standing.reason}")
    _require_reviewed(approval, ledger, run_id)

    if earlier := sign_offs_on(approval, ledger.tags, [reviewer]):
        signed = earlier[-1]
    else:
        signed = SignOff(
            version=version,
            audit_digest=approval.audit_digest,
            name=reviewer.name,
            role=reviewer.role,
            reason=reason.strip(),
            issued=datetime.now(UTC),
        )
        name = f"{SIGNED}{signed.issued:%Y%m%dT%H%M%S.%f}.signed-off"
        Ledger.append(SignedTag(version, name, seal(signed.to_bytes(), key)))

    standing, actions = approvals.show_reviewers(version, governance, ledger.keys), []
    if standing.approved and not standing.waits_for and governance.policy.promotion.on_approval:
        _, standing = approvals.verify(str(version), config, policy)  # the files may have changed while it waited
        actions = approvals.settle_aliases(version, "approved", governance.policy) if standing.approved else []
    return SignedOff(version, signed, standing, actions)


def _reviewer(signer: str, governance: Governance) -> Reviewer:
    """Finds who holds a key, and raises unless the policy asks for that person's role."""
    roles, title = governance.policy.promotion.sign_off, governance.policy.title
    if not roles:
        raise InputError(f"The policy {title} asks for no sign-off. List roles under `promotion`, as `sign_off`.")
    reviewer = next((one for one in governance.reviewers if key_id(one.key) == signer), None)
    if reviewer is None:
        raise InputError("That key is no reviewer's. Ask the operator to list its gate.pub under `reviewers`.")
    if not any(map(reviewer.has_role, roles)):
        raise InputError(
            f"gate.yaml gives {reviewer.name} the role '{reviewer.role}', and the policy {title} asks only for: "
            f"{', '.join(roles)}. Ask a reviewer who has one of those."
        )
    return reviewer


def _require_reviewed(approval: Statement, ledger: Ledger, run_id: str | None) -> None:
    """Raises if the reviewer may have read another audit than the one that would be signed."""
    has_several = sum(statement.verdict == "approved" for statement in ledger.statements) > 1
    if run_id != approval.run_id and (run_id is not None or has_several):
        raise InputError(
            f"The newest approval of {ledger.version} is from the run {approval.run_id}. Read that run's report, and "
            f"add --run {approval.run_id}."
        )
    try:
        signed_audit(approval).read()
    except Unusable as error:
        raise AuditError(f"The audit cannot be signed off, because {error}. Audit the version again.") from None
