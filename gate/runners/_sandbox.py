"""Tells which runners keep the candidate's files inside a container."""

from functools import partial

from gate.runners.container import ContainerRunner
from gate.scoring.job import Runner


def is_sandboxed(runner: Runner) -> bool:
    """Tells if the runner is certain to score in the container. Where it is not, a model's own code is refused."""
    return isinstance(unwrapped(runner), ContainerRunner)


def unwrapped(runner: Runner) -> Runner:
    """Looks inside a `partial`, which can only call what it wraps. Any other wrapper could score anywhere."""
    while type(runner) is partial:
        runner = runner.func
    return runner
