"""Identifies the models that an earlier release blocked or revoked. It signed only the digests of whole files.

Each is fetched once. Its verdict is signed again with its identity, and kept beside the model's other copies.
"""

from collections.abc import Sequence
from pathlib import Path

from mfarm_gate.gate.candidate.identity import BENCHMARKS_SYSTEM, identify_files
from mfarm_gate.gate.candidate.target import Target
from mfarm_gate.gate.config import Config
from mfarm_gate.gate.registry.client import unless_refused
from mfarm_gate.gate.registry.ledger import keep
from mfarm_gate.gate.registry.past import signed_audit
from mfarm_gate.gate.registry.versions import entity_of
from mfarm_gate.gate.remedy.record import STAGED, read_remedy
from mfarm_gate.gate.signing.keys import seal
from mfarm_gate.gate.signing.objections import is_lifted, weight_files_digest, weights_of
from mfarm_gate.gate.signing.statement import Identity, Statement
from mfarm_gate.gate.workfolder import work_folder
from mfarm_gate.pipelines.audit.plan import AuditRequest


def with_identities(known: Sequence[Statement], model: str, request: AuditRequest) -> list[Statement]:
    """Adds to a model's verdicts each earlier objection with its identity, if its files can still be fetched."""
    assert request.key is not None
    statements, identified = list(known), {statement.id for statement in known if statement.identity}
    for objection in known:
        if objection.verdict == "approved" or objection.id in identified or is_lifted(objection, known):
            continue
        with unless_refused(), work_folder() as work:
            if identity := _identify(objection, known, request.config, work):
                # Where a policy of that release had no `confidence`, it judged the figures as measured.
                statements.append(objection.model_copy(update={"identity": identity, "as_measured": True}))
                keep(model, more=[seal(statements[-1].to_bytes(), request.key)])
    return sorted(statements, key=lambda statement: statement.issued)


def _identify(objection: Statement, known: Sequence[Statement], config: Config, work: Path) -> Identity | None:
    version, staged = objection.version, work / "candidate"
    entity_of(version)  # raises if it is deleted, and another has its number
    candidate = Target(str(version), version).stage(config, work, staged, contained=True, approved=True)
    audited = [own.files for own in known if own.version == version and own.files]
    if objection.verdict == "blocked":
        audited = [objection.files]
    if audited and candidate.files not in audited:  # they were overwritten, perhaps with the mended model
        return None
    systems = dict.fromkeys(_failed_benchmarks(objection), BENCHMARKS_SYSTEM)
    identity = identify_files(staged, candidate, read_remedy(staged / STAGED), systems)
    weights = {*identity.weights, *weights_of(objection, known), *weight_files_digest(candidate.files)}
    return Identity(weights=tuple(sorted(weights)), setups=identity.setups)


def _failed_benchmarks(objection: Statement) -> set[str]:
    if objection.run_id:
        with unless_refused():
            return {one.benchmark for one in signed_audit(objection).read().findings if one.status == "fail"}
    return set(objection.benchmarks)
