"""Picks the runner that a flag or gate.yaml names, and says what is known of a runner. Any function can be one."""

from functools import partial
from importlib.util import find_spec

from mfarm_gate.gate.config import Config, RunnerName
from mfarm_gate.gate.errors import InputError
from mfarm_gate.gate.runners.container import ContainerRunner
from mfarm_gate.gate.runners.local import require_cuda, run_local, run_ray
from mfarm_gate.gate.scoring.job import Runner


def choose_runner(
    name: RunnerName | None, config: Config, default: RunnerName = "local", gpu: str | None = None, device: str = "auto"
) -> Runner:
    """Returns the runner that `name`, gate.yaml or `default` names, in that order. Raises if it cannot run."""
    name = name or config.settings.runner or default
    if name == "local":
        if device == "cuda" or (gpu and device != "cpu"):
            require_cuda()
        return partial(run_local, gpu=gpu)
    if name == "docker":
        runner = ContainerRunner(config.settings.docker, gpu)
        runner.require_ready()
        return runner
    if find_spec("ray") is None:
        raise InputError("The ray runner needs an extra. Run `pip install 'mfarm-gate[ray]'`, or use --runner local.")
    return partial(run_ray, gpu=gpu, gpus_per_worker=config.settings.ray.gpus_per_worker)


def is_sandboxed(runner: Runner) -> bool:
    """Tells if the runner is certain to score in the container. Where it is not, a model's own code is refused."""
    return isinstance(_unwrapped(runner), ContainerRunner)


def takes_requests(runner: Runner) -> bool:
    """Tells if the runner is one of the gate's. Another may copy the job elsewhere, and never see a later request."""
    return is_sandboxed(runner) or _unwrapped(runner) in (run_local, run_ray)


def _unwrapped(runner: Runner) -> Runner:
    """Looks inside a `partial`, which can only call what it wraps. Any other wrapper could score anywhere."""
    while type(runner) is partial:
        runner = runner.func
    return runner
