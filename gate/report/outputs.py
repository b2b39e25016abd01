"""The folder that --out names."""

import os
from datetime import UTC, datetime
from pathlib import Path

import pandas as pd

from gate.errors import InputError
from gate.evidence._file_names import AUDIT, CARD, DATA_DOCS, GROUPS, PREDICTIONS, REPORT
from gate.evidence.audit import Audit
from gate.files import file_digest, replacing
from gate.report._record import Record

__all__ = [
    "AUDIT", "CARD", "EARLIER", "PREDICTIONS", "REPORT", "require_writable", "set_aside", "write_outputs",
    "write_predictions",
]  # fmt: skip

EARLIER = "earlier"


def require_writable(folder: Path, *, _option: str = "--out") -> None:
    """Refuses a folder that cannot be written. It is called first, so that no scoring is lost to a wrong --out."""
    nearest = next(path for path in (folder.absolute(), *folder.absolute().parents) if os.path.lexists(path))
    if not nearest.is_dir() or not os.access(nearest, os.W_OK | os.X_OK):
        raise InputError(f"Cannot write to {folder}: {nearest} is not a writable folder. Choose another {_option}.")


def set_aside(folder: Path) -> None:
    """Moves an earlier audit's files to earlier/<time>, so that they are neither lost nor taken for this one's."""
    names = (AUDIT, REPORT, CARD, PREDICTIONS, DATA_DOCS, GROUPS)
    files = [folder / name for name in names if (folder / name).is_file()]
    for kind in ("suite", "result", "gx"):
        files += folder.glob(f"validation/*.{kind}.json")
    if not files:
        return
    written = f"{datetime.fromtimestamp(files[0].stat().st_mtime, UTC):%Y%m%dT%H%M%SZ}"
    number = 1
    while (folder / EARLIER / f"{written}-{number}").exists():
        number += 1
    kept = folder / EARLIER / f"{written}-{number}"
    (kept / "validation").mkdir(parents=True)
    for path in files:
        path.rename(kept / path.relative_to(folder))


# The two below are for programs that were written against a release. The gate itself uses `Record`.


def write_predictions(folder: Path, predictions: pd.DataFrame | None) -> str | None:
    """Writes predictions.parquet, and returns its digest."""
    folder.mkdir(parents=True, exist_ok=True)
    if predictions is None:
        return None
    with replacing(folder / PREDICTIONS) as draft:
        predictions.to_parquet(draft, index=False)
    return file_digest(folder / PREDICTIONS)


def write_outputs(folder: Path, audit: Audit, predictions: pd.DataFrame | None, pseudonymous: bool = True) -> None:
    """Writes an audit's files, and sets its `predictions_digest`."""
    record = Record.of(audit, predictions)
    audit.predictions_digest = record.audit.predictions_digest
    record.write(folder, pseudonymous=pseudonymous)
