"""Which blocks and revocations bear on a model. Both are objections, and follow the model to its other versions.

`statements` are all the trusted ones of one registered model, oldest first.

An objection stays in force after its key is taken out of gate.yaml, as `rotate` signs it again with the new key. Two
things cover what that has not carried over:

- It also signs the former key's name. So an objection that this key signs later still ends approvals.
- An audit stops at any unlisted key's objection. That ends no approval, since a model's owner can write one.
"""

from collections.abc import Mapping, Sequence
from contextlib import suppress

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PublicKey
from pydantic import Field

from mfarm_gate.gate.errors import AuditError
from mfarm_gate.gate.files import text_digest, value_digest
from mfarm_gate.gate.signing.attestation import Attestation, unchecked_payload
from mfarm_gate.gate.signing.keys import unseal
from mfarm_gate.gate.signing.statement import Statement, Version

WEIGHT_SUFFIXES = (".safetensors", ".bin", ".skops", ".ubj", ".xgb", ".lgb", "/model.json")


def bearing_on(approval: Statement, statements: Sequence[Statement]) -> list[Statement]:
    """Lists the objections to an approval's version, or to the same model as another version. Some may be lifted."""
    return [
        other
        for other in statements
        if (other.verdict == "revoked" and weights_of(other, statements) & weights_of(approval))
        or (other.verdict == "blocked" and (other.version.key == approval.version.key or _holds_for(other, approval)))
    ]


def in_force(approval: Statement, statements: Sequence[Statement]) -> list[Statement]:
    """Lists the objections that an audit must answer before it may sign this approval."""
    by_id = {  # an earlier release's may be there twice: as it was, and with its identity
        objection.id: objection
        for objection in bearing_on(approval, statements)
        if (objection.verdict == "revoked" or _holds_for(objection, approval)) and not is_lifted(objection, statements)
    }
    return list(by_id.values())


def ended_by(approval: Statement, statements: Sequence[Statement]) -> Statement | None:
    """Finds the newest objection that has ended an approval. Overruling it later brings no earlier approval back."""
    ending = [
        objection
        for objection in bearing_on(approval, statements)
        if objection.ends_approvals_under(approval.policy_digest)
        and not _was_given_despite(approval, objection, statements)
    ]
    return ending[-1] if ending else None


def weights_of(statement: Statement, statements: Sequence[Statement] = ()) -> set[str]:
    """Gives every name for a statement's weights. A revocation takes them from its version's audits too."""
    names = {statement.version.key, *(statement.identity.weights if statement.identity else ())}
    names |= weight_files_digest(statement.files)
    if statement.verdict == "revoked" and statement.identity is None:
        names = names.union(*(weights_of(own) for own in statements if own.version.key == statement.version.key))
    return names


def weight_files_digest(files: Mapping[str, str]) -> set[str]:
    """Names weights by their files, which is all that an earlier release signed. It is empty if there are none."""
    digests = sorted(digest for path, digest in files.items() if path.endswith(WEIGHT_SUFFIXES))
    return {value_digest(digests)} if digests else set()


def _holds_for(block: Statement, other: Statement) -> bool:
    """Tells whether a block holds for the weights, tokenizer and serving settings of another statement."""
    if block.too_few_cases:
        return False
    if block.identity and other.identity:
        return block.identity.is_set_up_as(other.identity)
    # An earlier release signed the digests of whole files, and no identity.
    is_same_version = block.version.key == other.version.key
    has_same_weights = bool(weights_of(block) & weights_of(other))
    return is_same_version or (has_same_weights and _settings_files(block.files) == _settings_files(other.files))


def _settings_files(files: Mapping[str, str]) -> dict[str, str]:
    return {path: digest for path, digest in files.items() if path.startswith(("tokenizer/", "serving/", "remedy/"))}


def is_lifted(objection: Statement, statements: Sequence[Statement]) -> bool:
    """Tells whether a person has overruled it, in an audit that ended in an approval."""
    approvals = (statement for statement in statements if statement.verdict == "approved")
    return any(objection.id in approval.overruled or _reinstates(approval, objection) for approval in approvals)


def _reinstates(approval: Statement, objection: Statement) -> bool:
    """Under an earlier release, a person ended a version's revocation by auditing that version again."""
    are_both_old = approval.identity is None and objection.identity is None
    is_later = approval.version.key == objection.version.key and approval.issued > objection.issued
    return objection.verdict == "revoked" and are_both_old and is_later


def _was_given_despite(approval: Statement, objection: Statement, statements: Sequence[Statement]) -> bool:
    """Tells whether an approval was given in spite of an objection. If it lists those, no clock is relied on."""
    if approval.identity is not None:
        return objection.id in approval.follows
    if objection.verdict == "blocked":
        return objection.issued < approval.issued
    return is_lifted(objection, [statement for statement in statements if statement.issued <= approval.issued])


class FormerKey(Attestation):
    """A key that was the gate's. Its objections count, and its approvals do not."""

    KIND = "former-key:v1"

    key: str = Field(pattern="^[0-9a-f]{64}$")

    @property
    def subject(self) -> tuple[str, str]:
        return "gate.pub", text_digest(self.key)


class UnlistedObjection(Statement):
    """A block or a revocation that no trusted key signed. Its figures are never judged again."""

    def told_to(self, version: Version) -> str:
        return (
            f"{super().told_to(version)} The key that signed that is not listed in gate.yaml. If it was the gate's, "
            "run `mfarm-gate rotate` with its gate.pub."
        )


def former_objections(
    envelopes: Sequence[str], trusted: Sequence[Statement], keys: Sequence[Ed25519PublicKey]
) -> list[Statement]:
    """Reads the objections that a former key signed, and that are not among the `trusted` statements."""
    former = [Ed25519PublicKey.from_public_bytes(bytes.fromhex(one.key)) for one in FormerKey.among(envelopes, keys)]
    return _unknown_objections([envelope for envelope in envelopes if former and unseal(envelope, former)], trusted)


def unlisted_objections(envelopes: Sequence[str], known: Sequence[Statement]) -> list[Statement]:
    """Reads the other objections that claim to bind under every policy. Anyone may have signed them."""
    return [one for one in _unknown_objections(envelopes, known) if one.ends_approvals_under("")]


def _unknown_objections(envelopes: Sequence[str], known: Sequence[Statement]) -> list[Statement]:
    known_ids = {statement.id for statement in known}
    found: dict[bytes, Statement] = {}
    for envelope in envelopes:
        with suppress(AuditError, ValueError, KeyError, TypeError, RecursionError):
            payload = unchecked_payload(envelope)
            statement = Statement.from_bytes(payload)
            if statement.verdict != "approved" and statement.id not in known_ids:
                found[payload] = UnlistedObjection.model_validate(dict(statement))
    return list(found.values())
