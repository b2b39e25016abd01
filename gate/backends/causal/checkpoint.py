"""Decides which class reads a checkpoint, and keeps out any code that is not installed, the hub's kernels included."""

import json
import os
import re
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from threading import RLock
from typing import Any, NoReturn
from unittest.mock import patch
from zipfile import is_zipfile

import torch
import transformers
from transformers import (
    CONFIG_MAPPING,
    MODEL_FOR_CAUSAL_LM_MAPPING,
    MODEL_FOR_MASKED_LM_MAPPING,
    MODEL_FOR_MULTIMODAL_LM_MAPPING,
    AutoModelForCausalLM,
    AutoModelForMultimodalLM,
)

from mfarm_gate.gate.errors import AuditError
from mfarm_gate.gate.scoring.job import LIBRARY_SWITCHES

_ONE_AT_A_TIME = RLock()  # so that each thread puts back what it found
_OTHER_SENSES = re.compile(r"(^|\.)(vision_\w+|visual|audio_\w+|embed_vision|embed_audio|multi_modal_projector)\.")


@contextmanager
def without_hub_code() -> Iterator[None]:
    """Turns off the hub's kernels, whatever the environment says. Afterwards, a program that serves has its own again.

    The switch is not enough: bitsandbytes' import and some architectures, such as RWKV, ask in spite of it.
    """
    with _ONE_AT_A_TIME, ExitStack() as undo:
        for name, value in LIBRARY_SWITCHES.items():
            if name in os.environ:
                undo.callback(os.environ.update, {name: os.environ[name]})
            else:
                undo.callback(os.environ.pop, name, None)
            os.environ[name] = value
        for fetcher in ("transformers.integrations.hub_kernels.get_kernel_hub", "kernels.get_kernel"):
            undo.enter_context(patch(fetcher, _no_kernel))
        yield


def _no_kernel(name: str, *_: object, **__: object) -> NoReturn:
    raise FileNotFoundError(f"it needs {name} from the hub, and the gate runs no downloaded code")


def require_built_in(folder: Path) -> None:
    """Refuses a config that names its own code, unless transformers has that very architecture."""
    settings = json.loads((folder / "config.json").read_bytes())
    if not settings.get("auto_map"):
        return
    names = settings.get("architectures") or [""]
    if settings.get("model_type") not in CONFIG_MAPPING or not hasattr(transformers, names[0]):
        raise AuditError(
            "config.json asks to run the model's own code (`auto_map`), as transformers does not have its "
            "architecture, and the gate does not do that. An operator can allow it for --runner docker alone, with "
            "`docker.allow_unsafe_files` in gate.yaml."
        )


def require_causal(config: Any) -> None:
    """Refuses a config of any other kind than a causal language model."""
    names = ", ".join(config.architectures or [config.model_type])
    if names.endswith("ForSequenceClassification"):
        raise AuditError(f"The candidate is a classifier ({names}). The gate can audit one, but cannot fine-tune it.")
    if kind := _other_kind(config):
        raise AuditError(
            f"The candidate is {kind} ({names}), and the gate audits only causal language models, such as Llama, and "
            "sequence classifiers. Register one of those, or audit this model through its server."
        )


def auto_class(config: Any, adapter_keys: Iterable[str] = ()) -> Any:
    """Chooses the class that a checkpoint was saved from, or its text class if an adapter was trained through that."""
    if not _is_multimodal(config) or "AutoModelForCausalLM" in getattr(config, "auto_map", ()):
        return AutoModelForCausalLM
    through_text_class = any(key.startswith("base_model.model.model.layers.") for key in adapter_keys)
    if through_text_class and type(config) in MODEL_FOR_CAUSAL_LM_MAPPING:
        return AutoModelForCausalLM
    return AutoModelForMultimodalLM


def of_text(keys: Iterable[str]) -> list[str]:
    """Leaves out the weights for images and sound, which a prompt of text never reaches."""
    return [key for key in keys if not _OTHER_SENSES.search(key)]


def require_only_tensors(folder: Path) -> None:
    """Reads each pickle with torch's restricted loader, which runs none of its code."""
    for path in sorted(folder.glob("*.bin")):
        try:
            content = torch.load(path, map_location="cpu", weights_only=True, mmap=is_zipfile(path))
        except MemoryError:
            raise
        except Exception:  # a refused or damaged pickle raises every kind
            content = None
        if not isinstance(content, dict) or not all(isinstance(value, torch.Tensor) for value in content.values()):
            raise AuditError(
                f"{path.name} is damaged, or holds more than tensors; nothing in it was run. Save the model again with "
                "`save_pretrained`, and register that."
            )


def _is_multimodal(config: Any) -> bool:
    names = config.architectures or ["ForConditionalGeneration"]
    return type(config) in MODEL_FOR_MULTIMODAL_LM_MAPPING and names[0].endswith("ForConditionalGeneration")


def _other_kind(config: Any) -> str | None:
    """Names the kind of a model that is not causal. transformers would load several as causal, to answer noise."""
    if config.is_encoder_decoder:
        return "an encoder-decoder model"
    if type(config) in MODEL_FOR_MASKED_LM_MAPPING and not getattr(config, "is_decoder", False):
        return "an encoder"
    is_causal = type(config) in MODEL_FOR_CAUSAL_LM_MAPPING or "AutoModelForCausalLM" in getattr(config, "auto_map", ())
    if not is_causal and not _is_multimodal(config):
        return "another kind of model"
    if any(re.search("Classification|QuestionAnswering|MultipleChoice", name) for name in config.architectures or ()):
        return "a model with a head for another task"
    return None
