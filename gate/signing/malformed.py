"""Finds signed tags that were damaged or overwritten. Each may once have been a block, so none is passed over."""

import json
from base64 import b64decode
from collections.abc import Mapping, Sequence

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PublicKey

from mfarm_gate.gate.signing.keys import PAYLOAD_TYPE, key_id, unseal

SIGNED = "gate_signed."  # how the name of a signed verdict's tag begins


def malformed_reason(tags: Mapping[str, str], keys: Sequence[Ed25519PublicKey]) -> str | None:
    """Says why a version with these tags cannot count as approved, if one of its signed verdicts is malformed."""
    for name, value in sorted(tags.items()):
        if name.startswith(SIGNED) and is_malformed(name, value, keys):
            return (
                f"Its tag '{name}' is not an intact signed verdict, so it may have been a block or a revocation. "
                "Restore that tag, or register the model as a new version and audit that."
            )
    return None


def is_malformed(name: str, value: str, keys: Sequence[Ed25519PublicKey]) -> bool:
    """Checks one signed tag. An intact envelope from an unknown key is not malformed: it merely does not count."""
    try:
        envelope = json.loads(value)
        statement = json.loads(b64decode(envelope["payload"], validate=True))
        signatures = [b64decode(signature["sig"], validate=True) for signature in envelope["signatures"]]
        signers = {signature.get("keyid") for signature in envelope["signatures"]}
        verdict = dict(statement["predicate"]).get("verdict")
        if envelope["payloadType"] != PAYLOAD_TYPE or not any(signatures):
            return True
    except (ValueError, KeyError, TypeError, RecursionError):
        return True
    if unseal(value, keys) is None:
        return any(key_id(key) in signers for key in keys)  # it names a trusted key, which did not sign this
    # A copy of an approval, written over a block.
    return verdict == "approved" and name.endswith((".blocked", ".revoked"))
