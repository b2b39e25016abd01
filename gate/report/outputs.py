"""The files of an audit, as they go to --out and to MLflow."""

import json
import os
from pathlib import Path

import pandas as pd

from gate.errors import InputError
from gate.evidence.audit import Audit, validation_results
from gate.files import replacing, write_text
from gate.report.html import to_html

AUDIT, PREDICTIONS, REPORT = "audit.json", "predictions.parquet", "report.html"


def require_writable(folder: Path) -> None:
    """Called first, so that no scoring is lost to a wrong --out."""
    nearest = next(path for path in (folder.absolute(), *folder.absolute().parents) if os.path.lexists(path))
    if not nearest.is_dir() or not os.access(nearest, os.W_OK | os.X_OK):
        raise InputError(f"Cannot write to {folder}: {nearest} is not a writable folder. Choose another --out.")


def withdraw_verdict(folder: Path) -> None:
    """If this audit is killed, an earlier one's verdict must not be taken for its own."""
    for name in (AUDIT, REPORT):
        (folder / name).unlink(missing_ok=True)


def write_outputs(folder: Path, audit: Audit, predictions: pd.DataFrame | None) -> None:
    """audit.json is removed first and written last, so it always describes the files beside it."""
    (folder / "validation").mkdir(parents=True, exist_ok=True)
    for stale in (folder / AUDIT, *folder.glob("validation/*.suite.json"), *folder.glob("validation/*.result.json")):
        stale.unlink(missing_ok=True)
    if predictions is None:
        (folder / PREDICTIONS).unlink(missing_ok=True)
    else:
        with replacing(folder / PREDICTIONS) as draft:
            predictions.to_parquet(draft, index=False)
    for validation in audit.validations:
        for kind, content in (("suite", validation.suite), ("result", validation_results(validation))):
            write_text(folder / "validation" / f"{validation.name}.{kind}.json", json.dumps(content, indent=1))
    write_text(folder / REPORT, to_html(audit))
    write_text(folder / AUDIT, audit.to_json())
