"""Tells whether a registered version is still what was audited or approved.

Its files are fetched afresh each time, since MLflow lets artifacts be added and overwritten without a trace. Nothing is
loaded or scored here, so `verify` needs no runner and no validator.
"""

import os
from dataclasses import dataclass, replace
from pathlib import Path

from mfarm_gate.gate.candidate.abilities import ABILITIES
from mfarm_gate.gate.candidate.bound import require_bare_version, require_named_weights
from mfarm_gate.gate.candidate.identity import weights_digests
from mfarm_gate.gate.candidate.server.client import Client
from mfarm_gate.gate.candidate.server.fingerprint import change_since
from mfarm_gate.gate.candidate.stage import CandidateFacts, differences, require_unchanged
from mfarm_gate.gate.candidate.target import Target
from mfarm_gate.gate.config import Config
from mfarm_gate.gate.errors import AuditError, NotApproved, some
from mfarm_gate.gate.files import file_digest
from mfarm_gate.gate.registry.client import ignoring_failure
from mfarm_gate.gate.scoring.job import CANDIDATE
from mfarm_gate.gate.signing.objections import weight_files_digest
from mfarm_gate.gate.signing.statement import EndpointApproval, Statement, TableApproval, Version
from mfarm_gate.gate.workfolder import work_folder


@dataclass(frozen=True)
class Inspection:
    """An approved version, as it is now."""

    facts: CandidateFacts
    folder: Path  # of its staged files
    change: str | None  # completes "It was approved, but …". None if it is still what was approved


def inspect_approved(approval: Statement, config: Config, work: Path) -> Inspection:
    """Fetches the version into `work`, and compares it, and any server or table, with the approval.

    Raises `AuditError` if its files cannot be read.
    """
    if isinstance(approval, EndpointApproval):
        facts = fetch_settings(approval.version, work)
        return Inspection(facts, work / CANDIDATE, _server_change(approval, facts, config))
    if isinstance(approval, TableApproval):
        facts = fetch_settings(approval.version, work)
        change = _table_change(approval, facts, config)
        return Inspection(replace(facts, abilities=ABILITIES["table"]), work / CANDIDATE, change)
    facts = fetch_files(approval.version, config, work)
    return Inspection(facts, work / CANDIDATE, files_change(approval, facts))


def require_approval_of_files(approval: Statement, subject: str) -> None:
    """Raises `NotApproved` if the approval is of a server or a table. `subject` names the version in the message."""
    if isinstance(approval, EndpointApproval):
        raise NotApproved(f"{subject} was approved as {approval.endpoint}, which vouches for no file.")
    if isinstance(approval, TableApproval):
        raise NotApproved(f"{subject} was approved on {approval.table}, which vouches for no file.")


def coverage_notes(approval: Statement, config: Config) -> list[str]:
    """Says what an approval is of, where gate.yaml binds the version to something other than its files."""
    if isinstance(approval, TableApproval):
        table = config.table(str(approval.version))
        assert table is not None  # or the approval would not stand
        how = f"at the threshold '{table.threshold}'" if table.threshold else "with its levels"
        notes = [f"The approval is of {approval.table}, {how}, and of no file."]
        if not os.access(config.locate(table.file), os.R_OK):
            notes.append(f"{table.file} cannot be read on this host, so it was not compared with that digest.")
        return notes
    if isinstance(approval, EndpointApproval):
        return [f"The approval is of {approval.endpoint}, which still answers as it did, and of no file."]
    binding = config.binding(str(approval.version))
    return [f"The approval is of its files, and not of {binding}."] if binding else []


def files_change(approval: Statement, present: CandidateFacts) -> str | None:
    """Says how the files at hand differ from those that were approved, if they do."""
    changed = differences(approval.files, present.files)
    if approval.unscored_files is not None:
        changed += differences(approval.unscored_files, present.unscored)
    elif changed and all("chat_template" in path and path not in approval.files for path in changed):
        # An earlier release passed over a processor's template.
        return f"that audit did not use the chat template that it is served with ({some(changed)}). Audit it again."
    return f"its files have changed since ({some(changed)}). Audit it again." if changed else None


def _server_change(approval: EndpointApproval, present: CandidateFacts, config: Config) -> str | None:
    """Says how the server, or the version as it is at `present`, differs from what was approved."""
    if changed := differences(approval.endpoint.settings_files, present.files):
        return f"its files have changed since ({some(changed)}). Audit it again."
    binding = config.binding(str(approval.version))
    assert binding is not None  # and has the approval's terms, or that would not stand
    try:
        require_named_weights(present, binding.terms)
    except AuditError as error:
        return f"not with the files that it has now. {error}"
    systems = {name: (approval.systems or {})[name] for name in approval.endpoint.fingerprint.groups}
    usages = present.with_levels(approval.levels).usages(systems)
    try:
        change = change_since(approval.endpoint.fingerprint, Client(binding), usages)
    except AuditError as error:
        return f"its server cannot be checked. {error}"
    return f"{binding} is not the model that was audited: {change}. Audit it again." if change else None


def _table_change(approval: TableApproval, present: CandidateFacts, config: Config) -> str | None:
    """Says how the version, or its table, differs from what was approved. Only the audit's host needs the table."""
    binding = config.table(str(approval.version))
    assert binding is not None  # and has the approval's terms, or that would not stand
    try:
        require_bare_version(present, binding)
    except AuditError as error:
        return f"not with the files that it has now. {error}"
    try:
        digest = file_digest(config.locate(binding.file))
    except OSError:
        return None
    return None if digest == approval.table.digest else "its table of scores has changed since. Audit it again."


def require_still_registered(version: Version, audited: CandidateFacts, config: Config) -> None:
    """Raises `AuditError` unless the registry still holds the files that the audit began with."""
    with work_folder() as work:
        present = fetch_files(version, config, work) if audited.abilities.has_weights else fetch_settings(version, work)
    require_unchanged(audited, present.files, present.unscored)


def present_weights(version: Version, config: Config) -> set[str]:
    """Fetches a version's weights, and returns their digests. There are none if they cannot be read."""
    with ignoring_failure(), work_folder() as work:
        facts = fetch_files(version, config, work)
        return {*weights_digests(work / CANDIDATE, facts), *weight_files_digest(facts.files)}
    with ignoring_failure(), work_folder() as work:  # weights that only a server loads
        return set(fetch_settings(version, work).unscored.values())
    return set()


def held_weights(version: Version, bound: CandidateFacts, config: Config) -> set[str]:
    """Returns the digests of any weights that a bound version holds. Its binding says that they give its answers."""
    return {*bound.unscored.values(), *present_weights(version, config)} if bound.unscored else set()


def fetch_files(version: Version, config: Config, work: Path) -> CandidateFacts:
    """Stages a version's files in `work / CANDIDATE`, to be digested or copied but never loaded."""
    # Files that only a container may load are thus as safe here as they are in one.
    return Target(str(version), version).stage(config, work, work / CANDIDATE, contained=True, approved=True)


def fetch_settings(version: Version, work: Path) -> CandidateFacts:
    """Stages the files that say how a version is used, and digests any weights that it holds."""
    return Target(str(version), version).stage_unloaded(work, work / CANDIDATE)
