"""Scores in a child process, so that a crash or a lack of memory still ends in a recorded error."""

import os
import re
import signal
import subprocess
import sys
from pathlib import Path

from gate.errors import AuditError
from gate.runners.output import progress_in, reported_error
from gate.scoring.job import OnProgress

# What torch and its libraries need. Credentials are not among it.
_PASSED_ON = re.compile(
    r"PATH|HOME|USER|LANG|LC_\w+|TMPDIR|CC|SYSTEMROOT|PYTHONPATH|LD_LIBRARY_PATH"
    r"|(CUDA|NVIDIA|PYTORCH|TORCH|TORCHINDUCTOR|TRITON|BNB|OMP|MKL)_\w+"
)
SCORER_ENVIRONMENT = {
    "HF_HUB_OFFLINE": "1",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    # glibc otherwise hands each activation's memory back to the kernel, and faults it in again.
    "MALLOC_MMAP_THRESHOLD_": str(32 << 20),
    "MALLOC_TRIM_THRESHOLD_": str(256 << 20),
}


def run_local(job: Path, answers: Path, on_progress: OnProgress) -> None:
    environment = {name: value for name, value in os.environ.items() if _PASSED_ON.fullmatch(name)}
    with subprocess.Popen(
        [sys.executable, "-P", "-m", "gate.scoring", str(job), str(answers)],
        env=environment | SCORER_ENVIRONMENT,
        stdin=subprocess.DEVNULL,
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
        raise AuditError(reported_error(answers) or _death(code))


def _death(code: int) -> str:
    if code == -signal.SIGKILL:
        return "Scoring was killed, most likely for lack of memory. Free some, or audit on a larger machine."
    return f"Scoring crashed with exit code {code}. Check that `python -c 'import torch'` works, and audit again."
