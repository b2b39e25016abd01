"""Every governed model at a glance. It reads signatures, and leaves the files to `verify`. Writes nothing."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Any

from mfarm_gate.gate.config import Config, Governance
from mfarm_gate.gate.errors import InputError
from mfarm_gate.gate.monitor.record import Result, Source
from mfarm_gate.gate.policy.schema import Promotion
from mfarm_gate.gate.registry.client import connect, mlflow_errors, pages
from mfarm_gate.gate.registry.ledger import Ledger, Standing, envelopes_in, read_model, read_versions
from mfarm_gate.gate.registry.looks import looks_in
from mfarm_gate.gate.registry.page import RUNNING
from mfarm_gate.gate.signing.objections import bearing_on
from mfarm_gate.gate.signing.statement import Statement, utc_now
from mfarm_gate.pipelines.promotion.approvals import require_trusted_keys

_NOTICE = timedelta(days=30)
_OVERDUE = timedelta(days=75)  # from a look's month beginning: that month, the next, and two weeks for its rows
_IS_PROMPT = "mlflow.prompt.is_prompt"
OPERATOR, OWNER, COMMITTEE = "the operator", "the owner", "the committee"


@dataclass(frozen=True)
class GovernedModel:
    """A registered model that gate.yaml governs, as it was at one moment."""

    name: str
    governance: Governance
    aliases: dict[str, int]  # the protected ones, `champion` first
    ledgers: dict[int, Ledger]  # by version

    @property
    def serving(self) -> list[int]:
        """Numbers the versions in service, the champion first."""
        promotion = self.governance.policy.promotion
        return list(dict.fromkeys(number for alias, number in self.aliases.items() if is_serving(alias, promotion)))

    def standing(self, number: int) -> Standing:
        if number not in self.ledgers:
            return Standing(False, f"MLflow's search hides it. Remove the tag `{_IS_PROMPT}` from it and its versions.")
        return self.ledgers[number].standing(self.governance)


@dataclass(frozen=True)
class ProtectedAlias:
    """A protected alias, the version that holds it, and whether that is approved."""

    alias: str
    version: int
    approved: bool
    reason: str


@dataclass(frozen=True)
class LastLook:
    month: str
    source: Source
    result: Result


@dataclass(frozen=True)
class Wait:
    """Something that a person must do."""

    who: str
    what: str


@dataclass(frozen=True)
class ModelStatus:
    """One row of `status`. Its standing, days and look are its champion's."""

    model: str
    champion: int | None
    standing: str
    days_left: int | None
    last_look: LastLook | None
    waits: list[Wait]
    aliases: list[ProtectedAlias]

    @property
    def lacks_approval(self) -> bool:
        return not all(holder.approved for holder in self.aliases)


def is_serving(alias: str, promotion: Promotion) -> bool:
    """Tells an alias that puts a version in service from one that only marks it as approved."""
    serving = {"champion", "production", *(name.casefold() for name in promotion.protected_aliases)}
    return promotion.protects(alias) and alias.strip().casefold() in serving


def is_due(approval: Statement, now: datetime) -> bool:
    """Tells if an approval has under 30 days left, or under a quarter of a short term."""
    if approval.verdict != "approved" or approval.expires is None:
        return False
    return approval.expires - now < min(_NOTICE, (approval.expires - approval.issued) / 4)


def last_overrule(approval: Statement, statements: Sequence[Statement]) -> datetime | None:
    """Tells when a person last overruled a revocation of these weights, which answered the visits until then."""
    revocations = {other.id for other in bearing_on(approval, statements) if other.verdict == "revoked"}
    return max((other.issued for other in statements if revocations & set(other.overruled)), default=None)


def governed_models(config: Config) -> list[GovernedModel]:
    """Reads every governed model, in the order of their names."""
    if not config.settings.models:
        raise InputError("No model is governed. List some under `models` in gate.yaml, or give --config.")
    keys = require_trusted_keys(config)
    with mlflow_errors("list its models"):
        search = connect().search_registered_models
        prompts = {entity.name: entity for entity in pages(search, filter_string=f"tag.`{_IS_PROMPT}` = 'true'")}
        entities = prompts | {entity.name: entity for entity in pages(search)}
    models = []
    for name, governance in config.governances_of(sorted(entities)).items():
        if name in prompts and not read_versions(name):  # a true prompt, and no model that an owner has tagged as one
            continue
        tags, versions = ({}, []) if name in prompts else read_model(name)
        envelopes = envelopes_in(tags, versions)
        ledgers = {int(entity.version): Ledger.of(entity, keys, envelopes) for entity in versions}
        models.append(GovernedModel(name, governance, _protected(entities[name], governance), ledgers))
    return models


def status(config: Config) -> list[ModelStatus]:
    """Gives a row for each governed model. Those with an alias that lacks an approval come first."""
    now = utc_now()
    return sorted((_status(model, now) for model in governed_models(config)), key=lambda row: not row.lacks_approval)


def _protected(entity: Any, governance: Governance) -> dict[str, int]:
    aliases = filter(governance.policy.promotion.protects, entity.aliases)
    in_order = sorted(aliases, key=lambda alias: (alias.casefold() != "champion", alias))
    return {alias: int(entity.aliases[alias]) for alias in in_order}


def _status(model: GovernedModel, now: datetime) -> ModelStatus:
    newest = max(model.ledgers, default=None)
    standings = {number: model.standing(number) for number in (*model.aliases.values(), newest) if number}
    holders = [
        ProtectedAlias(alias, n, standings[n].approved, standings[n].reason) for alias, n in model.aliases.items()
    ]
    waits = [wait for number in model.serving for wait in _waits_in_service(model, number, standings[number], now)]
    for holder in holders:
        if not holder.approved and not standings[holder.version].waits_for:
            waits.append(Wait(OPERATOR, f"move '{holder.alias}' off version {holder.version}, or have that approved"))
    if newest and newest not in model.serving and (wait := _wait_of_newest(model.ledgers[newest], standings[newest])):
        waits.append(wait)
    for number, standing in standings.items():
        for role in standing.waits_for:
            names = ", ".join(reviewer.name for reviewer in model.governance.reviewers if reviewer.has_role(role))
            waits.append(Wait(f"{role} ({names})" if names else role, f"sign off version {number}"))
    if not model.serving:
        return ModelStatus(model.name, None, "no champion", None, None, waits, holders)
    champion = model.serving[0]
    approval = standings[champion].approval
    days_left = (approval.expires - now).days if approval and approval.expires else None
    word = _in_a_word(standings[champion], now)
    return ModelStatus(model.name, champion, word, days_left, _last_look(model, champion), waits, holders)


def _in_a_word(standing: Standing, now: datetime) -> str:
    statement = standing.statement
    if standing.approved:
        return "approved"
    if statement and statement.verdict != "approved":
        return statement.verdict
    if statement and statement.has_expired(now):
        return "expired"
    return "awaits sign-off" if standing.waits_for else "unapproved"


def _last_look(model: GovernedModel, number: int) -> LastLook | None:
    """Gives a breach from any source, and otherwise the newest month. Of two alike, a signed one comes first."""
    if (ledger := model.ledgers.get(number)) is None:
        return None
    records = looks_in(ledger.version, ledger.tags, ledger.keys)
    if ledger.last_approval and (overruled := last_overrule(ledger.last_approval, ledger.of_model)):
        records = [record for record in records if record.made > overruled]
    if not records:
        return None
    record = max(records, key=lambda record: (bool(record.breach), record.looks[-1].month))
    return LastLook(record.looks[-1].month, record.source, record.result)


def _waits_in_service(model: GovernedModel, number: int, standing: Standing, now: datetime) -> Iterator[Wait]:
    approval, look = standing.approval, _last_look(model, number)
    if approval is None:
        return
    if is_due(approval, now) and not standing.waits_for:
        yield Wait(OPERATOR, f"audit version {number} again by {approval.expires:%Y-%m-%d}")
    if look is None:
        yield Wait(OPERATOR, f"monitor version {number}")
    elif look.result == "breach":
        yield Wait(OPERATOR, f"confirm the breach of version {number} from its log, or revoke it")
    elif look.month < f"{now - _OVERDUE:%Y-%m}":
        yield Wait(OPERATOR, f"monitor version {number} on newer rows")
    elif look.result == "drift":
        yield Wait(COMMITTEE, f"review the drift of version {number}")


def _wait_of_newest(ledger: Ledger, standing: Standing) -> Wait | None:
    """Says what keeps the newest version out of service, unless that is a sign-off or an audit under way."""
    number, shown = ledger.version.number, ledger.tags.get("gate_verdict")
    if standing.approved:
        return Wait(OWNER, f"promote version {number}")
    if standing.waits_for or shown == RUNNING:
        return None
    if standing.statement and standing.statement.verdict != "approved":
        return Wait(OWNER, f"replace version {number}, which was {standing.statement.verdict}")
    if shown == "inconclusive":
        return Wait(OPERATOR, f"audit version {number} on more cases")
    return Wait(OPERATOR, f"audit version {number}")
