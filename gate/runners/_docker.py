"""The Docker engine: reaching it, and handing it folders that it can see."""

import re
import shutil
import socket
import stat
from contextlib import suppress
from pathlib import Path
from typing import Any

from docker.errors import DockerException, ImageNotFound, NotFound
from requests import RequestException

import docker
from gate.errors import AuditError, InputError, first_line
from gate.files import replacing

ENGINE_ERRORS = (DockerException, RequestException)


def open_engine() -> Any:
    """Returns a client of the Docker engine, once it answers."""
    try:
        client = docker.from_env()
        client.ping()
    except ENGINE_ERRORS as error:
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
    except ENGINE_ERRORS as error:
        raise InputError(f"Docker cannot look up the image '{name}': {first_line(error)}.") from None


def engine_path(client: Any, path: Path) -> str:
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


def open_to_container(folder: Path) -> None:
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
