"""What every back end needs to load a candidate with transformers.

No code runs that is not installed, the hub's kernels included. What the libraries only warn of is an error here.
"""

import json
import logging
import os
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from importlib.metadata import version
from pathlib import Path
from threading import RLock
from typing import Any, NoReturn
from unittest.mock import patch
from zipfile import is_zipfile

import numpy as np
import torch
import transformers
from numpy.typing import ArrayLike
from transformers import CONFIG_MAPPING, AutoConfig, AutoTokenizer

from mfarm_gate.gate.backends.quantization import AS_SAVED
from mfarm_gate.gate.errors import AuditError, first_line, some
from mfarm_gate.gate.scoring.job import LIBRARY_SWITCHES, UNSAFE

_LIBRARIES = ("torch", "transformers", "tokenizers", "peft", "accelerate", "bitsandbytes", "jinja2", "sentencepiece")
# These override a config, which can name a kernel on the hub as either.
BUILT_IN_KERNELS = {"attn_implementation": None, "experts_implementation": None}
_ONE_AT_A_TIME = RLock()  # so that each thread puts back what it found


def library_versions(quantization: str) -> dict[str, str]:
    """Names the libraries that an answer depends on."""
    names = (*_LIBRARIES, "compressed-tensors") if quantization == AS_SAVED else _LIBRARIES
    versions = {name: version(name) for name in names}
    if allows_own_code():
        versions["own code"] = "allowed"
    return versions


def silence_libraries() -> None:
    """Turns off the warnings and progress bars of transformers and bitsandbytes, for the whole process."""
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    logging.getLogger("bitsandbytes").setLevel(logging.ERROR)


def allows_own_code() -> bool:
    """Tells if the model's own code may run, which only the container's runner can allow."""
    return os.environ.get(UNSAFE) == "1"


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


def read_config(candidate: Path) -> Any:
    """Loads the base's config.json, of whatever kind of model."""
    try:
        if not allows_own_code():
            _require_built_in(candidate / "base")
        return AutoConfig.from_pretrained(candidate / "base", **BUILT_IN_KERNELS, **_local())
    except AuditError:
        raise
    except Exception as error:  # loaders raise every kind
        raise _unloadable("config.json", error, candidate) from None


def _require_built_in(folder: Path) -> None:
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


def load_tokenizer(candidate: Path) -> Any:
    """Loads the tokenizer, with `processor_template` set from chat_template.json, which only a processor reads."""
    config = read_config(candidate)
    other = candidate / "tokenizer/chat_template.json"
    try:
        tokenizer = AutoTokenizer.from_pretrained(candidate / "tokenizer", config=config, **_local())
        tokenizer.processor_template = json.loads(other.read_bytes())["chat_template"] if other.exists() else None
    except Exception as error:
        raise _unloadable("tokenizer", error, candidate) from None
    return tokenizer


def build_empty(auto_class: Any, config: Any) -> Any:
    """Builds a model's layers, without any memory for their weights."""
    with without_hub_code(), torch.device("meta"):
        return auto_class.from_config(config, trust_remote_code=allows_own_code())


def weights_options() -> dict[str, Any]:
    """Gives what every `from_pretrained` of weights is told."""
    return {"weights_only": True, "output_loading_info": True, "use_kernels": False, **_local()}


def _local() -> dict[str, bool]:
    return {"local_files_only": True, "trust_remote_code": allows_own_code()}


@contextmanager
def explaining_failure(candidate: Path) -> Iterator[None]:
    """Turns a library's failure to load the model into an AuditError. A lack of memory stays as it is."""
    try:
        yield
    except (AuditError, MemoryError, torch.OutOfMemoryError):
        raise
    except Exception as error:
        if "dispatched on the CPU or the disk" in str(error):  # bitsandbytes cannot spill to the host
            raise torch.OutOfMemoryError("CUDA") from None
        raise _unloadable("model", error, candidate) from None


def _unloadable(part: str, error: Exception, candidate: Path) -> AuditError:
    cause = first_line(error).replace(f"{candidate}/", "")
    return AuditError(
        f"The candidate's {part} does not load: {cause}. Check that it is a causal language model or a classifier "
        "that transformers can load, with whole files, and register it again."
    )


def require_only_tensors(candidate: Path) -> None:
    """Reads each pickle with torch's restricted loader, which runs none of its code."""
    for path in [*sorted(candidate.glob("base/*.bin")), *sorted(candidate.glob("adapter/*.bin"))]:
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


def require_whole(missing: list[str], unexpected: list[str]) -> None:
    """Refuses weights that do not fit their config, given the keys that `from_pretrained` reported."""
    if any(".base_layer." in key for key in unexpected):
        raise AuditError(
            "The base weights were saved with the adapter's wrappers on, so they would load as random numbers. "
            "Log the adapter again with `base_model_path=`, or register its folder alone."
        )
    if missing:
        raise AuditError(f"The weights lack {some(missing)}, which would be random. Save the whole model again.")
    if unexpected:
        raise AuditError(
            f"The weights hold {some(unexpected)}, which config.json has no place for. "
            "Save the model and its config together again."
        )


def require_vocabulary(model: Any, rows: Iterable[ArrayLike]) -> None:
    """Refuses tokens that the model has no embedding for."""
    size = len(model.get_input_embeddings().weight)
    if any(np.max(row) >= size for row in rows):
        raise AuditError(
            f"The tokenizer makes tokens beyond the model's {size:,}. Register the model with its own "
            "tokenizer; an adapter that adds tokens must also save the embeddings."
        )
