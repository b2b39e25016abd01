"""Fetches a version's approved files for a model server, and checks a folder against them."""

import shutil
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path

from gate.candidate import _deployed
from gate.candidate._kind import CLASSIFIER, backend_of
from gate.candidate._serving import serving_notes
from gate.candidate._serving_file import SERVING, Usage, describe_usages, quoted, read_serving_file
from gate.candidate.layout import Layout
from gate.candidate.parts import CONFIG, Folder
from gate.candidate.sources import FolderSource
from gate.config import Config
from gate.errors import AuditError, InputError, NotApproved, some
from gate.evidence.statement import Statement, Version, _EndpointApproval
from gate.files import _sync
from gate.registry._ledger import Standing
from gate.registry.versions import find_version
from gate.remedy.record import REMEDY, STAGED, Remedy, read_remedy
from gate.report.outputs import require_writable
from gate.words import STANDARD_QUANTIZATIONS
from gate.workfolder import work_folder
from pipelines.promotion.approvals import _trusted, governing, verify, verify_signature
from pipelines.promotion.serve import _require_as_audited
from pipelines.steps.target import Target

_DRAFT = ".fetching"  # inside --out, which may be a mount point that nothing can be renamed over


def fetch(model: str, out: Path, config: Config, policy: str | None = None) -> tuple[Version, Standing, list[str]]:
    """Writes the approved files to `out`, and says how to serve them. A second call adds only what is missing."""
    require_writable(out)
    version = _find(model, config)
    try:
        standing, approval = _approval(version, config, policy)
        with work_folder() as work:
            staged = work / "candidate"
            _stage(version, approval, config, work, staged)
            _require_plain(read_remedy(staged / STAGED))
            _write(staged, approval, out, lambda: _require_still(approval, config, policy))
        return version, standing, _terms(approval, out, config, policy)
    except NotApproved as error:
        return version, Standing(False, str(error)), []


def verify_files(
    model: str, folder: Path, config: Config, policy: str | None = None
) -> tuple[Version, Standing, list[str]]:
    """Checks the signature, and a folder in place of the registry's files. Says how to serve it."""
    if not folder.is_dir():
        raise InputError(f"{folder} is not a folder. Give --files the folder that the server loads.")
    version = _find(model, config)
    try:
        standing, approval = _approval(version, config, policy)
        if approval.unscored_files is None:  # that release checked no generation settings, which `verify` does now
            _, standing = verify(str(version), config, policy)
            if not standing.approved:
                raise NotApproved(standing.reason)
        if differences := _deployed.compare(folder, approval.files):
            raise NotApproved(
                f"It was {approval}, but {folder} does not hold the approved files. {differences} "
                "`mfarm-gate fetch` writes them to a new folder."
            )
        return version, standing, _terms(approval, folder, config, policy)
    except NotApproved as error:
        return version, Standing(False, str(error)), []


def _find(model: str, config: Config) -> Version:
    _trusted(config)
    return find_version(model)


def _approval(version: Version, config: Config, policy: str | None) -> tuple[Standing, Statement]:
    standing = verify_signature(version, config, policy)
    if not standing.approved or standing.statement is None:
        raise NotApproved(standing.reason)
    if isinstance(standing.statement, _EndpointApproval):
        raise NotApproved(f"It was approved as {standing.statement.endpoint}, which vouches for no file.")
    return standing, standing.statement


def _require_still(approval: Statement, config: Config, policy: str | None) -> None:
    """Asks again, as fetching and digesting take long, and a new verdict may have come."""
    if _approval(approval.version, config, policy)[1].files != approval.files:
        raise NotApproved("Other files of it have just been approved. Run this again.")


def _stage(version: Version, approval: Statement, config: Config, work: Path, staged: Path) -> None:
    target = Target(str(version), version)
    try:
        candidate = target.stage(config, work, staged, contained=True, approved=True)
    except AuditError as error:
        raise NotApproved(f"Its files cannot be checked. {error}") from None
    _require_as_audited(target, candidate, approval, config)


def _require_plain(remedy: Remedy) -> None:
    if remedy.offsets:
        raise NotApproved(
            "It was approved with offsets for each group, which a plain server would not apply. "
            "Serve it with `mfarm_gate.load`, or register a version without offsets."
        )


def _write(staged: Path, approval: Statement, out: Path, confirm: Callable[[], None]) -> None:
    """Copies what `out` lacks. Each file is copied, as a link would change with its original."""
    out.mkdir(parents=True, exist_ok=True)
    draft = out / _DRAFT
    shutil.rmtree(draft, ignore_errors=True)  # a killed fetch's
    found = _deployed.compare(out, approval.files)
    if found.changed or found.extra:
        others = replace(found, missing=[])
        raise InputError(f"{out} holds other files, and nothing is overwritten. {others} Choose another --out.")
    if not found.missing:
        return
    sources = _deployed.places(approval.files)
    try:
        draft.mkdir()
        for place in found.missing:
            (draft / place).parent.mkdir(parents=True, exist_ok=True)
            _sync(Path(shutil.copyfile(staged / sources[place], draft / place)))
        if changed := _deployed.compare(draft, approval.files).changed:
            raise NotApproved(f"Its files changed while they were copied ({some(changed)}).")
        confirm()
        for place in sorted(found.missing, key=lambda place: Path(place).name == CONFIG):  # nothing loads without it
            (out / place).parent.mkdir(parents=True, exist_ok=True)
            (draft / place).rename(out / place)
    finally:
        shutil.rmtree(draft, ignore_errors=True)


def _terms(approval: Statement, folder: Path, config: Config, policy: str | None) -> list[str]:
    """Says how a folder of approved files must be served. Raises if a plain server may not serve it."""
    remedy = read_remedy(folder / REMEDY)
    _require_plain(remedy)
    _require_still(approval, config, policy)
    audited = governing(approval.version, config, policy).policy.policy.audit.quantizations or STANDARD_QUANTIZATIONS
    return [f"The approved quantizations are: {', '.join(audited)}.", *_how_to_serve(approval, folder, remedy)]


def _how_to_serve(approval: Statement, folder: Path, remedy: Remedy) -> Iterator[str]:
    top = Folder(FolderSource(folder))
    layout = Layout(top, (top,))
    if _deployed.has_adapter(approval.files):
        layout = Layout(top.inner(_deployed.BASE), (), top.inner(_deployed.ADAPTER))
        yield f"Load {layout.base} with the adapter {layout.adapter}. The base alone is not approved."
    is_classifier = backend_of(layout) == CLASSIFIER
    serving = read_serving_file(top if SERVING in top.names() else None)
    usages = {name: _as_sent(serving.usage(name), remedy, is_classifier) for name in approval.benchmarks}
    yield from describe_usages(usages)
    if remedy.instruction and any(usage.system is None for usage in usages.values()):
        yield f"A space and this instruction must follow an unbound system prompt: {quoted(remedy.instruction)}"
    if not is_classifier:
        yield from serving_notes(layout)
        yield "Serve it at temperature 0, and with thinking off if its chat template has such a switch."


def _as_sent(usage: Usage, remedy: Remedy, is_classifier: bool) -> Usage:
    """Gives the system prompt whole, with the remedy's instruction."""
    if is_classifier:
        return replace(usage, system="")
    return usage if usage.system is None else replace(usage, system=remedy.system(usage.system))
