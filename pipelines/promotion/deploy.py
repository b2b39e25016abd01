"""Fetches a version's approved files for a model server, and checks a folder against them."""

import hashlib
import shutil
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import cache
from pathlib import Path

from mfarm_gate.gate.candidate.approved import fetch_files, require_approval_of_files
from mfarm_gate.gate.candidate.layout import abilities_of
from mfarm_gate.gate.candidate.parts import CONFIG
from mfarm_gate.gate.candidate.usage import describe_usages, read_serving_file
from mfarm_gate.gate.config import Config
from mfarm_gate.gate.deploy import terms
from mfarm_gate.gate.deploy.command import serving_commands
from mfarm_gate.gate.deploy.folder import SignedFiles, compare, original, places, with_rewrites
from mfarm_gate.gate.deploy.rewrites import rewrites, served_quantization
from mfarm_gate.gate.errors import AuditError, InputError, NotApproved, some
from mfarm_gate.gate.files import file_digest, require_writable, sync_to_disk
from mfarm_gate.gate.registry.ledger import Standing
from mfarm_gate.gate.remedy.record import REMEDY, Remedy, read_remedy
from mfarm_gate.gate.scoring.features import MLMODEL
from mfarm_gate.gate.scoring.job import CANDIDATE
from mfarm_gate.gate.signing.statement import Statement, Version
from mfarm_gate.gate.workfolder import work_folder
from mfarm_gate.pipelines.promotion.approvals import (
    Conditions,
    audited_quantizations,
    check_model,
    compare_registered,
    read_standing,
)

_DRAFT = ".fetching"  # inside --out, which may be a mount point that nothing can be renamed over
_LOADED_FIRST = (CONFIG, MLMODEL)  # nothing loads without one, so they are put in place last


def fetch(model: str, out: Path, config: Config, policy: str | None = None) -> tuple[Version, Standing, Sequence[str]]:
    """Writes the approved files to `out`, and says how to serve them. A second call adds only what is missing."""
    require_writable(out)

    def compare_and_write(approval: Statement) -> Conditions:
        require_approval_of_files(approval, "It")
        audited = audited_quantizations(approval.version, config, policy)
        with work_folder() as work:
            signed = _stage(approval, config, work)
            instructions = _instructions(approval, signed, audited, out, config)
            made = rewrites(signed.layout, served_quantization(audited))
            rewritten = {place: _save(content, work / "rewritten" / place) for place, content in made.items()}
            _write(approval, signed, rewritten, out, lambda: _require_still_approved(approval, config, policy))
        return Conditions(instructions=instructions)

    return check_model(model, config, policy, compare_and_write)


def verify_files(
    model: str, folder: Path, config: Config, policy: str | None = None
) -> tuple[Version, Standing, Sequence[str]]:
    """Checks the signature, and a folder in place of the registry's files. Says how to serve it."""
    if not folder.is_dir():
        raise InputError(f"{folder} is not a folder. Give --files the folder that the server loads.")

    def compare_folder(approval: Statement) -> Conditions:
        require_approval_of_files(approval, "It")
        # A release that listed no unscored files checked no generation settings either, which `verify` does now.
        notes = compare_registered(approval, config).notes if approval.unscored_files is None else ()
        audited = audited_quantizations(approval.version, config, policy)
        signed = _check_folder(approval, served_quantization(audited), folder)
        return Conditions(notes, _instructions(approval, signed, audited, folder, config))

    return check_model(model, config, policy, compare_folder)


def _require_still_approved(approval: Statement, config: Config, policy: str | None) -> None:
    """Reads the ledger before the copies are put in place, so that a revocation meanwhile leaves nothing to load."""
    standing = read_standing(approval.version, config, policy)
    if standing.approval is None:
        raise NotApproved(standing.reason)
    require_approval_of_files(standing.approval, "It")
    if standing.approval.files != approval.files:
        raise NotApproved("Other files of it have just been approved. Run this again.")


def _stage(approval: Statement, config: Config, work: Path) -> SignedFiles:
    try:
        staged = fetch_files(approval.version, config, work)
    except AuditError as error:
        raise NotApproved(f"Its files cannot be checked. {error}") from None
    terms.require_as_audited(approval, staged, config)
    return SignedFiles({place: work / CANDIDATE / path for place, path in places(approval.files).items()})


def _signed_digests(approval: Statement) -> dict[str, str]:
    return {place: approval.files[path] for place, path in places(approval.files).items()}


def _remedy_without_offsets(signed: SignedFiles) -> Remedy:
    """Reads the remedy, and raises if it is one that a plain server cannot apply."""
    remedy = read_remedy(signed.paths[REMEDY]) if REMEDY in signed.paths else Remedy()
    if remedy.offsets:
        raise NotApproved(
            "It was approved with offsets for each group, which a plain server would not apply. "
            "Serve it with `mfarm_gate.load`, or register a version without offsets."
        )
    return remedy


def _save(content: Iterable[bytes], path: Path) -> Path:
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("wb") as file:
        file.writelines(content)
    return path


def _digest_of(content: Iterable[bytes]) -> str:
    digest = hashlib.sha256()
    for chunk in content:
        digest.update(chunk)
    return f"sha256:{digest.hexdigest()}"


def _write(
    approval: Statement, signed: SignedFiles, rewritten: Mapping[str, Path], out: Path, confirm: Callable[[], None]
) -> None:
    """Copies what `out` lacks. Each file is copied, as a link would change with its original."""
    out.mkdir(parents=True, exist_ok=True)
    draft = out / _DRAFT
    shutil.rmtree(draft, ignore_errors=True)  # a killed fetch's
    digests, digest = _signed_digests(approval), cache(file_digest)
    wanted = with_rewrites(digests, {place: digest(path) for place, path in rewritten.items()})
    found = compare(out, wanted, digest)
    # A signed file may give way to its rewrite, as it is kept among the originals.
    unrewritten = [place for place in found.changed if digest(out / place) == digests.get(place)]
    if others := replace(found, changed=[place for place in found.changed if place not in unrewritten], missing=[]):
        raise InputError(f"{out} holds other files, and nothing is overwritten. {others} Choose another --out.")
    lacking = [*found.missing, *unrewritten]
    if not lacking:
        return
    sources = with_rewrites(signed.paths, rewritten)
    try:
        for place in lacking:
            (draft / place).parent.mkdir(parents=True, exist_ok=True)
            sync_to_disk(Path(shutil.copyfile(sources[place], draft / place)))
        if changed := compare(draft, wanted).changed:
            raise NotApproved(f"Its files changed while they were copied ({some(changed)}).")
        confirm()
        for place in sorted(lacking, key=lambda place: Path(place).name in _LOADED_FIRST):
            (out / place).parent.mkdir(parents=True, exist_ok=True)
            (draft / place).replace(out / place)
    finally:
        shutil.rmtree(draft, ignore_errors=True)


def _check_folder(approval: Statement, quantization: str, folder: Path) -> SignedFiles:
    """Finds the signed files in a folder, and raises unless it holds just what `fetch` makes of them."""
    digests, digest = _signed_digests(approval), cache(file_digest)
    # 1. Each signed file is there: among the originals, or else in its own place.
    found_at = {place: original(place) if (folder / original(place)).is_file() else place for place in digests}
    differences = replace(compare(folder, {found_at[place]: digests[place] for place in digests}, digest), extra=[])
    signed = SignedFiles({place: folder / path for place, path in found_at.items()})
    if not differences:
        # 2. The rest is what they are rewritten to. Only now are they trusted enough to be read.
        _remedy_without_offsets(signed)
        rewritten = {place: _digest_of(content) for place, content in rewrites(signed.layout, quantization).items()}
        differences = compare(folder, with_rewrites(digests, rewritten), digest)
    if differences:
        raise NotApproved(
            f"It was {approval}, but {folder} does not hold the approved files. {differences} `mfarm-gate fetch` "
            f"writes them, at {quantization} and with sampling and thinking off."
        )
    return signed


def _instructions(
    approval: Statement, signed: SignedFiles, audited: list[str], folder: Path, config: Config
) -> list[str]:
    """Says how the folder is served. Raises if a plain server may not serve it."""
    remedy, layout, quantization = _remedy_without_offsets(signed), signed.layout, served_quantization(audited)
    serving = read_serving_file(layout.serving)
    usages = {name: serving.usage(name, approval.levels.get(name)) for name in approval.benchmarks}
    if not abilities_of(layout).takes_system_prompt:
        usages = {name: replace(usage, system="") for name, usage in usages.items()}
    else:
        usages = {
            name: usage if usage.system is None else replace(usage, system=remedy.system(usage.system))
            for name, usage in terms.bound_usages(approval, usages, config).items()
        }
    lines = [f"The folder loads at {quantization}. The approved quantizations are: {', '.join(audited)}."]
    lines += describe_usages(usages, abilities_of(layout))
    if terms.lacks_system(usages):
        lines += [terms.SYSTEM_NOT_FOUND, *remedy.describe()]
    return [*lines, *serving_commands(approval.version, layout, quantization, usages, folder.absolute())]
