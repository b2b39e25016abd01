"""Copies of the signed verdicts that must outlive their version: blocks, revocations, and what overruled them.

They are kept in the registered model's tags, where the guard reads them and a new name takes them along. A second set,
in an experiment's tags, outlives the model too. A copy is the signed envelope itself, so making one needs no key.
"""

import json
from base64 import b64decode
from collections import defaultdict
from collections.abc import Iterable, Mapping
from typing import Any

from gate.evidence._malformed import SIGNED, is_malformed
from gate.files import text_digest
from gate.registry.client import connect, mlflow_errors, unless_refused
from gate.registry.search import _equals, pages

KEPT = "gate_kept."  # how the name of a copy's tag begins
EXPERIMENT = "mfarm-gate-ledger"
_PIECE = 5000  # characters. MLflow's API takes more, but its columns for a model's and an experiment's tags do not


def copies_of(version_tags: Mapping[str, str]) -> dict[str, str]:
    """Makes the model's tags that keep a version's verdicts."""
    return _objections_among(_signed(version_tags).values())


def envelopes_in(model_tags: Mapping[str, str], versions: Iterable[Any] = ()) -> list[str]:
    """Gathers the signed verdicts of a model: the copies in its tags, and those that are on its `versions`."""
    pieces = defaultdict(list)
    for name, value in sorted(model_tags.items()):
        if name.startswith(KEPT):
            pieces[name.rpartition(".")[0]].append(value)
    on_versions = [envelope for entity in versions for envelope in _signed(entity.tags).values()]
    return [*("".join(own) for own in pieces.values()), *on_versions]


def read_envelopes(model: str) -> list[str]:
    """Asks MLflow for all the signed verdicts of a model."""
    return envelopes_in(*_read(model))


def read_archived(model: str) -> list[str]:
    """Asks MLflow for the copies from every model that ever had this name."""
    return envelopes_in(_archived(model))


def keep(model: str, approvals: bool = False, more: Iterable[str] = ()) -> None:
    """Writes each copy that the model or the experiment lacks. With `approvals`, the experiment gets those too.

    `more` are envelopes that no version holds.
    """
    client, (tags, versions), archived = connect(), _read(model), _archived(model)
    copies = {name: value for name, value in tags.items() if name.startswith(KEPT)}
    copies |= _objections_among([*envelopes_in(archived), *more])
    for entity in versions:
        copies |= copies_of(entity.tags)
    with mlflow_errors(f"keep the blocks and revocations of {model}"):
        for name, value in copies.items() - tags.items():
            client.set_registered_model_tag(model, name, value)
        if approvals:
            copies |= _in_pieces(_predicates(envelopes_in({}, versions)))
        if missing := copies.items() - archived.items():
            experiment = _experiment_id(client)
            for name, value in missing:
                client.set_experiment_tag(experiment, _archive_prefix(model) + name, value)


def _signed(tags: Mapping[str, str]) -> dict[str, str]:
    return {name: value for name, value in tags.items() if name.startswith(SIGNED)}


def _objections_among(envelopes: Iterable[str]) -> dict[str, str]:
    """Copies the objections and overrules. An earlier release's revocation needs its audits too, for the files."""
    predicates = _predicates(envelopes)
    revoked = [
        one.get("version") for one in predicates.values() if one.get("verdict") == "revoked" and not one.get("identity")
    ]
    return _in_pieces(
        envelope
        for envelope, one in predicates.items()
        if one.get("verdict") != "approved" or one.get("overruled") or one.get("version") in revoked
    )


def _predicates(envelopes: Iterable[str]) -> dict[str, dict[str, Any]]:
    """Reads each intact envelope without checking who signed it. Whoever relies on a copy checks that."""
    intact = [envelope for envelope in envelopes if not is_malformed("", envelope, ())]
    return {one: dict(json.loads(b64decode(json.loads(one)["payload"]))["predicate"]) for one in intact}


def _in_pieces(envelopes: Iterable[str]) -> dict[str, str]:
    return {
        f"{KEPT}{_short_digest(envelope)}.{start // _PIECE:02}": envelope[start : start + _PIECE]
        for envelope in envelopes
        for start in range(0, len(envelope), _PIECE)
    }


def _read(model: str) -> tuple[dict[str, str], list[Any]]:
    client = connect()
    with mlflow_errors(f"read the verdicts of {model}"):
        # The versions come first: the guard copies a version's verdicts to the model as it deletes that version.
        found = pages(client.search_model_versions, filter_string=_equals("name", model))
        versions = [entity for entity in found if entity.name == model]
        return dict(client.get_registered_model(model).tags), versions


def _archived(model: str) -> dict[str, str]:
    with mlflow_errors(f"read the experiment '{EXPERIMENT}'"):
        experiment = connect().get_experiment_by_name(EXPERIMENT)
    prefix, tags = _archive_prefix(model), experiment.tags if experiment else {}
    return {name.removeprefix(prefix): value for name, value in tags.items() if name.startswith(prefix)}


def _experiment_id(client: Any) -> str:
    if client.get_experiment_by_name(EXPERIMENT) is None:
        with unless_refused(), mlflow_errors("make an experiment"):  # another audit may have made it just now
            client.create_experiment(EXPERIMENT)
    return str(client.get_experiment_by_name(EXPERIMENT).experiment_id)


def _archive_prefix(model: str) -> str:
    return f"model.{_short_digest(model)}."  # a tag's name takes fewer characters than a model's


def _short_digest(text: str) -> str:
    return text_digest(text).removeprefix("sha256:")[:16]
