"""Writes a new candidate's folder. Unless all its weights were trained, it names its base rather than copy it."""

import json
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from mfarm_gate.gate.candidate.parts import ADAPTER_CONFIG
from mfarm_gate.gate.candidate.sources import HUB_ID
from mfarm_gate.gate.candidate.stage import CandidateFacts
from mfarm_gate.gate.files import creating_folder, require_free
from mfarm_gate.gate.remedy.record import Remedy


@contextmanager
def new_candidate(
    folder: Path, staged: Path, source: CandidateFacts, remedy: Remedy, *, full: bool = False
) -> Iterator[Path]:
    """Yields a draft with the source's tokenizer, adapter and gate-serving.yaml, to add to.

    It becomes `folder` whole, or not at all. A `full` one is to get weights of its own, so it takes no adapter and
    names no base.
    """
    require_free(folder)
    with creating_folder(folder) as draft:
        for part in ["tokenizer", "serving"] if full else ["tokenizer", "serving", "adapter"]:
            if (staged / part).is_dir():
                shutil.copytree(staged / part, draft, copy_function=shutil.copyfile, dirs_exist_ok=True)
        yield draft
        has_adapter = (draft / ADAPTER_CONFIG).exists()
        if has_adapter:
            _name_base(draft / ADAPTER_CONFIG, source.base)
        remedy.model_copy(update={"base": None if has_adapter or full else source.base}).save(draft)


def _name_base(path: Path, base: str) -> None:
    repo, revision = base, None
    if hub := HUB_ID.fullmatch(base):
        repo, revision = hub["repo"], hub["revision"]
    config = json.loads(path.read_text()) | {"base_model_name_or_path": repo, "revision": revision}
    if isinstance(config.get("target_modules"), list):
        config["target_modules"].sort()  # peft writes a set, and the same training must give the same digest
    path.write_text(json.dumps(config, indent=2, sort_keys=True))
