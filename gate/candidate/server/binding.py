"""A version that gate.yaml binds to a server: its files, and whether the server is the one that they say it is."""

import re
from codecs import BOM_UTF16_BE, BOM_UTF16_LE
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path, PurePosixPath
from typing import Any

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PublicKey

from mfarm_gate.gate.candidate.abilities import KINDS
from mfarm_gate.gate.candidate.parts import TOKENIZER_FILES, Folder
from mfarm_gate.gate.candidate.server.client import BadRequest, Client
from mfarm_gate.gate.candidate.server.fingerprint import change_since
from mfarm_gate.gate.candidate.server.record import Binding
from mfarm_gate.gate.candidate.sources import FolderSource, Source
from mfarm_gate.gate.candidate.stage import CandidateFacts, differences, link_or_copy, manifest
from mfarm_gate.gate.candidate.usage import SERVING, STAGED_SERVING, find_serving_file, read_serving_file
from mfarm_gate.gate.config import Config
from mfarm_gate.gate.errors import AuditError, some
from mfarm_gate.gate.files import file_digest, value_digest
from mfarm_gate.gate.registry.ledger import Ledger
from mfarm_gate.gate.remedy.record import REMEDY, STAGED
from mfarm_gate.gate.signing.statement import EndpointApproval, Version

WEIGHTS = "weights"  # the key of their digest, among a candidate's unscored files and a binding's terms
_WEIGHT_SUFFIXES = {
    ".safetensors", ".bin", ".gguf", ".ggml", ".llamafile", ".onnx", ".onnx_data", ".pt", ".pth", ".pte", ".ckpt",
    ".pkl", ".pickle", ".joblib", ".h5", ".hdf5", ".keras", ".msgpack", ".npz", ".npy", ".pb", ".tflite", ".engine",
    ".nemo", ".mlmodel", ".lgb", ".zip", ".tar", ".gz", ".tgz", ".zst",
}  # fmt: skip
_GGUF_OR_SAFETENSORS = re.compile(rb'GGUF.\0\0\0|.{4}\0{4}\{"', re.DOTALL)
_NEVER_LOADED = (SERVING, ".DS_Store")
_DOCUMENT_SUFFIXES = {
    ".md", ".html", ".pdf", ".docx", ".xlsx", ".pptx", ".png", ".jpg", ".jpeg", ".gif", ".webp", ".svg", ".parquet",
}  # fmt: skip


def stage_settings(source: Source, paths: Collection[str], into: Path) -> CandidateFacts:
    """Gathers and digests gate-serving.yaml and remedy.json, and digests any weights. `paths` are all of its files."""
    top = Folder(source)
    serving = find_serving_file(top, [top.inner(str(PurePosixPath(path).parent)) for path in paths if "/" in path])
    if serving:
        link_or_copy(serving.fetch(SERVING).resolve(), into / STAGED_SERVING)
    if REMEDY in top.names():
        link_or_copy(top.fetch(REMEDY).resolve(), into / STAGED)
    files = manifest(into)
    staged = Folder(FolderSource(into), "serving") if serving else None
    digest = _weights_digest(source, paths)
    unscored = {WEIGHTS: digest} if digest else {}
    usage = read_serving_file(staged)
    return CandidateFacts(value_digest(files), files, {}, unscored=unscored, serving=usage, abilities=KINDS["served"])


def require_named_weights(settings: CandidateFacts, terms: Mapping[str, Any]) -> None:
    """Raises unless a binding names just the weights that the version holds. Whoever loads it would get those."""
    held, named = settings.unscored.get(WEIGHTS), terms.get(WEIGHTS)
    if held == named:
        return
    if held is None:
        raise AuditError("Its entry in gate.yaml names weights, but the version holds none. Remove `weights` there.")
    problem = "other weights than its entry in gate.yaml names" if named else "weights, which this audit never runs"
    raise AuditError(
        f"The version holds {problem}. Register it without them. Or, if these very files give the answers, put this "
        f"line in its entry in gate.yaml, and audit it again: `{WEIGHTS}: {held}`"
    )


def server_change(approval: EndpointApproval, present: CandidateFacts, config: Config) -> str | None:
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


def require_own_answers(binding: Binding, version: Version, keys: Sequence[Ed25519PublicKey]) -> None:
    """Raises if the server still answers as it did when another version was approved under the same served name."""
    alike = []
    for approval in Ledger.last_approvals(version.name, keys):
        if not isinstance(approval, EndpointApproval) or approval.version == version:
            continue
        if approval.endpoint.terms["served_model"] == binding.served_model and _still_serves(approval, binding):
            alike.append(str(approval.version))
    if alike and binding.same_model_as not in alike:
        raise AuditError(
            f"{binding} answers as it did when {alike[0]} was approved, so it may still serve that version. Load "
            f"{version} there. If it is the same model, add `same_model_as: {alike[0]}` to its entry in gate.yaml."
        )


def _still_serves(approval: EndpointApproval, binding: Binding) -> bool:
    as_asked_then = binding.model_copy(update={"request": approval.endpoint.terms["request"]})
    try:
        return change_since(approval.endpoint.fingerprint, Client(as_asked_then), {}) is None
    except BadRequest as error:  # new server software could refuse them too, with the same model
        if binding.same_model_as == str(approval.version):
            return True
        raise AuditError(
            f"Whether {binding} still serves {approval.version} cannot be told. {error} "
            f"Serve {binding.model} under a name of its own."
        ) from None


def _weights_digest(source: Source, paths: Collection[str]) -> str | None:
    """Digests the weights together with all that may be loaded beside them. It is None if there are no weights."""
    files = {path: source.fetch(str(path)) for path in map(PurePosixPath, paths) if path.name not in _NEVER_LOADED}
    weights = {path for path, file in files.items() if _holds_weights(path, file)}
    if not weights:
        return None
    loadable = weights | {path for path in files if path.suffix.lower() not in _DOCUMENT_SUFFIXES}
    return value_digest({str(path): file_digest(files[path]) for path in sorted(loadable)})


def _holds_weights(path: PurePosixPath, file: Path) -> bool:
    """Takes any binary file but a document or a tokenizer for weights.

    So is an MLmodel, by which MLflow loads a model that may be all text, as trees and code are.
    """
    with file.open("rb") as opened:
        start = opened.read(250_000)
    if path.suffix.lower() in _WEIGHT_SUFFIXES or _GGUF_OR_SAFETENSORS.match(start):
        return True
    if path.name in TOKENIZER_FILES or path.suffix.lower() in _DOCUMENT_SUFFIXES:
        return False
    is_binary = b"\0" in start and not start.startswith((BOM_UTF16_LE, BOM_UTF16_BE))
    return is_binary or path.name.lower() == "mlmodel"
