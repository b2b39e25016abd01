"""The files of a version that gate.yaml binds to a server or to a table of scores. The gate runs none of them."""

import re
from codecs import BOM_UTF16_BE, BOM_UTF16_LE
from collections.abc import Collection, Mapping
from pathlib import Path, PurePosixPath
from typing import Any

from mfarm_gate.gate.candidate.abilities import ABILITIES
from mfarm_gate.gate.candidate.parts import TOKENIZER_FILES, Folder
from mfarm_gate.gate.candidate.sources import FolderSource, Source
from mfarm_gate.gate.candidate.stage import CandidateFacts, link_or_copy, manifest
from mfarm_gate.gate.candidate.table.record import TableBinding
from mfarm_gate.gate.candidate.usage import SERVING, STAGED_SERVING, find_serving_file, read_serving_file
from mfarm_gate.gate.errors import AuditError
from mfarm_gate.gate.files import file_digest, value_digest
from mfarm_gate.gate.remedy.record import REMEDY, STAGED

_WEIGHTS = "weights"  # the key of their digest, among a candidate's unscored files and a binding's terms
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
    unscored = {_WEIGHTS: digest} if digest else {}
    usage = read_serving_file(staged)
    return CandidateFacts(
        value_digest(files), files, {}, unscored=unscored, serving=usage, abilities=ABILITIES["served"]
    )


def require_named_weights(settings: CandidateFacts, terms: Mapping[str, Any]) -> None:
    """Raises unless a binding names just the weights that the version holds. Whoever loads it would get those."""
    held, named = settings.unscored.get(_WEIGHTS), terms.get(_WEIGHTS)
    if held == named:
        return
    if held is None:
        raise AuditError("Its entry in gate.yaml names weights, but the version holds none. Remove `weights` there.")
    problem = "other weights than its entry in gate.yaml names" if named else "weights, which this audit never runs"
    raise AuditError(
        f"The version holds {problem}. Register it without them. Or, if these very files give the answers, put this "
        f"line in its entry in gate.yaml, and audit it again: `{_WEIGHTS}: {held}`"
    )


def require_bare_version(held: CandidateFacts, binding: TableBinding) -> None:
    """Raises if a table's version holds anything that its users could take to have been audited."""
    if held.files:
        raise AuditError(
            f"The version holds a {SERVING} or a {REMEDY}, which a table's audit passes over. Register it without, "
            "and give the threshold under `tables` in gate.yaml."
        )
    require_named_weights(held, binding.terms)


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
