"""Scores in a child process, so that a crash or a lack of memory still ends in a recorded error."""

import os
import re
import secrets
import signal
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path

from mfarm_gate.gate.errors import AuditError, InputError
from mfarm_gate.gate.runners.output import progress_in, reported_error
from mfarm_gate.gate.scoring.driver import driver_status
from mfarm_gate.gate.scoring.job import LIBRARY_SWITCHES, OnProgress

# What torch and its libraries need. Credentials are not among it.
_PASSED_ON = re.compile(
    r"PATH|HOME|USER|LANG|LC_\w+|TMPDIR|CC|SYSTEMROOT|PYTHONPATH|LD_LIBRARY_PATH"
    r"|(CUDA|NVIDIA|PYTORCH|TORCH|TORCHINDUCTOR|TRITON|BNB|OMP|MKL)_\w+"
)
SCORER_ENVIRONMENT = LIBRARY_SWITCHES | {
    "HF_HUB_OFFLINE": "1",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    # glibc otherwise hands each activation's memory back to the kernel, and faults it in again.
    "MALLOC_MMAP_THRESHOLD_": str(32 << 20),
    "MALLOC_TRIM_THRESHOLD_": str(256 << 20),
    "THP_MEM_ALLOC_ENABLE": "1",  # huge pages for torch's large tensors
}
NO_REPORTS = {"RAY_USAGE_STATS_ENABLED": "0"}
PRIVATE_RAY = NO_REPORTS | {
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # on any system, this keeps Ray to loopback
    # Even with reports off, a Ray head asks the clouds' metadata addresses where it runs. This stops that unsent.
    "http_proxy": "none://none",
    "no_proxy": "none",
}


def run_local(job: Path, answers: Path, on_progress: OnProgress, gpu: str | None = None) -> str:
    """Scores a job in a child process that gets no credentials."""
    _run_child(["mfarm_gate.gate.scoring", job, answers], {}, gpu, answers, on_progress)
    return "local"


def run_ray(job: Path, answers: Path, on_progress: OnProgress, gpu: str | None = None, gpus_per_worker: int = 1) -> str:
    """Scores a job on the Ray cluster that RAY_ADDRESS names, or else on one that lasts as long as the child."""
    own = {name: value for name, value in os.environ.items() if name.startswith("RAY_")}
    if own.get("RAY_ADDRESS", "") in ("", "local"):
        own |= PRIVATE_RAY | {"RAY_ADDRESS": "local", "RAY_AUTH_MODE": "token", "RAY_AUTH_TOKEN": secrets.token_hex(32)}
    arguments = ["mfarm_gate.gate.runners.cluster", job, answers, gpus_per_worker]
    _run_child(arguments, own | NO_REPORTS, gpu, answers, on_progress)
    return "ray"


def _run_child(
    arguments: Sequence[object], more: dict[str, str], gpu: str | None, answers: Path, on_progress: OnProgress
) -> None:
    environment = {name: value for name, value in os.environ.items() if _PASSED_ON.fullmatch(name)}
    environment |= SCORER_ENVIRONMENT | more
    if gpu:
        environment["CUDA_VISIBLE_DEVICES"] = gpu
    with subprocess.Popen(
        [sys.executable, "-P", "-m", *map(str, arguments)],
        env=environment,
        stdin=subprocess.PIPE,  # the scorer ends when this closes
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,  # a library's warning could quote a prompt
    ) as child:
        try:
            for line in child.stdout or ():
                if progress := progress_in(line):
                    on_progress(progress)
            code = child.wait()
        finally:
            child.kill()
    if code:
        raise AuditError(reported_error(answers, code) or _explain_exit(code))


def require_cuda() -> None:
    """Raises if there is no GPU. It asks the driver, which is much quicker than importing torch."""
    if driver_status() is None:  # a driver that fails is left to the scorer, which knows what its torch needs
        raise InputError("No CUDA device is available. Check the driver with `nvidia-smi`, or use --device cpu.")


def _explain_exit(code: int) -> str:
    if code == -signal.SIGKILL:
        return "Scoring was killed, most likely for lack of memory. Free some, or audit on a larger machine."
    return f"Scoring crashed with exit code {code}. Check that `python -c 'import torch'` works, and audit again."
