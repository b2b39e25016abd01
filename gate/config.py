"""gate.yaml, the operator's one file. Its relative paths start at its own folder."""

import os
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Literal

from pydantic import Field

from gate.policy.load import PolicyFile, load_policy, shipped_policies
from gate.yamlfile import Format, Section, read_yaml

RunnerName = Literal["local", "docker", "ray"]


class _Entry(Section):
    match: str = Field(min_length=1)
    policy: str
    benchmarks: tuple[str, ...] = ()


class Settings(Section):
    format: Format
    models: tuple[_Entry, ...] = ()
    bases: dict[str, str] = {}
    public_keys: tuple[str, ...] = ()
    runner: RunnerName | None = None
    upload_predictions: bool = True  # false keeps per-case rows out of MLflow


@dataclass(frozen=True)
class Governance:
    """What gate.yaml demands of one model."""

    policy: PolicyFile
    benchmarks: tuple[Path, ...]


@dataclass(frozen=True)
class Config:
    settings: Settings = field(default_factory=lambda: Settings(format=1))
    path: Path | None = None

    def governance(self, model_name: str) -> Governance | None:
        """The first entry that matches wins; a model that none matches is not governed."""
        for entry in self.settings.models:
            if fnmatchcase(model_name.casefold(), entry.match.casefold()):
                policy = entry.policy if entry.policy in shipped_policies() else self.locate(entry.policy)
                return Governance(load_policy(policy), tuple(map(self.locate, entry.benchmarks)))
        return None

    @property
    def bases(self) -> dict[str, str]:
        return {
            name: str(self.locate(place)) if self.locate(place).is_dir() else place
            for name, place in self.settings.bases.items()
        }

    def locate(self, path: str) -> Path:
        return ((self.path.parent if self.path else Path()) / Path(path).expanduser()).absolute()


def load_config(path: Path | None = None) -> Config:
    """Reads `path`, else GATE_CONFIG, else ./gate.yaml if there is one."""
    if path is None and os.environ.get("GATE_CONFIG"):
        path = Path(os.environ["GATE_CONFIG"])
    if path is None:
        path = Path("gate.yaml")
        if not path.is_file():
            return Config()
    return Config(read_yaml(path, Settings)[0], path)
