"""DSSE envelopes (github.com/secure-systems-lab/dsse) around in-toto statements."""

import json
from base64 import b64decode, b64encode
from collections.abc import Sequence
from contextlib import suppress

from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey, Ed25519PublicKey

from gate.evidence.keys import key_id

PAYLOAD_TYPE = "application/vnd.in-toto+json"


def seal(payload: bytes, key: Ed25519PrivateKey) -> str:
    """Signs a payload, and returns its envelope."""
    signature = {"keyid": key_id(key.public_key()), "sig": b64encode(key.sign(_signed_bytes(payload))).decode()}
    return json.dumps({"payloadType": PAYLOAD_TYPE, "payload": b64encode(payload).decode(), "signatures": [signature]})


def unseal(envelope: str, keys: Sequence[Ed25519PublicKey]) -> bytes | None:
    """Returns the payload, if one of `keys` signed it."""
    try:
        parts = json.loads(envelope)
        payload, signatures = b64decode(parts["payload"]), [b64decode(s["sig"]) for s in parts["signatures"]]
        if parts["payloadType"] != PAYLOAD_TYPE:
            return None
    except (ValueError, KeyError, TypeError, RecursionError):
        return None
    for signature in signatures[:8]:
        for key in keys:
            with suppress(InvalidSignature):
                key.verify(signature, _signed_bytes(payload))
                return payload
    return None


def _signed_bytes(payload: bytes) -> bytes:
    return b"DSSEv1 %d %b %d %b" % (len(PAYLOAD_TYPE), PAYLOAD_TYPE.encode(), len(payload), payload)
