"""Scores in a Docker container with no network, no capabilities and a read-only root."""

import re
import shutil
import socket
import stat
import threading
import time
from contextlib import closing, suppress
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Any

from docker.errors import APIError, DockerException, ImageNotFound, NotFound
from docker.types import DeviceRequest, LogConfig, Mount, Ulimit
from requests import RequestException

import docker
from mfarm_gate.gate.config import DockerSettings
from mfarm_gate.gate.errors import AuditError, InputError, first_line
from mfarm_gate.gate.files import replacing
from mfarm_gate.gate.runners.local import SCORER_ENVIRONMENT
from mfarm_gate.gate.runners.output import progress_in, reported_error
from mfarm_gate.gate.scoring.driver import driver_status
from mfarm_gate.gate.scoring.job import UNSAFE, OnProgress, Progress, read_settings

_ENGINE_ERRORS = (DockerException, RequestException)
LABEL = "mfarm-gate.scoring"
USER = "65532:65532"
_NO_GPU = ("could not select device driver", "nvidia-container", "failed to discover gpu", "cdi device")


@dataclass(frozen=True)
class ContainerRunner:
    """The runner that starts the scoring image, with a GPU where Docker has one."""

    settings: DockerSettings
    gpu: str | None = None  # one device's index or UUID; otherwise all

    def require_ready(self) -> None:
        """Raises unless Docker answers and has the image."""
        with closing(open_engine()) as client:
            find_image(client, self.settings.image_name)

    def __call__(self, job: Path, answers: Path, on_progress: OnProgress) -> str:
        _open_to_container(job)
        answers.chmod(0o777)
        device = read_settings(job).device
        with closing(open_engine()) as client:
            image = find_image(client, self.settings.image_name)
            try:
                _remove_leftovers(client)
                options = self._options(client, image, job, answers)
                done = device != "cpu" and self._run(client, options | self._gpus(), answers, on_progress)
                if not done and self._needs_gpu(device):
                    raise AuditError(
                        "Docker cannot give the container a GPU. Check `nvidia-smi`, and install the "
                        "NVIDIA Container Toolkit; or use --device cpu."
                    )
                if not done:
                    self._run(client, options, answers, on_progress)
            except _ENGINE_ERRORS as error:
                cause = first_line(Exception(getattr(error, "explanation", None) or error))
                raise AuditError(f"Docker failed: {cause}. Run `mfarm-gate doctor`.") from None
        return f"docker {image}"

    def _options(self, client: Any, image: str, job: Path, answers: Path) -> dict[str, Any]:
        memory = self.settings.memory_gb
        limit = int(memory * 2**30) if memory else int(client.info()["MemTotal"] * 0.9)
        return {
            "image": image,
            "command": ["/job", "/answers"],
            "mounts": [
                Mount("/job", _engine_path(client, job), "bind", read_only=True),
                Mount("/answers", _engine_path(client, answers), "bind"),
            ],
            "environment": SCORER_ENVIRONMENT | ({UNSAFE: "1"} if self.settings.allow_unsafe_files else {}),
            "user": USER,
            "network_mode": "none",
            "read_only": True,
            "cap_drop": ["ALL"],
            "security_opt": ["no-new-privileges"],
            "tmpfs": {"/tmp": "size=1g"},
            "mem_limit": limit,
            "memswap_limit": limit,
            "pids_limit": 4096,
            "ulimits": [Ulimit(name="core", soft=0, hard=0), Ulimit(name="fsize", soft=2**30, hard=2**30)],
            "log_config": LogConfig(type="none"),  # a library's warning could quote a prompt
            "labels": {LABEL: "1"},
            "stdin_open": True,
        }

    def _needs_gpu(self, device: str) -> bool:
        """Tells if a GPU was asked for, or this machine has one. Such a GPU is never passed over in silence."""
        return device == "cuda" or (device == "auto" and (bool(self.gpu) or driver_status() is not None))

    def _gpus(self) -> dict[str, Any]:
        which = {"device_ids": [self.gpu]} if self.gpu else {"count": -1}
        return {"device_requests": [DeviceRequest(capabilities=[["gpu"]], **which)]}

    def _run(self, client: Any, options: dict[str, Any], answers: Path, on_progress: OnProgress) -> bool:
        """Runs the container to its end. Returns False if Docker has no GPU to give, which only a real start shows."""
        container = client.containers.create(**options)
        try:
            # The scorer ends when its stdin closes, so it dies with this process even on SIGKILL.
            with closing(container.attach_socket(params={"stdin": 1, "stream": 1})):
                output = container.attach(stdout=True, stderr=False, stream=True)
                try:
                    container.start()
                except APIError as error:
                    if "device_requests" in options and any(sign in str(error).lower() for sign in _NO_GPU):
                        return False
                    raise
                state = self._wait(container, output, on_progress)
        finally:
            with suppress(*_ENGINE_ERRORS):
                container.remove(force=True)
        if state["OOMKilled"] or state["ExitCode"] == 137:
            cause = "as" if state["OOMKilled"] else "most likely as"
            raise AuditError(
                f"The scoring container was killed, {cause} it ran out of "
                f"memory at {options['mem_limit'] / 2**30:.1f} GB. Raise `docker.memory_gb` in gate.yaml."
            )
        if state["ExitCode"]:
            crash = f"The scoring container ended with exit code {state['ExitCode']}. Run `mfarm-gate doctor`."
            raise AuditError(reported_error(answers, state["ExitCode"]) or crash)
        return True

    def _wait(self, container: Any, output: Any, on_progress: OnProgress) -> dict[str, Any]:
        """Passes on progress until the container ends, and returns its state. The SDK's own wait has no deadline."""
        updates: list[Progress] = []
        reader = threading.Thread(target=_follow, args=(output, updates), daemon=True)
        reader.start()
        deadline = time.monotonic() + self.settings.timeout_minutes * 60
        while True:
            container.reload()
            ended = not container.attrs["State"]["Running"]
            if ended:
                reader.join(2)
            while updates:
                on_progress(updates.pop(0))
            if ended:
                return dict(container.attrs["State"])
            if time.monotonic() > deadline:
                raise AuditError(
                    f"Scoring was stopped at its time limit of {self.settings.timeout_minutes:g} minutes. "
                    "Raise `docker.timeout_minutes` in gate.yaml, or check with `doctor` that a GPU is used."
                )
            time.sleep(0.3)


def open_engine() -> Any:
    """Returns a client of the Docker engine, once it answers."""
    try:
        client = docker.from_env()
        client.ping()
    except _ENGINE_ERRORS as error:
        fix = "Start it, or set DOCKER_HOST"
        if "Permission denied" in str(error):
            fix = "Add this user to the group 'docker'"
        raise InputError(f"The Docker engine does not answer. {fix}; or use --runner local.") from None
    return client


def find_image(client: Any, name: str) -> str:
    """Returns the image's id. Nothing is pulled: a name must not fetch code that nobody chose."""
    try:
        return str(client.images.get(name).id)
    except ImageNotFound:
        raise InputError(
            f"The scoring image '{name}' is not on this machine. Build it with `make images`, "
            "or name yours under `docker.image` in gate.yaml."
        ) from None
    except _ENGINE_ERRORS as error:
        raise InputError(f"Docker cannot look up the image '{name}': {first_line(error)}.") from None


def _follow(output: Any, updates: list[Progress]) -> None:
    """Adds each line of progress in the container's output to `updates`, within bounds on memory."""
    rest = b""
    with suppress(OSError, ValueError, *_ENGINE_ERRORS):
        for chunk in output:
            *lines, rest = (rest[-1000:] + chunk).split(b"\n")
            if len(updates) < 1000:
                updates.extend(filter(None, map(progress_in, lines)))


def _remove_leftovers(client: Any) -> None:
    """Removes containers that stopped when their audit was killed. A live audit removes its own within a minute."""
    stale = datetime.now(UTC) - timedelta(minutes=1)
    filters = {"label": LABEL, "status": ["exited", "created"]}
    for container in client.containers.list(all=True, filters=filters, ignore_removed=True):
        times = (container.attrs["Created"], container.attrs["State"]["FinishedAt"])
        if max(map(datetime.fromisoformat, times)) < stale:
            with suppress(APIError):
                container.remove()


def _engine_path(client: Any, path: Path) -> str:
    """Returns where Docker finds `path`, which is elsewhere when this process is itself in a container."""
    path = path.resolve()
    own = _own_container(client)
    if own is None:
        return str(path)
    mounts = [m for m in own.attrs["Mounts"] if m.get("Source") and path.is_relative_to(m["Destination"])]
    if not mounts:
        raise AuditError(
            "The gate runs in a container, and its work folder is not on a volume, so the scoring container "
            "cannot see it. Mount a volume, and set GATE_WORK_DIR to it."
        )
    mount = max(mounts, key=lambda m: len(m["Destination"]))
    return str(Path(mount["Source"], path.relative_to(mount["Destination"])))


def _open_to_container(folder: Path) -> None:
    """Lets the container's own user read the folder. Its parent stays private."""
    for path in [folder, *folder.rglob("*")]:
        status = path.stat()
        if path.is_dir():
            path.chmod(0o755)
        elif not status.st_mode & stat.S_IROTH:
            if status.st_nlink > 1:  # the original's permissions are not ours to widen
                with replacing(path) as draft:
                    shutil.copy2(path, draft)  # with its time, or it would seem changed
            path.chmod(0o644)


def _own_container(client: Any) -> Any:
    if not Path("/.dockerenv").exists():
        return None
    mounted = re.findall(r"/containers/([0-9a-f]{64})/\S+ /etc/host", Path("/proc/self/mountinfo").read_text())
    for name in [*mounted[:1], *re.findall(r"^[0-9a-f]{12}$", socket.gethostname())]:
        with suppress(NotFound):
            return client.containers.get(name)
    return None  # the engine runs inside this same container, or on another machine
