"""Signs with the gate's new key all that its old key signed, byte for byte. It removes no verdict, and can run again.

Approvals come last. So if it stops half-way and the old key is removed, no approval outlives an objection to it.
"""

import json
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey, Ed25519PublicKey

from mfarm_gate.gate.config import Config
from mfarm_gate.gate.errors import AuditError, InputError, Unreachable, some
from mfarm_gate.gate.registry import ledger
from mfarm_gate.gate.registry.client import connect, mlflow_errors
from mfarm_gate.gate.registry.versions import model_names, tag_entity
from mfarm_gate.gate.signing.attestation import is_attestation
from mfarm_gate.gate.signing.keys import (
    SIGNED,
    malformed_reason,
    read_public_key,
    seal,
    signed_envelopes,
    signing_key,
    unseal,
)
from mfarm_gate.gate.signing.objections import FormerKey
from mfarm_gate.gate.signing.statement import Version


def rotate(old_path: Path, config: Config, *, has_leaked: bool = False) -> "Rotation":
    """Signs with GATE_SIGNING_KEY all that the old key signed, in every model. It needs only the old public key."""
    old, new = read_public_key(old_path), signing_key()
    if new is None or new.public_key() == old:
        raise InputError("GATE_SIGNING_KEY must be the path of the new gate.key. `mfarm-gate keygen` makes one.")
    if new.public_key() not in config.trusted_keys():
        raise InputError("The new key is not trusted. List its gate.pub under `public_keys` in gate.yaml.")
    if any(reviewer.key == old for reviewer in config.reviewers()):
        raise InputError(f"{old_path} is a reviewer's key. Give the gate.pub that the gate has signed with until now.")
    rotation = Rotation(old, new, has_leaked)
    failures = {}
    for model in model_names():
        try:
            rotation.carry_model(model)
        except Unreachable:
            raise
        except AuditError as error:  # one model that this user may not edit must not hold up the rest
            failures[model] = error
    rotation.carry_archive()
    if failures:
        first = next(iter(failures.values()))
        raise AuditError(f"Not all was carried over in {some(failures)}, so keep the old key listed. {first}")
    return rotation


@dataclass
class Rotation:
    """One change of key, and what it has found so far."""

    old: Ed25519PublicKey
    new: Ed25519PrivateKey = field(repr=False)
    has_leaked: bool = False  # then its approvals may be forged, and so may whatever it signs from now on
    carried: set[bytes] = field(default_factory=set)  # the payloads that the new key now signs too
    left_out: dict[Version, str] = field(default_factory=dict)  # the versions whose approvals it does not, and why

    def carry_archive(self) -> None:
        """Carries over the experiment's copies, which are also those of deleted models."""
        client = connect()
        with mlflow_errors(f"keep the copies in the experiment '{ledger.EXPERIMENT}'"):
            experiment = client.get_experiment_by_name(ledger.EXPERIMENT)
            for name, value in self._new_copies(experiment.tags if experiment else {}).items():
                client.set_experiment_tag(experiment.experiment_id, name, value)

    def carry_model(self, model: str) -> None:
        """Carries over a registered model's own tags, and then those of its versions."""
        client, (tags, versions) = connect(), ledger.read_model(model)
        on_versions = [value for entity in versions for value in entity.tags.values()]
        if not any(unseal(envelope, [self.old]) for envelope in [*ledger.joined(tags).values(), *on_versions]):
            return
        former_key = seal(FormerKey(key=self.old.public_bytes_raw().hex()).to_bytes(), self.new)
        wanted = ledger.in_pieces([] if self.has_leaked else [former_key], ledger.FORMER_KEY) | self._new_copies(tags)
        with mlflow_errors(f"keep the blocks and revocations of {model}"):
            for name, value in wanted.items():
                if tags.get(name) != value:
                    client.set_registered_model_tag(model, name, value)
        for entity in versions:
            self._carry_version(entity, approvals=False)
        ledger.store_copies(model)
        for entity in versions:
            self._carry_version(entity, approvals=True)
            self._replace_records(entity)

    def _carry_version(self, entity: Any, *, approvals: bool) -> None:
        payloads = [one for one in self._payloads(signed_envelopes(entity.tags)) if _approves(one) == approvals]
        # Once the old key is gone, nothing would show that a damaged tag bears its name.
        if approvals and payloads and (damage := malformed_reason(entity.tags, [self.old, self.new.public_key()])):
            self.left_out[Version.of(entity)] = damage
            return
        for payload in payloads:
            envelope = seal(payload, self.new)
            if envelope not in entity.tags.values():
                tag_entity(entity, {f"{SIGNED}{ledger.short_digest(envelope)}.{_verdict(payload)}": envelope})
            self.carried.add(payload)

    def _replace_records(self, entity: Any) -> None:
        """Signs in their place the records that a version keeps only the newest of, such as its looks."""
        for name, value in entity.tags.items():
            for payload in filter(is_attestation, [] if name.startswith(SIGNED) else self._payloads([value])):
                tag_entity(entity, {name: seal(payload, self.new)})
                self.carried.add(payload)

    def _new_copies(self, tags: Mapping[str, str]) -> dict[str, str]:
        """Makes the tags that a model or the experiment lacks, each under the prefix of its original."""
        wanted: dict[str, str] = {}
        for name, envelope in ledger.joined(tags).items():
            for payload in self._payloads([envelope]):
                wanted |= ledger.in_pieces([seal(payload, self.new)], f"{name.rpartition('.')[0]}.")
                self.carried.add(payload)
        return {name: value for name, value in wanted.items() if tags.get(name) != value}

    def _payloads(self, envelopes: Iterable[str]) -> list[bytes]:
        signed = filter(None, (unseal(envelope, [self.old]) for envelope in envelopes))
        return [payload for payload in signed if not (self.has_leaked and _approves(payload))]


def _verdict(payload: bytes) -> str:
    return str(json.loads(payload)["predicate"].get("verdict", "attested"))


def _approves(payload: bytes) -> bool:
    return _verdict(payload) == "approved"
