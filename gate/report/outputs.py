"""The folder that --out names."""

import os
from datetime import UTC, datetime
from pathlib import Path

from gate.errors import InputError
from gate.evidence._file_names import AUDIT, CARD, DATA_DOCS, GROUPS, PREDICTIONS, REPORT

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
