"""The one way to read and write signed verdicts. Each is a tag of its version; blocks and revocations also have copies.

They are kept in the registered model's tags, where the guard reads them and a new name takes them along. A second set,
in an experiment's tags, outlives the model too. A copy is the signed envelope itself, so making one needs no key.
Inconclusive tries are kept in the same two places.
"""

import json
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import timedelta
from functools import cache, cached_property
from typing import Any, NamedTuple, TypeVar

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey, Ed25519PublicKey

from mfarm_gate.gate.config import Governance
from mfarm_gate.gate.errors import AuditError, NotApproved, Unreachable
from mfarm_gate.gate.files import text_digest
from mfarm_gate.gate.registry.client import connect, equals_filter, ignoring_failure, mlflow_errors, pages
from mfarm_gate.gate.registry.versions import tag_version, tags_of
from mfarm_gate.gate.signing.attestation import is_attestation, unchecked_payload
from mfarm_gate.gate.signing.keys import SIGNED, is_malformed, malformed_reason, seal, signed_envelopes
from mfarm_gate.gate.signing.objections import ended_by, former_objections, unlisted_objections
from mfarm_gate.gate.signing.standing import Standing as Standing
from mfarm_gate.gate.signing.standing import standing, statements_in, trusted_statements
from mfarm_gate.gate.signing.statement import Statement, Version

# How the names of a model's signed tags begin.
KEPT, TRIED, FORMER_KEY = "gate_kept.", "gate_tried.", "gate_former_key."
APPEND_ONLY = (KEPT, TRIED, FORMER_KEY)
EXPERIMENT = "mfarm-gate-ledger"
_PIECE = 5000  # characters. MLflow's API takes more, but its columns for a model's and an experiment's tags do not
_MOST_PIECES = 100
_TAG_LIMIT = 100_000  # MLflow's, for a version's tag
_Result = TypeVar("_Result")


class NotApprovable(AuditError):
    """The candidate meets the policy, but something that came during its audit forbids the approval."""


class SignedTag(NamedTuple):
    """An entry of the ledger that is signed, and not yet stored."""

    version: Version
    name: str
    envelope: str


@dataclass(frozen=True)
class Ledger:
    """A version's signed verdicts, as they were at one moment. Only those that one of `keys` signed count."""

    version: Version
    keys: Sequence[Ed25519PublicKey]
    tags: Mapping[str, str] = field(repr=False)
    envelopes_of: Callable[[str], Sequence[str]] = field(repr=False)  # a registered model

    @classmethod
    def read(cls, version: Version, keys: Sequence[Ed25519PublicKey]) -> "Ledger":
        """Asks MLflow for the version's ledger as it is now."""
        return cls(version, keys, tags_of(version), cache(read_envelopes))

    @classmethod
    def of(cls, entity: Any, keys: Sequence[Ed25519PublicKey], envelopes: Sequence[str] | None = None) -> "Ledger":
        """Takes the ledger from a ModelVersion at hand. Its model's `envelopes` are read on need, unless given."""
        envelopes_of = cache(read_envelopes) if envelopes is None else lambda _: envelopes
        return cls(Version.of(entity), keys, entity.tags, envelopes_of)

    @classmethod
    def last_approvals(cls, model: str, keys: Sequence[Ed25519PublicKey]) -> list[Statement]:
        """Gives the newest approval of each of a model's versions, whatever has followed it, the latest first."""
        client = connect()
        with mlflow_errors(f"list the versions of {model}"):
            entities = _versions_of(client, model)
            if not entities and client.get_registered_model(model).latest_versions:
                raise AuditError(
                    f"MLflow's search hides {model}. Remove the tag `mlflow.prompt.is_prompt` from its versions."
                )
        approvals = filter(None, (cls.of(entity, keys).last_approval for entity in entities))
        return sorted(approvals, key=lambda approval: approval.issued, reverse=True)

    @staticmethod
    def archived(model: str, keys: Sequence[Ed25519PublicKey]) -> list[Statement]:
        """Reads the copies from every model that ever had this name, oldest first."""
        return trusted_statements(envelopes_in(_read_archive(model)), keys)

    @cached_property
    def statements(self) -> list[Statement]:
        """The verdicts about this very version, oldest first."""
        return [statement for statement in statements_in(self.tags, self.keys) if statement.version == self.version]

    @property
    def newest(self) -> Statement | None:
        return self.statements[-1] if self.statements else None

    @property
    def last_approval(self) -> Statement | None:
        """The newest approval, whatever has followed it."""
        return next((statement for statement in reversed(self.statements) if statement.verdict == "approved"), None)

    @cached_property
    def of_model(self) -> list[Statement]:
        """The verdicts about all the versions of its model, deleted ones too, oldest first."""
        return self._believed(self.envelopes_of(self.version.name))

    def with_archive(self) -> list[Statement]:
        """Adds to `of_model` what an audit must also answer: a deleted namesake's verdicts, and unlisted keys'."""
        name = self.version.name
        envelopes = [*self.envelopes_of(name), *envelopes_in(_read_archive(name))]
        believed = self._believed(envelopes)
        return sorted([*believed, *unlisted_objections(envelopes, believed)], key=lambda one: one.issued)

    def _believed(self, envelopes: Sequence[str]) -> list[Statement]:
        trusted = trusted_statements(envelopes, self.keys)
        return sorted([*trusted, *former_objections(envelopes, trusted, self.keys)], key=lambda one: one.issued)

    def standing(self, governance: Governance) -> Standing:
        """Tells whether the version is approved on gate.yaml's terms. Its files are not checked here."""
        of_model = self.of_model if self.last_approval else ()
        return standing(self.version, self.tags, governance, self.keys, of_model=of_model)

    @staticmethod
    def check(
        standing: Standing, compare: Callable[[Statement], _Result], read_again: Callable[[], Standing]
    ) -> tuple[Standing, _Result | None]:
        """Tells whether a version is still what was approved. `verify`, `fetch` and `load` all ask this.

        `compare` gets the files or the server that are to be used, and raises `NotApproved` unless the approval is of
        just those. Its result is returned only with an approval. `read_again` reads the ledger and the policy afresh.
        """
        # 1. An approval must stand.
        while approval := standing.approval:
            # 2. What is to be used must be what it names.
            try:
                result = compare(approval)
            except NotApproved as error:
                return Standing(False, str(error), approval), None
            # 3. That took long, so the same approval must still stand. A newer one is compared in its turn.
            standing = read_again()
            if standing.approval == approval:
                return standing, result
            del result  # it may be a loaded model, which would not fit twice
        return standing, None

    def require_approvable(self, approval: Statement) -> None:
        """Raises `NotApprovable` on a damaged verdict, or on an objection that came during the approval's audit."""
        if damage := malformed_reason(self.tags, self.keys):
            raise NotApprovable(f"It meets the policy, but cannot be approved. {damage}")
        if objection := ended_by(approval, [*self.of_model, *self.statements]):
            whose = "" if objection.version == self.version else f"the same model, as {objection.version}, "
            raise NotApprovable(
                f"It meets the policy, but {whose}was {objection}, during this audit: {objection.reason}"
            )

    def sign(self, statement: Statement, key: Ed25519PrivateKey) -> SignedTag:
        """Makes the ledger's next entry, without storing it."""
        if statement.verdict == "approved":
            self.require_approvable(statement)
        issued = statement.issued
        if self.newest:  # a slow clock must not put a block behind the approval that it follows
            issued = max(issued, self.newest.issued + timedelta(microseconds=1))
        envelope = seal(statement.model_copy(update={"issued": issued}).to_bytes(), key)
        if len(envelope) > _TAG_LIMIT:
            raise AuditError(
                f"The signed verdict has {len(envelope):,} characters, and MLflow keeps {_TAG_LIMIT:,}. "
                "Shorten the waivers' reasons, or save the model in fewer files."
            )
        return SignedTag(self.version, f"{SIGNED}{issued:%Y%m%dT%H%M%S.%f}.{statement.verdict}", envelope)

    @staticmethod
    def append(tag: SignedTag) -> None:
        """Stores a signed entry. If this raises, the entry may have been stored all the same."""
        try:
            tag_version(tag.version, {tag.name: tag.envelope})
        except Unreachable:
            raise
        except (AuditError, KeyboardInterrupt):
            if tags_of(tag.version).get(tag.name) != tag.envelope:  # otherwise only the reply was lost
                raise


def store_copies(model: str, approvals: bool = False, more: Iterable[str] = ()) -> None:
    """Writes each copy that the model or the experiment lacks. With `approvals`, the experiment gets those too.

    `more` are envelopes that no version holds.
    """
    client, (tags, versions), archived = connect(), read_model(model), _read_archive(model)
    copies = in_pieces(joined(tags, KEPT).values())
    copies |= _objections_among([*envelopes_in(archived), *more])
    for entity in versions:
        copies |= copies_of(entity.tags)
    with mlflow_errors(f"keep the blocks and revocations of {model}"):
        for name, value in copies.items() - tags.items():
            client.set_registered_model_tag(model, name, value)
        if approvals:
            copies |= in_pieces(_predicates(envelopes_in({}, versions)))
        if missing := copies.items() - archived.items():
            _write_archive(model, missing)


def store_try(model: str, envelope: str) -> None:
    """Stores a signed try in the experiment and on the model. It counts from either, so both are attempted."""
    pieces = in_pieces([envelope], TRIED)
    try:
        with mlflow_errors(f"count this try in the experiment '{EXPERIMENT}'"):
            _write_archive(model, pieces.items())
    except Unreachable:
        raise
    except AuditError:
        _tag_model(model, pieces)
        raise
    _tag_model(model, pieces)


def _tag_model(model: str, tags: Mapping[str, str]) -> None:
    with mlflow_errors(f"count this try of {model}"):
        for name, value in tags.items():
            connect().set_registered_model_tag(model, name, value)


def read_tries(model: str) -> list[str]:
    """Asks MLflow for the envelopes of a model's tries, and of any deleted namesake's."""
    with mlflow_errors(f"read the tries of {model}"):
        tags = connect().get_registered_model(model).tags
    return [*joined(tags, TRIED).values(), *joined(_read_archive(model), TRIED).values()]


def copies_of(version_tags: Mapping[str, str]) -> dict[str, str]:
    """Makes the model's tags that keep a version's verdicts."""
    return _objections_among(signed_envelopes(version_tags))


def envelopes_in(model_tags: Mapping[str, str], versions: Iterable[Any] = ()) -> list[str]:
    """Gathers the signed verdicts of a model: the copies in its tags, and those that are on its `versions`."""
    on_versions = [envelope for entity in versions for envelope in signed_envelopes(entity.tags)]
    return [*joined(model_tags, (KEPT, FORMER_KEY)).values(), *on_versions]


def joined(tags: Mapping[str, str], prefix: str | tuple[str, ...] = "") -> dict[str, str]:
    """Undoes `in_pieces`. Gives each whole envelope under the name that its pieces share."""
    names = sorted({name.rpartition(".")[0] for name in tags if name.startswith(prefix)})
    return {name: envelope for name in names if (envelope := _whole(tags, name))}


def _whole(tags: Mapping[str, str], name: str) -> str | None:
    """Joins pieces until they have the digest in their name. An owner can add more, which must not spoil them."""
    envelope = ""
    for number in range(_MOST_PIECES):
        if (piece := tags.get(f"{name}.{number:02}")) is None:
            break
        envelope += piece
        if name.endswith(short_digest(envelope)):
            return envelope
    return None


def read_envelopes(model: str) -> list[str]:
    """Asks MLflow for all the signed verdicts of a model."""
    return envelopes_in(*read_model(model))


def _objections_among(envelopes: Iterable[str]) -> dict[str, str]:
    """Copies the objections and overrules. An earlier release's revocation needs its audits too, for the files."""
    predicates = _predicates(envelopes)
    revoked = [
        one.get("version") for one in predicates.values() if one.get("verdict") == "revoked" and not one.get("identity")
    ]
    return in_pieces(
        envelope
        for envelope, one in predicates.items()
        if one.get("verdict") != "approved" or one.get("overruled") or one.get("version") in revoked
    )


def _predicates(envelopes: Iterable[str]) -> dict[str, dict[str, Any]]:
    """Reads each intact verdict without checking who signed it. Whoever relies on a copy checks that."""
    payloads = {one: unchecked_payload(one) for one in envelopes if not is_malformed("", one, ())}
    return {one: dict(json.loads(own)["predicate"]) for one, own in payloads.items() if not is_attestation(own)}


def in_pieces(envelopes: Iterable[str], prefix: str = KEPT) -> dict[str, str]:
    """Cuts envelopes into tags that a model and an experiment can hold."""
    return {
        f"{prefix}{short_digest(envelope)}.{start // _PIECE:02}": envelope[start : start + _PIECE]
        for envelope in envelopes
        for start in range(0, len(envelope), _PIECE)
    }


def read_model(model: str) -> tuple[dict[str, str], list[Any]]:
    """Reads a registered model's tags and its versions."""
    # The versions come first: the guard copies a version's verdicts to the model as it deletes that version.
    versions = read_versions(model)
    with mlflow_errors(f"read the verdicts of {model}"):
        return dict(connect().get_registered_model(model).tags), versions


def read_versions(model: str) -> list[Any]:
    """Lists a registered model's versions."""
    with mlflow_errors(f"read the verdicts of {model}"):
        return _versions_of(connect(), model)


def _versions_of(client: Any, model: str) -> list[Any]:
    found = pages(client.search_model_versions, filter_string=equals_filter("name", model))
    return [entity for entity in found if entity.name == model]


def _read_archive(model: str) -> dict[str, str]:
    """Reads the experiment's copies for a model's name, under the names that the model's own tags have."""
    with mlflow_errors(f"read the experiment '{EXPERIMENT}'"):
        experiment = connect().get_experiment_by_name(EXPERIMENT)
    prefix, tags = _archive_prefix(model), experiment.tags if experiment else {}
    return {name.removeprefix(prefix): value for name, value in tags.items() if name.startswith(prefix)}


def _write_archive(model: str, tags: Iterable[tuple[str, str]]) -> None:
    """Writes copies for a model's name to the experiment, which it makes the first time."""
    client = connect()
    if client.get_experiment_by_name(EXPERIMENT) is None:
        with ignoring_failure(), mlflow_errors("make an experiment"):  # another audit may have made it just now
            client.create_experiment(EXPERIMENT)
    experiment = client.get_experiment_by_name(EXPERIMENT).experiment_id
    for name, value in tags:
        client.set_experiment_tag(experiment, _archive_prefix(model) + name, value)


def _archive_prefix(model: str) -> str:
    return f"model.{short_digest(model)}."  # a tag's name takes fewer characters than a model's


def short_digest(text: str) -> str:
    return text_digest(text).removeprefix("sha256:")[:16]
