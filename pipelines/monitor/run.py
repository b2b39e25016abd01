"""Judges a version in service by its log or its traces, ends its approval on a breach, and charts the looks."""

import textwrap
from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from pathlib import Path
from typing import Any

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from mfarm_gate.gate.config import Config
from mfarm_gate.gate.errors import AuditError, GateError, InputError, Unreachable
from mfarm_gate.gate.explain.monitoring import headline
from mfarm_gate.gate.monitor.log import ANSWERS, VERSION, Log, columns_for, read_log
from mfarm_gate.gate.monitor.looks import Terms, groups_of, look_at, terms_as_signed, terms_of
from mfarm_gate.gate.monitor.record import Monitoring, Source
from mfarm_gate.gate.monitor.tally import public_count
from mfarm_gate.gate.policy.rule import Rule
from mfarm_gate.gate.policy.schema import Policy
from mfarm_gate.gate.record import Unusable
from mfarm_gate.gate.registry.ledger import Ledger
from mfarm_gate.gate.registry.looks import store_looks
from mfarm_gate.gate.registry.page import show_looks
from mfarm_gate.gate.registry.past import signed_audit
from mfarm_gate.gate.registry.traces import read_traces
from mfarm_gate.gate.registry.versions import find_version
from mfarm_gate.gate.report import monitoring as page
from mfarm_gate.gate.signing.keys import signing_key
from mfarm_gate.gate.signing.objections import in_force
from mfarm_gate.gate.signing.statement import Statement, Version, utc_now
from mfarm_gate.gate.tables import Table, packed, read_table, table_of
from mfarm_gate.gate.text import TextTable
from mfarm_gate.pipelines.monitor.status import governed_models, last_overrule
from mfarm_gate.pipelines.promotion.approvals import (
    governing,
    held_aliases,
    require_trusted_keys,
    revoke,
    show_revocation,
)

TRACES = "traces"  # in the place of a log's path
ASK_AT_A_TERMINAL = "At a terminal, `mfarm-gate monitor` says why."
_PLACEHOLDER = "{version}"
_NOT_SIGNED = {
    "traces": "An owner can write traces, so they end no approval. Confirm it with `mfarm-gate monitor {} LOG`.",
    "log": "Nothing is signed, so its approval has not ended. Set GATE_SIGNING_KEY to a trusted key, and run it again.",
}


@dataclass(frozen=True)
class MonitorRequest:
    """One version, and where its visits are."""

    version: Version
    log: Path | None  # None for its traces
    config: Config
    policy: str | None = None
    benchmark: str = ""
    is_shared: bool = False  # the log may hold other versions' rows, so each row must name its version


@dataclass(frozen=True)
class Outcome:
    """What monitoring found, and what was done about it."""

    request: MonitorRequest
    record: Monitoring | None = None  # None if no month with visits has ended
    actions: Sequence[str] = ()
    is_signed: bool = False  # a revocation stands for the breach
    is_complete: bool = True  # false if MLflow failed after a breach was found

    @property
    def is_breach(self) -> bool:
        return self.record is not None and self.record.result == "breach"

    @property
    def summary(self) -> str:
        if self.record is None:
            where = "traces" if self.request.log is None else "log"
            return f"NO LOOK YET: {self.request.version} has no visit in its {where} from a month that has ended."
        return " ".join([headline(self.record), *self.actions, *self.record.notes])

    @property
    def announcement(self) -> str:
        """The summary, if a person should hear of it."""
        return self.summary if self.record and self.record.result in ("breach", "drift") else ""

    @property
    def news(self) -> str:
        """Changes when the announcement says something new, and not when late rows move a figure."""
        return f"{self.record.looks[-1].month} {self.record.result} {self.is_signed}" if self.record else ""

    @property
    def blocks(self) -> list[str | TextTable]:
        if self.record is None:
            return [self.summary]
        opening, *rest = page.blocks(self.record)
        return [opening, *self.actions, *rest]

    def to_dict(self) -> dict[str, Any]:
        record = self.record
        return {
            "model": str(self.request.version),
            "source": record.source if record else None,
            "result": record.result if record else None,
            "signed": self.is_signed,
            "reason": self.summary,
            "looks": [dict(look) for look in record.looks] if record else [],
        }


def requests_for(
    model: str | None, log: str | None, config: Config, policy: str | None = None, benchmark: str = ""
) -> list[MonitorRequest]:
    """Lists what a call asks for. Without a model, that is every version in service."""
    if model is None:
        serving = [(one.name, number) for one in governed_models(config) for number in one.serving]
        versions = [find_version(f"models:/{name}/{number}") for name, number in serving]
    else:
        versions = [find_version(model)]
    if log is None:
        requests = [request for version in versions for request in scheduled(version, config)]
    else:
        requests = [_given(versions[0], log, config)]
    return [replace(request, policy=policy, benchmark=benchmark) for request in requests]


def _given(version: Version, log: str, config: Config) -> MonitorRequest:
    """Asks for a log on the command line. Once another version could have served, it may hold that one's visits."""
    if log == TRACES:
        return MonitorRequest(version, None, config)
    statements = Ledger.read(version, require_trusted_keys(config)).of_model
    has_others = any(one.verdict != "blocked" and one.version.key != version.key for one in statements)
    path = Path(log.replace(_PLACEHOLDER, str(version.number)))
    return MonitorRequest(version, path, config, is_shared=has_others and _PLACEHOLDER not in log)


def scheduled(version: Version, config: Config) -> list[MonitorRequest]:
    """Asks for the log that gate.yaml names for a version, if it names one, and for its traces."""
    traces, named = MonitorRequest(version, None, config), config.settings.logs.get(version.name)
    if named is None:
        return [traces]
    path = config.locate(named.replace(_PLACEHOLDER, str(version.number)))
    return [MonitorRequest(version, path, config, is_shared=_PLACEHOLDER not in named), traces]


def monitor(request: MonitorRequest) -> Outcome:
    """Judges the visits, and records the looks. Once a breach is found, a failure is reported beside it."""
    version, config, now = request.version, request.config, utc_now()
    keys, governance = require_trusted_keys(config), governing(version, config, request.policy)
    policy = governance.policy
    key = signing_key() if request.log else None
    key = key if key and key.public_key() in keys else None
    # 1. The signed audit gives the threshold and the baseline, and today's policy the limits.
    ledger = Ledger.read(version, keys)
    approval = ledger.standing(governance).approval or ledger.last_approval  # not a renewal that awaits sign-off
    if approval is None:
        raise InputError("It was never approved, so it has no threshold to be judged at. Audit it first.")
    terms, on_audit = _terms(approval, policy, now)
    # 2. Read the visits. Those from before a person overruled a revocation have been answered.
    log = _read(request, terms, approval.score_cut)
    if log is None:
        return Outcome(request)
    overruled = last_overrule(approval, ledger.of_model)
    visits = log.visits[log.visits["time"] > overruled] if overruled else log.visits
    # 3. Look at each month.
    found = look_at(visits, terms, now)
    if not found.looks:
        return Outcome(request)
    source: Source = "traces" if request.log is None else "signed log" if key else "log"
    notes = (*on_audit, *found.notes, *_notes_on(log))
    record = Monitoring(version=version, source=source, made=now, looks=found.looks, breach=found.breach, notes=notes)
    outcome = Outcome(request, record)
    if not found.breach:
        _show(record, request, key)
        return outcome
    # 4. Sign a breach before it is charted, since an owner could make that fail.
    try:
        if key and not found.is_in_doubt:
            outcome = _end_approval(outcome, found.breach, approval, policy)
        elif not found.is_in_doubt:
            outcome = replace(outcome, actions=[_NOT_SIGNED[source].format(version)])
        _show(record, request, key)
    except GateError as error:
        return _incomplete(outcome, error, was_to_sign=key is not None and not found.is_in_doubt)
    return outcome


def _terms(approval: Statement, policy: Policy, now: datetime) -> tuple[list[Terms], list[str]]:
    """Gives each cell's terms, and a note if the audit is lost. Only the baseline for drift needs that."""

    def is_waived(rule: Rule) -> bool:
        waiver = policy.waiver(rule.name, approval.version.name, approval.version.number)
        return waiver is not None and now <= waiver.ends

    rules = [rule for rule in policy.rules if not is_waived(rule)]
    try:
        return terms_of(signed_audit(approval).read(), rules), []
    except Unreachable:
        raise
    except AuditError as error:
        cause = error if isinstance(error, Unusable) else "MLflow does not send it"
        lost = f"Its signed audit cannot be used, because {cause}."
    if not approval.in_service:  # an earlier release's
        raise AuditError(f"{lost} Audit it again.")
    terms = [own for signed in approval.in_service for own in terms_as_signed(signed, rules)]
    return terms, [f"{lost} So drift is measured from the first month."]


def _read(request: MonitorRequest, terms: Sequence[Terms], cut: str) -> Log | None:
    """Reads the log or the traces. An error may quote a row, so its words are for the operator's terminal alone."""
    groups = groups_of(terms)
    try:
        table = _table(request, columns_for(groups))
        cells = [own.cell for own in terms]
        return read_log(table, request.version, cells, groups, request.benchmark, cut) if table else None
    except InputError as error:
        what = "log" if request.log else "traces"
        raise InputError(f"Its {what} cannot be read. {ASK_AT_A_TERMINAL}", private=str(error)) from None


def _table(request: MonitorRequest, columns: Sequence[str]) -> Table | None:
    if request.log is None:
        rows = read_traces(request.version, [name for name in columns if name != VERSION])
        if rows.columns.intersection(ANSWERS).empty:
            return None
        table = table_of(rows, columns, packed.PREDICTIONS)
        return Table("The traces", table.header, table.rows.set_axis(rows.index[table.rows.index - 2]))
    table = read_table(request.log, columns, limit=packed.PREDICTIONS)
    if request.is_shared and VERSION not in table:
        raise InputError(
            f"{request.log} may hold another version's visits. Add a column `{VERSION}`, "
            f"or keep a file for each version, and write {_PLACEHOLDER} in the path for its number."
        )
    return table


def _notes_on(log: Log) -> list[str]:
    faults = {
        "have no decision, or two at one time, and are left out": log.unusable,
        "have two labels at one time, and count as unlabelled": log.conflicts,
    }
    rounded = {fault: public_count(count) for fault, count in faults.items() if count}
    return [
        f"About {count:,} visits {fault}." if count else f"A few visits {fault}." for fault, count in rounded.items()
    ]


def _end_approval(outcome: Outcome, breach: str, approval: Statement, policy: Policy) -> Outcome:
    """Revokes the version, once. A run that was cut short is finished by the next."""
    version, config = approval.version, outcome.request.config
    ledger = Ledger.read(version, config.trusted_keys())
    earlier = [other for other in in_force(approval, ledger.of_model) if other.verdict == "revoked"]
    if earlier:
        ended = show_revocation(earlier[-1], ledger.keys) if earlier[-1] == ledger.newest else None
        done = f"{earlier[-1].told_to(version)} That stands."
    else:
        ended = revoke(str(version), textwrap.shorten(f"A breach in service. {breach}", 1000), config)
        done = "The breach is signed, and has ended its approval. Only `audit --overrule` can approve it again."
    same_weights = ended.same_weights if ended else ()
    others = [f"{other} holds the same weights, so its approval has ended too." for other in same_weights]
    return replace(outcome, actions=[done, *others, *held_aliases(version, policy)], is_signed=True)


def _show(record: Monitoring, request: MonitorRequest, key: Ed25519PrivateKey | None) -> None:
    link = store_looks(record, request.config.trusted_keys(), key, page.to_html)
    show_looks(record.version, record.source, f"{record.result}, to {record.looks[-1].month}", link)


def _incomplete(outcome: Outcome, error: GateError, was_to_sign: bool) -> Outcome:
    """Says what a failure after a breach has left undone. If MLflow is down, it is not asked."""
    missing = "The looks are not in MLflow."
    if was_to_sign and not outcome.is_signed:
        missing = "Its approval may not have ended: `mfarm-gate verify` will tell."
    return replace(outcome, actions=[*outcome.actions, f"{missing} {error}"], is_complete=False)
