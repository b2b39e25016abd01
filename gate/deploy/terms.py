"""What an approval covers: which files, and under which system prompt."""

import json
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from mfarm_gate.gate.benchmark.folder import load_benchmark
from mfarm_gate.gate.candidate.approved import coverage_notes, files_change
from mfarm_gate.gate.candidate.stage import CandidateFacts
from mfarm_gate.gate.candidate.usage import Usage, describe_usages, quoted
from mfarm_gate.gate.config import Config
from mfarm_gate.gate.errors import AuditError, InputError, NotApproved
from mfarm_gate.gate.registry.past import signed_audits
from mfarm_gate.gate.signing.statement import Statement
from mfarm_gate.gate.terms import AUDIT

SYSTEM_NOT_FOUND = (
    "The system prompt that was audited is on record neither in the audit's run nor in a benchmark here. "
    "Restore either, or audit it again."
)


def require_as_audited(approval: Statement, staged: CandidateFacts, config: Config) -> None:
    """Raises `NotApproved` if the staged files, once loaded, may differ from what was audited."""
    if change := files_change(approval, staged):
        raise NotApproved(f"{approval.version} was {approval}, but {change}")
    has_code = any(path.endswith(".py") for path in staged.files)
    if has_code and config.settings.docker.allow_unsafe_files:
        raise NotApproved(
            f"{approval.version} may have been audited with its own code, which is not run here. Turn "
            "`docker.allow_unsafe_files` off in gate.yaml, and audit it again."
        )


def serving_notes(approval: Statement, present: CandidateFacts, config: Config) -> list[str]:
    """Says what the approval covers, and how the model must be served."""
    if not present.abilities.is_asked:
        return coverage_notes(approval, config)
    notes = list(present.notes)
    if notes and approval.unscored_files is None:
        notes.append("The release that approved it did not check those settings, so it is best audited again.")
    notes += coverage_notes(approval, config)
    present = present.with_levels(approval.levels)
    usages = bound_usages(approval, {name: present.usage(name) for name in approval.benchmarks}, config)
    notes += describe_usages(usages, present.abilities)
    if lacks_system(usages):
        notes.append(SYSTEM_NOT_FOUND)
    if present.instruction:
        notes.append(f"A space and this instruction must follow the system prompt: {quoted(present.instruction)}")
    return notes


def bound_usages(approval: Statement, own: Mapping[str, Usage], config: Config) -> dict[str, Usage]:
    """Gives the model's `own` usage in each benchmark that benchmark's system prompt, as audited, if it has none."""
    if not lacks_system(own):
        return dict(own)
    systems = approval.systems or _in_signed_audit(approval, config) or _in_benchmarks(approval, config)
    return {name: usage.with_system(systems.get(name)) for name, usage in own.items()}


def lacks_system(usages: Mapping[str, Usage]) -> bool:
    return any(usage.system is None for usage in usages.values())


def _in_signed_audit(approval: Statement, config: Config) -> dict[str, str]:
    """Reads the system prompts of an earlier release's approval from its audit.json. The earliest kept none there."""
    with suppress(AuditError):  # the run may be deleted, altered, or closed to this login
        for past in signed_audits(approval.version, config.trusted_keys()):
            if past.run_id == approval.run_id:
                with past.file(AUDIT, approval.audit_digest) as path:
                    benchmarks = json.loads(path.read_bytes())["benchmarks"]
                return {one["name"]: one["system"] for one in benchmarks if "system" in one}
    return {}


def _in_benchmarks(approval: Statement, config: Config) -> dict[str, str]:
    """Reads the system prompts from those of the benchmarks on this machine that have the signed digests."""
    governance = config.governance(approval.version.name)
    folders = {*(governance.benchmarks if governance else ()), *map(Path, approval.benchmark_folders or ())}
    systems = {}
    for folder in folders:
        with suppress(InputError, OSError):  # a machine that only deploys has no cases
            benchmark = load_benchmark(folder)
            if approval.benchmarks.get(benchmark.spec.name) == benchmark.digest:
                systems[benchmark.spec.name] = benchmark.spec.system
    return systems
