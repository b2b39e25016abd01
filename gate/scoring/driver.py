"""Asks NVIDIA's driver about the GPUs, without torch, which reports one that it cannot use as none at all."""

import ctypes
import os

_STUB_LIBRARY, _NO_DEVICE = 34, 100  # results of cuInit
_OLDEST_DRIVER = {"12": 525, "13": 580}  # for each major release of CUDA


def driver_status() -> int | None:
    """Starts the driver. Gives 0 if it has a GPU, its error code if it fails, and None if there is no GPU."""
    try:
        status = int(ctypes.CDLL("libcuda.so.1").cuInit(0))
    except OSError:
        return None
    one_was_named = os.environ.get("CUDA_VISIBLE_DEVICES", "") not in ("", "-1")
    if status == _STUB_LIBRARY or (status == _NO_DEVICE and not one_was_named):
        return None
    return status


def why_unusable(status: int, torch_cuda: str | None) -> str:
    """Explains why a torch that was built for this release of CUDA sees no GPU, though the driver does."""
    if status == _NO_DEVICE:
        return "The GPU that --gpu or CUDA_VISIBLE_DEVICES names does not exist. See `nvidia-smi`, or use --device cpu."
    if torch_cuda is None:
        return (
            "This machine has a GPU, but its torch was built without CUDA. Install a CUDA build, or use --device cpu."
        )
    oldest = _OLDEST_DRIVER.get(torch_cuda.split(".")[0])
    driver = f"NVIDIA driver {oldest} or later" if oldest else "an NVIDIA driver for that release"
    failure = f" The driver failed with error {status}; after an update, it needs a restart." if status else ""
    return (
        f"This machine has a GPU that torch cannot use. Its build, for CUDA {torch_cuda}, needs {driver}.{failure} "
        "See the version in `nvidia-smi` and update the driver, or use --device cpu."
    )
