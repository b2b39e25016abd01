"""An audit's files, serialised once, so that the same bytes are uploaded, signed and copied to --out."""

import hashlib
import json
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import pandas as pd

from gate.evidence._file_names import AUDIT, CARD, DATA_DOCS, GROUPS, PREDICTIONS, REPORT
from gate.evidence.audit import Audit, validation_results
from gate.files import replacing, write_text
from gate.report._group_table import to_group_table
from gate.report.flips import most_flipped
from gate.report.html import to_html
from gate.report.markdown import to_model_card
from gate.validation.result import Validation


@dataclass(frozen=True)
class Record:
    audit: Audit
    audit_json: bytes = field(repr=False)
    predictions: pd.DataFrame | None = field(repr=False)
    predictions_parquet: bytes | None = field(repr=False)

    @classmethod
    def of(cls, audit: Audit, predictions: pd.DataFrame | None, *, names_predictions: bool = True) -> "Record":
        """Serialises an audit. Unless it `names_predictions`, audit.json lacks their digest."""
        parquet = None if predictions is None else predictions.to_parquet(index=False)
        digest = _digest(parquet) if parquet and names_predictions else None
        audit = replace(audit, predictions_digest=digest)
        return cls(audit, audit.to_json().encode(), predictions, parquet)

    @property
    def digest(self) -> str:
        """The digest of audit.json, which a signature names."""
        return _digest(self.audit_json)

    def without_predictions(self) -> "Record":
        return replace(self, predictions=None, predictions_parquet=None)

    def write(self, folder: Path, *, pseudonymous: bool = True) -> None:
        """Writes all the files. audit.json is removed first and written last, so it describes those beside it.

        The report names cases only where the predictions go with it, and by id only if those are `pseudonymous`.
        """
        (folder / AUDIT).unlink(missing_ok=True)
        self.write_predictions(folder)
        write_validations(folder, self.audit.validations)
        write_text(folder / GROUPS, to_group_table(self.audit))
        flips = None
        if self.predictions is not None and self.audit.cells:
            flips = most_flipped(self.predictions, pseudonymous)
        write_text(folder / REPORT, to_html(self.audit, flips))
        write_text(folder / CARD, to_model_card(self.audit))
        with replacing(folder / AUDIT) as draft:
            draft.write_bytes(self.audit_json)

    def write_predictions(self, folder: Path) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        if self.predictions_parquet is not None:
            with replacing(folder / PREDICTIONS) as draft:
                draft.write_bytes(self.predictions_parquet)


def write_validations(folder: Path, validations: Sequence[Validation]) -> None:
    """Writes each suite and its results, and the Data Docs of them all."""
    from gate.validation._data_docs import to_data_docs  # late, as Great Expectations takes seconds to import

    (folder / "validation").mkdir(parents=True, exist_ok=True)
    for validation in validations:
        files = {"suite": validation.suite, "result": validation_results(validation), "gx": validation.native}
        for kind, content in files.items():
            if content is not None:
                write_text(folder / "validation" / f"{validation.name}.{kind}.json", json.dumps(content, indent=1))
    write_text(folder / DATA_DOCS, to_data_docs(validations))


def _digest(content: bytes) -> str:
    return f"sha256:{hashlib.sha256(content).hexdigest()}"
