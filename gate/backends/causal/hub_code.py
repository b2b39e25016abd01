"""Keeps the libraries from fetching code while a model loads: an answer must come from the installed code alone."""

import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from threading import RLock
from typing import NoReturn
from unittest.mock import patch

from gate.scoring.job import LIBRARY_SWITCHES

_ONE_AT_A_TIME = RLock()  # so that each thread puts back what it found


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
