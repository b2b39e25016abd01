"""Brings a processor's chat template to the tokenizer. Servers use it, though a tokenizer never reads it."""

import json
from pathlib import Path

from gate.candidate.layout import Layout
from gate.candidate.parts import NAMED_TEMPLATES, Folder
from gate.candidate.sources import FolderSource
from gate.files import write_text

JINJA, LEGACY = "chat_template.jinja", "chat_template.json"


def stage_processor_template(layout: Layout, staged: Path) -> None:
    """Gives the staged tokenizer the processor's template if it has none. Otherwise the scorer compares the two."""
    tokenizer = Folder(FolderSource(staged, "the candidate's tokenizer"))
    served, own = _processor_template(layout, tokenizer), _tokenizer_template(tokenizer)
    if not isinstance(served, str) or served == own:
        return
    if not own:
        write_text(staged / JINJA, served)
    elif served != _template_in(tokenizer, LEGACY):
        write_text(staged / LEGACY, json.dumps({"chat_template": served}))


def _processor_template(layout: Layout, tokenizer: Folder) -> object:
    found = _template_in(layout.tokenizers[-1], "processor_config.json") or _template_in(tokenizer, LEGACY)
    if layout.mlmodel:
        logged = layout.mlmodel.inner("components/processor")
        for name in ("processor_config.json", LEGACY, JINJA):
            if template := _template_in(logged, name):
                return template
    return found


def _tokenizer_template(tokenizer: Folder) -> object:
    default = _template_in(tokenizer.inner(NAMED_TEMPLATES), "default.jinja")
    return default or _template_in(tokenizer, JINJA) or _template_in(tokenizer, "tokenizer_config.json")


def _template_in(folder: Folder, name: str) -> object:
    if name not in folder.names():
        return None
    if name.endswith(".json"):
        return folder.json(name).get("chat_template")
    return folder.source.fetch(folder.join(name)).read_text("utf-8", "replace")
