"""Chooses the device and the arithmetic that a model runs in."""

import gc
import re

import torch

from gate.errors import AuditError
from gate.scoring import _driver


def choose_device(wanted: str) -> str:
    """Takes the CPU only if it is wanted or there is no GPU. A GPU that torch cannot use is an error."""
    if wanted == "cpu":
        return "cpu"
    if torch.cuda.is_available():
        _require_kernels()
        return "cuda"
    status = _driver.driver_status()
    if status is not None:
        raise AuditError(_driver.why_unusable(status, torch.version.cuda))
    if wanted == "cuda":
        raise AuditError("No CUDA device is available. Check the driver with `nvidia-smi`, or use --device cpu.")
    return "cpu"


def _require_kernels() -> None:
    built_for = [int(number) for name in torch.cuda.get_arch_list() for number in re.findall(r"sm_(\d+)", name)]
    for gpu in range(torch.cuda.device_count()):
        major, minor = torch.cuda.get_device_capability(gpu)
        if built_for and 10 * major + minor < min(built_for):
            raise AuditError(
                f"The GPU {torch.cuda.get_device_name(gpu)} has compute capability {major}.{minor}, and this build of "
                f"torch needs {min(built_for) / 10} or later. Choose a newer GPU, or use --device cpu."
            )


def choose_arithmetic(device: str, quantization: str) -> torch.dtype:
    """Returns the type to multiply in: always float32, so that a verdict does not depend on the device.

    Either 16-bit type rounds too much.
    """
    return torch.float32


def free_memory() -> None:
    """Gives the memory of dropped tensors back to the GPU."""
    gc.collect()
    torch.cuda.empty_cache()
