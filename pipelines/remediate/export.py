"""Writes a new candidate's folder: small files only, since it names its base rather than copy it."""

import json
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from gate.candidate.parts import ADAPTER_CONFIG
from gate.candidate.sources import HUB_ID
from gate.candidate.stage import Candidate
from gate.files import require_free
from gate.remedy.record import Remedy


@contextmanager
def new_candidate(folder: Path, staged: Path, source: Candidate, remedy: Remedy) -> Iterator[Path]:
    """Yields a draft with the source's tokenizer and adapter, to add to. It becomes `folder` whole, or not at all."""
    require_free(folder)
    shutil.rmtree(draft := folder.absolute().with_name(f".{folder.absolute().name}.draft"), ignore_errors=True)
    try:
        for part in ("tokenizer", "adapter"):
            if (staged / part).is_dir():
                shutil.copytree(staged / part, draft, copy_function=shutil.copyfile, dirs_exist_ok=True)
        yield draft
        if has_adapter := (draft / ADAPTER_CONFIG).exists():
            _name_base(draft / ADAPTER_CONFIG, source.base)
        remedy.model_copy(update={"base": None if has_adapter else source.base}).save(draft)
        draft.rename(folder)
    finally:
        shutil.rmtree(draft, ignore_errors=True)


def _name_base(path: Path, base: str) -> None:
    hub = HUB_ID.fullmatch(base)
    named = {"base_model_name_or_path": hub["repo"] if hub else base, "revision": hub["revision"] if hub else None}
    config = json.loads(path.read_text()) | named
    if isinstance(config.get("target_modules"), list):
        config["target_modules"].sort()  # peft writes a set, and the same training must give the same digest
    path.write_text(json.dumps(config, indent=2, sort_keys=True))
