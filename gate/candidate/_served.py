"""Describes a candidate that is audited through its server. Of its files, only those on how it is used count."""

from pathlib import Path

from gate._endpoint.record import EndpointRecord, Fingerprint
from gate._endpoint.settings import Endpoint
from gate.candidate._serving_file import SERVING, STAGED_SERVING, find_serving_file, read_serving_file
from gate.candidate.parts import Folder
from gate.candidate.sources import FolderSource, Source
from gate.candidate.stage import Candidate, _link_or_copy, manifest
from gate.files import value_digest
from gate.remedy.record import REMEDY, STAGED


def stage_settings(source: Source, into: Path) -> Candidate:
    """Gathers and digests gate-serving.yaml and remedy.json, where the source has them."""
    top = Folder(source)
    serving = find_serving_file(top)
    if serving:
        _link_or_copy(source.fetch(serving.join(SERVING)).resolve(), into / STAGED_SERVING)
    if REMEDY in top.names():
        _link_or_copy(source.fetch(REMEDY).resolve(), into / STAGED)
    files = manifest(into)
    staged = Folder(FolderSource(into), "serving") if serving else None
    return Candidate(value_digest(files), files, {}, serving=read_serving_file(staged))


def with_server(settings: Candidate, endpoint: Endpoint, fingerprint: Fingerprint) -> Candidate:
    """Adds the server that answers for it."""
    record = EndpointRecord(terms=endpoint.terms, settings_files=settings.files, fingerprint=fingerprint)
    digest = value_digest([endpoint.terms, settings.files])
    return Candidate(digest, settings.files, {"model": str(endpoint)}, serving=settings.serving, endpoint=record)
