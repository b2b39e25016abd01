"""Picks the runner that a flag or gate.yaml names."""

from gate.config import Config, RunnerName
from gate.errors import InputError
from gate.runners.local import run_local
from gate.scoring.job import Runner


def choose_runner(name: RunnerName | None, config: Config) -> Runner:
    name = name or config.settings.runner or "local"
    if name != "local":
        raise InputError(f"This release has no {name} runner. Use --runner local.")
    return run_local
