"""Ed25519 keys as PEM files, and the DSSE envelopes (github.com/secure-systems-lab/dsse) that they sign."""

import hashlib
import json
import os
from base64 import b64decode, b64encode
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from cryptography.exceptions import InvalidSignature, UnsupportedAlgorithm
from cryptography.hazmat.primitives import serialization as pem
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey, Ed25519PublicKey

from mfarm_gate.gate import environment
from mfarm_gate.gate.errors import InputError

PRIVATE, PUBLIC = "gate.key", "gate.pub"
PAYLOAD_TYPE = "application/vnd.in-toto+json"
SIGNED = "gate_signed."  # how the name of a signed verdict's tag begins


def write_key_pair(folder: Path) -> Ed25519PrivateKey:
    """Makes a key, and writes gate.key and gate.pub. It raises `InputError` rather than overwrite either."""
    if taken := [path for path in (folder / PRIVATE, folder / PUBLIC) if path.exists()]:
        raise InputError(f"{taken[0]} already exists, and approvals may depend on it. Choose another --out.")
    key = Ed25519PrivateKey.generate()
    try:
        folder.mkdir(parents=True, exist_ok=True)
        with os.fdopen(os.open(folder / PRIVATE, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "wb") as file:
            file.write(key.private_bytes(pem.Encoding.PEM, pem.PrivateFormat.PKCS8, pem.NoEncryption()))
        public = key.public_key().public_bytes(pem.Encoding.PEM, pem.PublicFormat.SubjectPublicKeyInfo)
        (folder / PUBLIC).write_bytes(public)
    except OSError as error:
        raise InputError(f"Cannot write to {folder}: {error.strerror}. Choose another --out.") from None
    return key


def signing_key(path: Path | None = None) -> Ed25519PrivateKey | None:
    """Reads the key at `path`, else at GATE_SIGNING_KEY, else none."""
    place = path or environment.signing_key_path()
    if not place:
        return None
    try:
        key = pem.load_pem_private_key(Path(place).read_bytes(), None)
    except (OSError, ValueError, TypeError, UnsupportedAlgorithm):
        key = None
    if not isinstance(key, Ed25519PrivateKey):
        # The value stays out of the message: it may be the key itself, pasted in place of its path.
        given = "--key" if path else "GATE_SIGNING_KEY"
        raise InputError(f"{given} must be the path of a readable {PRIVATE} from `mfarm-gate keygen`.")
    return key


def trusted_keys(paths: Iterable[Path] = ()) -> list[Ed25519PublicKey]:
    """Reads the keys at `paths`, and those that GATE_PUBLIC_KEYS lists."""
    return [read_public_key(path) for path in [*paths, *environment.public_key_paths()]]


def key_id(key: Ed25519PublicKey) -> str:
    return hashlib.sha256(key.public_bytes_raw()).hexdigest()[:16]


def read_public_key(path: Path) -> Ed25519PublicKey:
    try:
        key = pem.load_pem_public_key(path.read_bytes())
    except (OSError, ValueError, UnsupportedAlgorithm):
        key = None
    if not isinstance(key, Ed25519PublicKey):
        name = "A key given as text" if "-----" in str(path) else path
        raise InputError(f"{name} is not a readable public key. Give the path of a {PUBLIC} from `mfarm-gate keygen`.")
    return key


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


def signed_envelopes(tags: Mapping[str, str]) -> list[str]:
    """Picks a version's verdicts and sign-offs from among its tags, whoever signed them."""
    return [value for name, value in tags.items() if name.startswith(SIGNED)]


def malformed_reason(tags: Mapping[str, str], keys: Sequence[Ed25519PublicKey]) -> str | None:
    """Says why a version with these tags cannot count as approved, if one of its signed verdicts is malformed.

    A tag that was damaged or overwritten may once have been a block, so none is passed over.
    """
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
    # A copy of an approval or a sign-off, written over a block.
    return verdict in ("approved", None) and name.endswith((".blocked", ".revoked"))
