"""Writes the papers that a hospital files about a version, from its signed audit and its owner's word."""

from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path

from mfarm_gate.gate.config import Config
from mfarm_gate.gate.errors import AuditError, NotApproved
from mfarm_gate.gate.files import creating_folder, require_free
from mfarm_gate.gate.record import Unusable
from mfarm_gate.gate.registry.past import past_audits
from mfarm_gate.gate.report.files import require_writable
from mfarm_gate.gate.report.filing import chai, pages
from mfarm_gate.gate.report.filing.declared import blank_file, read_declared
from mfarm_gate.gate.report.filing.facts import Facts
from mfarm_gate.pipelines.promotion.approvals import governing, verify

BLANK = "declared.yaml"


@dataclass(frozen=True)
class Filed:
    status: str
    files: list[Path]
    missing: list[str]  # the keys that the owner has not declared


def write_papers(model: str, out: Path, declared_path: Path | None, config: Config, policy: str | None) -> Filed:
    """Writes the card and the record to a new folder. Without an owner's file, it adds a blank one."""
    require_writable(out)
    require_free(out)
    declared = read_declared(declared_path)
    facts = _facts(model, config, policy)
    papers = {
        "model-card.xml": chai.to_xml(facts, declared),
        "model-card.html": pages.card_page(facts, declared),
        "section-1557.html": pages.record_page(facts, declared),
    }
    if declared_path is None:
        papers[BLANK] = blank_file()
    with creating_folder(out) as draft:
        for name, text in papers.items():
            (draft / name).write_text(text, encoding="utf-8")
    return Filed(facts.status, [out / name for name in papers], declared.missing)


def _facts(model: str, config: Config, policy: str | None) -> Facts:
    """Takes the audit that decides the version's standing. After a revocation, that is the last one before it."""
    version, standing = verify(model, config, policy)
    file = governing(version, config, policy).policy
    signed = [(past, past.statement) for past in past_audits(config, version.name) if past.statement]
    own = [pair for pair in signed if pair[1].version == version and pair[1].policy_digest == file.digest]
    deciding = [pair for pair in own if pair[1] == standing.statement] or own
    if not deciding or standing.statement is None:
        raise NotApproved(f"{version} has no signed audit under its policy, so it has no figures. {standing.reason}")
    past, statement = deciding[-1]
    try:
        audit = past.read()
    except Unusable as error:
        raise AuditError(f"The signed audit of {version} cannot be used, because {error}. Audit it again.") from None
    earlier = [other for _, other in signed if other.verdict != "approved" and other.issued < statement.issued]
    is_this_block = statement.verdict == "blocked" and statement == standing.statement
    why = "" if is_this_block else standing.reason
    return Facts(statement, audit, standing.approved, why, earlier, datetime.now(UTC), policy_title=file.title)
