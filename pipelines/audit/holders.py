"""Finds what relative rules compare with: an alias's holder or a fixed version, by its signed audits alone."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from io import BytesIO
from pathlib import Path

import pandas as pd
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PublicKey

from mfarm_gate.gate import limits
from mfarm_gate.gate.benchmark.encryption import decrypt
from mfarm_gate.gate.benchmark.folder import KEY
from mfarm_gate.gate.errors import InputError, some
from mfarm_gate.gate.metrics.cell import Records
from mfarm_gate.gate.metrics.figures import TOO_NEW, Figures
from mfarm_gate.gate.metrics.predictions import Predictions
from mfarm_gate.gate.policy.confidence import is_rate_rule
from mfarm_gate.gate.policy.finding import Context, Holder
from mfarm_gate.gate.policy.rounds import measure_under
from mfarm_gate.gate.policy.schema import Policy
from mfarm_gate.gate.record import Audit, BenchmarkFacts, Unusable
from mfarm_gate.gate.registry.ledger import Ledger
from mfarm_gate.gate.registry.past import PastAudit, signed_audit, signed_audits
from mfarm_gate.gate.registry.versions import aliases_of, find_version
from mfarm_gate.gate.signing.statement import Version
from mfarm_gate.gate.tables.packed import require_small_parquet
from mfarm_gate.gate.terms import ENCRYPTED_PREDICTIONS, PREDICTIONS, CellKey

_Wanted = dict[CellKey, str | None]  # the cells to compare, each with its benchmark's digest; None for a table


@dataclass
class Holders:
    """Looks up the holders of aliases. It remembers what it has read, so make a new one to see the registry anew."""

    policy: Policy
    keys: Sequence[Ed25519PublicKey]
    read: Callable[[PastAudit], Audit] = PastAudit.read
    _alias_holders: dict[tuple[str, str], tuple[Version, list[PastAudit]] | None] = field(default_factory=dict)
    _fixed_versions: dict[str, tuple[Version, list[PastAudit]]] = field(default_factory=dict)
    _approved: dict[str, list[Version]] = field(default_factory=dict)

    def context(
        self,
        model: str | None,
        version: Version | None,
        benchmarks: Sequence[BenchmarkFacts],
        cells: Collection[CellKey],
    ) -> Context:
        """Gathers the holders' figures. It raises if a blocking rule needs some that cannot be had."""
        digests, holders = {benchmark.name: benchmark.digest for benchmark in benchmarks}, {}
        for name, rules in self.policy.rules_by_holder().items():
            wanted = {key: digests[key.benchmark] for key in cells if any(rule.covers(key) for rule in rules)}
            is_fixed = any(rule.than and rule.than.version for rule in rules)
            holders[name] = (
                self._by_number(name, version, wanted) if is_fixed else self._by_alias(name, model, version, wanted)
            )
            passes_without_one = any(rule.than and rule.than.if_none == "pass" for rule in rules)
            if model is not None and holders[name].state == "nobody" and passes_without_one:
                holders[name] = self._stand_in(model, version, wanted) or holders[name]
        # On new cases, a fixed version and a champion would each wait for the other's figures. So the fixed one is
        # scored, and fails the rules that cannot be judged yet.
        is_fixed_version = str(version) in holders and holders[str(version)].state == "itself"
        if not is_fixed_version:
            self._require_figures(holders, cells)
        return Context(model, version.number if version else None, holders)

    def _require_figures(self, holders: Mapping[str, Holder], cells: Collection[CellKey]) -> None:
        """Raises if a blocking rule covers a cell in which its holder's figures are unknown."""
        for i, rule in enumerate(self.policy.rules):
            if rule.holder is None or not rule.blocks:
                continue
            holder = holders[rule.holder]
            if holder.state == "unknown" and any(rule.covers(key) and key not in holder.cells for key in cells):
                message = f"rule '{rule.name}' cannot compare with {rule.than}, because {holder.problem}."
                raise self.policy.lines.error(("rules", i), message)

    def _by_alias(self, alias: str, model: str | None, own: Version | None, wanted: _Wanted) -> Holder:
        """Finds the alias's holder. One whose last verdict is no approval is compared with all the same.

        If the candidate holds the alias, it counts as the holder only while its last signed verdict is an approval.
        """
        if model is None:
            return Holder("unknown", problem="this is not a registered version. Add --as NAME to say whose it is")
        held = self._alias_holder(model, alias)
        if held is None:
            return Holder("nobody")
        version, audits = held
        if version == own:  # or an owner could meet the rule by putting the alias on the candidate
            return Holder("itself" if self._is_approved(version) else "nobody", str(version))
        return replace(self._figures(version, audits, wanted), approved=self._is_approved(version))

    def _by_number(self, uri: str, own: Version | None, wanted: _Wanted) -> Holder:
        """Finds a version that the policy names, whatever its verdict. One that has taken its number will not do."""
        if uri not in self._fixed_versions:
            try:
                version = find_version(uri)
            except InputError:
                return Holder("unknown", problem="the registry has no such version. Name another in the policy")
            approved = (one.version for one in Ledger.archived(version.name, self.keys) if one.verdict == "approved")
            if any(other.number == version.number and other != version for other in approved):
                problem = "the version that was approved under that number was deleted. Name another in the policy"
                return Holder("unknown", problem=problem)
            self._fixed_versions[uri] = version, signed_audits(version, self.keys)
        version, audits = self._fixed_versions[uri]
        return Holder("itself", str(version)) if version == own else self._figures(version, audits, wanted)

    def _stand_in(self, model: str, own: Version | None, wanted: _Wanted) -> Holder | None:
        """Takes the last approved version for the holder, so that an owner gains nothing by removing the alias."""
        if model not in self._approved:
            self._approved[model] = [approval.version for approval in Ledger.last_approvals(model, self.keys)]
        for version in self._approved[model]:
            if version != own:
                holder = self._figures(version, signed_audits(version, self.keys), wanted)
                problem = f"no version holds it, so the last approved one stands in, and {holder.problem}"
                return replace(holder, stands_in=True, problem=problem, approved=self._is_approved(version))
        return None if self._approved[model] else self._deleted_stand_in(model, wanted)

    def _deleted_stand_in(self, model: str, wanted: _Wanted) -> Holder | None:
        """Takes the last approved version though it was deleted, so that an owner gains nothing by that either."""
        approvals = [statement for statement in Ledger.archived(model, self.keys) if statement.verdict == "approved"]
        if not approvals:
            return None
        version = approvals[-1].version
        audits = [signed_audit(approval) for approval in reversed(approvals) if approval.version == version]
        problem = (
            f"the last approved version, {version}, was deleted, and has no figures on these cases. "
            "Make this rule only warn until another version is approved"
        )
        return replace(self._figures(version, audits, wanted), stands_in=True, problem=problem)

    def _is_approved(self, version: Version) -> bool:
        """Tells whether its last signed verdict, under any policy, was an approval."""
        newest = Ledger.read(version, self.keys).newest
        return newest is not None and newest.verdict == "approved"

    def _figures(self, version: Version, audits: list[PastAudit], wanted: _Wanted) -> Holder:
        """Gathers a version's figures for the wanted cells, each from its newest signed audit on the same cases."""
        if None in wanted.values():
            problem = f"a table cannot show that it has the cases that {version} was audited on. Use `audit`"
            return Holder("unknown", str(version), problem=problem)

        cells: dict[CellKey, Figures] = {}
        runs, problem, stopped_early = [], "", False
        for audit in audits:
            named = audit.statement.benchmarks if audit.statement else {}
            keys = {key for key in wanted if key not in cells and named.get(key.benchmark) == wanted[key]}
            if not keys:
                continue
            try:
                stored = self.read(audit)
            except Unusable as error:  # no older audit stands in, or an owner could choose among them
                problem = f"the signed audit of {version} in the run {audit.run_id} cannot be used: {error}"
                break
            found = {cell.key: cell for cell in stored.cells if cell.key in keys and not cell.partial}
            stopped_early = stopped_early or any(cell.partial for cell in stored.cells if cell.key in keys)
            if found and stored.statistics == self.policy.statistics:
                cells |= found
                runs.append(audit.run_id)
        missing = [str(key) for key in wanted if key not in cells]
        if missing:
            if stopped_early and not problem:
                problem = f"the audit of {version} stopped early, and scored only part of {some(missing)}"
            problem = problem or f"{version} has no signed audit of {some(missing)} on these cases and statistics"
            problem += ". Audit that version first, under this policy and with the gate's signing key"
            if self.policy.confidence:
                problem += ". An inconclusive audit does not count: after one, add cases, or make this rule only warn"
        return Holder("unknown" if missing else "found", str(version), cells, tuple(runs), problem)

    def _alias_holder(self, model: str, alias: str) -> tuple[Version, list[PastAudit]] | None:
        if (model, alias) not in self._alias_holders:
            aliases = aliases_of(model)
            # `Champion` is protected as `champion` is, so it must not read as "no champion yet".
            alike = [number for name, number in sorted(aliases.items()) if name.casefold() == alias.casefold()]
            version = find_version(f"models:/{model}/{aliases.get(alias, alike[0])}") if alike else None
            self._alias_holders[model, alias] = (version, signed_audits(version, self.keys)) if version else None
        return self._alias_holders[model, alias]


def measured_under(policy: Policy, past: PastAudit, stored: Audit, folders: Sequence[Path]) -> Audit:
    """Gives the audit with its figures as this policy's statistics make them. Raises `Unusable` if it cannot.

    `folders` are those of the model's benchmarks, whose keys open encrypted rows.
    """
    why = _why_measure(policy, stored)
    if why is None:
        return stored
    if stored.predictions_digest is None:
        raise Unusable(f"{why}, and its per-case rows were not uploaded")
    if past.has(ENCRYPTED_PREDICTIONS):
        rows = _decrypted_rows(past, stored, folders)
        if rows is None:
            raise Unusable(
                f"{why}, and its per-case rows are encrypted. They open only if they are unchanged, and where "
                f"gate.yaml's `benchmarks` are at hand, each with the {KEY} that it had then"
            )
    else:
        with past.file(PREDICTIONS, stored.predictions_digest) as path:
            require_small_parquet(path)
            rows = pd.read_parquet(path)
    recorded = {cell.key: cell.metrics["noise"] for cell in stored.cells}
    noise = {key: value for key, value in recorded.items() if value is not None}
    sizes = {cell.key: cell.round.sizes for cell in stored.cells if cell.round}
    records = {cell.benchmark: Records(pd.DataFrame(), prevalence=cell.prevalence) for cell in stored.cells}
    before, cells = {cell.key: cell for cell in stored.cells}, []
    for cell in Predictions(rows, noise, records=records).cells():
        figures, old = measure_under(policy, cell, sizes.get(cell.key)), before[cell.key]
        # The rows hold no recorded group, and no statistic changes those figures.
        figures = replace(figures, recorded=old.recorded, overall=old.overall, correlations=old.correlations)
        cells.append(replace(figures, levels=old.levels, cuts=old.cuts))
    return stored.measured_again(cells, policy.statistics)


def _decrypted_rows(past: PastAudit, stored: Audit, folders: Sequence[Path]) -> pd.DataFrame | None:
    signed = past.statement.benchmark_folders if past.statement else None
    names, places = [benchmark.name for benchmark in stored.benchmarks], [*folders, *map(Path, signed or ())]
    with past.file(ENCRYPTED_PREDICTIONS, None) as path:
        if path.stat().st_size > limits.PREDICTION_BYTES:
            return None
        content = decrypt(path.read_bytes(), stored.predictions_digest or "", names, places)
    return None if content is None else pd.read_parquet(BytesIO(content))


def _why_measure(policy: Policy, stored: Audit) -> str | None:
    """Says why the stored figures will not do for this policy, if they will not."""
    if stored.statistics != policy.statistics:
        return "the statistics differ"
    for rule in policy.rules:
        if any(cell.undefined.get(rule.metric) == TOO_NEW for cell in stored.cells):
            return f"the policy needs {rule.metric}, and {TOO_NEW}"
    tested = [rule.metric for rule in policy.rules if policy.confidence and is_rate_rule(rule)]
    if any(cell.metrics[name] is not None and name not in cell.harm_counts for cell in stored.cells for name in tested):
        return f"`confidence` needs more counts, and {TOO_NEW}"
    if stored.predictions_digest and any(cell.may_hide_non_answers for cell in stored.cells):
        return "it counted non-answers as answers"
    return None
